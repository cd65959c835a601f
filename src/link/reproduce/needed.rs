//! Copies the shared libraries that a link's shared libraries need. Only GNU ld opens those.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, path};

use bstr::ByteSlice;

use super::arguments::values_of;
use super::inputs::Files;
use super::mirror::Mirror;
use crate::bytes::Bytes;
use crate::format::{dependencies, elf};
use crate::link::args::request::Request;
use crate::link::args::search::SearchPath;
use crate::link::toolchain::folders_in;
use crate::link::toolchain::linker::Flavor;
use crate::sys::file;
use crate::sys::path::{folder_of, os_string};

/// Returns the linker's options with which a replay finds the libraries.
pub fn add(mirror: &mut Mirror, request: &Request, search: &SearchPath, files: &Files) -> Vec<OsString> {
    if request.flavor() != Flavor::Bfd || request.line.relocatable {
        return Vec::new();
    }
    let (first, last) = search_folders(request, search);
    let shared = files.iter().filter(|(_, part)| elf::is_shared(&part.data));
    let mut pending: Vec<(PathBuf, Bytes)> =
        shared.map(|(path, part)| (path.clone(), part.data.clone())).collect();
    let mut seen: BTreeSet<Vec<u8>> = BTreeSet::new();
    let mut used: Vec<PathBuf> = Vec::new();
    while let Some((path, data)) = pending.pop() {
        let Ok(dependencies) = dependencies::read(&data) else { continue };
        let origin = path::absolute(folder_of(&path)).unwrap_or_default();
        let own: Vec<PathBuf> = folders(dependencies.run_path, &origin).collect();
        for name in dependencies.libraries.into_iter().filter(|name| seen.insert(name.to_vec())) {
            let open = |folder: &PathBuf| {
                let library = folder.join(OsStr::from_bytes(name));
                let contents = library.is_file().then(|| file::read(&library).ok())??;
                (elf::machine(&contents) == elf::machine(&data)).then_some((library, contents))
            };
            if let Some((library, contents)) = first.iter().chain(&own).chain(&last).find_map(open) {
                mirror.put(&library, contents.clone().into());
                let folder = mirror.place(folder_of(&library));
                used.extend((!used.contains(&folder)).then_some(folder));
                pending.push((library, contents));
            }
        }
    }
    used.into_iter().flat_map(|folder| ["-rpath-link".into(), folder.into()]).collect()
}

/// Where GNU ld looks before a library's own run path, and where after it. See `-rpath-link` in its manual.
fn search_folders(request: &Request, search: &SearchPath) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let origin = folder_of(&request.line.output);
    let lists = values_of(request, "rpath-link")
        .into_iter()
        .chain(request.line.rpaths.iter().map(|list| list.as_bytes()));
    let mut first: Vec<PathBuf> = lists.flat_map(|list| folders(list, origin)).collect();
    first.extend(["LD_RUN_PATH", "LD_LIBRARY_PATH"].into_iter().flat_map(folders_in));

    let included = fs::read_dir(search.expand(b"=/etc/ld.so.conf.d")).into_iter().flatten().flatten();
    let included: BTreeSet<PathBuf> = included.map(|entry| entry.path()).collect();
    let mut last: Vec<PathBuf> = Vec::new();
    for text in included.into_iter().chain([search.expand(b"=/etc/ld.so.conf")]).flat_map(fs::read) {
        let lines = text.lines().map(<[u8]>::trim_ascii).filter(|line| line.starts_with(b"/"));
        last.extend(lines.map(|line| search.expand(&[b"=", line].concat())));
    }
    last.extend(search.default_dirs().iter().cloned());
    (first, last)
}

/// The folders of a run path, with `origin` for `$ORIGIN`.
fn folders<'a>(list: &'a [u8], origin: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    let origin = origin.as_os_str().as_bytes();
    let named = list.split_str(":").filter(|folder| !folder.is_empty());
    named.map(move |folder| os_string(&folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)).into())
}
