//! The files that the user named or that are in the named folders and wheels, with the images in each.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use rustc_hash::FxHashSet;
use walkdir::{DirEntry, WalkDir};

use crate::format::wheel::{self, Wheel};
use crate::format::{Format, entries};
use crate::input;
use crate::input::image::{self, DeviceImage};
use crate::input::part::Part;
use crate::input::walk::{self, Carrier, Contents, Holder, Scope};
use crate::origin::{Origin, printable_path};
use crate::sys::progress::Progress;
use crate::sys::{changes, file, parallel};

/// An archive member and its images. A file that is not an archive is treated as a single member.
pub struct Member {
    pub part: Arc<Part>,
    pub holders: Vec<Arc<Holder>>,
    pub images: Vec<DeviceImage>,
}

pub struct File {
    pub part: Part,
    pub members: Vec<Member>,
    /// The user named it, and not a folder or wheel that holds it.
    pub is_named: bool,
    /// For a file in a wheel, the bytes that it takes there.
    pub size_in_wheel: Option<u64>,
}

#[derive(Default)]
pub struct Inventory {
    pub files: Vec<File>,
    /// The total size of the files, found in folders and wheels, that have no device code or offload entries.
    /// It includes the wheels' own headers.
    pub unrelated_size: u64,
    /// Those files.
    pub unrelated: Vec<Origin>,
    /// The paths that the user named.
    pub roots: Vec<PathBuf>,
    /// One error for each input that was skipped because it could not be read.
    pub errors: Vec<Error>,
}

impl Member {
    fn read(part: Part, search: bool) -> Result<Member> {
        let part = Arc::new(part);
        let holders = walk::holders(&part, if search { Scope::Hidden } else { Scope::All })?;
        Ok(Member { images: image::images_in(&holders)?, part, holders })
    }

    /// The containers that hold no image, as `prune` and `nvprune` leave them.
    pub fn emptied(&self) -> impl Iterator<Item = &Arc<Holder>> {
        self.holders.iter().filter(|holder| match &holder.contents {
            Contents::Fatbin(fatbin) => fatbin.entries.is_empty(),
            Contents::Bundle(bundle) => bundle.entries.iter().all(|entry| entry.id.kind.is_none()),
            _ => false,
        })
    }

    /// Whether this has device images or offload entries. Entries count even if their device code is missing.
    pub fn has_offload_content(&self) -> bool {
        let has_entries = || match Carrier::parse(&self.part.data) {
            Ok(Carrier::Elf(elf)) => entries::tables_of(&elf).is_ok_and(|tables| !tables.is_empty()),
            _ => false,
        };
        !self.images.is_empty() || self.emptied().next().is_some() || has_entries()
    }
}

impl File {
    /// The size of the file, plus the sizes of a thin archive's members, which are stored outside it.
    pub fn size(&self) -> u64 {
        let outside = self.members.iter().map(|member| &*member.part).filter(|part| part.own_file.is_some());
        outside.chain([&self.part]).map(|part| part.data.len() as u64).sum()
    }

    /// The bytes that it takes on disk.
    pub fn stored_size(&self) -> u64 {
        self.size_in_wheel.unwrap_or_else(|| self.size())
    }

    /// With `search`, also looks for device code outside the sections that runtimes load them from.
    pub fn read(part: Part, search: bool) -> Result<File> {
        let read = |member: Part| {
            let origin = member.origin.clone();
            Member::read(member, search).with_context(|| origin.to_string())
        };
        Ok(File {
            members: part.members()?.into_iter().map(read).collect::<Result<_>>()?,
            part,
            is_named: false,
            size_in_wheel: None,
        })
    }

    /// Like [`File::read`], for a file in a folder or a wheel: `None` if it has nothing to do with GPUs.
    fn if_related(part: Part, search: bool) -> Result<Option<File>> {
        let format = Format::of(&part.data);
        match File::read(part, search) {
            Ok(file) if file.members.iter().any(Member::has_offload_content) => Ok(Some(file)),
            // Ignore COFF parse errors: other files can match its two-byte magic by chance.
            Err(error) if format != Format::Coff => Err(error),
            _ => Ok(None),
        }
    }

    /// Like [`File::read`], for a file that the user named: an unknown format is an error.
    pub fn of_known_kind(part: Part, search: bool) -> Result<File> {
        let mut file = File { is_named: true, ..File::read(part, search)? };
        number_images(std::slice::from_mut(&mut file));
        ensure!(
            walk::is_understood(&file.part.data) || file.members.iter().any(Member::has_offload_content),
            "{}: not an object, program, library, archive, wheel, bitcode file, container or image",
            file.part.origin
        );
        Ok(file)
    }
}

fn number_images(files: &mut [File]) {
    let members = files.iter_mut().flat_map(|file| &mut file.members);
    for (image, number) in members.flat_map(|member| &mut member.images).zip(1..) {
        image.number = number;
    }
}

