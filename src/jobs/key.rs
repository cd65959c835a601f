//! Digests of everything that a result depends on.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::bytes::Bytes;
use crate::origin::printable_path;
use crate::sys::changes::{self, Stamp};
use crate::sys::file;

pub struct Key {
    pub digest: blake3::Hash,
    /// The files whose contents are in the digest, as they were then.
    files: Vec<(PathBuf, Option<Stamp>)>,
}

impl Key {
    /// Fails if a tool may have read other contents than the digest stands for.
    pub fn verify(&self) -> Result<()> {
        self.files.iter().try_for_each(|(path, stamp)| changes::compare(path, *stamp))
    }
}

/// Change this whenever an entry's layout or meaning changes, so that older entries miss.
const SCHEMA: &str = concat!("fatlink ", env!("CARGO_PKG_VERSION"), " cache 3");

pub struct KeyBuilder {
    hasher: blake3::Hasher,
    files: Vec<(PathBuf, Option<Stamp>)>,
}

impl KeyBuilder {
    pub fn new() -> KeyBuilder {
        KeyBuilder { hasher: blake3::Hasher::new_derive_key(SCHEMA), files: Vec::new() }
    }

    /// Each field is prefixed with its length, so that different lists of fields hash different bytes.
    pub fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut KeyBuilder {
        self.hasher.update(&(bytes.as_ref().len() as u64).to_le_bytes()).update(bytes.as_ref());
        self
    }

    /// Identifies a tool by its metadata, without reading it. Any write to a file changes its ctime.
    pub fn installed_file(&mut self, path: &Path) -> Result<()> {
        let file = fs::metadata(path).with_context(|| format!("cannot read {}", printable_path(path)))?;
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        self.field(file.size().to_le_bytes())
            .field(file.ino().to_le_bytes())
            .field(times.map(i64::to_le_bytes).as_flattened());
        Ok(())
    }

    /// Adds a file's contents and returns them. A copy in another folder gives the same key.
    pub fn input_file(&mut self, path: &Path) -> Result<Bytes> {
        self.files.push((path.to_owned(), Stamp::at(path)));
        file::read(path).inspect(|data| _ = self.field(&**data))
    }

    pub fn finish(self) -> Key {
        Key { digest: self.hasher.finalize(), files: self.files }
    }
}
