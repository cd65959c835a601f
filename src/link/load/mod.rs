//! Opens everything that a link line names, directly or through scripts, in the linker's order.

mod openmp;
mod probe;
mod scan;

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use object::elf::Machine;
use rustc_hash::{FxHashMap, FxHashSet};

use super::args::search::SearchPath;
use super::objects::{Element, InputFile, Inputs, Library, Object, ObjectId};
use crate::format::{Format, elf, script};
use crate::input::part::Part;
use crate::link::args::linker::{Item, LinkLine, Mode};
use crate::link::toolchain::linker::{Flavor, Linker};
use crate::origin::Printable;
use crate::sys::path::os_string;
use crate::sys::{file, output, parallel};
pub use scan::scan;

const MAX_SCRIPT_DEPTH: usize = 64;
const MAX_SCRIPTS: usize = 10_000;
const MAX_SCRIPT_BYTES: usize = 64 << 20;

#[derive(Clone)]
enum Opened {
    Object(ObjectId),
    Archive(Range<ObjectId>),
    Shared(ObjectId),
    Script(Part),
}

/// How the linker comes to a file.
#[derive(Clone, Copy)]
enum Route {
    Argument(usize),
    Search,
    Other,
}

impl Route {
    /// For a name that is looked up on the search path.
    fn of_library(name: &[u8]) -> Route {
        if name.contains(&b'/') { Route::Other } else { Route::Search }
    }
}

type ReadFile<'a> = &'a (dyn Fn(&Path) -> Result<Part> + Sync);

struct Loader<'a> {
    read_file: ReadFile<'a>,
    /// Files that the line names directly, read ahead in parallel.
    read_ahead: FxHashMap<&'a Path, Part>,
    opened: FxHashMap<PathBuf, Opened>,
    parts: Vec<Arc<Part>>,
    inputs: Inputs,
    /// The length of `inputs.sequence` at the last `--start-lib`, until its `--end-lib`.
    start_lib: Option<usize>,
    script_depth: usize,
    scripts: usize,
    script_bytes: usize,
    /// The words in the scripts that have a `SECTIONS` command.
    layout_words: FxHashSet<Vec<u8>>,
}

/// `unseen` are further files that the linker turned out to read. They come last, so other objects keep
/// their IDs.
pub fn load(line: &LinkLine, linker: Option<&Linker>, unseen: &[PathBuf]) -> Result<Inputs> {
    load_with(line, linker, unseen, &Part::open)
}

/// Like [`load`], with `read_file` to open each file.
pub fn load_with(
    line: &LinkLine,
    linker: Option<&Linker>,
    unseen: &[PathBuf],
    read_file: ReadFile,
) -> Result<Inputs> {
    let mut search = SearchPath::new(line, linker);
    let mut loader = open_all(line, &mut search, read_file)?;
    let mut followed: usize = 0;
    while loader.scan_new_parts() && follows_pragmas(linker) {
        let objects = &loader.inputs.objects;
        let new = objects[std::mem::replace(&mut followed, objects.len())..].iter();
        let names = new.flat_map(|object| &object.offload).flat_map(|offload| &offload.dependent_libraries);
        for name in names.cloned().collect::<BTreeSet<Vec<u8>>>() {
            loader.dependent_library(&name, &mut search)?;
        }
    }
    for path in unseen {
        loader.file(
            Some(path.clone()),
            path.as_os_str().as_bytes(),
            Route::Other,
            Mode::default(),
            &mut search,
        )?;
    }
    loader.scan_new_parts();
    loader.fix_files_with_a_layout();
    openmp::rename_private(&mut loader.inputs)?;
    Ok(loader.inputs)
}

/// A quick look at the same files that [`load`] opens. True if they show a sign of device code, and whenever
/// it cannot tell. It misses archive members whose symbols do not give them away.
pub fn may_have_device_code(line: &LinkLine, linker: Option<&Linker>) -> bool {
    // The stubs that `--icf=all` would fold can be local symbols, which no archive index lists.
    if line.folds_all_functions {
        return true;
    }
    // An archive member may name a library with device code, and a stream cannot be looked at afterwards.
    if follows_pragmas(linker) && is_stream(&line.output) {
        return true;
    }
    let probe = probe::Probe::default();
    open_all(line, &mut SearchPath::new(line, linker), &|path| probe.read(path))
        .map_or(true, |found| found.inputs.may_be_incomplete(line))
}