impl Inventory {
    pub fn read(paths: &[PathBuf], search: bool) -> Inventory {
        let mut inventory = Inventory { roots: paths.to_vec(), ..Inventory::default() };
        for path in paths {
            if path != "-" && path.is_dir() {
                inventory.add_folder(path, search);
            } else {
                let part = file::read_or_stdin(path).map(|data| Part::new(path, data));
                let outcome = part.and_then(|part| inventory.add_named(part, search));
                inventory.errors.extend(outcome.err());
            }
        }
        number_images(&mut inventory.files);
        inventory
    }

    /// The inventory of one file or wheel, or the first error.
    pub fn of(part: Part, search: bool) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        inventory.add_named(part, search)?;
        number_images(&mut inventory.files);
        std::mem::take(&mut inventory.errors).into_iter().next().map_or(Ok(inventory), Err)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.files.iter().flat_map(|file| &file.members)
    }

    pub fn images(&self) -> impl Iterator<Item = &DeviceImage> {
        self.members().flat_map(|member| &member.images)
    }

    /// A file's path within the folder or wheel that the user named, or else its name.
    pub fn relative_path(&self, origin: &Origin) -> PathBuf {
        let inside = self.roots.iter().find_map(|root| origin.file.strip_prefix(root).ok());
        let mut path = inside.unwrap_or(&origin.file).to_owned();
        path.extend(origin.members.iter().map(|name| OsStr::from_bytes(name)));
        if path.as_os_str().is_empty() { origin.file.file_name().unwrap_or_default().into() } else { path }
    }

    fn add_named(&mut self, part: Part, search: bool) -> Result<()> {
        if wheel::starts(&part.data) {
            return self.add_wheel(&part, search);
        }
        self.files.push(File::of_known_kind(part, search)?);
        Ok(())
    }

    /// A wheel is read as a folder is. Only the members with device code stay expanded.
    fn add_wheel(&mut self, part: &Part, search: bool) -> Result<()> {
        let wheel = Wheel::parse(&part.data).with_context(|| part.origin.to_string())?;
        let progress = Progress::new("Expanding", part.data.len() as u64);
        let read = |member: &wheel::Member| -> Result<Option<File>> {
            let expanded = input::wheel::expand(part, &wheel, member, search);
            progress.advance(member.stored_size);
            let file = expanded?.map(|part| File::if_related(part, search)).transpose()?.flatten();
            Ok(file.map(|file| File { size_in_wheel: Some(member.stored_size), ..file }))
        };
        let mut unrelated = part.data.len() as u64;
        let files = progress.ticking(|| parallel::map(&wheel.members, |member| member.size as usize, read));
        for (member, file) in wheel.members.iter().zip(files) {
            match file {
                Ok(Some(file)) => {
                    unrelated = unrelated.saturating_sub(file.stored_size());
                    self.files.push(file);
                }
                Ok(None) => self.unrelated.push(part.origin.member(&member.name)),
                Err(error) => self.errors.push(error),
            }
        }
        self.unrelated_size += unrelated;
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, search: bool) {
        let paths = self.files_in(folder);
        let progress = Progress::new("Reading", paths.len() as u64);
        for path in paths {
            if let Err(error) = self.add_if_related(&path, search) {
                self.errors.push(error);
            }
            progress.advance(1);
        }
    }

    fn add_if_related(&mut self, path: &Path, search: bool) -> Result<()> {
        let part = Part::open(path)?;
        // Other zip files in a folder are data, such as NumPy's arrays.
        if path.extension().is_some_and(|extension| extension == "whl") && wheel::starts(&part.data) {
            return self.add_wheel(&part, search);
        }
        let size = part.data.len() as u64;
        match File::if_related(part, search)? {
            Some(file) => self.files.push(file),
            None => {
                self.unrelated_size += size;
                self.unrelated.push(Origin::file(path));
                changes::forget(path);
            }
        }
        Ok(())
    }

    /// Lists the files under `folder`. A symlink is listed only if its target is not listed otherwise.
    /// Symlinks to folders are not followed.
    fn files_in(&mut self, folder: &Path) -> Vec<PathBuf> {
        let mut found: Vec<DirEntry> = Vec::new();
        for entry in WalkDir::new(folder).sort_by_file_name() {
            match entry {
                Ok(entry) => found.push(entry),
                Err(error) => {
                    let cause = error.io_error().map(ToString::to_string).unwrap_or_default();
                    let path = printable_path(error.path().unwrap_or(folder));
                    self.errors.push(anyhow!("cannot read {path}: {cause}"));
                }
            }
        }
        let identity = |entry: &DirEntry| {
            let metadata = fs::metadata(entry.path()).ok().filter(fs::Metadata::is_file)?;
            Some((metadata.dev(), metadata.ino()))
        };
        let is_file = |entry: &DirEntry| entry.file_type().is_file();
        let mut seen: FxHashSet<(u64, u64)> =
            found.iter().filter(|entry| is_file(entry)).filter_map(identity).collect();
        found.retain(|entry| is_file(entry) || identity(entry).is_some_and(|file| seen.insert(file)));
        found.into_iter().map(DirEntry::into_path).collect()
    }
}
