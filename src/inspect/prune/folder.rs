//! Prunes the files in a folder, in place or into a copy of it.

use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rustc_hash::FxHashMap;
use walkdir::WalkDir;

use super::{Pruned, Request, Summary, installed, prune, prune_found, refusal};
use crate::format::wheel::{self, record};
use crate::input::part::Part;
use crate::origin::printable_path;
use crate::sys::path::folder_of;
use crate::sys::{attributes, changes, output};

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Nowhere,
    InPlace,
    Copy(&'a Path),
}

#[derive(Default)]
pub struct Outcome {
    pub summaries: Vec<Summary>,
    /// The files that could not be read or replaced.
    pub errors: Vec<Error>,
}

struct Entry {
    path: PathBuf,
    relative: PathBuf,
    metadata: Metadata,
}

struct Walk<'a> {
    request: &'a Request<'a>,
    /// Where a copy is being built, if one is.
    copy: Option<&'a Path>,
    is_dry_run: bool,
    /// For each file with several hard links: its first name, whether it changed, and whether it is pruned.
    linked: FxHashMap<(u64, u64), (&'a Entry, bool, bool)>,
    /// Where the pruned files are now.
    pruned: Vec<PathBuf>,
    summaries: Vec<Summary>,
}

/// A copy appears whole or not at all. In place, a failure leaves that file as it was and the rest goes on.
pub fn prune_folder(folder: &Path, destination: Destination, request: &Request) -> Result<Outcome> {
    let (entries, mut errors) = list(folder);
    let prepared = match destination {
        Destination::Copy(path) => Some(start_copy(folder, path)?),
        _ => None,
    };
    let copy = prepared.as_ref().and_then(output::Prepared::temporary);
    let is_dry_run = matches!(destination, Destination::Nowhere);
    let mut walk = Walk {
        request,
        copy,
        is_dry_run,
        linked: FxHashMap::default(),
        pruned: Vec::new(),
        summaries: Vec::new(),
    };
    request.progress.add_to_total(entries.iter().map(|entry| entry.metadata.len()).sum());
    for entry in &entries {
        if copy.is_some() && !errors.is_empty() {
            return Err(errors.swap_remove(0));
        }
        errors.extend(walk.visit(entry).err());
        changes::forget(&entry.path);
        request.progress.advance(entry.metadata.len());
    }
    let is_record = |entry: &&Entry| {
        entry.metadata.is_file() && record::is_path(entry.relative.as_os_str().as_encoded_bytes())
    };
    for entry in entries.iter().filter(is_record) {
        errors.extend(installed::update_record(&walk.destination_of(entry), &walk.pruned).err());
    }
    if let Destination::InPlace = destination {
        errors.extend(installed::update_records_above(folder, &walk.pruned));
    }
    // Contents come before their folders here, so that a folder's time and mode are set last.
    for entry in entries.iter().rev() {
        errors.extend(walk.finish(entry).err());
    }
    let summaries = walk.summaries;
    if let Some(prepared) = prepared {
        errors.drain(..).next().map_or_else(|| output::commit(vec![prepared]), Err)?;
    }
    Ok(Outcome { summaries, errors })
}

/// Symbolic links are listed, and not followed.
fn list(folder: &Path) -> (Vec<Entry>, Vec<Error>) {
    let (mut entries, mut errors): (Vec<Entry>, Vec<Error>) = Default::default();
    // With a final slash, the folder itself may be a link.
    for found in WalkDir::new(folder.join("")).sort_by_file_name() {
        let cannot_read = |path: &Path| format!("cannot read {}", printable_path(path));
        let found = found.map_err(|error| {
            let cause = error.io_error().map(ToString::to_string).unwrap_or_default();
            anyhow!("{}: {cause}", cannot_read(error.path().unwrap_or(folder)))
        });
        let entry = found.map(walkdir::DirEntry::into_path).and_then(|path| {
            let metadata = path.symlink_metadata().with_context(|| cannot_read(&path))?;
            Ok(Entry { relative: path.strip_prefix(folder)?.to_owned(), path, metadata })
        });
        match entry {
            Ok(entry) => entries.push(entry),
            Err(error) => errors.push(error),
        }
    }
    (entries, errors)
}

fn start_copy(folder: &Path, destination: &Path) -> Result<output::Prepared> {
    let name = printable_path(destination);
    let is_free = match fs::read_dir(destination) {
        Ok(mut entries) => entries.next().is_none(),
        Err(_) => destination.symlink_metadata().is_err(),
    };
    ensure!(is_free, "{name} is in the way; name a new or empty folder, or use --in-place");
    let destination = destination.canonicalize().unwrap_or_else(|_| destination.components().collect());
    let parent = folder_of(&destination).canonicalize().with_context(|| format!("cannot write {name}"))?;
    ensure!(!parent.starts_with(folder.canonicalize()?), "{name} lies inside {}", printable_path(folder));
    output::prepare_folder(&destination)
}

impl<'a> Walk<'a> {
    fn destination_of(&self, entry: &Entry) -> PathBuf {
        self.copy.map_or_else(|| entry.path.clone(), |copy| copy.join(&entry.relative))
    }

    fn visit(&mut self, entry: &'a Entry) -> Result<()> {
        let Entry { path, metadata, .. } = entry;
        let destination = self.destination_of(entry);
        let cannot_copy = || format!("cannot copy {}", printable_path(path));
        if !metadata.is_file() {
            return match self.copy {
                None => Ok(()),
                Some(_) if metadata.is_dir() => output::make_folder(&destination),
                Some(_) if metadata.is_symlink() => fs::read_link(path)
                    .and_then(|target| symlink(target, destination))
                    .with_context(cannot_copy),
                Some(_) => bail!("{}: it is not a file, a folder or a link", cannot_copy()),
            };
        }

        // Names that shared a file still do.
        let identity = (metadata.dev(), metadata.ino());
        if let Some(&(first, has_changed, is_pruned)) = self.linked.get(&identity) {
            if !self.is_dry_run && (has_changed || self.copy.is_some()) {
                output::replace_with_link(&self.destination_of(first), &destination)?;
            }
            self.pruned.extend(is_pruned.then_some(destination));
            return Ok(());
        }

        let part = Part::open(path)?;
        // Other zip files in a folder are data, such as NumPy's arrays.
        let is_wheel =
            path.extension().is_some_and(|extension| extension == "whl") && wheel::starts(&part.data);
        let pruned = match is_wheel {
            true => prune(&part, self.request).unwrap_or_else(|error| refusal(&part, &error)),
            false => prune_found(&part, self.request),
        };
        let (has_changed, is_pruned) = (pruned.contents.is_some(), pruned.is_pruned() && !self.is_dry_run);
        let Pruned { contents, summaries } = pruned;
        match contents {
            _ if self.is_dry_run => {}
            Some(contents) => output::supersede(path, &destination, contents)?,
            None if self.copy.is_some() => {
                fs::copy(path, &destination).with_context(cannot_copy)?;
                attributes::copy_with_times(path, &destination).with_context(cannot_copy)?;
            }
            None => {}
        }
        self.pruned.extend(is_pruned.then_some(destination));
        self.linked.extend((metadata.nlink() > 1).then_some((identity, (entry, has_changed, is_pruned))));
        self.summaries.extend(summaries);
        Ok(())
    }

    fn finish(&self, entry: &Entry) -> Result<()> {
        let destination = self.destination_of(entry);
        if entry.metadata.is_dir() && self.copy.is_some() {
            return attributes::copy_with_times(&entry.path, &destination)
                .with_context(|| format!("cannot copy {}", printable_path(&entry.path)));
        }
        Ok(())
    }
}
