//! Digests of everything that a result depends on.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::bytes::Bytes;
use crate::origin::printable_path;
use crate::sys::changes::Stamp;
use crate::sys::file;
use crate::sys::path::os_string;

/// Gets what a command made, and lists the files whose size and time the command wrote into it.
type FindDated = fn(&[u8]) -> Result<Vec<PathBuf>>;

pub struct Key {
    pub digest: blake3::Hash,
    /// The files that the digest stands for, as they were then. `None` for one that was absent.
    files: Vec<(PathBuf, Option<Stamp>)>,
    dated_outputs: Vec<(PathBuf, FindDated)>,
}

impl Key {
    /// Fails if a tool may have read other contents than the digest stands for.
    pub fn verify(&self) -> Result<()> {
        for (path, stamp) in &self.files {
            ensure!(Stamp::at(path) == *stamp, "{} changed during the link", printable_path(path));
        }
        Ok(())
    }

    /// Once the commands have run: the files whose size and time are in their outputs. Those cannot be in the
    /// digest, so an entry holds this list, and is a hit only while [`dates_are_current`].
    pub(super) fn dates(&self) -> Result<Vec<u8>> {
        let mut lines: Vec<u8> = Vec::new();
        for (output, find) in &self.dated_outputs {
            for path in find(&file::read(output)?)? {
                lines.extend([path.as_os_str().as_bytes(), b"\0", date_of(&path).as_bytes(), b"\0"].concat());
            }
        }
        Ok(lines)
    }
}

pub(super) fn dates_are_current(dates: &[u8]) -> bool {
    let fields: Vec<&[u8]> = dates.split(|&byte| byte == 0).collect();
    fields.as_chunks().0.iter().all(|[path, date]| date_of(Path::new(&os_string(path))).as_bytes() == *date)
}

fn date_of(path: &Path) -> String {
    fs::metadata(path).map(|file| format!("{} {}", file.size(), file.mtime())).unwrap_or_default()
}

/// Change this whenever an entry's layout or meaning changes, so that older entries miss.
const SCHEMA: &str = concat!("fatlink ", env!("CARGO_PKG_VERSION"), " cache 5");

pub struct KeyBuilder {
    hasher: blake3::Hasher,
    files: Vec<(PathBuf, Option<Stamp>)>,
    dated_outputs: Vec<(PathBuf, FindDated)>,
}

impl KeyBuilder {
    pub fn new() -> KeyBuilder {
        KeyBuilder {
            hasher: blake3::Hasher::new_derive_key(SCHEMA),
            files: Vec::new(),
            dated_outputs: Vec::new(),
        }
    }

    /// Each field is prefixed with its length, so that different lists of fields hash different bytes.
    pub fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut KeyBuilder {
        self.hasher.update(&(bytes.as_ref().len() as u64).to_le_bytes()).update(bytes.as_ref());
        self
    }

    pub fn list(&mut self, fields: Vec<impl AsRef<[u8]>>) -> &mut KeyBuilder {
        self.field(fields.len().to_le_bytes());
        fields.into_iter().fold(self, KeyBuilder::field)
    }

    /// Adds a key that was made once for many jobs.
    pub fn include(&mut self, part: &Key) {
        self.field(part.digest.as_bytes()).files.extend(part.files.iter().cloned());
    }

    /// Adds whether there is a file at a place where a tool looks for one, and returns that.
    pub fn has_file(&mut self, path: &Path) -> bool {
        let stamp = Stamp::at(path);
        self.field([u8::from(stamp.is_some())]).files.push((path.to_owned(), stamp));
        stamp.is_some()
    }

    /// Identifies a tool by its metadata, without reading it. Any write to a file changes its ctime.
    pub fn installed_file(&mut self, path: &Path) -> Result<()> {
        let file = fs::metadata(path).with_context(|| format!("cannot read {}", printable_path(path)))?;
        self.files.push((path.to_owned(), Stamp::of(&file)));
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

    /// Notes that a command writes into `output` the size and time of files that only `output` reveals.
    pub fn dated_output(&mut self, output: &Path, find: FindDated) {
        self.dated_outputs.push((output.to_owned(), find));
    }

    pub fn finish(self) -> Key {
        Key { digest: self.hasher.finalize(), files: self.files, dated_outputs: self.dated_outputs }
    }
}
