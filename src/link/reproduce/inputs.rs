//! Copies the objects, libraries and linker scripts of a link, changing only those that hold absolute paths.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use super::mirror::Mirror;
use crate::bytes::Rope;
use crate::format::archive::{self, NewMember};
use crate::format::{Format, script};
use crate::input::part::Part;
use crate::link::args::request::Request;
use crate::link::args::search::SearchPath;
use crate::link::load;
use crate::link::objects::Inputs;
use crate::sys::file;
use crate::sys::path::folder_of;

/// The files that the link opens, by the path under which it finds them.
pub type Files = BTreeMap<PathBuf, Part>;

/// Loads the link. The files are there even if that fails.
pub fn read(request: &Request) -> (Files, Result<Inputs>) {
    let files = Mutex::new(Files::new());
    let loaded = load::load_with(&request.line, request.linker().ok(), &[], &|path| {
        // An unreadable file must not hide those after it. The link will report it.
        let Ok(data) = file::read(path) else { return Ok(Part::new(path, Vec::new().into())) };
        let part = Part::new(path, data);
        files.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned(), part.clone());
        Ok(part)
    });
    (files.into_inner().unwrap_or_else(PoisonError::into_inner), loaded)
}

pub fn add(mirror: &mut Mirror, files: &Files, search: &SearchPath) {
    for (path, part) in files {
        let contents = match Format::of(&part.data) {
            Format::Unknown => relocate_script(mirror, part, search),
            Format::Archive if part.data.starts_with(archive::THIN_MAGIC) => add_members(mirror, part),
            _ => part.data.clone().into(),
        };
        mirror.put(path, contents);
    }
}

/// Returns the script with its absolute paths leading into the copy.
fn relocate_script(mirror: &mut Mirror, part: &Part, search: &SearchPath) -> Rope {
    let text: &[u8] = &part.data;
    let mut relocated = Rope::default();
    let mut done: usize = 0;
    for command in script::parse(text) {
        let (name, found) = match command {
            script::Command::Input { name, .. } => (name, search.script_input(name, part.file())),
            script::Command::SearchDir(name)
            | script::Command::Include(name)
            | script::Command::Output(name) => (name, None),
            _ => continue,
        };
        if !search.expand(name).is_absolute() {
            continue;
        }
        // Some linkers look for a script's inputs beside it, and not in the working folder.
        mirror.add_root_link(folder_of(part.file()));
        let path = mirror.place(&found.unwrap_or_else(|| search.expand(name)));
        let start = name.as_ptr().addr() - text.as_ptr().addr();
        let quote: &[u8] = if text[..start].ends_with(b"\"") { b"" } else { b"\"" };
        relocated.push([&text[done..start], quote, path.as_os_str().as_bytes(), quote].concat());
        done = start + name.len();
    }
    relocated.push(part.data.share(&text[done..]));
    relocated
}

/// Adds the files of a thin archive, and returns the archive. Its names cannot change length, so one that
/// names a file by an absolute path becomes an ordinary archive.
fn add_members(mirror: &mut Mirror, thin: &Part) -> Rope {
    let is_absolute = |member: &archive::Member| match member {
        archive::Member::File { path } | archive::Member::InArchive { path, .. } => path.starts_with(b"/"),
        archive::Member::Stored { .. } => false,
    };
    let members = thin.readable_members().parts;
    if archive::members(&thin.data).0.iter().any(is_absolute) {
        let stored = members.iter().map(|member| NewMember {
            origin: &member.origin,
            name: member.origin.name().file_name().unwrap_or_default().as_bytes(),
            data: member.data.clone(),
        });
        // A damaged member cannot be indexed, and may be just what the link is to show.
        if let Ok(archive) = archive::write(&stored.collect::<Vec<NewMember>>()) {
            return archive;
        }
    }
    for member in &members {
        mirror.add_file(member.file());
    }
    thin.data.clone().into()
}
