//! The arguments of a replay: those of the link, with each path leading into the copy.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::inputs::Files;
use super::mirror::Mirror;
use crate::format::Format;
use crate::format::elf::Elf;
use crate::input::part::Part;
use crate::link::args::linker::{Item, LinkLine};
use crate::link::args::linker_options::{Word, classify};
use crate::link::args::request::Request;
use crate::link::args::search::SearchPath;
use crate::link::toolchain::folders_in;
use crate::link::toolchain::linker::Flavor;
use crate::sys::path::{folder_of, os_string};
use crate::target::Family;

/// The linkers' options that name a file to read.
#[rustfmt::skip]
const READ: &[&str] = &[
    "R", "T", "c", "call-graph-ordering-file", "dT", "default-script", "dynamic-list",
    "export-dynamic-symbol-list", "in-implib", "irpgo-profile", "just-symbols", "lto-cs-profile-file",
    "lto-sample-profile", "mri-script", "remap-inputs-file", "retain-symbols-file", "script",
    "section-ordering-file", "symbol-ordering-file", "version-script",
];

/// Those that name a folder to search, or something to write.
#[rustfmt::skip]
const PLACED: &[&str] = &[
    "L", "Map", "dependency-file", "library-path", "lto-obj-path", "o", "opt-remarks-filename", "out-implib",
    "output", "print-archive-stats", "print-symbol-order", "reproduce", "thinlto-cache-dir", "time-trace",
    "time-trace-file", "why-extract",
];

/// The wrapper's options that suit only this machine. The replay script chooses the tools.
const LOCAL: &[&str] =
    &["linker-path", "cuda-path", "clang-path", "device-cache", "device-launcher", "wrapper-reproduce"];

/// The wrapper's options whose value is an argument for a device tool.
const FORWARDING: &[&str] =
    &["device-linker", "device-compiler", "linker-arg", "compiler-arg", "offload-opt", "fatbinary-arg"];

/// A file, a flag, or an option with its value, which may take two words.
struct Argument<'a> {
    words: &'a [OsString],
    /// Empty for a file.
    name: &'a [u8],
    /// The end of the last word.
    value: Option<&'a [u8]>,
}

impl Argument<'_> {
    fn is_among(&self, names: &[&str]) -> bool {
        names.iter().any(|name| name.as_bytes() == self.name)
    }

    fn with_value(&self, path: &Path) -> Vec<OsString> {
        let mut words = self.words.to_vec();
        if let (Some(last), Some(value)) = (words.last_mut(), self.value) {
            *last = replace_end(last.as_bytes(), value, path);
        }
        words
    }
}

fn replace_end(word: &[u8], end: &[u8], path: &Path) -> OsString {
    os_string(&[&word[..word.len() - end.len()], path.as_os_str().as_bytes()].concat())
}

fn as_path(text: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(text))
}

fn linker_arguments(request: &Request) -> impl Iterator<Item = Argument<'_>> {
    let mut rest: &[OsString] = &request.line.args;
    std::iter::from_fn(move || {
        let first = rest.first()?.as_bytes();
        let (count, name, value): (usize, &[u8], _) = match classify(first, request.flavor()) {
            Word::File => (1, b"", Some(first)),
            Word::Flag(name) => (1, name, None),
            Word::WithValue(name, value) => (1, name, Some(value)),
            Word::NeedsValue(name) => (rest.len().min(2), name, rest.get(1).map(|value| value.as_bytes())),
        };
        Some(Argument { words: rest.split_off(..count)?, name, value })
    })
}

/// The values of one of the linker's options.
pub fn values_of<'a>(request: &'a Request, option: &str) -> Vec<&'a [u8]> {
    linker_arguments(request).filter(|arg| arg.is_among(&[option])).filter_map(|arg| arg.value).collect()
}

/// The replay has no sysroot: each path is given in full.
pub fn for_linker(
    mirror: &mut Mirror,
    request: &Request,
    search: &SearchPath,
    files: &Files,
) -> Vec<OsString> {
    // Compilers name their LTO plugin in every link, and the other machine may lack it.
    let needs_plugin =
        files.values().flat_map(|file| file.readable_members().parts).any(|object| has_lto_code(&object));
    let mut args: Vec<OsString> = Vec::new();
    for arg in linker_arguments(request) {
        let is_of_plugin = arg.is_among(&["plugin", "plugin-opt"]);
        if arg.is_among(&["sysroot", "rpath-link"]) || (is_of_plugin && !needs_plugin) {
            continue;
        }
        let moved = arg.value.and_then(|value| {
            let path = search.expand(value);
            if arg.name.is_empty() || (arg.is_among(READ) && !path.is_dir()) {
                Some(mirror.add_file(&path))
            } else if arg.is_among(PLACED) && !is_device(&path) {
                Some(mirror.place(&path))
            } else if arg.is_among(&["Y"]) {
                let folders = value.split_str(":").map(|folder| mirror.place(as_path(folder)));
                std::env::join_paths(folders).ok().map(PathBuf::from)
            } else if is_of_plugin {
                plugin_option(mirror, value).map(PathBuf::from)
            } else {
                None
            }
        });
        args.extend(moved.map_or_else(|| arg.words.to_vec(), |path| arg.with_value(&path)));
    }
    // The other machine's linker has default folders of its own.
    let is_used = |folder: &&PathBuf| files.keys().any(|path| folder_of(path) == *folder);
    for folder in search.default_dirs().iter().filter(is_used) {
        args.extend(["-L".into(), mirror.place(folder).into()]);
    }
    args
}

