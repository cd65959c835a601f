//! Adds a device link's commands to its cache key, with all that they read beside the job's inputs.
//! Where we cannot know that, the error says why, and the job is not cached.
//!
//! `options` lists the arguments whose use of files is known, `arguments` reads a command line with those
//! tables, and `contents` looks into the files. What many jobs share is worked out once, in a `memo`.

mod arguments;
mod contents;
mod memo;
mod options;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use crate::format::{Format, response};
use crate::jobs::{File, Key, KeyBuilder};
use crate::origin::printable_path;
use crate::sys::file;
use crate::sys::path::{folder_prefix, os_string};
use crate::sys::process::Command;
use arguments::{Tool, Uses};
use contents::Reader;
pub use contents::read_by_nvlink;
use memo::Memo;

/// Environment variables that NVIDIA's and LLVM's tools may read.
const VARIABLE_PREFIXES: [&str; 10] =
    ["NVLINK", "NVVM", "NV_NVVM", "LIBNVVM", "PTXAS", "CAN_FINALIZE_", "LLVM_", "LLD_", "CCC_", "LD_PRELOAD"];
/// Those that can make a tool write files.
const FILE_VARIABLE_PREFIXES: [&str; 4] =
    ["LLD_REPRODUCE", "CC_PRINT_", "CCC_OVERRIDE_OPTIONS", "DUMP_KNOBS_TO_FILE"];

pub struct Identifier {
    /// The scratch folder, with its closing slash.
    scratch: Vec<u8>,
    environment: Memo<(), Key>,
    tools: Memo<PathBuf, Key>,
    nvvm_folders: Memo<PathBuf, Key>,
    files: Memo<(PathBuf, Reader), Key>,
    /// By the shell line of the question to the driver.
    drivers: Memo<Vec<u8>, Driven>,
    /// The jobs' inputs that were checked for lld, by their digests.
    lld_inputs: Memo<blake3::Hash, bool>,
}

/// What a compiler driver would run.
struct Driven {
    key: Key,
    tools: Vec<Tool>,
}

impl Identifier {
    pub fn new(scratch: &Path) -> Identifier {
        Identifier {
            scratch: folder_prefix(scratch),
            environment: Memo::new(),
            tools: Memo::new(),
            nvvm_folders: Memo::new(),
            files: Memo::new(),
            drivers: Memo::new(),
            lld_inputs: Memo::new(),
        }
    }

    pub fn identify(&self, command: &Command, inputs: &[Arc<File>], key: &mut KeyBuilder) -> Result<()> {
        self.environment.add_to(key, (), add_environment)?;
        let tools = match command.is_driver {
            true => self.add_driver(key, command)?,
            false => vec![self.add_command(key, command)?],
        };
        // Given nothing but cubins, nvlink assembles nothing.
        let is_cubin = |input: &Arc<File>| Format::of(&input.contents.to_bytes()) == Format::Cubin;
        if tools != [Tool::Lld] && !(tools == [Tool::Nvlink] && inputs.iter().all(is_cubin)) {
            let output = command.args.iter().skip_while(|arg| *arg != "-o").nth(1);
            key.dated_output(Path::new(output.context("its command has no -o")?), contents::dated_by_ptxas);
        }
        for input in inputs.iter().filter(|_| tools.contains(&Tool::Lld)) {
            let check = || Ok(contents::object_names_files(&input.contents.to_bytes()));
            ensure!(
                !*self.lld_inputs.get(*input.digest(), check)?,
                "{} leads to other files",
                printable_path(input.path.file_name().unwrap_or_default())
            );
        }
        Ok(())
    }

