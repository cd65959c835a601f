//! nvcc's command line, as far as fatlink reads it: which words are inputs, and what kind of work is asked for.
//! What the other options mean is for the real nvcc to say.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use crate::format::response::{self, NVCC_QUOTES};
use crate::link::args::response::Reader;
use crate::link::toolchain::cuda::NVCC_VARIABLES;
use crate::sys::path::os_string;

/// The options of CUDA 12 and 13 whose value may be the next word. Names in these lists have no dashes.
const WITH_VALUE: &str = "o output-file odir output-directory include pre-include l library D define-macro
    U undefine-macro I include-path isystem system-include L library-path ccbin compiler-bindir arbin
    archiver-binary cudart cudadevrt ldir libdevice-directory target-dir target-directory opt-info
    optimization-info O optimize Ofc Ofast-compile dopt ftemplate-backtrace-limit ftemplate-depth x std m machine
    Xcompiler compiler-options Xlinker linker-options Xarchive archive-options Xptxas ptxas-options Xnvlink
    nvlink-options Xfatbin fatbin-options Xcudafe Xcicc Xnvvm static-global-template-stub
    device-entity-has-hidden-visibility t threads split-compile split-compile-extended fdevice-time-trace
    keep-dir time run-args idp input-drive-prefix ddp dependency-drive-prefix dp drive-prefix MT
    dependency-target-name MF dependency-output arch gpu-architecture code gpu-code gencode generate-code rdc
    relocatable-device-code e entries maxrregcount ftz prec-div prec-sqrt fmad default-stream Werror diag-error
    diag-suppress diag-warn hls host-linker-script brief-diag brief-diagnostics jtd jump-table-density
    device-stack-protector compress-mode frandom-seed fdevice-sanitize optf options-file";

/// With one of these, nvcc does no device link.
const WITHOUT_DEVICE_LINK: &str = "c compile dc device-c dw device-w E preprocess M generate-dependencies MM
    generate-nonsystem-dependencies cuda cubin fatbin ptx optix-ir ltoir lib nodlink no-device-link dryrun clean
    clean-targets V version h help code-ls list-gpu-code arch-ls list-gpu-arch";

/// Only nvcc can do what these ask of a link.
const NVCC_ONLY: &str =
    "keep save-temps run time r relocatable-link host-relocatable-link hls host-linker-script
    aug-hls augment-host-linker-script";

/// These name a file after the object that a source is compiled to.
const DEPENDENCY_FILES: &str =
    "MD generate-dependencies-with-compile MMD generate-nonsystem-dependencies-with-compile";

/// The options of `fatlink-ld` that this line can have too.
const OURS: &str = "print-selection print-timings print-wrapped-module wrapper-verbose wrapper-jobs
    wrapper-time-trace wrapper-reproduce device-cache";

const LINK_INPUTS: &str = "o obj a lib so";
const SOURCES: &str = "cu c cc cpp cxx";

fn is_among(list: &str, name: &[u8]) -> bool {
    list.split_ascii_whitespace().any(|known| known.as_bytes() == name)
}

/// Pairs each of the options `with_value` with the next word, unless it has a value after `=`. All of NVIDIA's
/// tools have this syntax.
pub fn items(words: impl IntoIterator<Item = OsString>, with_value: &str) -> Vec<Item> {
    let mut words = words.into_iter();
    let next = || {
        let mut item = Item { words: vec![words.next()?] };
        if item.is(with_value) && item.value_of(with_value).is_none() {
            item.words.extend(words.next());
        }
        Some(item)
    };
    std::iter::from_fn(next).collect()
}

/// An input, or an option with its value.
#[derive(Clone)]
pub struct Item {
    /// As they were given: one word, or an option and its value.
    pub words: Vec<OsString>,
}

impl Item {
    /// `None` for an input.
    fn name_and_value(&self) -> Option<(&[u8], Option<&[u8]>)> {
        let word = self.words[0].as_bytes().strip_prefix(b"-")?;
        let word = word.strip_prefix(b"-").unwrap_or(word);
        let (name, value) =
            word.split_once_str("=").map_or((word, None), |(name, value)| (name, Some(value)));
        Some((name, value.or(self.words.get(1).map(|value| value.as_bytes()))))
    }

    /// Whether it is one of the options in `names`.
    pub fn is(&self, names: &str) -> bool {
        self.name_and_value().is_some_and(|(name, _)| is_among(names, name))
    }

    pub fn value_of(&self, names: &str) -> Option<&[u8]> {
        self.name_and_value().filter(|_| self.is(names))?.1
    }

    pub fn library(&self) -> Option<&[u8]> {
        self.value_of_letter(b'l', "library")
    }

    pub fn folder(&self) -> Option<&[u8]> {
        self.value_of_letter(b'L', "library-path")
    }

    /// The value of `-l` or `-L` may follow the letter directly.
    fn value_of_letter(&self, letter: u8, long_name: &str) -> Option<&[u8]> {
        const START_WITH_L: &str = "ldir lib lineinfo link lto ltoir";
        let (name, value) = self.name_and_value()?;
        match self.words[0].as_bytes() {
            _ if name == [letter] || name == long_name.as_bytes() => value,
            [b'-', first, rest @ ..] if *first == letter && !self.is(START_WITH_L) => Some(rest),
            _ => None,
        }
    }

