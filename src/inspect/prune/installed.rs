//! Keeps the `RECORD` of installed Python packages right.
//!
//! A row is made from the file as it is now, whether or not this run changed it. So a run also repairs what an
//! interrupted one left behind.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use rustc_hash::FxHashSet;

use crate::format::wheel::record;
use crate::origin::printable_path;
use crate::sys::{changes, file, output};

/// Updates the rows of the `pruned` files in the `RECORD` at `path`. Its own paths start at `site-packages`.
pub fn update_record(path: &Path, pruned: &[PathBuf]) -> Result<()> {
    let base = path.ancestors().nth(2).unwrap_or(Path::new(""));
    let names: FxHashSet<PathBuf> =
        pruned.iter().filter_map(|file| pathdiff::diff_paths(file, base)).collect();
    let update = || -> Result<()> {
        let old = fs::read(path)?;
        let mut rows: Vec<record::Row> = Vec::new();
        for name in record::paths(&old)? {
            let relative = Path::new(OsStr::from_bytes(&name));
            if names.contains(relative) {
                let file = base.join(relative);
                rows.push(record::Row::new(name, &file::read(&file)?.into()));
                changes::forget(&file);
            }
        }
        let new = record::update(&old, &rows, record::Missing::Ignore)?;
        if new == old { Ok(()) } else { output::supersede(path, path, new.into()) }
    };
    if names.is_empty() { Ok(()) } else { update().with_context(|| printable_path(path).to_string()) }
}

/// Does that for the packages in the folders above `path`, which holds the `pruned` files or is one.
pub fn update_records_above(path: &Path, pruned: &[PathBuf]) -> Vec<Error> {
    let Ok(path) = path.canonicalize() else { return Vec::new() };
    let pruned: Vec<PathBuf> = pruned.iter().filter_map(|file| file.canonicalize().ok()).collect();
    let neighbours =
        path.ancestors().skip(1).filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    neighbours
        .map(|entry| entry.path().join("RECORD"))
        .filter(|path| record::is_path(path.as_os_str().as_bytes()))
        .filter(|path| path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()))
        .filter_map(|path| update_record(&path, &pruned).err())
        .collect()
}