/// Whether the path is one like `/dev/null` or `/dev/stdout`, which every machine has.
fn is_device(path: &Path) -> bool {
    path == Path::new("/dev/stdout")
        || path == Path::new("/dev/stderr")
        || path.metadata().is_ok_and(|found| found.file_type().is_char_device())
}

fn has_lto_code(object: &Part) -> bool {
    let has_section = |elf: Elf| {
        let is_of_lto = |section| {
            [&b".gnu.lto_"[..], b".llvm.lto"].iter().any(|name| elf.name_starts_with(section, name))
        };
        elf.sections.iter().any(is_of_lto)
    };
    Format::of(&object.data) == Format::Bitcode || Elf::parse(&object.data).is_ok_and(has_section)
}

/// Moves the files that gcc's and LLVM's plugins read or write.
fn plugin_option(mirror: &mut Mirror, option: &[u8]) -> Option<OsString> {
    let (name, value) = option.split_once_str("=")?;
    let path = match name {
        b"sample-profile" | b"cs-profile-path" => mirror.add_file(as_path(value)),
        b"-fresolution" | b"obj-path" | b"dwo_dir" | b"cache-dir" | b"opt-remarks-filename" => {
            mirror.place(as_path(value))
        }
        _ => return None,
    };
    Some(replace_end(option, value, &path))
}

/// The replay's `LIBRARY_PATH`, which device links search.
pub fn library_path(mirror: &mut Mirror) -> Vec<PathBuf> {
    folders_in("LIBRARY_PATH").iter().map(|folder| mirror.place(folder)).collect()
}

pub fn for_wrapper(mirror: &mut Mirror, request: &Request, search: &SearchPath) -> Vec<OsString> {
    let mut args: Vec<OsString> = Vec::new();
    let mut forwarded: Vec<OsString> = Vec::new();
    for word in &request.options.words {
        let word = word.as_bytes();
        let (name, value) =
            word.strip_prefix(b"--").and_then(|rest| rest.split_once_str("=")).unwrap_or((b"", word));
        let is_among = |names: &[&str]| names.iter().any(|known| known.as_bytes() == name);
        if is_among(FORWARDING) {
            let is_triple = |text: &[u8]| text.to_str().is_ok_and(|text| Family::of(text).is_some());
            let value = value
                .split_once_str("=")
                .filter(|(start, _)| is_triple(start))
                .map_or(value, |(_, rest)| rest);
            if !value.starts_with(b"--cuda-path=") {
                args.push(replace_end(word, value, as_path(&forwarded_argument(mirror, value))));
                forwarded.extend(value.strip_prefix(b"-Wl,").unwrap_or(value).split_str(",").map(os_string));
            }
        } else if name == b"wrapper-time-trace" && !is_device(as_path(value)) {
            args.push(replace_end(word, value, &mirror.place(as_path(value))));
        } else if !is_among(LOCAL) {
            args.push(os_string(word));
        }
    }
    forwarded.retain(|arg| arg != "-Xlinker");
    let of_host = request.line.search_dirs.iter().map(|folder| search.expand(folder.as_bytes()).into());
    add_libraries(mirror, forwarded, of_host.collect());
    args
}

/// The options of other tools are too many to list. So this takes for a path whatever exists and is an
/// argument of its own, or follows `-L`, `@` or `=`.
pub fn forwarded_argument(mirror: &mut Mirror, arg: &[u8]) -> Vec<u8> {
    if let Some(list) = arg.strip_prefix(b"-Wl,") {
        let args = list.split_str(",").map(|arg| forwarded_argument(mirror, arg));
        return [b"-Wl,".to_vec(), bstr::join(",", args)].concat();
    }
    let end = (arg.strip_prefix(b"-L").or(arg.strip_prefix(b"@")))
        .or(arg.split_once_str("=").filter(|_| arg.starts_with(b"-")).map(|(_, value)| value))
        .unwrap_or(arg);
    let path = as_path(end);
    let is_tool =
        ["--ld-path=", "--ptxas-path=", "-fuse-ld="].iter().any(|option| arg.starts_with_str(option));
    // After `=`, a folder is one that a tool searches for much else, such as `--rocm-path`.
    let is_searched = path.is_dir() && (end == arg || arg.starts_with(b"-L"));
    if !is_tool && (path.is_file() || is_searched) {
        replace_end(arg, end, &mirror.add_file(path)).into_encoded_bytes()
    } else {
        arg.to_vec()
    }
}

/// Adds each file that a `-l` in `args` could mean. It may be in their `-L` folders, in `folders` or in `LIBRARY_PATH`.
pub fn add_libraries(mirror: &mut Mirror, args: Vec<OsString>, folders: Vec<OsString>) {
    let mut line = LinkLine::parse_as(Flavor::Lld, args);
    line.search_dirs.extend(folders);
    line.search_dirs.extend(folders_in("LIBRARY_PATH").into_iter().map(OsString::from));
    let search = SearchPath::new(&line, None);
    for item in &line.items {
        if let Item::Library { name, .. } = item {
            search.libraries(name.as_bytes(), false).for_each(|path| _ = mirror.add_file(&path));
        }
    }
}