/// For after a link that [`may_have_device_code`] took for plain: whether an archive member named a library
/// with device code, whose entries `--gc-sections` then dropped. All inputs are read only if the output uses
/// an offload runtime.
pub fn finds_hidden_device_code(line: &LinkLine, linker: Option<&Linker>) -> bool {
    line.gc_sections
        && follows_pragmas(linker)
        && probe::uses_offload_runtime(&line.output).unwrap_or(false)
        && load(line, linker, &[]).is_ok_and(|inputs| inputs.objects.iter().any(Object::may_offload))
}

/// Whether the linker is a script, which may add an input whose device code the output would not show.
pub fn script_may_hide_inputs(line: &LinkLine, linker: Option<&Linker>) -> bool {
    let may_lose_entries = || line.gc_sections && probe::uses_offload_runtime(&line.output).unwrap_or(false);
    linker.is_some_and(Linker::is_script) && (is_stream(&line.output) || may_lose_entries())
}

/// Only lld follows `#pragma comment(lib, ...)`.
fn follows_pragmas(linker: Option<&Linker>) -> bool {
    linker.is_some_and(|linker| linker.flavor() == Flavor::Lld)
}

pub fn is_stream(output: &Path) -> bool {
    output == Path::new("-")
        || (output != Path::new("/dev/null") && matches!(output::regular_file_for(output), Ok(None)))
}

fn open_all<'a>(line: &'a LinkLine, search: &mut SearchPath, read_file: ReadFile<'a>) -> Result<Loader<'a>> {
    let named: Vec<&Path> = (line.items.iter())
        .filter_map(|item| match item {
            Item::File { arg, .. } => Some(Path::new(&line.args[*arg])),
            _ => None,
        })
        .collect();
    // Skip pipes: a pipe can be read only once, and the host linker needs to read it.
    let read = parallel::map(&named, |_| 0, |path| path.is_file().then(|| read_file(path).ok()).flatten());
    let mut loader = Loader {
        read_file,
        read_ahead: named.iter().zip(read).filter_map(|(path, part)| Some((*path, part?))).collect(),
        opened: FxHashMap::default(),
        parts: Vec::new(),
        inputs: Inputs::default(),
        start_lib: None,
        script_depth: 0,
        scripts: 0,
        script_bytes: 0,
        layout_words: FxHashSet::default(),
    };
    // The `SEARCH_DIR` commands in a `-T` script apply to the whole line, including earlier inputs.
    for item in &line.items {
        if let Item::Script { path, .. } = item
            && let Some(text) = search.script(path).and_then(|path| file::read(&path).ok())
            && text.len() <= MAX_SCRIPT_BYTES
        {
            script::search_dirs(&text).for_each(|dir| search.add(dir));
        }
    }
    for item in &line.items {
        loader.item(item, line, search)?;
    }
    Ok(loader)
}

/// Estimates the cost of scanning `part`. Only an ELF file's section table is read, but bitcode is decoded.
fn scan_cost(part: &Arc<Part>) -> usize {
    if elf::machine(&part.data).is_some() { part.data.len().min(256 << 10) / 2 } else { 8 * part.data.len() }
}

