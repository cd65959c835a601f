//! A store of job results, by the digest of what they were made from.
//!
//! Many processes share it without locks. An entry is written once, by rename, and checked when it is
//! read. A missing or damaged entry is a miss, and nothing here can fail a link.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::key::Key;
use crate::bytes::{Bytes, Rope};
use crate::origin::printable_path;
use crate::sys::file;
use crate::sys::output;

pub const FOLDER_VARIABLE: &str = "FATLINK_CACHE";
pub const LIMIT_VARIABLE: &str = "FATLINK_CACHE_SIZE";
const DEFAULT_LIMIT: u64 = 5 << 30;
const EXTENSION: &str = ".fatlink";
/// A temporary file this old was left by a link that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct Cache {
    pub folder: PathBuf,
    pub limit: u64,
}

/// An entry or an abandoned temporary file in the cache's folder.
pub struct Stored {
    pub path: PathBuf,
    pub size: u64,
    last_used: SystemTime,
}

impl Cache {
    /// The cache in `folder`, or else the one that the environment names, if any.
    pub fn open(folder: Option<&Path>) -> Result<Option<Cache>> {
        let folder =
            folder.map(Path::to_owned).or_else(|| std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from));
        let Some(folder) = folder.filter(|folder| !folder.as_os_str().is_empty()) else { return Ok(None) };
        let limit = match std::env::var_os(LIMIT_VARIABLE) {
            None => DEFAULT_LIMIT,
            Some(text) => parse_size::Config::new()
                .with_binary()
                .parse_size(text.as_encoded_bytes())
                .ok()
                .with_context(|| {
                    format!("{LIMIT_VARIABLE}={} is not a size such as 500M or 20G", printable_path(&text))
                })?,
        };
        Ok(Some(Cache { folder, limit }))
    }

    fn path_of(&self, key: &Key) -> PathBuf {
        self.folder.join(format!("{}{EXTENSION}", key.digest.to_hex()))
    }

    /// The `count` blobs of an entry. Its file holds the blobs, then the size of each, then a checksum of
    /// the key and all of that.
    pub(super) fn get(&self, key: &Key, count: usize) -> Option<Vec<Bytes>> {
        let path = self.path_of(key);
        let entry = path.is_file().then(|| file::read(&path).ok())??;
        let (checked, stored_checksum) = entry.split_last_chunk()?;
        if checksum(key, [checked]) != *stored_checksum {
            return None;
        }
        let (mut rest, sizes) = checked.split_at_checked(checked.len().checked_sub(8 * count)?)?;
        let blobs = sizes
            .as_chunks()
            .0
            .iter()
            .map(|&size| Some(entry.share(rest.split_off(..u64::from_le_bytes(size) as usize)?)));
        let blobs: Vec<Bytes> = blobs.collect::<Option<_>>()?;
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(blobs)
    }

    pub(super) fn put(&self, key: &Key, blobs: Vec<Rope>) -> Result<()> {
        key.verify()?;
        let sizes: Vec<u8> = blobs.iter().flat_map(|blob| blob.len().to_le_bytes()).collect();
        let mut entry = Rope::default();
        blobs.into_iter().for_each(|blob| entry.append(blob));
        entry.push(sizes);
        entry.push(checksum(key, entry.pieces().iter().map(|piece| &piece[..])).to_vec());
        output::make_folder(&self.folder)?;
        output::replace(&self.path_of(key), entry)
    }

    /// Our entries and abandoned temporary files, the least recently used first.
    pub fn contents(&self) -> Vec<Stored> {
        let ours = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            let last_used = metadata.modified().ok()?;
            let is_entry =
                name.strip_suffix(EXTENSION).is_some_and(|digest| blake3::Hash::from_hex(digest).is_ok());
            let is_abandoned = name.starts_with(output::TEMPORARY_PREFIX)
                && last_used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
            (is_entry || is_abandoned).then(|| Stored { path: entry.path(), size: metadata.len(), last_used })
        };
        let mut contents: Vec<Stored> =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(ours).collect();
        contents.sort_by_key(|stored| stored.last_used);
        contents
    }

    /// Removes the least recently used entries until the rest are within the limit.
    pub fn evict(&self) {
        let contents = self.contents();
        let mut total: u64 = contents.iter().map(|stored| stored.size).sum();
        for stored in contents {
            if total <= self.limit {
                break;
            }
            // If it is gone already, another link has evicted it.
            let _ = fs::remove_file(&stored.path);
            total -= stored.size;
        }
    }
}

fn checksum<'a>(key: &Key, pieces: impl IntoIterator<Item = &'a [u8]>) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key.digest.as_bytes());
    pieces.into_iter().for_each(|piece| hasher.update(piece));
    hasher.finalize().to_le_bytes()
}
