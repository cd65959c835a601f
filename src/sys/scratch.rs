//! A private folder for a link's intermediate files.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{Access, StatVfs};
use tempfile::TempDir;

use super::cleanup::Guard;
use crate::origin::printable_path;

const MEMORY: &str = "/dev/shm";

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
    folder: TempDir,
    _guard: Guard,
}

impl Scratch {
    /// `size` is roughly how many bytes it will hold.
    pub fn new(size: u64) -> Result<Scratch> {
        let parent = if fits_in_memory(size) { MEMORY.into() } else { std::env::temp_dir() };
        let mut builder = tempfile::Builder::new();
        builder.prefix("fatlink-").permissions(Permissions::from_mode(0o700));
        // Canonical, since linkers tidy the paths that they write into dependency files.
        let (folder, guard) =
            Guard::create(|| builder.tempdir_in(parent.canonicalize()?)).with_context(|| {
                format!(
                    "cannot make a temporary folder in {} (set TMPDIR to choose another)",
                    printable_path(&parent)
                )
            })?;
        Ok(Scratch { folder, _guard: guard })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
