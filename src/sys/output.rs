//! Writing files. What the user asked for appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::changes;
use super::guard::{self, Guard};
use super::path::folder_of;
use crate::bytes::Rope;
use crate::origin::printable_path;

pub const TEMPORARY_PREFIX: &str = ".fatlink-";
const MAX_LINKS: usize = 40;

pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot make {}", printable_path(path)))
}

/// Writes straight to `path`: for scratch files, which nobody sees half done.
pub fn write(path: &Path, contents: impl Into<Rope>) -> Result<()> {
    File::create(path).and_then(|file| stream(file, &contents.into())).with_context(|| cannot_write(path))
}

/// Writes beside `path` and renames. Devices and pipes, and `-`, are written directly.
pub fn replace(path: &Path, contents: impl Into<Rope>) -> Result<()> {
    rename_all(vec![prepare(path, contents)?])
}

/// [`replace`] for all of a program's results. None appears if one cannot be written, or if an
/// input has changed meanwhile.
pub fn deliver(outputs: impl IntoIterator<Item = (impl AsRef<Path>, Rope)>) -> Result<()> {
    commit(
        outputs
            .into_iter()
            .map(|(path, contents)| prepare(path.as_ref(), contents))
            .collect::<Result<_>>()?,
    )
}

/// A whole file under a temporary name, and the name that it is to get. Nothing, if it went to a
/// device or a pipe.
pub struct Prepared(Option<(PathBuf, PathBuf, Guard)>);

/// The first half of [`deliver`], for results that are not all at hand at once.
pub fn prepare(path: &Path, contents: impl Into<Rope>) -> Result<Prepared> {
    let contents: Rope = contents.into();
    if path == "-" {
        let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        stdout.and_then(|file| stream(file, &contents)).context("cannot write to standard output")?;
        return Ok(Prepared(None));
    }
    let Some(destination) = regular_file_for(path).with_context(|| cannot_write(path))? else {
        return write(path, contents).map(|()| Prepared(None));
    };
    let beside = || -> io::Result<Prepared> {
        let (file, temporary, guard) =
            Guard::temporary(folder_of(&destination), TEMPORARY_PREFIX, |name| File::create_new(name))?;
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
    // A network file system may report a full disk only now.
    // SAFETY: the descriptor is ours, and is not used again.
    Ok(unsafe { rustix::io::try_close(writer.into_inner()?.into_raw_fd()) }?)
}

/// The regular file that writing to `path` makes or changes, at the end of any symbolic links.
/// None for a device or a pipe, and for names such as `/dev/stdout`, which stand for an open file.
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
