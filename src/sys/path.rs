//! The names of files.

use std::path::{Path, PathBuf};

/// With `./` in front, no relative path can pass for an option or a response file.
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

/// Text from an input, made fit to be part of a file name: short, and with no `/` or quoting.
pub fn name_part(text: &[u8]) -> String {
    const MAX_LENGTH: usize = 80;
    let keep = |byte: u8| byte.is_ascii_alphanumeric() || b"._+-:".contains(&byte);
    text.iter().take(MAX_LENGTH).map(|&byte| if keep(byte) { char::from(byte) } else { '_' }).collect()
}