impl Loader<'_> {
    /// Returns whether there were any.
    fn scan_new_parts(&mut self) -> bool {
        let new = &self.parts[self.inputs.objects.len()..];
        self.inputs.objects.extend(parallel::map(new, scan_cost, scan));
        !new.is_empty()
    }

    /// A script places the sections of a file by its path, or by a pattern that starts like it or has one of its
    /// folders. Neither would match a copy.
    fn fix_files_with_a_layout(&mut self) {
        let is_wildcard = |byte: &u8| b"*?[".contains(byte);
        let mut starts: FxHashSet<&[u8]> = FxHashSet::default();
        let mut folders: FxHashSet<&[u8]> = FxHashSet::default();
        for word in &self.layout_words {
            let start = word.iter().position(is_wildcard).map(|end| &word[..end]);
            starts.extend(start.filter(|start| !start.is_empty()));
            let parts = word.rsplit(|&byte| byte == b'/').skip(1);
            folders.extend(parts.flat_map(|part| part.split(is_wildcard)).filter(|part| part.len() > 1));
        }
        for file in self.inputs.files.iter_mut().filter(|_| !self.layout_words.is_empty()) {
            let path = file.path.as_os_str().as_bytes();
            file.is_fixed |= self.layout_words.contains(path)
                || (1..=path.len())
                    .any(|end| starts.contains(&path[..end]) && !matches!(&path[..end], b"/" | b"."))
                || path.rsplit(|&byte| byte == b'/').skip(1).any(|folder| folders.contains(folder));
        }
    }

    /// lld tries the name as for `-l`, then as a file in the search folders, and then as a path.
    fn dependent_library(&mut self, name: &[u8], search: &mut SearchPath) -> Result<()> {
        let as_file = [b":", name].concat();
        let found = search.libraries(name, false).chain(search.libraries(&as_file, false)).next();
        let route = if found.is_some() { Route::of_library(name) } else { Route::Other };
        let path = found.unwrap_or_else(|| os_string(name).into());
        self.file(Some(path), name, route, Mode::default(), search)
    }

    fn item(&mut self, item: &Item, line: &LinkLine, search: &mut SearchPath) -> Result<()> {
        match item {
            Item::File { arg, mode } => {
                let path = search.expand(line.args[*arg].as_bytes());
                if self
                    .read_ahead
                    .get(path.as_path())
                    .is_some_and(|part| Format::of(&part.data) == Format::Package)
                {
                    self.inputs.package_args.push(*arg);
                }
                self.file(Some(path), line.args[*arg].as_bytes(), Route::Argument(*arg), *mode, search)?;
            }
            Item::Library { name, mode } => self.library(name.as_bytes(), *mode, search)?,
            Item::Script { path, mode } => {
                self.file(search.script(path), path.as_os_str().as_bytes(), Route::Other, *mode, search)?
            }
            Item::StartGroup => self.inputs.sequence.push(Element::StartGroup),
            Item::EndGroup => self.inputs.sequence.push(Element::EndGroup),
            Item::StartLib => self.start_lib = Some(self.inputs.sequence.len()),
            Item::EndLib => self.start_lib = None,
        }
        Ok(())
    }

    /// Adds the file at `found`, or records it as missing under `name`, which is how the user wrote it.
    fn file(
        &mut self,
        found: Option<PathBuf>,
        name: &[u8],
        route: Route,
        mode: Mode,
        search: &mut SearchPath,
    ) -> Result<()> {
        match found.filter(|path| self.read_ahead.contains_key(path.as_path()) || path.is_file()) {
            Some(path) => {
                let opened = self.open(&path)?;
                self.note_route(&opened, route);
                self.add(opened, Library { path, was_searched: false }, mode, search)
            }
            None => {
                self.inputs.missing.push(Printable(name).to_string());
                Ok(())
            }
        }
    }

    fn library(&mut self, name: &[u8], mode: Mode, search: &mut SearchPath) -> Result<()> {
        let mut found: Option<(Opened, PathBuf)> = None;
        for path in search.libraries(name, mode.static_only) {
            let opened = self.open(&path)?;
            if self.machine_of(&opened).zip(self.inputs.machine).is_none_or(|(its, ours)| its == ours) {
                found = Some((opened, path));
                break;
            }
        }
        match found {
            Some((opened, path)) => {
                self.note_route(&opened, Route::of_library(name));
                self.add(opened, Library { path, was_searched: true }, mode, search)?
            }
            None => self.inputs.missing.push(format!("-l{}", Printable(name))),
        }
        Ok(())
    }

    fn note_route(&mut self, opened: &Opened, route: Route) {
        let first = match opened {
            Opened::Object(id) => *id,
            Opened::Archive(members) if !members.is_empty() => members.start,
            _ => return,
        };
        let index = self.inputs.files.partition_point(|file| file.objects.end <= first);
        let file = &mut self.inputs.files[index];
        match route {
            Route::Argument(arg) => file.args.push(arg),
            Route::Search => file.is_searched = true,
            Route::Other => file.is_fixed = true,
        }
    }

    fn machine_of(&self, opened: &Opened) -> Option<Machine> {
        let id = match opened {
            Opened::Object(id) | Opened::Shared(id) => *id,
            Opened::Archive(members) => members.clone().next()?,
            Opened::Script(_) => return None,
        };
        elf::machine(&self.parts[id].data)
    }

    fn open(&mut self, path: &Path) -> Result<Opened> {
        if let Some(opened) = self.opened.get(path) {
            return Ok(opened.clone());
        }
        let part =
            self.read_ahead.get(path).map_or_else(|| (self.read_file)(path), |part| Ok(part.clone()))?;
        let (first, missing) = (self.parts.len(), self.inputs.missing.len());
        let opened = match Format::of(&part.data) {
            Format::Unknown => Opened::Script(part),
            Format::Archive => {
                // The linker may not need an unreadable member. If it does, the output check notices.
                let members = part.readable_members();
                self.parts.extend(members.parts.into_iter().map(Arc::new));
                self.inputs.missing.extend(members.errors.iter().map(|error| format!("{error:#}")));
                Opened::Archive(first..self.parts.len())
            }
            _ => {
                let is_shared = elf::is_shared(&part.data);
                self.parts.push(Arc::new(part));
                if is_shared { Opened::Shared(first) } else { Opened::Object(first) }
            }
        };
        if let Opened::Object(_) | Opened::Archive(_) = opened {
            self.inputs.files.push(InputFile {
                path: path.to_owned(),
                objects: first..self.parts.len(),
                is_archive: matches!(opened, Opened::Archive(_)),
                args: Vec::new(),
                is_searched: false,
                is_fixed: self.inputs.missing.len() > missing,
            });
        }
        self.opened.insert(path.to_owned(), opened.clone());
        Ok(opened)
    }

    fn add(&mut self, opened: Opened, library: Library, mode: Mode, search: &mut SearchPath) -> Result<()> {
        if let Opened::Object(_) = opened {
            self.inputs.machine = self.inputs.machine.or(self.machine_of(&opened));
        }
        let Inputs { sequence, libraries, .. } = &mut self.inputs;
        match opened {
            Opened::Object(id) if self.start_lib.is_some() && !mode.whole_archive => {
                let is_first = self.start_lib == Some(sequence.len());
                match sequence.last_mut() {
                    Some(Element::Lazy(members)) if !is_first && members.end == id => members.end += 1,
                    _ => sequence.push(Element::Lazy(id..id + 1)),
                }
            }
            Opened::Object(id) => sequence.push(Element::Object(id)),
            Opened::Archive(members) => {
                if mode.whole_archive {
                    sequence.extend(members.map(Element::Object));
                } else {
                    sequence.push(Element::Lazy(members));
                }
                libraries.push(library);
            }
            Opened::Shared(id) => {
                sequence.push(Element::Shared { id, as_needed: mode.as_needed });
                libraries.push(library);
            }
            Opened::Script(script) => {
                self.script_depth += 1;
                self.scripts += 1;
                ensure!(
                    self.script_depth <= MAX_SCRIPT_DEPTH && self.scripts <= MAX_SCRIPTS,
                    "linker script {} is past the limit of {MAX_SCRIPT_DEPTH} levels or {MAX_SCRIPTS} scripts; does it name itself?",
                    script.origin
                );
                self.script_bytes += script.data.len();
                ensure!(
                    self.script_bytes <= MAX_SCRIPT_BYTES,
                    "{} is no object or archive, and as a linker script it is past the limit of {} MiB in all",
                    script.origin,
                    MAX_SCRIPT_BYTES >> 20
                );
                self.script(&script, mode, search)?;
                self.script_depth -= 1;
            }
        }
        Ok(())
    }

    fn script(&mut self, script: &Part, mode: Mode, search: &mut SearchPath) -> Result<()> {
        if script.data.contains_str("SECTIONS") {
            self.inputs.has_layout_script = true;
            let words = script.data.split(|byte| byte.is_ascii_whitespace() || b"(){}:;,\"".contains(byte));
            self.layout_words.extend(words.map(<[u8]>::to_vec));
        }
        for command in script::parse(&script.data) {
            match command {
                script::Command::Input { name, as_needed } => {
                    let mut mode = mode;
                    mode.as_needed |= as_needed;
                    match name.strip_prefix(b"-l") {
                        Some(name) => self.library(name, mode, search)?,
                        None => self.file(
                            search.script_input(name, &script.origin.file),
                            name,
                            Route::Other,
                            mode,
                            search,
                        )?,
                    }
                }
                script::Command::Include(name) => {
                    self.file(search.script(Path::new(&os_string(name))), name, Route::Other, mode, search)?
                }
                script::Command::Output(name) => self.inputs.script_output = Some(os_string(name).into()),
                script::Command::SearchDir(dir) => search.add(dir),
                script::Command::StartGroup => self.inputs.sequence.push(Element::StartGroup),
                script::Command::EndGroup => self.inputs.sequence.push(Element::EndGroup),
                script::Command::Undefined(name) => {
                    self.inputs.sequence.push(Element::Undefined(name.to_vec()))
                }
            }
        }
        Ok(())
    }
}
