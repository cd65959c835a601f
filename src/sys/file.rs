//! Reading files.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use memmap2::Mmap;
use rustix::io::Errno;

use super::changes;
use crate::bytes::Bytes;
use crate::origin::printable_path;

/// Smaller files are quicker to read than to map, and a process has a limited number of mappings.
const MAP_ABOVE: u64 = 32 << 10;

pub fn read(path: &Path) -> Result<Bytes> {
    read_with_metadata(path, |_| {})
}

/// Like [`read`], for one of the user's inputs: [`changes::verify`] fails if the file changes later.
pub fn read_input(path: &Path) -> Result<Bytes> {
    read_with_metadata(path, |metadata| changes::watch(path, metadata))
}

/// Like [`read_input`], with `-` for standard input.
pub fn read_or_stdin(path: &Path) -> Result<Bytes> {
    if path != "-" {
        return read_input(path);
    }
    io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(File::from)
        .and_then(spool)
        .context("cannot read standard input")
}

fn read_with_metadata(path: &Path, note: impl FnOnce(&Metadata)) -> Result<Bytes> {
    File::open(path)
        .and_then(|file| contents(file, note))
        .with_context(|| format!("cannot read {}", printable_path(path)))
}

/// Like [`read`], for a file that is open at its start.
pub fn read_open(file: File) -> io::Result<Bytes> {
    contents(file, |_| {})
}

fn contents(file: File, note: impl FnOnce(&Metadata)) -> io::Result<Bytes> {
    let metadata = file.metadata()?;
    note(&metadata);
    if metadata.is_dir() {
        return Err(Errno::ISDIR.into());
    }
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

/// Copies a stream to an unnamed temporary file and maps that, since a pipe has no size and cannot be mapped.
fn spool(mut stream: File) -> io::Result<Bytes> {
    let copy =
        tempfile::tempfile().and_then(|mut copy| io::copy(&mut stream, &mut copy).and_then(|_| map(&copy)));
    let folder = std::env::temp_dir();
    copy.map_err(|error| io::Error::other(format!("copying it to {}: {error}", printable_path(&folder))))
}

/// What `write` writes, which should be `size` bytes. Unless that is small it goes to an unnamed temporary
/// file, whose pages the kernel can evict.
pub fn collect(size: u64, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Bytes> {
    if size <= MAP_ABOVE {
        let mut buffer: Vec<u8> = Vec::with_capacity(size as usize);
        write(&mut buffer)?;
        return Ok(buffer.into());
    }
    let cannot_write = || format!("cannot write a file in {}", printable_path(&std::env::temp_dir()));
    let mut out = BufWriter::with_capacity(1 << 20, tempfile::tempfile().with_context(cannot_write)?);
    write(&mut out)?;
    out.flush().and_then(|()| map(out.get_ref())).with_context(cannot_write)
}

fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: sound unless another process changes the file while it is mapped. No linker can prevent that,
    // and copying every input to rule it out would cost more than the rest of fatlink's work. The `changes`
    // module detects it afterwards.
    unsafe { Mmap::map(file) }.map(Bytes::from)
}
