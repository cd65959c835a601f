//! Finds libraries, and the files that linker scripts name, using the host linker's search rules.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::linker::LinkLine;
use crate::link::toolchain::linker::{Flavor, Linker};
use crate::sys::path::folder_of;
use crate::sys::path::os_string;

pub struct SearchPath<'a> {
    line: &'a LinkLine,
    linker: Option<&'a Linker>,
    dirs: Vec<PathBuf>,
    /// The linker's built-in folders. Looked up only when `dirs` fails, since that may mean running the
    /// linker.
    default_dirs: OnceCell<Vec<PathBuf>>,
}

impl<'a> SearchPath<'a> {
    pub fn new(line: &'a LinkLine, linker: Option<&'a Linker>) -> SearchPath<'a> {
        let mut search = SearchPath { line, linker, dirs: Vec::new(), default_dirs: OnceCell::new() };
        line.search_dirs.iter().for_each(|dir| search.add(dir.as_bytes()));
        search
    }

    fn is_for(&self, flavor: Flavor) -> bool {
        self.linker.is_some_and(|linker| linker.flavor() == flavor)
    }

    pub fn add(&mut self, dir: &[u8]) {
        self.dirs.push(self.expand(dir));
    }

    /// A leading `=` or `$SYSROOT` stands for the sysroot.
    pub fn expand(&self, path: &[u8]) -> PathBuf {
        match path.strip_prefix(b"=").or_else(|| path.strip_prefix(b"$SYSROOT")) {
            Some(rest) => self.under_sysroot(rest),
            None => os_string(path).into(),
        }
    }

    fn under_sysroot(&self, path: &[u8]) -> PathBuf {
        let sysroot = self.line.sysroot.as_deref().unwrap_or(Path::new(""));
        os_string(&[sysroot.as_os_str().as_bytes(), path].concat()).into()
    }

    pub fn default_dirs(&self) -> &[PathBuf] {
        self.default_dirs.get_or_init(|| {
            let linker = self.linker.filter(|_| !self.line.no_default_dirs);
            let dirs = linker.map(|linker| linker.default_search_dirs(self.line.emulation.as_deref()));
            dirs.into_iter().flatten().map(|dir| self.expand(dir.as_bytes())).collect()
        })
    }

    /// The files in the search path that have one of `names`, in folder order.
    fn candidates(&self, names: Vec<OsString>) -> impl Iterator<Item = PathBuf> {
        let default_dirs = std::iter::once_with(|| self.default_dirs());
        let dirs = self.dirs.iter().chain(default_dirs.flatten());
        dirs.flat_map(move |dir| names.iter().map(|name| dir.join(name)).collect::<Vec<PathBuf>>())
            .filter(|path| path.is_file())
    }

    /// The candidates for `-lNAME`, in search order. The linker skips libraries built for another processor.
    pub fn libraries(&self, name: &[u8], static_only: bool) -> impl Iterator<Item = PathBuf> {
        let with_suffix = |suffix: &[u8]| os_string(&[b"lib", name, suffix].concat());
        // The names to look for in each pass over the folders.
        let passes = match name.strip_prefix(b":") {
            Some(exact) => vec![vec![os_string(exact)]],
            None if static_only || self.line.relocatable => vec![vec![with_suffix(b".a")]],
            // wild prefers a shared library even to an archive in an earlier folder.
            None if self.is_for(Flavor::Wild) => vec![vec![with_suffix(b".so")], vec![with_suffix(b".a")]],
            None => vec![vec![with_suffix(b".so"), with_suffix(b".a")]],
        };
        passes.into_iter().flat_map(|names| self.candidates(names))
    }

    /// Finds a script named by `-T` or `INCLUDE`.
    pub fn script(&self, path: &Path) -> Option<PathBuf> {
        if path.is_file() { Some(path.to_owned()) } else { self.candidates(vec![path.into()]).next() }
    }

    /// Finds a file that the linker script at `script` names as an input.
    pub fn script_input(&self, name: &[u8], script: &Path) -> Option<PathBuf> {
        let path = self.expand(name);
        if name.starts_with(b"/") && self.is_in_sysroot(script) {
            return Some(self.under_sysroot(name));
        }
        let beside_script = folder_of(script).join(&path);
        // mold looks in the current folder first.
        let is_here = || path.is_file() && self.is_for(Flavor::Mold);
        if beside_script.is_file() && !is_here() {
            return Some(script.with_file_name(OsStr::new(&path)));
        }
        // wild looks there last.
        let searched = self.is_for(Flavor::Wild).then(|| self.candidates(vec![path.clone().into()]).next());
        searched.flatten().or_else(|| self.script(&path))
    }

    fn is_in_sysroot(&self, path: &Path) -> bool {
        let sysroot = self.line.sysroot.as_ref().and_then(|sysroot| sysroot.canonicalize().ok());
        sysroot.is_some_and(|sysroot| {
            folder_of(path).canonicalize().is_ok_and(|folder| folder.starts_with(sysroot))
        })
    }
}
