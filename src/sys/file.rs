//! Reading inputs, and writing outputs that appear whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memmap2::Mmap;

use super::cleanup::Guard;
use crate::bytes::{Bytes, Rope};
use crate::origin::printable_path;

/// Smaller files are quicker to read than to map, and a process has only so many mappings.
const MAP_ABOVE: u64 = 32 << 10;
pub const TEMPORARY_PREFIX: &str = ".fatlink-";
const MAX_LINKS: usize = 40;

pub fn read(path: &Path) -> Result<Bytes> {
    File::open(path).and_then(contents).with_context(|| format!("cannot read {}", printable_path(path)))
}

/// Like [`read`], with `-` for standard input.
pub fn read_or_stdin(path: &Path) -> Result<Bytes> {
    if path != "-" {
        return read(path);
    }
    io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(File::from)
        .and_then(spool)
        .context("cannot read standard input")
}

fn contents(file: File) -> io::Result<Bytes> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return spool(file);
    }
    if metadata.len() > MAP_ABOVE {
        return map(&file);
    }
    let mut buffer: Vec<u8> = Vec::with_capacity(metadata.len() as usize);
    file.take(metadata.len()).read_to_end(&mut buffer)?;
    Ok(buffer.into())
}

/// A pipe has no size and cannot be mapped, so it goes through a nameless file.
fn spool(mut stream: File) -> io::Result<Bytes> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut stream, &mut copy)?;
    map(&copy)
}

fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: sound unless another process changes the file while we run. No linker can prevent
    // that, and copying every input to rule it out would cost more than the rest of our work.
    unsafe { Mmap::map(file) }.map(Bytes::from)
}

/// Writes straight to `path`: for scratch files, which nobody sees half done.
pub fn write(path: &Path, contents: &Rope) -> Result<()> {
    File::create(path).and_then(|file| stream(&file, contents)).with_context(|| cannot_write(path))
}

/// Writes beside `path` and renames. Devices and pipes, and `-`, are written directly.
pub fn replace(path: &Path, contents: &Rope) -> Result<()> {
    if path == "-" {
        let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        return stdout.and_then(|file| stream(&file, contents)).context("cannot write to standard output");
    }
    let existing = fs::metadata(path).ok();
    let destination = follow_links(path);
    // Names under /proc, such as /dev/stdout leads to, stand for an open file that must be kept.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) || destination.starts_with("/proc") {
        return write(path, contents);
    }
    let by_rename = || -> io::Result<()> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(TEMPORARY_PREFIX).permissions(Permissions::from_mode(0o666));
        let (temporary, _guard) = Guard::create(|| builder.tempfile_in(folder_of(&destination)))?;
        if let Some(existing) = existing {
            temporary.as_file().set_permissions(existing.permissions())?;
        }
        stream(temporary.as_file(), contents)?;
        temporary.persist(&destination)?;
        Ok(())
    };
    by_rename().with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", printable_path(path))
}

fn stream(file: &File, contents: &Rope) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    contents.write_to(&mut writer)?;
    writer.flush()
}

/// Where a chain of symbolic links ends, whether or not a file is there yet.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if let Ok(folder) = folder_of(&path).canonicalize()
            && folder.starts_with("/proc")
        {
            return folder;
        }
        match fs::read_link(&path) {
            Ok(target) => path = folder_of(&path).join(target),
            Err(_) => break,
        }
    }
    path
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Text from an input, made fit to be part of a file name: short, and with no `/` or quoting.
pub fn name_part(text: &[u8]) -> String {
    const MAX_LENGTH: usize = 80;
    let keep = |byte: u8| byte.is_ascii_alphanumeric() || b"._+-:".contains(&byte);
    text.iter().take(MAX_LENGTH).map(|&byte| if keep(byte) { char::from(byte) } else { '_' }).collect()
}
