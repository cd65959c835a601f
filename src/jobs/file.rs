//! The contents of a graph's file during a run. They reach the disk only when a command needs them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::Result;

use super::graph::Given;
use crate::bytes::Rope;
use crate::sys::output;

pub struct File {
    pub path: PathBuf,
    pub contents: Rope,
    /// A file of the user's with the same contents, to link to instead of writing a copy.
    original: Option<Arc<Path>>,
    is_on_disk: Mutex<bool>,
    /// How many running or waiting jobs have it as an input.
    readers: AtomicUsize,
    digest: OnceLock<blake3::Hash>,
}

impl File {
    pub fn new(path: &Path, contents: Rope, is_on_disk: bool) -> File {
        let (is_on_disk, readers) = (Mutex::new(is_on_disk), AtomicUsize::new(0));
        File { path: path.to_owned(), contents, original: None, is_on_disk, readers, digest: OnceLock::new() }
    }

    pub fn given(given: &Given) -> File {
        let original = given.source.as_ref().filter(|_| given.is_whole_file).map(|(_, file)| file.clone());
        File { original, ..File::new(&given.path, given.contents(), false) }
    }

    pub fn digest(&self) -> &blake3::Hash {
        self.digest.get_or_init(|| {
            let mut hasher = blake3::Hasher::new();
            self.contents.pieces().iter().for_each(|piece| _ = hasher.update(piece));
            hasher.finalize()
        })
    }

    /// The space that it takes in the scratch folder.
    pub fn scratch_size(&self) -> u64 {
        if self.original.is_some() { 0 } else { self.contents.len() }
    }

    pub fn add_reader(&self) {
        self.readers.fetch_add(1, Ordering::SeqCst);
    }

    /// Returns whether that was the last one.
    pub fn remove_reader(&self) -> bool {
        self.readers.fetch_sub(1, Ordering::SeqCst) == 1
    }

    pub fn has_readers(&self) -> bool {
        self.readers.load(Ordering::SeqCst) > 0
    }

    /// Does nothing if the file has gained a reader, which may be using it already. A reader that comes
    /// later writes it again.
    pub fn take_off_disk(&self) {
        let mut is_on_disk = self.is_on_disk.lock().unwrap_or_else(PoisonError::into_inner);
        if *is_on_disk && !self.has_readers() {
            let _ = fs::remove_file(&self.path);
            *is_on_disk = false;
        }
    }

    pub fn put_on_disk(&self) -> Result<()> {
        let mut is_on_disk = self.is_on_disk.lock().unwrap_or_else(PoisonError::into_inner);
        if !*is_on_disk {
            // Never write through what is there: it may be mapped, or be a link to the user's object
            // that `--save-temps` kept from an earlier run.
            let _ = fs::remove_file(&self.path);
            let link_to = |original: &Path| symlink(path::absolute(original)?, &self.path);
            if self.original.as_deref().is_none_or(|original| link_to(original).is_err()) {
                output::write(&self.path, self.contents.clone())?;
            }
            *is_on_disk = true;
        }
        Ok(())
    }
}
