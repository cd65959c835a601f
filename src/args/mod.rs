//! Command lines whose syntax is not ours to choose.

pub mod image;
pub mod linker;
mod linker_options;
pub mod llvm_style;
pub mod response;
pub mod wrapper;
pub mod wrapper_options;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub fn os_string(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}
