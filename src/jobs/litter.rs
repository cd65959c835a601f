//! Files that no running or waiting job needs. Freeing them during the run keeps a large link from piling
//! up gigabytes, which the kernel would start writing to disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::File;

/// How many bytes of litter may wait for the end of the run. In memory a moderate amount costs nothing,
/// whereas removing it would delay the next job.
pub fn allowance(scratch: &Path) -> u64 {
    const IN_MEMORY: u64 = 512 << 20;
    let is_in_memory = rustix::fs::statfs(scratch).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC);
    if is_in_memory { IN_MEMORY } else { 0 }
}

#[derive(Default)]
pub struct Litter {
    files: Vec<Arc<File>>,
    byproducts: Vec<PathBuf>,
    size: u64,
}

impl Litter {
    pub fn add_file(&mut self, file: Arc<File>) {
        self.size += file.scratch_size();
        self.files.push(file);
    }

    pub fn add_byproduct(&mut self, path: PathBuf) {
        self.byproducts.push(path);
    }

    pub fn exceeds(&self, allowance: u64) -> bool {
        self.size >= allowance && !(self.files.is_empty() && self.byproducts.is_empty())
    }

    /// Files outside the scratch folder stay on disk: they are there because the user wants them kept.
    pub fn remove(self, scratch: &Path) {
        for file in self.files.iter().filter(|file| file.path.starts_with(scratch)) {
            file.take_off_disk();
        }
        for path in self.byproducts.iter().filter(|path| path.starts_with(scratch)) {
            let _ = fs::remove_file(path);
        }
    }
}
