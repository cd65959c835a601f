//! Expands a file into its archive members, including those of thin and nested archives.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bytes::Bytes;
use crate::format::Format;
use crate::format::archive::{self, Member};
use crate::origin::{Origin, printable_path};
use crate::sys::file;

const MAX_ARCHIVE_DEPTH: usize = 16;

/// A file or an archive member.
#[derive(Clone)]
pub struct Part {
    pub origin: Origin,
    pub data: Bytes,
    /// The file that holds the bytes, if a thin archive refers to one other than the file in `origin`.
    pub own_file: Option<Arc<Path>>,
}

/// The readable members of an archive, and the errors for the rest.
#[derive(Default)]
pub struct Members {
    pub parts: Vec<Part>,
    pub errors: Vec<Error>,
    /// The files that thin archives refer to, by canonical path.
    opened: FxHashMap<PathBuf, Bytes>,
    /// The thin archive members added so far, by canonical path and, inside another archive, offset. Each is
    /// added only once, or a few small archives could expand to millions of members.
    taken: FxHashSet<(PathBuf, Option<u64>)>,
}

impl Part {
    pub fn new(path: &Path, data: Bytes) -> Part {
        Part { origin: Origin::file(path), data, own_file: None }
    }

    pub fn open(path: &Path) -> Result<Part> {
        Ok(Part::new(path, file::read_input(path)?))
    }

    /// The file that holds the bytes.
    pub fn file(&self) -> &Arc<Path> {
        self.own_file.as_ref().unwrap_or(&self.origin.file)
    }

    fn stored_member(&self, name: &[u8], data: &[u8]) -> Part {
        Part {
            origin: self.origin.member(name),
            data: self.data.share(data),
            own_file: self.own_file.clone(),
        }
    }

    /// The members of an archive. For any other file, returns the file itself.
    pub fn members(&self) -> Result<Vec<Part>> {
        let Members { parts, errors, .. } = self.readable_members();
        errors.into_iter().next().map_or(Ok(parts), Err)
    }

    pub fn readable_members(&self) -> Members {
        let mut members = Members::default();
        let outcome = members.add(self.clone(), &mut Vec::new());
        members.errors.extend(outcome.err());
        members
    }
}

impl Members {
    /// `within` is the chain of files entered through thin archives so far, used to detect cycles.
    fn add(&mut self, part: Part, within: &mut Vec<PathBuf>) -> Result<()> {
        if Format::of(&part.data) != Format::Archive {
            self.parts.push(part);
            return Ok(());
        }
        let origin = &part.origin;
        ensure!(
            origin.members.len() < MAX_ARCHIVE_DEPTH,
            "{origin}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep"
        );
        let (members, outcome) = archive::members(&part.data);
        for member in members {
            let outcome = self.add_member(&part, member, within);
            self.errors.extend(outcome.err());
        }
        outcome.with_context(|| origin.to_string())
    }

    fn add_member(&mut self, archive: &Part, member: Member, within: &mut Vec<PathBuf>) -> Result<()> {
        match member {
            Member::Stored { name, data } => self.add(archive.stored_member(name, data), within),
            Member::File { path } => {
                let (part, real) = self.open(archive, path)?;
                ensure!(!within.contains(&real), "{}: the archive includes itself", part.origin);
                if !self.taken.insert((real.clone(), None)) {
                    return Ok(());
                }
                within.push(real);
                let outcome = self.add(part, within);
                within.pop();
                outcome
            }
            Member::InArchive { path, offset } => {
                let (holder, real) = self.open(archive, path)?;
                if !self.taken.insert((real, Some(offset))) {
                    return Ok(());
                }
                let (name, data) =
                    archive::member_at(&holder.data, offset).with_context(|| holder.origin.to_string())?;
                self.parts.push(holder.stored_member(name, data));
                Ok(())
            }
        }
    }

    /// Opens the file that a thin archive names, and also returns its canonical path.
    fn open(&mut self, archive: &Part, name: &[u8]) -> Result<(Part, PathBuf)> {
        let path = archive.file().with_file_name(OsStr::from_bytes(name));
        let origin = archive.origin.member(name);
        let real = path
            .canonicalize()
            .with_context(|| format!("{origin}: cannot read {}", printable_path(&path)))?;
        let data = match self.opened.get(&real) {
            Some(data) => data.clone(),
            None => {
                // Reading a device or a pipe might never finish.
                ensure!(real.is_file(), "{origin}: {} is not a regular file", printable_path(&path));
                file::read_input(&path).with_context(|| origin.to_string())?
            }
        };
        self.opened.insert(real.clone(), data.clone());
        Ok((Part { origin, data, own_file: Some(path.into()) }, real))
    }
}
