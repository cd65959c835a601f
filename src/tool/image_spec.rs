//! The value of `--image`: `key=value` pairs separated by commas.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::origin::{Printable, printable_path};
use crate::sys::path::os_string;
use crate::target::OffloadKind;

/// Describes images to pack, or selects images to extract.
#[derive(Clone, Debug, Default)]
pub struct ImageSpec {
    /// The option as the user typed it, for messages.
    pub text: String,
    pub files: Vec<PathBuf>,
    pub kind: Option<OffloadKind>,
    /// The other keys. The values of a repeated key are joined with commas.
    pub pairs: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl ImageSpec {
    pub fn parse(text: &OsStr) -> Result<ImageSpec> {
        let mut spec =
            ImageSpec { text: format!("--image={}", printable_path(text)), ..ImageSpec::default() };
        for piece in text.as_bytes().split_str(",").filter(|piece| !piece.is_empty()) {
            match piece.split_once_str("=").unwrap_or((piece, b"")) {
                (b"file", path) => spec.files.push(os_string(path).into()),
                (b"kind", name) => {
                    ensure!(spec.kind.is_none(), "{}: kind is given twice", spec.text);
                    spec.kind = Some(OffloadKind::from_name(name).with_context(|| {
                        format!(
                            "{}: unknown kind '{}'; use openmp, cuda, hip, sycl or none",
                            spec.text,
                            Printable(name)
                        )
                    })?);
                }
                (key, value) => {
                    let joined = spec
                        .pairs
                        .get(key)
                        .map_or(value.to_vec(), |earlier| [earlier, &b","[..], value].concat());
                    spec.pairs.insert(key.to_vec(), joined);
                }
            }
        }
        Ok(spec)
    }

    pub fn value(&self, key: &str) -> &[u8] {
        self.pairs.get(key.as_bytes()).map_or(&[], Vec::as_slice)
    }
}
