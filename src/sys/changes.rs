//! Notices inputs that change while we use them. We map files, and the linker opens them again
//! after us, so a result could otherwise be made of two versions of one file.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, ensure};

use crate::origin::printable_path;

/// Tells one version of a file from another. Leaves out the time of last status change, which a
/// new hard link moves too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    file: (u64, u64),
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    /// Only regular files have one.
    pub fn of(metadata: &Metadata) -> Option<Stamp> {
        metadata.is_file().then(|| Stamp {
            file: (metadata.dev(), metadata.ino()),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        })
    }

    fn at(path: &Path) -> Option<Stamp> {
        Stamp::of(&fs::metadata(path).ok()?)
    }
}

/// None in a program that only uses our library, and so would never ask.
static INPUTS: OnceLock<Mutex<Vec<(PathBuf, Stamp)>>> = OnceLock::new();

fn inputs() -> Option<MutexGuard<'static, Vec<(PathBuf, Stamp)>>> {
    Some(INPUTS.get()?.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn start_watching() {
    INPUTS.get_or_init(Mutex::default);
}

pub(super) fn watch(path: &Path, metadata: &Metadata) {
    if let (Some(stamp), Some(mut inputs)) = (Stamp::of(metadata), inputs()) {
        inputs.push((path.to_owned(), stamp));
    }
}

/// For an output, which may be an input too.
pub(super) fn allow(path: &Path) {
    if let (Some(output), Some(mut inputs)) = (Stamp::at(path), inputs()) {
        inputs.retain(|(_, stamp)| *stamp != output);
    }
}

pub fn verify() -> Result<()> {
    for (path, stamp) in inputs().iter().flat_map(|inputs| inputs.iter()) {
        ensure!(
            Stamp::at(path) == Some(*stamp),
            "{} changed while it was in use; is another job still writing it?",
            printable_path(path)
        );
    }
    Ok(())
}
