//! A private folder for a link's intermediate files.

use std::fs::{self, DirBuilder, DirEntry, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, FlockOperation, StatVfs};
use rustix::process::geteuid;

use super::guard::Guard;
use crate::origin::printable_path;

const MEMORY: &str = "/dev/shm";
const PREFIX: &str = "fatlink-";
/// Made once the folder is locked. No folder without it is taken for abandoned.
const MARK: &str = ".fatlink-scratch";

/// Memory is quicker than any disk, but it is shared with the tools and with other links, and
/// cannot be taken back as a disk's cache can. So it gets only what it will hardly notice.
fn fits_in_memory(size: u64) -> bool {
    const MAX_SIZE: u64 = 512 << 20;
    let has_room = |space: StatVfs| space.f_bavail.saturating_mul(space.f_frsize) > (2 << 30) + 16 * size;
    std::env::var_os("TMPDIR").is_none()
        && size <= MAX_SIZE
        && rustix::fs::statvfs(MEMORY).is_ok_and(has_room)
        && rustix::fs::access(MEMORY, Access::WRITE_OK).is_ok()
}

/// Removed when dropped, or when a signal ends the program.
pub struct Scratch {
    path: PathBuf,
    _guard: Guard,
    /// Shows other links that the folder is in use, for as long as we live.
    _lock: Option<File>,
}

impl Scratch {
    /// `size` is roughly how many bytes it will hold.
    pub fn new(size: u64) -> Result<Scratch> {
        let parent = if fits_in_memory(size) { MEMORY.into() } else { std::env::temp_dir() };
        let private = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        // Canonical, since linkers tidy the paths that they write into dependency files.
        let created = parent.canonicalize().and_then(|parent| Guard::temporary(&parent, PREFIX, private));
        let ((), path, guard) = created.with_context(|| {
            format!(
                "cannot make a temporary folder in {} (set TMPDIR to choose another)",
                printable_path(&parent)
            )
        })?;
        let lock = lock(&path).filter(|_| File::create(path.join(MARK)).is_ok());
        Ok(Scratch { path, _guard: guard, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn lock(folder: &Path) -> Option<File> {
    let folder = File::open(folder).ok()?;
    rustix::fs::flock(&folder, FlockOperation::NonBlockingLockExclusive).ok().map(|()| folder)
}

/// Frees the memory that the folders of killed links hold. The system sees to those on disk.
pub fn remove_abandoned() {
    let is_ours = |entry: &DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw())
            && entry.path().join(MARK).exists()
    };
    for entry in fs::read_dir(MEMORY).into_iter().flatten().flatten().filter(is_ours) {
        if let Some(_unused) = lock(&entry.path()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
