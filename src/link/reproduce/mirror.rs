//! A copy of the part of the file system that a link reads, with its folders and symbolic links.
//!
//! A replay runs in the copy of the working folder, so relative paths stay as they are. Absolute ones go
//! through [`ROOT_LINK`]. No symbolic link leads out of the copy.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::bytes::Rope;
use crate::sys::file;
use crate::sys::path::folder_of;

/// The folder in the tar file that stands for `/`.
const ROOT: &str = "root";
/// A symbolic link to that folder. Unlike a row of `..`, it means the same in every folder that has one.
pub const ROOT_LINK: &str = "fatlink-root";
const MAX_LINKS: usize = 40;

pub enum Entry {
    File(Rope),
    Folder,
    Link(PathBuf),
}

pub struct Mirror {
    working_folder: PathBuf,
    /// By absolute path. Only the last component of one can be a symbolic link.
    entries: BTreeMap<PathBuf, Entry>,
}

/// What happened on the way along a path.
#[derive(Default)]
struct Walk {
    links: usize,
    /// `/..` is `/`, but the copy's root has a parent.
    passed_root: bool,
}

impl Mirror {
    pub fn new() -> Result<Mirror> {
        let working_folder = env::current_dir().context("cannot find the working folder")?;
        let mut mirror = Mirror { working_folder: working_folder.clone(), entries: BTreeMap::new() };
        mirror.add_root_link(&working_folder);
        Ok(mirror)
    }

    pub fn working_folder(&self) -> &Path {
        &self.working_folder
    }

    /// Adds the folders and symbolic links that lead to `path`, and returns the name that a replay has for it.
    pub fn place(&mut self, path: &Path) -> PathBuf {
        let mut walk = Walk::default();
        let real = self.follow(self.working_folder.clone(), path, &mut walk);
        let name = if walk.passed_root { &real } else { path };
        name.strip_prefix("/").map_or_else(|_| name.to_owned(), |rest| Path::new(ROOT_LINK).join(rest))
    }

    /// Like [`Mirror::place`], and adds the file if it can be read. If not, the link will say so.
    pub fn add_file(&mut self, path: &Path) -> PathBuf {
        if !self.holds(path)
            && path.is_file()
            && let Ok(data) = file::read(path)
        {
            self.put(path, data.into());
        }
        self.place(path)
    }

    /// Adds a file with the given contents.
    pub fn put(&mut self, path: &Path, contents: Rope) {
        let real = self.resolve(path);
        self.entries.insert(real, Entry::File(contents));
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| matches!(self.entries.get(&real), Some(Entry::File(_))))
    }

    /// Lets the names that [`Mirror::place`] gives to absolute paths be looked up from `folder`.
    pub fn add_root_link(&mut self, folder: &Path) {
        let folder = self.resolve(folder);
        self.add_link(folder.join(ROOT_LINK), Path::new("/"));
    }

    /// Each folder comes before what it holds.
    pub fn into_entries(self) -> impl Iterator<Item = (PathBuf, Entry)> {
        self.entries.into_iter().map(|(path, entry)| (in_copy(&path), entry))
    }

    fn resolve(&mut self, path: &Path) -> PathBuf {
        self.follow(self.working_folder.clone(), path, &mut Walk::default())
    }

    /// Resolves `path` from the folder `at`, as far as it exists, and adds what it passes.
    fn follow(&mut self, mut at: PathBuf, path: &Path, walk: &mut Walk) -> PathBuf {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => walk.passed_root |= !at.pop(),
                _ => at.push(component),
            }
            if walk.links < MAX_LINKS
                && let Ok(target) = fs::read_link(&at)
            {
                walk.links += 1;
                let real = self.follow(folder_of(&at).to_owned(), &target, walk);
                self.add_link(std::mem::replace(&mut at, real.clone()), &real);
            } else if at.is_dir() {
                self.entries.entry(at.clone()).or_insert(Entry::Folder);
            }
        }
        at
    }

    fn add_link(&mut self, link: PathBuf, target: &Path) {
        let relative = pathdiff::diff_paths(target, folder_of(&link)).filter(|path| *path != Path::new(""));
        self.entries.insert(link, Entry::Link(relative.unwrap_or(".".into())));
    }
}

/// Where the copy of an absolute path is, from the tar file's top folder.
pub fn in_copy(path: &Path) -> PathBuf {
    Path::new(ROOT).iter().chain(path.iter().skip(1)).collect()
}