    fn without_scratch<'a>(&self, args: impl IntoIterator<Item = &'a OsString>) -> Vec<Vec<u8>> {
        // No argument holds NUL, so a scratch file cannot pass for a file in the working folder.
        args.into_iter().map(|arg| arg.as_bytes().replace(&self.scratch, "\0")).collect()
    }

    /// Clang is identified by the commands that it says it would run. Returns their tools.
    fn add_driver(&self, key: &mut KeyBuilder, command: &Command) -> Result<Vec<Tool>> {
        // `-dumpdir` holds the name of the user's output. It only places reports, which are never cached.
        let mut command = command.clone();
        for index in 1..command.args.len() {
            if command.args[index - 1] == "-dumpdir" {
                command.args[index] = "OUTPUT.".into();
            }
        }
        key.list(self.without_scratch(&command.args));
        let args = arguments::driver_question(&command.args, &self.scratch)?;
        let question = Command { args, launcher: Vec::new(), ..command };
        let driven = self.drivers.get(question.shell_line(), || self.ask_driver(&question))?;
        key.include(&driven.key);
        Ok(driven.tools.clone())
    }

    fn ask_driver(&self, question: &Command) -> Result<Driven> {
        let mut key = KeyBuilder::new();
        self.add_tool(&mut key, &question.program, true)?;
        let (status, output) = question.query()?;
        let lines: Vec<&[u8]> = output.lines().filter(|line| line.starts_with(b" \"")).collect();
        ensure!(status.success() && !lines.is_empty(), "{} does not say what it runs", question.name());
        let mut tools: Vec<Tool> = Vec::new();
        for line in lines {
            let mut words = response::split(line, response::GNU_QUOTES)?.map(|word| os_string(&word));
            let program = words.next().unwrap_or_default().into();
            let command = Command { program, args: words.collect(), ..question.clone() };
            tools.push(self.add_command(&mut key, &command)?);
        }
        Ok(Driven { key: key.finish(), tools })
    }

    fn add_command(&self, key: &mut KeyBuilder, command: &Command) -> Result<Tool> {
        let tool = Tool::of(&command.program)?;
        self.add_tool(key, &command.program, matches!(tool, Tool::Lld | Tool::NvlinkWrapper))?;
        key.list(self.without_scratch(&command.args));

        let uses = Uses::of(tool, &command.args, &self.scratch)?;
        let reader = if tool == Tool::Lld { Reader::Lld } else { Reader::Other };
        uses.inputs.iter().try_for_each(|path| self.add_file(key, path, reader))?;
        uses.data.iter().try_for_each(|path| self.add_file(key, path, Reader::Other))?;
        self.add_libraries(key, tool, &uses, reader)?;
        for folder in &uses.nvvm_folders {
            self.nvvm_folders.add_to(key, folder.clone(), |key| add_installed_folder(key, folder))?;
        }
        if tool == Tool::NvlinkWrapper {
            self.add_wrapped_tools(key, command, &uses)?;
        }
        Ok(tool)
    }

    fn add_file(&self, key: &mut KeyBuilder, path: &Path, reader: Reader) -> Result<()> {
        self.files.add_to(key, (path.to_owned(), reader), |key| {
            ensure!(path.is_file(), "{} is no regular file", printable_path(path));
            let data = key.input_file(path)?;
            ensure!(!reader.finds_other_files(&data), "{} leads to other files", printable_path(path));
            Ok(())
        })
    }

    /// Adds every file that a `-l` could mean, so it does not matter which of them the tool prefers.
    fn add_libraries(&self, key: &mut KeyBuilder, tool: Tool, uses: &Uses, reader: Reader) -> Result<()> {
        let mut folders = uses.library_folders.clone();
        if tool != Tool::Lld {
            folders.extend(env::var_os("LIBRARY_PATH").iter().flat_map(env::split_paths));
        }
        for name in &uses.libraries {
            let file_names: Vec<Vec<u8>> = match name.strip_prefix(b":") {
                Some(exact) => vec![exact.to_vec()],
                None => {
                    [".so", ".a"].iter().map(|end| [b"lib", &name[..], end.as_bytes()].concat()).collect()
                }
            };
            let mut is_found = false;
            for folder in &folders {
                for file_name in &file_names {
                    let path = PathBuf::from(os_string(&[&folder_prefix(folder)[..], file_name].concat()));
                    if key.has_file(&path) {
                        self.add_file(key, &path, reader)?;
                        is_found = true;
                    }
                }
            }
            ensure!(is_found, "we cannot tell which file -l{} is", printable_path(&os_string(name)));
        }
        Ok(())
    }

    /// Adds every ptxas and nvlink that clang's wrapper could pick, since its releases search differently.
    fn add_wrapped_tools(&self, key: &mut KeyBuilder, wrapper: &Command, uses: &Uses) -> Result<()> {
        let path = env::var_os("PATH").unwrap_or_default();
        for name in ["ptxas", "nvlink"] {
            let folders = wrapper.path_prefix.iter().cloned().chain(env::split_paths(&path));
            let on_path = folders.map(|folder| folder.join(name)).find(|tool| tool.is_file());
            let named = uses.tool_folders.iter().map(|folder| folder.join(name));
            for tool in named.chain([wrapper.program.with_file_name(name)]).chain(on_path) {
                if key.has_file(&tool) {
                    self.add_tool(key, &tool, false)?;
                }
            }
        }
        Ok(())
    }

    /// Most of an LLVM tool is in its shared libraries. NVIDIA's tools load only those of the system.
    fn add_tool(&self, key: &mut KeyBuilder, program: &Path, is_llvm: bool) -> Result<()> {
        self.tools.add_to(key, program.to_owned(), |key| {
            key.installed_file(program)?;
            ensure!(
                Format::of(&file::read(program)?) == Format::Elf,
                "{} is a script, and may run anything",
                printable_path(program)
            );
            if is_llvm || env::var_os("LD_PRELOAD").is_some() {
                add_shared_libraries(key, program)?;
            }
            Ok(())
        })
    }
}

