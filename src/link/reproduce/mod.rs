//! `--wrapper-reproduce`: packs a link into a tar file that replays it on another machine.
//!
//! `mirror` is the copy of the files, `inputs` and `needed` fill it, `arguments` points the command line
//! at it, and `replay` writes the script and the description.

mod arguments;
mod inputs;
mod mirror;
mod needed;
mod replay;

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tar::{Builder, EntryType, Header};

use super::args::request::Request;
use super::args::search::SearchPath;
use super::survey::Survey;
use super::toolchain::{WRAPPER_PROGRAM, variable};
use crate::bytes::Rope;
use crate::format::response;
use crate::origin::printable_path;
use crate::sys::path::name_part;
use crate::sys::{output, signals};
pub use arguments::{add_libraries, forwarded_argument};
use inputs::Files;
use mirror::Entry;
pub use mirror::Mirror;
pub use replay::Syntax;

const VARIABLE: &str = "FATLINK_REPRODUCE";

/// This comes before the link, so that the file is there however the link ends.
pub fn pack_if_asked(request: &Request) -> Result<()> {
    pack_as(Syntax::Linker, request, |mirror, search, files| {
        let mut args = arguments::for_linker(mirror, request, search, files);
        args.extend(needed::add(mirror, request, search, files));
        args
    })
}

/// `line` returns the arguments of the replay, apart from the wrapper's options, and copies the files that they
/// name beside the request's inputs.
pub fn pack_as(
    syntax: Syntax,
    request: &Request,
    line: impl FnOnce(&mut Mirror, &SearchPath, &Files) -> Vec<OsString>,
) -> Result<()> {
    let folder = variable(VARIABLE);
    if folder.is_some() {
        // A device link can reach the shims too, and is no link of the user's.
        // SAFETY: the link has not started the threads that run its tools, and no other uses the environment.
        unsafe { env::remove_var(VARIABLE) };
    }
    let path = match (&request.options.reproduce, folder) {
        (Some(path), _) => path.clone(),
        (None, Some(folder)) => file_in(&folder, &request.line.output)?,
        (None, None) => return Ok(()),
    };
    signals::watch(WRAPPER_PROGRAM)?;
    pack(syntax, request, line, &path)
        .with_context(|| format!("cannot pack the link into {}", printable_path(&path)))
}

/// A name for each output of a build, even for those with one file name.
fn file_in(folder: &Path, output: &Path) -> Result<PathBuf> {
    output::make_folder(folder)?;
    let name = name_part(output.file_name().unwrap_or_default().as_bytes());
    let digest = blake3::hash(path::absolute(output)?.as_os_str().as_bytes()).to_hex();
    Ok(folder.join(format!("{name}-{}.tar", &digest[..8])))
}

fn pack(
    syntax: Syntax,
    request: &Request,
    line: impl FnOnce(&mut Mirror, &SearchPath, &Files) -> Vec<OsString>,
    path: &Path,
) -> Result<()> {
    let mut mirror = Mirror::new()?;
    let search = SearchPath::new(&request.line, request.linker().ok());
    let (files, loaded) = inputs::read(request);
    inputs::add(&mut mirror, &files, &search);
    let library_path = arguments::library_path(&mut mirror);
    let mut argument_files = vec![(syntax.argument_file(), line(&mut mirror, &search, &files))];
    if syntax == Syntax::Linker {
        argument_files
            .push((replay::WRAPPER_ARGUMENTS, arguments::for_wrapper(&mut mirror, request, &search)));
    }
    ensure!(!mirror.holds(path), "it is one of the inputs");

    let survey = loaded.and_then(|inputs| Survey::of(request, &inputs));
    let survey = survey.unwrap_or_else(|_| Survey::without_inputs(request));
    let script = replay::script(syntax, request, &survey, mirror.working_folder(), &library_path);
    let description = replay::description(request, &survey, mirror.working_folder());
    let mut texts = vec![("replay", 0o755, script), ("link.txt", 0o644, description.into_bytes())];
    for (name, args) in argument_files {
        texts.push((name, 0o644, response::join(args.iter().map(|arg| arg.as_bytes()))));
    }

    let top = top_folder(path);
    let mut archive = Rope::default();
    for (name, mode, text) in texts {
        append(&mut archive, &top.join(name), mode, Entry::File(text.into()))?;
    }
    for (name, entry) in mirror.into_entries() {
        let mode = if matches!(entry, Entry::File(_)) { 0o644 } else { 0o755 };
        append(&mut archive, &top.join(name), mode, entry)?;
    }
    archive.push(Builder::new(Vec::new()).into_inner()?);
    output::replace(path, archive)
}

/// The one folder that the tar file unpacks into.
fn top_folder(path: &Path) -> PathBuf {
    let stem =
        path.file_stem().filter(|stem| path.extension().is_some() && !stem.as_bytes().starts_with(b"."));
    stem.unwrap_or("link".as_ref()).into()
}

/// Takes only the headers from the `tar` crate, so that the inputs are not copied into memory.
fn append(archive: &mut Rope, name: &Path, mode: u32, entry: Entry) -> Result<()> {
    const BLOCK_SIZE: u64 = 512;
    let mut header = Header::new_gnu();
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    let (kind, size) = match &entry {
        Entry::File(contents) => (EntryType::Regular, contents.len()),
        Entry::Folder => (EntryType::Directory, 0),
        Entry::Link(_) => (EntryType::Symlink, 0),
    };
    header.set_entry_type(kind);
    header.set_size(size);
    let mut builder = Builder::new(Vec::new());
    match &entry {
        Entry::Link(target) => builder.append_link(&mut header, name, target)?,
        _ => builder.append_data(&mut header, name, std::io::empty())?,
    }
    archive.push(std::mem::take(builder.get_mut()));
    if let Entry::File(contents) = entry {
        archive.append(contents);
        archive.align(BLOCK_SIZE);
    }
    Ok(())
}
