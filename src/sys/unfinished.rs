//! An output that a linker writes, and that is not to be trusted until we have checked it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::changes::{self, Stamp};
use super::guard::Guard;
use super::output::{self, TEMPORARY_PREFIX};
use super::path::folder_of;
use crate::origin::printable_path;

/// Unless it is kept, takes back what was written. An older file that was never touched stays.
pub struct Unfinished {
    written: Guard,
    _copy: Option<Guard>,
}

impl Unfinished {
    pub fn new(path: &Path) -> Result<Unfinished> {
        // Linkers differ in whether they replace a symbolic link or write through it.
        let names: Vec<PathBuf> =
            [path.to_owned()].into_iter().chain(output::regular_file_for(path).ok().flatten()).collect();
        let before: Vec<Option<Stamp>> = names.iter().map(|name| stamp_of_name(name)).collect();
        let copy = changes::allow_output(path).then(|| copy_of(path)).transpose();
        let (original, copy) =
            copy.with_context(|| format!("cannot keep a copy of {}", printable_path(path)))?.unzip();
        // File times come from a coarser clock.
        let start = SystemTime::now() - Duration::from_secs(1);
        let written = Guard::new(move || {
            remove_temporaries_of_lld(&names[0], start);
            let is_written = |(name, before): &(&PathBuf, Option<Stamp>)| {
                stamp_of_name(name).is_some_and(|now| Some(now) != *before)
            };
            let written = names.iter().zip(before).find(is_written).map(|(name, _)| name);
            let _ = match (original, written) {
                (Some(original), Some(name)) => fs::rename(original, name),
                (Some(original), None) if !names[0].exists() => fs::rename(original, &names[0]),
                (None, Some(name)) => fs::remove_file(name),
                (_, None) => Ok(()),
            };
        });
        Ok(Unfinished { written, _copy: copy })
    }

    pub fn keep(self) {
        self.written.keep();
    }
}

/// Of the name itself, and not of where it leads.
fn stamp_of_name(path: &Path) -> Option<Stamp> {
    Stamp::of(&path.symlink_metadata().ok()?)
}

/// For an output that is an input too.
fn copy_of(path: &Path) -> io::Result<(PathBuf, Guard)> {
    let (_, copy, guard) =
        Guard::temporary(folder_of(path), TEMPORARY_PREFIX, |name| File::create_new(name))?;
    fs::copy(path, &copy)?;
    Ok((copy, guard))
}

/// When it is killed, lld leaves `OUTPUT.tmp` and seven hexadecimal digits.
fn remove_temporaries_of_lld(output: &Path, since: SystemTime) {
    let prefix = [output.file_name().unwrap_or_default().as_encoded_bytes(), b".tmp"].concat();
    for entry in fs::read_dir(folder_of(output)).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let digits = name.as_encoded_bytes().strip_prefix(&prefix[..]).unwrap_or_default();
        let is_new = || entry.metadata().and_then(|found| found.modified()).is_ok_and(|time| time > since);
        if digits.len() == 7 && digits.iter().all(u8::is_ascii_hexdigit) && is_new() {
            let _ = fs::remove_file(entry.path());
        }
    }
}