fn add_environment(key: &mut KeyBuilder) -> Result<()> {
    for (name, value) in env::vars_os().collect::<BTreeMap<OsString, OsString>>() {
        let is_among =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| name.as_bytes().starts_with_str(prefix));
        if is_among(&FILE_VARIABLE_PREFIXES) {
            bail!("{} is set, which makes a tool write files", printable_path(&name));
        }
        if is_among(&VARIABLE_PREFIXES) {
            key.field(name.as_bytes()).field(value.as_bytes());
        }
    }
    Ok(())
}

/// The loader lists them when asked, as `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`.
fn add_shared_libraries(key: &mut KeyBuilder, program: &Path) -> Result<()> {
    let (status, listing) =
        Command::new("env").arg("LD_TRACE_LOADED_OBJECTS=1").arg(program).arg("--version").query()?;
    ensure!(status.success(), "we cannot tell which libraries {} loads", printable_path(program));
    for (line, _) in listing.lines().filter_map(|line| line.strip_prefix(b"\t")?.rsplit_once_str(" (0x")) {
        let path = line.split_once_str(" => ").map_or(line, |(_, path)| path);
        if path.contains(&b'/') {
            key.installed_file(Path::new(&os_string(path)))?;
        }
    }
    Ok(())
}

fn add_installed_folder(key: &mut KeyBuilder, folder: &Path) -> Result<()> {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name();
    entries.into_iter().flatten().try_for_each(|entry| key.installed_file(entry.path()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn jobs_that_differ_only_in_scratch_files_ask_clang_the_same() {
        let ask = |line: &str| arguments::driver_question(&words(line), b"/s/").unwrap();
        let first = ask("-o /s/1.img -O2 /s/a.o /s/b.o -Xlinker --lto-obj-path=/s/1.o");
        assert_eq!(first, ask("-o /s/2.img -O2 /s/c.o -Xlinker --lto-obj-path=/s/2.o"));
        assert_eq!(first, ask("-o /s/3.img -O2 --for-linker=@/s/3.rsp -Xlinker --lto-obj-path=/s/3.o"));
        assert_ne!(first, ask("-o /s/1.img -O3 /s/a.o /s/b.o -Xlinker --lto-obj-path=/s/1.o"));
    }

    #[test]
    fn only_known_options_and_scratch_files_pass() {
        let passes = |tool: Tool, line: &str| Uses::of(tool, &words(line), b"/s/").is_ok();
        let shard =
            "-r --lto-obj-path=/s/1.o --lto-emit-asm --lto-emit-llvm -u f --new=/s/x @/s/1.rsp -o /s/1";
        assert!(passes(Tool::Lld, shard));
        for line in
            ["--lto-obj-path=1.o", "-o out", "-u @file", "-L=/lib", "--lto-newpm-passes=dot-cfg", "--new"]
        {
            assert!(!passes(Tool::Lld, line), "{line}");
        }
        assert!(passes(Tool::Nvlink, "-Xptxas -v,-maxrregcount=32 -Xnvvm=-ftz=1"));
        for line in ["-optf file", "-time=file", "-Xptxas -v,-optf=file", "-uidx file"] {
            assert!(!passes(Tool::Nvlink, line), "{line}");
        }
    }
}
