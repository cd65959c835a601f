//! Digests of everything that a result depends on.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::origin::printable_path;

pub type Key = blake3::Hash;

/// Changes when the same key would stand for other contents.
const SCHEMA: &str = concat!("fatlink ", env!("CARGO_PKG_VERSION"), " cache 2");

pub struct KeyBuilder(blake3::Hasher);

impl KeyBuilder {
    pub fn new() -> KeyBuilder {
        KeyBuilder(blake3::Hasher::new_derive_key(SCHEMA))
    }

    /// Each field carries its length, so that no two lists of fields run together alike.
    pub fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut KeyBuilder {
        self.0.update(&(bytes.as_ref().len() as u64).to_le_bytes()).update(bytes.as_ref());
        self
    }

    /// Identifies a tool without reading it. Any write to it changes its time of last change.
    pub fn installed_file(&mut self, path: &Path) -> Result<()> {
        let file = fs::metadata(path).with_context(|| format!("cannot read {}", printable_path(path)))?;
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        self.field(file.size().to_le_bytes())
            .field(file.ino().to_le_bytes())
            .field(times.map(i64::to_le_bytes).as_flattened());
        Ok(())
    }

    pub fn finish(&self) -> Key {
        self.0.finalize()
    }
}
