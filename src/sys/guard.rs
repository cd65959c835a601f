//! Cleanup of files that must not be left behind after a failure or a signal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

type Undo = Box<dyn FnOnce() + Send>;

pub(super) struct Pending {
    /// Cleanup actions, in order of creation.
    undos: BTreeMap<u64, Undo>,
    count: u64,
}

/// While this lock is held, no guarded file is created or removed, and cleanup after a signal has to wait.
pub(super) fn lock() -> MutexGuard<'static, Pending> {
    static PENDING: Mutex<Pending> = Mutex::new(Pending { undos: BTreeMap::new(), count: 0 });
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pending {
    fn add(&mut self, undo: Undo) -> Guard {
        self.count += 1;
        self.undos.insert(self.count, undo);
        Guard(self.count)
    }

    pub(super) fn undo_all(&mut self) {
        std::mem::take(&mut self.undos).into_values().rev().for_each(|undo| undo());
    }
}

/// Runs a cleanup action when dropped, or when a signal ends the program.
pub struct Guard(u64);

impl Guard {
    pub(super) fn new(undo: impl FnOnce() + Send + 'static) -> Guard {
        lock().add(Box::new(undo))
    }

    /// Calls `create` to make a uniquely named file or folder in `folder`, and guards it. Both steps happen
    /// under the lock, so a signal cannot leave the file behind.
    pub(super) fn temporary<T>(
        folder: &Path,
        prefix: &str,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, PathBuf, Guard)> {
        let mut pending = lock();
        let (created, path) = tempfile::Builder::new().prefix(prefix).make_in(folder, create)?.keep()?;
        let guarded = path.clone();
        Ok((created, path, pending.add(Box::new(move || remove(&guarded)))))
    }

    /// Guards the value that `acquire` returns, if any, so that it is dropped even on a signal.
    pub(super) fn holding<T: Send + 'static>(acquire: impl FnOnce() -> Option<T>) -> Option<Guard> {
        let mut pending = lock();
        let value = acquire()?;
        Some(pending.add(Box::new(move || drop(value))))
    }

    pub fn keep(self) {
        lock().undos.remove(&self.0);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut pending = lock();
        if let Some(undo) = pending.undos.remove(&self.0) {
            undo();
        }
    }
}

fn remove(path: &Path) {
    // Rename first, so that other threads cannot add files to the folder while it is being removed.
    let mut doomed = path.as_os_str().to_owned();
    doomed.push("~");
    let doomed: &Path = if fs::rename(path, &doomed).is_ok() { doomed.as_ref() } else { path };
    let _ = fs::remove_file(doomed).or_else(|_| fs::remove_dir_all(doomed));
}
