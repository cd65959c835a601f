//! The host linker's output file, which is not trusted until fatlink has checked it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::changes::{self, Stamp};
use super::file;
use super::guard::Guard;
use super::output::{self, TEMPORARY_PREFIX};
use super::path::folder_of;
use crate::origin::printable_path;

/// Removes what the linker wrote, unless `keep` is called. An older output that the linker never touched
/// stays.
pub struct Unfinished {
    written: Guard,
    _aside: Option<Guard>,
}

impl Unfinished {
    pub fn new(path: &Path) -> Result<Unfinished> {
        // Linkers differ in whether they replace a symbolic link or write through it.
        let behind = output::regular_file_for(path).ok().flatten().unwrap_or_else(|| path.to_owned());
        let original = changes::allow_output(path).then(|| back_up_input(&behind)).transpose()?;
        let names = [path.to_owned(), behind].map(|name| (symlink_stamp(&name), name));
        // Allow a second of slack, since file times come from a coarser clock.
        let start = SystemTime::now() - Duration::from_secs(1);
        let (original, aside) = original.unzip();
        let written = Guard::new(move || {
            for (_, name) in names
                .iter()
                .filter(|(before, name)| symlink_stamp(name).is_some_and(|now| Some(now) != *before))
            {
                let _ = fs::remove_file(name);
            }
            let [(_, path), (_, behind)] = &names;
            remove_temporaries_of_lld(path, start);
            let _ = original.map(|original| fs::rename(original, behind));
        });
        Ok(Unfinished { written, _aside: aside })
    }

    pub fn keep(self) {
        self.written.keep();
    }
}

/// The stamp of `path` without following a symlink.
fn symlink_stamp(path: &Path) -> Option<Stamp> {
    Stamp::of(&path.symlink_metadata().ok()?)
}

/// Backs up an output that is also an input. The original is kept under a temporary hard link, and `path`
/// becomes a copy, since the linker may overwrite it in place.
fn back_up_input(path: &Path) -> Result<(PathBuf, Guard)> {
    let ((), original, guard) =
        Guard::temporary(folder_of(path), TEMPORARY_PREFIX, |name| fs::hard_link(path, name)).with_context(
            || format!("cannot set {} aside, which is both an input and the output", printable_path(path)),
        )?;
    output::replace(path, file::read(path)?)?;
    Ok((original, guard))
}

/// Removes the file that a killed lld leaves behind, named `OUTPUT.tmp` plus seven hexadecimal digits.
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
