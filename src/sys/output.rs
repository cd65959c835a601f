//! Writing files. What the user asked for appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::changes;
use super::cleanup::{self, Guard};
use super::file::folder_of;
use crate::bytes::Rope;
use crate::origin::printable_path;

pub const TEMPORARY_PREFIX: &str = ".fatlink-";
const MAX_LINKS: usize = 40;

/// Writes straight to `path`: for scratch files, which nobody sees half done.
pub fn write(path: &Path, contents: impl Into<Rope>) -> Result<()> {
    File::create(path).and_then(|file| stream(file, &contents.into())).with_context(|| cannot_write(path))
}

/// Writes beside `path` and renames. Devices and pipes, and `-`, are written directly.
pub fn replace(path: &Path, contents: impl Into<Rope>) -> Result<()> {
    commit(Vec::from_iter(prepare(path, contents.into())?))
}

/// [`replace`] for all of a program's results. None appears if one cannot be written, or if an
/// input has changed meanwhile.
pub fn deliver(outputs: impl IntoIterator<Item = (impl AsRef<Path>, Rope)>) -> Result<()> {
    let prepared =
        outputs.into_iter().filter_map(|(path, contents)| prepare(path.as_ref(), contents).transpose());
    let prepared: Vec<Prepared> = prepared.collect::<Result<_>>()?;
    changes::verify()?;
    commit(prepared)
}

/// A whole file that only lacks its name.
struct Prepared {
    temporary: PathBuf,
    destination: PathBuf,
    guard: Guard,
}

fn prepare(path: &Path, contents: Rope) -> Result<Option<Prepared>> {
    if path == "-" {
        let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        stdout.and_then(|file| stream(file, &contents)).context("cannot write to standard output")?;
        return Ok(None);
    }
    let existing = fs::metadata(path).ok();
    let destination = follow_links(path).with_context(|| cannot_write(path))?;
    // Names under /proc, such as /dev/stdout leads to, stand for an open file that must be kept.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) || destination.starts_with("/proc") {
        return write(path, contents).map(|()| None);
    }
    let beside = || -> io::Result<Prepared> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(TEMPORARY_PREFIX);
        let open = |path: &Path| File::create_new(path);
        let ((file, temporary), guard) = Guard::create(|| {
            let (file, temporary) = builder.make_in(folder_of(&destination), open)?.keep()?;
            Ok(((file, temporary.clone()), temporary))
        })?;
        if let Some(existing) = existing {
            file.set_permissions(Permissions::from_mode(existing.permissions().mode() & 0o777))?;
        }
        stream(file, &contents)?;
        Ok(Prepared { temporary, destination, guard })
    };
    beside().map(Some).with_context(|| cannot_write(path))
}

fn commit(prepared: Vec<Prepared>) -> Result<()> {
    let rename = |Prepared { temporary, destination, .. }: &Prepared| {
        fs::rename(temporary, destination).with_context(|| cannot_write(destination))
    };
    cleanup::without_interruption(|| prepared.iter().try_for_each(rename))?;
    prepared.into_iter().rev().for_each(|prepared| prepared.guard.keep());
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

/// Where a chain of symbolic links ends, whether or not a file is there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if let Ok(folder) = folder_of(&path).canonicalize()
            && folder.starts_with("/proc")
        {
            return Ok(folder);
        }
        match fs::read_link(&path) {
            Ok(target) => path = folder_of(&path).join(target),
            Err(_) => return Ok(path),
        }
    }
    Err(Errno::LOOP.into())
}
