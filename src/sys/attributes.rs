//! Gives a new file the mode, owner and extended attributes of the one that it stands in for.

use std::fs::{File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fsetxattr, getxattr, listxattr};

/// The most that Linux allows for a list of extended attributes, and for a value.
const MAX_ATTRIBUTE_SIZE: usize = 64 << 10;

/// The owner and extended attributes are copied as far as we are allowed to.
pub fn copy(from: &Path, to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    let has_owner = fchown(to, Some(metadata.uid()), Some(metadata.gid())).is_ok();
    if !has_owner {
        let _ = fchown(to, None, Some(metadata.gid()));
    }
    // Set-user-ID would otherwise grant our rights in place of the owner's.
    to.set_permissions(Permissions::from_mode(metadata.mode() & if has_owner { 0o7777 } else { 0o1777 }))?;

    let mut names = vec![0; listxattr(from, &mut [0u8; 0]).unwrap_or(0)];
    let length = listxattr(from, &mut names[..]).unwrap_or(0).min(names.len());
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let mut value = vec![0; MAX_ATTRIBUTE_SIZE];
        let _ = getxattr(from, name, &mut value[..])
            .and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty()));
    }
    Ok(())
}

/// For an exact copy. Python compiles a module again if the time of its source has changed.
pub fn copy_with_times(from: &Path, to: &Path) -> io::Result<()> {
    let (metadata, to) = (from.metadata()?, File::open(to)?);
    to.set_times(FileTimes::new().set_accessed(metadata.accessed()?).set_modified(metadata.modified()?))?;
    copy(from, &to)
}
