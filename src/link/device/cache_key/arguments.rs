//! Finds the files that a command line names, and refuses a line with an option that no table knows.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, bail, ensure};
use bstr::ByteSlice;

use super::options::{self, Table, Value};
use crate::origin::{Printable, printable_path};
use crate::sys::path::os_string;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Ptxas,
    Nvlink,
    NvlinkWrapper,
    Lld,
}

impl Tool {
    pub fn of(program: &Path) -> Result<Tool> {
        let name = program.file_name().unwrap_or_default().as_bytes();
        // A release number may follow, as in `ld.lld-22`.
        Ok(match name.trim_end_with(|last| last.is_ascii_digit() || last == '-') {
            b"ptxas" => Tool::Ptxas,
            b"nvlink" => Tool::Nvlink,
            b"clang-nvlink-wrapper" => Tool::NvlinkWrapper,
            b"ld.lld" | b"lld" => Tool::Lld,
            _ => bail!("we do not know which files {} uses", printable_path(program)),
        })
    }

    fn tables(self) -> &'static [&'static Table] {
        match self {
            Tool::Ptxas => &[&options::PTXAS],
            Tool::Nvlink => &[&options::NVLINK],
            Tool::NvlinkWrapper => &[&options::NVLINK_WRAPPER, &options::LTO, &options::NVLINK],
            Tool::Lld => &[&options::LLD, &options::LTO],
        }
    }
}

/// What a command reads outside the scratch folder.
#[derive(Default)]
pub struct Uses {
    pub inputs: Vec<PathBuf>,
    pub data: Vec<PathBuf>,
    pub libraries: Vec<Vec<u8>>,
    pub library_folders: Vec<PathBuf>,
    pub nvvm_folders: Vec<PathBuf>,
    pub tool_folders: Vec<PathBuf>,
}

impl Uses {
    /// `scratch` is the scratch folder, with its closing slash.
    pub fn of(tool: Tool, args: &[OsString], scratch: &[u8]) -> Result<Uses> {
        let mut parser = Parser { tool, scratch, uses: Uses::default() };
        let args = args.iter().map(|arg| arg.as_bytes());
        args.clone().try_for_each(|arg| refuse_response_file(arg, scratch))?;
        parser.read_line(tool.tables(), args)?;
        Ok(parser.uses)
    }
}

struct Parser<'a> {
    tool: Tool,
    scratch: &'a [u8],
    uses: Uses,
}

impl Parser<'_> {
    fn read_line<'a>(&mut self, tables: &[&Table], mut args: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        while let Some(arg) = args.next() {
            if arg.starts_with(b"-") {
                self.read_option(tables, arg, || args.next())?;
            } else {
                self.read_value(Value::Input, arg.strip_prefix(b"@").unwrap_or(arg))?;
            }
        }
        Ok(())
    }

    fn read_option<'a>(
        &mut self,
        tables: &[&Table],
        arg: &'a [u8],
        next: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Result<()> {
        let (name, value) = split_option(arg);
        // Only our own commands know the scratch folder, and their jobs declare those files.
        if value.is_some_and(|value| value.starts_with(self.scratch))
            || tables.iter().any(|table| is_listed(table.flags, name))
        {
            return Ok(());
        }
        let kind_of = |name: &[u8]| {
            let mut rows = tables.iter().flat_map(|table| table.with_value);
            rows.find(|(_, names)| is_listed(names, name)).map(|&(kind, _)| kind)
        };
        let (kind, value) = match (kind_of(name), arg) {
            // To lld, the `=` of `-L=DIR` stands for the system root.
            (Some(kind), _) if self.tool == Tool::Nvlink || name != b"L" || value.is_none() => {
                (Some(kind), value.or_else(next))
            }
            (_, [b'-', letter, rest @ ..])
                if tables.iter().any(|table| is_listed(table.joined, &[*letter])) =>
            {
                (kind_of(&[*letter]), Some(rest))
            }
            _ => (None, None),
        };
        let (kind, value) = kind.zip(value).ok_or_else(|| unknown(arg))?;
        self.read_value(kind, value)
    }

    fn read_value(&mut self, kind: Value, value: &[u8]) -> Result<()> {
        let path = |text: &[u8]| PathBuf::from(os_string(text));
        let list = || value.split(|byte| b", ".contains(byte)).filter(|word| !word.is_empty());
        // nvlink splits `-l` and `-L` at commas.
        let is_list = self.tool == Tool::Nvlink;
        let items = value.split(|&byte| is_list && byte == b',');
        match kind {
            _ if value.starts_with(self.scratch) => {}
            Value::Text => {}
            Value::Input => self.uses.inputs.push(path(value)),
            Value::Data => self.uses.data.push(path(value)),
            Value::Output => bail!("a hit would not write {}", Printable(value)),
            Value::Library => self.uses.libraries.extend(items.map(<[u8]>::to_vec)),
            Value::LibraryFolder if value.starts_with(b"=") => {
                bail!("-L{} depends on the system root", Printable(value))
            }
            Value::LibraryFolder => self.uses.library_folders.extend(items.map(path)),
            Value::NvvmFolder => self.uses.nvvm_folders.push(path(value)),
            Value::CudaFolder => self.uses.tool_folders.push(path(value).join("bin")),
            Value::ToolFolder => self.uses.tool_folders.push(path(value)),
            Value::Plugin if !value.starts_with(b"-") => {
                self.read_option(&[&options::PLUGIN], value, || None)?
            }
            Value::Llvm | Value::Plugin if is_llvm_tuning(value) => {}
            Value::Llvm | Value::Plugin => self.read_option(&[&options::LLVM], value, || None)?,
            Value::Passes if has_word(options::LLVM_FILE_WORDS, value) => return Err(unknown(value)),
            Value::Passes => {}
            Value::Ptxas => self.read_list(&options::PTXAS, list().collect())?,
            Value::Nvvm => self.read_list(&options::NVVM, list().collect())?,
        }
        Ok(())
    }

    fn read_list(&mut self, table: &Table, words: Vec<&[u8]>) -> Result<()> {
        self.read_line(&[table], words.into_iter())
    }
}

