//! Notices inputs that change while we use them. We map files, and the linker opens them again
//! after us, so a result could otherwise be made of two versions of one file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, ensure};

use crate::origin::printable_path;

/// Tells one version of a file from another. Leaves out the time of last status change, which a
/// new hard link moves too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    file: (u64, u64),
    size: u64,
    /// Not for a read-only file: ccache links those into every build, and touches them on each hit.
    modified: Option<(i64, i64)>,
}

impl Stamp {
    /// Only regular files have one.
    pub fn of(metadata: &Metadata) -> Option<Stamp> {
        metadata.is_file().then(|| Stamp {
            file: (metadata.dev(), metadata.ino()),
            size: metadata.size(),
            modified: (!metadata.permissions().readonly()).then(|| (metadata.mtime(), metadata.mtime_nsec())),
        })
    }

    pub fn at(path: &Path) -> Option<Stamp> {
        Stamp::of(&fs::metadata(path).ok()?)
    }
}

/// Each input as it was when first read. One that we replace ourselves has no stamp.
type Inputs = BTreeMap<OsString, Option<Stamp>>;

/// Unset in a program that only uses our library, and so would never ask.
static INPUTS: OnceLock<Mutex<Inputs>> = OnceLock::new();

fn inputs() -> Option<MutexGuard<'static, Inputs>> {
    Some(INPUTS.get()?.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn start_watching() {
    INPUTS.get_or_init(Mutex::default);
}

pub(super) fn watch(path: &Path, metadata: &Metadata) {
    if let (Some(stamp), Some(mut inputs)) = (Stamp::of(metadata), inputs()) {
        inputs.entry(path.into()).or_insert(Some(stamp));
    }
}

/// For a file that turns out to be of no interest.
pub fn forget(path: &Path) {
    inputs().and_then(|mut inputs| inputs.remove(path.as_os_str()));
}

/// Lets `output` change, and returns whether it is an input too.
pub(super) fn allow_output(output: &Path) -> bool {
    let (Some(output), Some(mut inputs)) = (Stamp::at(output), inputs()) else { return false };
    let same =
        inputs.iter_mut().filter(|(path, stamp)| stamp.or_else(|| Stamp::at(path.as_ref())) == Some(output));
    same.map(|(_, stamp)| *stamp = None).count() > 0
}

pub fn verify() -> Result<()> {
    inputs()
        .map_or(Ok(()), |inputs| inputs.iter().try_for_each(|(path, stamp)| compare(path.as_ref(), *stamp)))
}

pub fn verify_one(path: &Path) -> Result<()> {
    let stamp = inputs().and_then(|inputs| *inputs.get(path.as_os_str())?);
    compare(path, stamp)
}

pub fn compare(path: &Path, earlier: Option<Stamp>) -> Result<()> {
    ensure!(
        earlier.is_none() || Stamp::at(path) == earlier,
        "{} changed while it was in use; is another job still writing it?",
        printable_path(path)
    );
    Ok(())
}
