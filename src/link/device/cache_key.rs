//! Adds a device link's commands to its cache key, with all that they read beside the job's inputs.
//! Where we cannot know that, the error says why, and the job is not cached.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use crate::format::{Format, archive, response};
use crate::jobs::KeyBuilder;
use crate::link::args::linker::{Item, LinkLine};
use crate::link::args::search::SearchPath;
use crate::origin::printable_path;
use crate::sys::file;
use crate::sys::path::{folder_prefix, os_string};
use crate::sys::process::Command;

/// Environment variables that NVIDIA's and LLVM's tools may read.
const VARIABLE_PREFIXES: [&str; 7] = ["NVLINK", "NVVM", "PTXAS", "LLVM_", "LLD_", "CCC_", "LD_PRELOAD"];
/// Options that write files beside the image. A cache hit would not write them.
const SIDE_EFFECTS: [&str; 12] = [
    "dependency-file",
    "why-extract",
    "reproduce",
    "print-archive-stats",
    "time-trace",
    "save-temps",
    "optimization-record",
    "opt-remarks",
    "-Map",
    "--time",
    "-time",
    "--register-link-binaries",
];

pub struct Identifier {
    /// The scratch folder, with its closing slash.
    scratch: Vec<u8>,
    /// The shared libraries of the LLVM tools met so far.
    libraries: Mutex<FxHashMap<PathBuf, Vec<PathBuf>>>,
}

impl Identifier {
    pub fn new(scratch: &Path) -> Identifier {
        Identifier { scratch: folder_prefix(scratch), libraries: Mutex::default() }
    }

    pub fn identify(&self, command: &Command, key: &mut KeyBuilder) -> Result<()> {
        let is_read = |name: &OsString| {
            VARIABLE_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
        };
        for (name, value) in std::env::vars_os().filter(|(name, _)| is_read(name)).collect::<BTreeSet<_>>() {
            key.field(name.as_bytes()).field(value.as_bytes());
        }
        let has_side_effect = |arg: &&OsString| {
            arg.as_bytes().starts_with(b"-")
                && !arg.as_bytes().contains(&b'/')
                && SIDE_EFFECTS.iter().any(|part| arg.as_bytes().contains_str(part))
        };
        if let Some(option) = command.args.iter().find(has_side_effect) {
            bail!("{} writes files of its own", printable_path(option));
        }
        match command.is_driver {
            true => self.add_driver(key, command),
            false => self.add_command(key, &command.program, &command.args),
        }
    }

    /// Clang is identified by the commands that it says it would run.
    fn add_driver(&self, key: &mut KeyBuilder, command: &Command) -> Result<()> {
        // Clang checks that its inputs exist, and they are not extracted yet. It does not check `-Xlinker` values.
        let mut query = Command { args: Vec::new(), ..command.clone() };
        for arg in &command.args {
            let is_input = arg.as_bytes().starts_with(&self.scratch)
                && query.args.last().is_none_or(|last| last != "-o");
            query.args(is_input.then_some("-Xlinker")).arg(arg);
        }
        let (status, output) = query.arg("-###").query()?;
        let lines: Vec<&[u8]> = output.lines().filter(|line| line.starts_with(b" \"")).collect();
        ensure!(status.success() && !lines.is_empty(), "{} does not say what it runs", command.name());
        self.add_llvm_tool(key, &command.program)?;
        for line in lines {
            let words: Vec<OsString> = response::split(line)?.map(|word| os_string(&word)).collect();
            let Some((program, args)) = words.split_first() else { continue };
            self.add_llvm_tool(key, Path::new(program))?;
            self.add_command(key, Path::new(program), args)?;
        }
        for tool in
            command.path_prefix.iter().flat_map(|folder| [folder.join("ptxas"), folder.join("nvlink")])
        {
            self.add_command(key, &tool, &[])?;
        }
        Ok(())
    }

    /// Most of an LLVM tool is in its shared libraries, which the loader lists when asked.
    fn add_llvm_tool(&self, key: &mut KeyBuilder, program: &Path) -> Result<()> {
        self.add_command(key, program, &[])?;
        let mut known = self.libraries.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(program) {
            let (_, listing) =
                Command::new("env").arg("LD_TRACE_LOADED_OBJECTS=1").arg(program).arg("--version").query()?;
            let paths = listing
                .lines()
                .filter_map(|line| Some(line.split_once_str(" => ")?.1.rsplit_once_str(" (")?.0));
            known.insert(program.to_owned(), paths.map(|path| os_string(path).into()).collect());
        }
        known[program].iter().try_for_each(|library| key.installed_file(library))
    }

    fn add_command(&self, key: &mut KeyBuilder, program: &Path, args: &[OsString]) -> Result<()> {
        ensure!(
            Format::of(&file::read(program)?) == Format::Elf,
            "{} is a script, and may run anything",
            printable_path(program)
        );
        key.installed_file(program)?;
        key.field(args.len().to_le_bytes());
        for arg in args.iter().map(|arg| arg.as_bytes()) {
            key.field(arg.replace(&self.scratch, ""));
            if arg.contains_str(&self.scratch) {
                continue;
            }
            if let Some(nvvm) = arg.strip_prefix(b"-nvvmpath=") {
                let files = walkdir::WalkDir::new(os_string(nvvm)).follow_links(true).sort_by_file_name();
                files.into_iter().flatten().try_for_each(|entry| key.installed_file(entry.path()))?;
            }
            ensure!(
                !arg.starts_with(b"@") && !arg.contains_str("-options-file") && arg != b"-optf",
                "it has a response file of the user's"
            );
            // Any argument, or the value of one, may name a file to read.
            let values = [arg].into_iter().chain(arg.find_iter("=").map(|at| &arg[at + 1..]));
            for path in values.map(|value| PathBuf::from(os_string(value))).filter(|path| path.is_file()) {
                add_input(key, &path)?;
            }
        }
        let line = LinkLine::parse(args.to_vec());
        let search = SearchPath::new(&line, None);
        for item in &line.items {
            if let Item::Library { name, .. } = item {
                let library = search.libraries(name.as_bytes(), true).next();
                add_input(
                    key,
                    &library.with_context(|| {
                        format!("we cannot tell which file -l{} is", printable_path(name))
                    })?,
                )?;
            }
        }
        Ok(())
    }
}

fn add_input(key: &mut KeyBuilder, path: &Path) -> Result<()> {
    let data = key.input_file(path)?;
    let names_other_files = data.starts_with(archive::THIN_MAGIC)
        || (Format::of(&data) == Format::Unknown
            && ["INPUT", "GROUP", "INCLUDE"].iter().any(|word| data.contains_str(word)));
    ensure!(!names_other_files, "{} leads to other files", printable_path(path));
    Ok(())
}