/// The arguments that make clang list the commands that it would run. Every scratch file gets the same name,
/// so that all the jobs that differ only in those files ask the same question.
pub fn driver_question(args: &[OsString], scratch: &[u8]) -> Result<Vec<OsString>> {
    let anonymous = |arg: &[u8]| match arg.split_once_str(scratch) {
        // With a comma, a `-Wl,` list goes on after the file.
        Some((start, name)) if !name.contains(&b',') => os_string(&[start, scratch, b"file"].concat()),
        _ => os_string(arg),
    };
    let starts_with_any =
        |list: &str, arg: &[u8]| list.split_ascii_whitespace().any(|start| arg.starts_with_str(start));
    let mut question: Vec<OsString> = Vec::new();
    let mut args = args.iter().map(|arg| arg.as_bytes());
    while let Some(arg) = args.next() {
        // Clang would check that its inputs exist, and look into a response file. They are not written yet.
        let is_object = arg.ends_with(b".o") || arg.ends_with(b".cubin");
        if (arg.starts_with(scratch) && is_object)
            || arg.strip_prefix(b"--for-linker=@").is_some_and(|path| path.starts_with(scratch))
        {
            let input = ["-Xlinker".into(), anonymous(scratch)];
            if !question.ends_with(&input) {
                question.extend(input);
            }
        } else if is_listed(options::DRIVER_WITH_VALUE, arg) {
            let value = args.next().ok_or_else(|| unknown(arg))?;
            refuse_response_file(value, scratch)?;
            question.extend([os_string(arg), anonymous(value)]);
        } else {
            refuse_response_file(arg, scratch)?;
            ensure!(
                !starts_with_any(options::DRIVER_FILE_PREFIXES, arg),
                "{} writes files of its own",
                Printable(arg)
            );
            if arg.starts_with(b"-") && !starts_with_any(options::DRIVER_PREFIXES, arg) {
                return Err(unknown(arg));
            }
            question.push(anonymous(arg));
        }
    }
    question.push("-###".into());
    Ok(question)
}

/// Tools expand a response file wherever it stands, even as the value of an option.
fn refuse_response_file(arg: &[u8], scratch: &[u8]) -> Result<()> {
    let is_users = arg.strip_prefix(b"@").is_some_and(|path| !path.starts_with(scratch));
    ensure!(!is_users, "{} is a response file", Printable(arg));
    Ok(())
}

fn unknown(arg: &[u8]) -> Error {
    anyhow!("we do not know which files {} uses", Printable(arg))
}

/// The name without its dashes, and what follows the first `=`.
fn split_option(arg: &[u8]) -> (&[u8], Option<&[u8]>) {
    let arg = arg.strip_prefix(b"--").or_else(|| arg.strip_prefix(b"-")).unwrap_or(arg);
    arg.split_once_str("=").map_or((arg, None), |(name, value)| (name, Some(value)))
}

fn is_listed(list: &str, name: &[u8]) -> bool {
    list.split_ascii_whitespace().any(|listed| listed.as_bytes() == name)
}

fn has_word(list: &str, text: &[u8]) -> bool {
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| is_listed(list, word))
}

fn is_llvm_tuning(arg: &[u8]) -> bool {
    let (name, value) = split_option(arg);
    let is_plain = |value: &[u8]| {
        is_listed("true false", value) || value.to_str().is_ok_and(|text| text.parse::<f64>().is_ok())
    };
    arg.starts_with(b"-")
        && value.is_none_or(is_plain)
        && has_word(options::LLVM_TUNING_WORDS, name)
        && !has_word(options::LLVM_FILE_WORDS, name)
}
