//! Helpers for paths and file names.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub fn os_string(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}

/// Prefixes `./` to a path that a tool could mistake for an option, a response file or a sysroot path.
pub fn as_operand(path: &Path) -> PathBuf {
    if matches!(path.as_os_str().as_encoded_bytes(), [b'-' | b'@' | b'=', ..]) {
        Path::new(".").join(path)
    } else {
        path.to_owned()
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes text from an input safe to use in a file name: short, with no `/` and nothing that needs quoting.
pub fn name_part(text: &[u8]) -> String {
    const MAX_LENGTH: usize = 80;
    let keep = |byte: u8| byte.is_ascii_alphanumeric() || b"._+-:".contains(&byte);
    text.iter().take(MAX_LENGTH).map(|&byte| if keep(byte) { char::from(byte) } else { '_' }).collect()
}

/// What the paths of the files in `folder` start with, including the slash.
pub fn folder_prefix(folder: &Path) -> Vec<u8> {
    folder.join("").as_os_str().as_bytes().to_vec()
}