    pub fn input(&self) -> Option<&Path> {
        self.name_and_value().is_none().then(|| Path::new(&self.words[0]))
    }

    fn has_extension(&self, extensions: &str) -> bool {
        self.input().and_then(Path::extension).is_some_and(|found| is_among(extensions, found.as_bytes()))
    }

    pub fn is_link_input(&self) -> bool {
        self.has_extension(LINK_INPUTS)
    }

    /// The option for `fatlink-ld` that this is, or passes on. CMake puts `-Xcompiler` in front of link options.
    fn own_option(&self) -> Option<OsString> {
        let passed = self.value_of("Xlinker Xnvlink Xcompiler").map(os_string);
        let item = Item { words: vec![passed.unwrap_or_else(|| self.words[0].clone())] };
        (item.is(OURS) && item.words[0].as_bytes().starts_with(b"--")).then(|| item.words[0].clone())
    }
}

/// The `-l` or `-L` options among `items`, with one value in each word.
pub fn list_of(items: &[Item], letter: u8, value_of: fn(&Item) -> Option<&[u8]>) -> Vec<OsString> {
    let values = items.iter().filter_map(value_of).flat_map(|list| list.split_str(","));
    values.map(|value| os_string(&[&[b'-', letter], value].concat())).collect()
}

pub fn words_of<'a>(items: impl IntoIterator<Item = &'a Item>) -> impl Iterator<Item = &'a OsString> {
    items.into_iter().flat_map(|item| &item.words)
}

/// The command line as it was given.
pub struct GivenLine {
    /// What the real nvcc gets, if it does the work.
    pub items: Vec<Item>,
    own_options: Vec<OsString>,
}

impl GivenLine {
    pub fn parse(args: Vec<OsString>) -> GivenLine {
        let mut items = items(args, WITH_VALUE);
        let own_options = take_own_options(&mut items);
        GivenLine { items, own_options }
    }

    /// Reads the options files. `None` if the line asks for no device link.
    pub fn as_link(&self) -> Result<Option<Line>> {
        let is_no_link = |items: &[Item]| items.iter().any(|item| item.is(WITHOUT_DEVICE_LINK));
        if is_no_link(&self.items) {
            return Ok(None);
        }
        let mut reader = Reader::new(NVCC_QUOTES);
        let mut expanded = expand(self.items.clone(), &mut reader, 1)?;
        let own_options = [self.own_options.clone(), take_own_options(&mut expanded)].concat();
        let mut of_environment: Vec<Item> = Vec::new();
        for text in NVCC_VARIABLES.into_iter().filter_map(std::env::var_os) {
            let words = response::split(text.as_bytes(), NVCC_QUOTES)?.map(|word| os_string(&word));
            of_environment.extend(expand(items(words, WITH_VALUE), &mut reader, 1)?);
        }
        let is_link = !is_no_link(&expanded) && !is_no_link(&of_environment);
        let line = Line { items: expanded, of_environment, own_options };
        let is_linked = |item: &Item| item.is_link_input() || item.library().is_some();
        let has_inputs = line.items.iter().any(is_linked) || !line.sources().is_empty();
        Ok((is_link && has_inputs).then_some(line))
    }
}

fn take_own_options(items: &mut Vec<Item>) -> Vec<OsString> {
    items.extract_if(.., |item| item.own_option().is_some()).filter_map(|item| item.own_option()).collect()
}

fn expand(given: Vec<Item>, reader: &mut Reader, depth: usize) -> Result<Vec<Item>> {
    let mut expanded: Vec<Item> = Vec::with_capacity(given.len());
    for item in given {
        let Some(files) = item.value_of("optf options-file") else {
            expanded.push(item);
            continue;
        };
        for file in files.split_str(",") {
            let words = reader.read(Path::new(OsStr::from_bytes(file)), depth)?;
            expanded.extend(expand(items(words, WITH_VALUE), reader, depth + 1)?);
        }
    }
    Ok(expanded)
}

/// A line that asks for a device link, and perhaps for a host link too.
pub struct Line {
    /// With the contents of options files in their place.
    pub items: Vec<Item>,
    /// From `NVCC_PREPEND_FLAGS` and `NVCC_APPEND_FLAGS`, which the real nvcc reads by itself.
    of_environment: Vec<Item>,
    /// For `fatlink-ld`.
    pub own_options: Vec<OsString>,
}

impl Line {
    pub fn find(&self, names: &str) -> Option<&Item> {
        self.items.iter().chain(&self.of_environment).rfind(|item| item.is(names))
    }

    /// After `-x`, nvcc compiles every input, whatever its name.
    pub fn sources(&self) -> Vec<&Path> {
        let compiles_all = self.find("x").is_some();
        self.items
            .iter()
            .filter(|item| compiles_all || item.has_extension(SOURCES))
            .filter_map(Item::input)
            .collect()
    }

    /// An option with which only the real nvcc can do this link.
    pub fn option_for_nvcc(&self) -> Option<&OsString> {
        let with_sources = || self.find(DEPENDENCY_FILES).filter(|_| !self.sources().is_empty());
        self.find(NVCC_ONLY).or_else(with_sources).map(|item| &item.words[0])
    }
}
