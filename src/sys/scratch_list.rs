//! Lists one user's scratch folders in a temporary folder, so that finding the abandoned ones does not mean
//! reading all of `/tmp`.
//!
//! The list is a folder with an empty file for each name. It exists only while it has entries.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::process::geteuid;

use super::guard::Guard;
use super::path::{folder_of, name_part};

pub struct ScratchList {
    path: PathBuf,
    /// The path is predictable, so entries are added and removed only through this checked descriptor.
    folder: OwnedFd,
}

/// Each machine has its own list, because the lock on a folder in use does not reach across NFS.
fn path_in(parent: &Path) -> PathBuf {
    let machine = fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    parent.join(format!("fatlink-list-{}-{}", geteuid().as_raw(), name_part(machine.trim_ascii())))
}

impl ScratchList {
    /// `None` if `parent` has no list that belongs to this user.
    pub fn open(parent: &Path) -> Option<ScratchList> {
        let path = path_in(parent);
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = rustix::fs::open(&path, flags, Mode::empty()).ok()?;
        (rustix::fs::fstat(&folder).ok()?.st_uid == geteuid().as_raw())
            .then_some(ScratchList { path, folder })
    }

    /// Lists the folder `scratch` for as long as the guard lives. A link works without that, so a failure is
    /// not an error.
    pub fn add(scratch: &Path) -> Option<Guard> {
        // Another link may remove the empty list between any two of these steps.
        const ATTEMPTS: usize = 4;
        let (parent, name) = (folder_of(scratch), scratch.file_name()?);
        let attempt = || {
            let _ = DirBuilder::new().mode(0o700).create(path_in(parent));
            let list = ScratchList::open(parent)?;
            rustix::fs::openat(&list.folder, name, OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR).ok()?;
            Some(Entry(list, name.to_owned()))
        };
        Guard::holding(|| (0..ATTEMPTS).find_map(|_| attempt()))
    }

    pub fn names(&self) -> Vec<OsString> {
        fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
    }

    pub fn remove(&self, name: &OsStr) {
        let _ = rustix::fs::unlinkat(&self.folder, name, AtFlags::empty());
        // This fails while there are other entries.
        let _ = fs::remove_dir(&self.path);
    }
}

struct Entry(ScratchList, OsString);

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.remove(&self.1);
    }
}
