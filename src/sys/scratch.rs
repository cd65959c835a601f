//! A private folder for a link's intermediate files.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, FlockOperation, StatVfs};
use rustix::process::geteuid;

use super::guard::Guard;
use super::path::folder_of;
use super::scratch_list::ScratchList;
use crate::origin::printable_path;

const MEMORY: &str = "/dev/shm";
const PREFIX: &str = "fatlink-";
/// A marker file, created once the folder is locked. A folder without it is never treated as abandoned.
const MARK: &str = ".fatlink-scratch";

/// Whether to put `size` bytes of scratch files in `/dev/shm`. It is quicker than any disk, but the tools and
/// other links need the memory too, and the kernel cannot reclaim it as it can the page cache. So it is used
/// only when there is plenty to spare.
fn fits_in_memory(size: u64) -> bool {
    const MAX_SIZE: u64 = 512 << 20;
    let has_room = |space: StatVfs| space.f_bavail.saturating_mul(space.f_frsize) > (2 << 30) + 16 * size;
    std::env::var_os("TMPDIR").is_none()
        && size <= MAX_SIZE
        && rustix::fs::statvfs(MEMORY).is_ok_and(has_room)
        && rustix::fs::access(MEMORY, Access::WRITE_OK).is_ok()
}

/// A scratch folder, removed when dropped or when a signal ends the program.
pub struct Scratch {
    path: PathBuf,
    _guard: Guard,
    _listing: Option<Guard>,
    /// A `flock` that tells other links that the folder is in use, until this process exits.
    _lock: Option<File>,
}

impl Scratch {
    /// Creates a scratch folder for roughly `size` bytes.
    pub fn new(size: u64) -> Result<Scratch> {
        Scratch::inside(if fits_in_memory(size) { MEMORY.into() } else { std::env::temp_dir() })
    }

    /// Creates a scratch folder that other machines can reach too: in `$TMPDIR`, or else beside `output`.
    pub fn shared(output: &Path) -> Result<Scratch> {
        Scratch::inside(
            std::env::var_os("TMPDIR").map_or_else(|| folder_of(output).to_owned(), PathBuf::from),
        )
    }

    fn inside(parent: PathBuf) -> Result<Scratch> {
        let private = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        // Use a canonical path, since linkers normalise the paths that they write into dependency files.
        let created = parent.canonicalize().and_then(|parent| Guard::temporary(&parent, PREFIX, private));
        let ((), path, guard) = created.with_context(|| {
            format!(
                "cannot make a temporary folder in {} (set TMPDIR to choose another)",
                printable_path(&parent)
            )
        })?;
        let lock = lock(&path).filter(|_| File::create(path.join(MARK)).is_ok());
        let listing =
            (lock.is_some() && parent == std::env::temp_dir()).then(|| ScratchList::add(&path)).flatten();
        Ok(Scratch { path, _guard: guard, _listing: listing, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn lock(folder: &Path) -> Option<File> {
    let folder = File::open(folder).ok()?;
    rustix::fs::flock(&folder, FlockOperation::NonBlockingLockExclusive).ok().map(|()| folder)
}

/// Removes the scratch folders that killed links left in `/dev/shm` and in the temporary folder.
pub fn remove_abandoned() {
    for entry in fs::read_dir(MEMORY).into_iter().flatten().flatten() {
        remove_if_abandoned(&entry.path());
    }
    let parent = std::env::temp_dir();
    let Some(list) = ScratchList::open(&parent) else { return };
    for name in list.names() {
        let folder = parent.join(&name);
        remove_if_abandoned(&folder);
        if !folder.exists() {
            list.remove(&name);
        }
    }
}

fn remove_if_abandoned(folder: &Path) {
    let is_ours = folder
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
        && folder.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw())
        && folder.join(MARK).exists();
    if is_ours && let Some(_unused) = lock(folder) {
        let _ = fs::remove_dir_all(folder);
    }
}
