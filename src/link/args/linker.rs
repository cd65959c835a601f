//! Parses a linker's command line to find its inputs and its output.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::ByteSlice;

use super::linker_options::{Word, classify};
use crate::link::toolchain::linker::Flavor;
use crate::sys::path::os_string;

/// The position-dependent options in effect for an input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    pub whole_archive: bool,
    pub static_only: bool,
    pub as_needed: bool,
    /// After `-b binary`, input files are raw data, whatever their format.
    raw_data: bool,
}

#[derive(Debug)]
pub enum Item {
    /// `arg` is the file's index in [`LinkLine::args`].
    File {
        arg: usize,
        mode: Mode,
    },
    /// The value of `-l`.
    Library {
        name: OsString,
        mode: Mode,
    },
    Script {
        path: PathBuf,
        mode: Mode,
    },
    StartGroup,
    EndGroup,
    StartLib,
    EndLib,
}

#[derive(Debug, Default)]
pub struct LinkLine {
    /// The whole line, untouched.
    pub args: Vec<OsString>,
    pub items: Vec<Item>,
    pub search_dirs: Vec<OsString>,
    pub no_default_dirs: bool,
    pub sysroot: Option<PathBuf>,
    pub rpaths: Vec<OsString>,
    pub output: PathBuf,
    pub names_output: bool,
    pub emulation: Option<String>,
    pub relocatable: bool,
    pub shared: bool,
    pub remaps_inputs: bool,
    pub allows_duplicates: bool,
    pub gc_sections: bool,
    pub folds_all_functions: bool,
    pub fatal_warnings: bool,
    /// Symbols that the command line itself makes undefined, such as with `-u`.
    pub roots: Vec<Vec<u8>>,
    /// The symbol and the expression of each `--defsym`.
    pub defsyms: Vec<(Vec<u8>, Vec<u8>)>,
    pub wraps: Vec<Vec<u8>>,
    pub dependency_file: Option<PathBuf>,
    pub map_file: Option<PathBuf>,
    /// The linker will print its version or help, and link nothing.
    pub prints_info_only: bool,
}

impl LinkLine {
    /// Parses the arguments for a device linker, as lld would.
    pub fn parse(args: Vec<OsString>) -> LinkLine {
        LinkLine::parse_as(Flavor::Lld, args)
    }

    pub fn parse_as(flavor: Flavor, args: Vec<OsString>) -> LinkLine {
        let mut line = LinkLine { output: "a.out".into(), ..LinkLine::default() };
        let mut mode = Mode::default();
        let mut saved_modes: Vec<Mode> = Vec::new();
        let mut words = args.iter().map(|arg| arg.as_bytes()).enumerate();
        while let Some((arg, word)) = words.next() {
            match classify(word, flavor) {
                Word::File if mode.raw_data => {}
                Word::File => line.items.push(Item::File { arg, mode }),
                Word::Flag(b"push-state") => saved_modes.push(mode),
                Word::Flag(b"pop-state") => {
                    mode = Mode { raw_data: mode.raw_data, ..saved_modes.pop().unwrap_or(mode) }
                }
                Word::Flag(name) => line.flag(name, &mut mode),
                Word::WithValue(name, value) => line.option(name, value, &mut mode),
                Word::NeedsValue(name) => {
                    if let Some((_, value)) = words.next() {
                        line.option(name, value, &mut mode);
                    }
                }
            }
        }
        LinkLine { args, ..line }
    }

    fn flag(&mut self, name: &[u8], mode: &mut Mode) {
        match name {
            b"whole-archive" => mode.whole_archive = true,
            b"no-whole-archive" => mode.whole_archive = false,
            b"Bstatic" | b"static" | b"dn" | b"non_shared" | b"N" | b"omagic" | b"n" | b"nmagic" => {
                mode.static_only = true
            }
            b"Bdynamic" | b"dy" | b"call_shared" => mode.static_only = false,
            b"as-needed" => mode.as_needed = true,
            b"no-as-needed" => mode.as_needed = false,
            b"(" | b"start-group" => self.items.push(Item::StartGroup),
            b")" | b"end-group" => self.items.push(Item::EndGroup),
            b"start-lib" => self.items.push(Item::StartLib),
            b"end-lib" => self.items.push(Item::EndLib),
            b"r" | b"i" | b"Ur" | b"relocatable" => self.relocatable = true,
            b"shared" | b"Bshareable" => self.shared = true,
            b"allow-multiple-definition" => self.allows_duplicates = true,
            b"gc-sections" => self.gc_sections = true,
            b"no-gc-sections" => self.gc_sections = false,
            b"fatal-warnings" => self.fatal_warnings = true,
            b"no-fatal-warnings" => self.fatal_warnings = false,
            b"nostdlib" => self.no_default_dirs = true,
            b"version" | b"help" | b"target-help" => self.prints_info_only = true,
            _ => {}
        }
    }

    fn option(&mut self, name: &[u8], value: &[u8], mode: &mut Mode) {
        let path = || PathBuf::from(os_string(value));
        match name {
            b"l" | b"library" => self.items.push(Item::Library { name: os_string(value), mode: *mode }),
            b"T" | b"script" | b"dT" | b"default-script" => {
                self.items.push(Item::Script { path: path(), mode: *mode })
            }
            b"Y" => self.search_dirs.extend(value.split(|&byte| byte == b':').map(os_string)),
            b"L" | b"library-path" => self.search_dirs.push(os_string(value)),
            b"sysroot" => self.sysroot = Some(path()),
            b"rpath" => self.rpaths.push(os_string(value)),
            b"o" | b"output" => (self.output, self.names_output) = (path(), true),
            b"remap-inputs" | b"remap-inputs-file" => self.remaps_inputs = true,
            b"z" if value == b"muldefs" => self.allows_duplicates = true,
            b"m" => self.emulation = Some(value.to_str_lossy().into_owned()),
            b"b" | b"format" => mode.raw_data = value == b"binary",
            b"u" | b"undefined" | b"require-defined" | b"e" | b"entry" => self.roots.push(value.to_vec()),
            b"icf" => self.folds_all_functions = value == b"all",
            b"wrap" => self.wraps.push(value.to_vec()),
            b"dependency-file" => self.dependency_file = Some(path()),
            b"Map" => self.map_file = Some(path()),
            b"defsym" => {
                let (name, expression) = value.split_once_str("=").unwrap_or((value, b""));
                let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.$".contains(byte);
                self.roots.extend(
                    expression
                        .split(|byte| !is_name_byte(byte))
                        .filter(|name| !name.is_empty())
                        .map(<[u8]>::to_vec),
                );
                self.defsyms.push((name.trim_ascii().to_vec(), expression.trim_ascii().to_vec()));
            }
            _ => {}
        }
    }
}
