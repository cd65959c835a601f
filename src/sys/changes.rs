//! Detects inputs that change while in use. fatlink maps its inputs and the host linker opens them again
//! later, so an output could otherwise mix two versions of one file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, ensure};

use crate::origin::printable_path;

/// Identifies one version of a file. Omits ctime, which also changes when a hard link is created.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    file: (u64, u64),
    size: u64,
    /// The mtime. Omitted for read-only files, which ccache hard-links into builds and touches on each hit.
    modified: Option<(i64, i64)>,
}

impl Stamp {
    /// The stamp of a regular file, or `None` for any other file type.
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

/// Each input's stamp when it was first read. `None` for an input that is also an output.
type Inputs = BTreeMap<OsString, Option<Stamp>>;

/// Unset in a program that only uses the library API, since it never calls [`verify`].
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

/// Stops watching a file whose contents turn out not to matter.
pub fn forget(path: &Path) {
    inputs().and_then(|mut inputs| inputs.remove(path.as_os_str()));
}

/// Stops watching `output` for changes, and returns whether it is also an input.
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
