//! Writing files. The user's outputs appear complete or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::guard::{self, Guard};
use super::path::folder_of;
use super::{attributes, changes};
use crate::bytes::Rope;
use crate::origin::printable_path;

pub const TEMPORARY_PREFIX: &str = ".fatlink-";
const MAX_LINKS: usize = 40;

pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot make {}", printable_path(path)))
}

/// Writes directly to `path`. For scratch files, which nothing reads until they are complete.
pub fn write(path: &Path, contents: impl Into<Rope>) -> Result<()> {
    File::create(path).and_then(|file| stream(file, &contents.into())).with_context(|| cannot_write(path))
}

/// Writes a temporary file beside `path` and renames it. Devices, pipes and `-` are written directly.
pub fn replace(path: &Path, contents: impl Into<Rope>) -> Result<()> {
    rename_all(vec![prepare(path, contents)?])
}

/// Like [`replace`], for all of a program's outputs together. No output file appears if any of them cannot be
/// written, or if an input has changed meanwhile.
pub fn deliver(outputs: impl IntoIterator<Item = (impl AsRef<Path>, Rope)>) -> Result<()> {
    commit(
        outputs
            .into_iter()
            .map(|(path, contents)| prepare(path.as_ref(), contents))
            .collect::<Result<_>>()?,
    )
}

/// A complete output waiting to be renamed: its temporary path and its destination. Holds `None` if the
/// output was written directly to a device or a pipe.
pub struct Prepared(Option<(PathBuf, PathBuf, Guard)>);

impl Prepared {
    pub fn temporary(&self) -> Option<&Path> {
        self.0.as_ref().map(|(temporary, ..)| &**temporary)
    }
}

/// Like [`deliver`], for a program or a shared library.
pub fn deliver_executable(path: &Path, contents: Rope) -> Result<()> {
    commit(vec![prepare_with_mode(path, contents, 0o777)?])
}

/// Like [`deliver`], for a file that takes the place of `original`, there or in a copy of its folder. Other hard
/// links to the original, and programs that have it open, keep the old bytes.
pub fn supersede(original: &Path, path: &Path, contents: Rope) -> Result<()> {
    let prepared = prepare(path, contents)?;
    if let Some(temporary) = prepared.temporary() {
        // After a crash, the name must not be left with contents that never reached the disk.
        let finish = |file: File| attributes::copy(original, &file).and_then(|()| file.sync_all());
        File::open(temporary).and_then(finish).with_context(|| cannot_write(path))?;
    }
    commit(vec![prepared])
}

/// Makes `path` a hard link to `existing`, in one step.
pub fn replace_with_link(existing: &Path, path: &Path) -> Result<()> {
    let ((), temporary, guard) =
        Guard::temporary(folder_of(path), TEMPORARY_PREFIX, |name| fs::hard_link(existing, name))
            .with_context(|| cannot_write(path))?;
    rename_all(vec![Prepared(Some((temporary, path.to_owned(), guard)))])
}

/// An empty folder to fill, which [`commit`] renames to `path`.
pub fn prepare_folder(path: &Path) -> Result<Prepared> {
    let ((), temporary, guard) =
        Guard::temporary(folder_of(path), TEMPORARY_PREFIX, |name| fs::create_dir(name))
            .with_context(|| cannot_write(path))?;
    Ok(Prepared(Some((temporary, path.to_owned(), guard))))
}

/// The first half of [`deliver`], for outputs that are produced one at a time. [`commit`] is the second.
pub fn prepare(path: &Path, contents: impl Into<Rope>) -> Result<Prepared> {
    prepare_with_mode(path, contents.into(), 0o666)
}

/// A new file gets `mode`, less the umask.
fn prepare_with_mode(path: &Path, contents: Rope, mode: u32) -> Result<Prepared> {
    if path == "-" {
        let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        stdout.and_then(|file| stream(file, &contents)).context("cannot write to standard output")?;
        return Ok(Prepared(None));
    }
    let Some(destination) = regular_file_for(path).with_context(|| cannot_write(path))? else {
        return write(path, contents).map(|()| Prepared(None));
    };
    let beside = || -> io::Result<Prepared> {
        let create = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
        let (file, temporary, guard) = Guard::temporary(folder_of(&destination), TEMPORARY_PREFIX, create)?;
        if let Ok(existing) = destination.metadata() {
            file.set_permissions(Permissions::from_mode(existing.permissions().mode() & 0o777))?;
        }
        stream(file, &contents)?;
        Ok(Prepared(Some((temporary, destination, guard))))
    };
    beside().with_context(|| cannot_write(path))
}

pub fn commit(prepared: Vec<Prepared>) -> Result<()> {
    changes::verify()?;
    rename_all(prepared)
}

fn rename_all(prepared: Vec<Prepared>) -> Result<()> {
    let files: Vec<(PathBuf, PathBuf, Guard)> =
        prepared.into_iter().filter_map(|prepared| prepared.0).collect();
    let uninterrupted = guard::lock();
    for (temporary, destination, _) in &files {
        fs::rename(temporary, destination).with_context(|| cannot_write(destination))?;
    }
    drop(uninterrupted);
    files.into_iter().for_each(|(.., guard)| guard.keep());
    Ok(())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", printable_path(path))
}

fn stream(file: File, contents: &Rope) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    contents.write_to(&mut writer)?;
    // A network file system may not report a full disk until the file is closed.
    // SAFETY: this function owns the descriptor, and does not use it again.
    Ok(unsafe { rustix::io::try_close(writer.into_inner()?.into_raw_fd()) }?)
}

/// The regular file that writing to `path` would create or change, after following symlinks. `None` for a
/// device or a pipe, and for names such as `/dev/stdout`, which refer to an open file descriptor.
pub fn regular_file_for(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let is_open_file = folder_of(&path).canonicalize().is_ok_and(|folder| folder.starts_with("/proc"));
        if is_open_file || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Ok(None);
        }
        match path.symlink_metadata() {
            Ok(found) if found.is_symlink() => path = folder_of(&path).join(fs::read_link(&path)?),
            Ok(found) => return Ok(found.is_file().then_some(path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(Errno::LOOP.into())
}
