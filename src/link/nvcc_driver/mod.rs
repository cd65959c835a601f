//! Takes nvcc's command line. The real nvcc compiles; the device link is ours, and the host link is the one that
//! nvcc would run.

mod line;
mod reproduce;
mod request;
mod steps;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::args::linker;
use super::args::request::Request;
use super::objects::{Inputs, ObjectId};
use super::selection::Corrections;
use super::stand_in::{self, Placed, StandIn};
use super::toolchain::NVCC_PROGRAM;
use super::toolchain::cuda::Toolkit;
use super::{load, nvcc, verify};
use crate::format::Format;
use crate::origin::printable_path;
use crate::sys::process::{self, Command, shell_word};
use crate::sys::scratch::Scratch;
use crate::sys::unfinished::Unfinished;
use crate::sys::{changes, file, output, report, signals, trace};
use line::{GivenLine, Item, Line, words_of};
use steps::Steps;

const OWN_OBJECT: &str = "device-link.o";

/// A link that fatlink can do in nvcc's place.
struct Link {
    /// Compiles the line's sources, if it has any.
    compile: Option<Command>,
    /// The line, with the objects in place of the sources.
    items: Vec<Item>,
    steps: Steps,
    request: Request,
    is_verbose: bool,
}

/// Returns the exit status.
pub fn run(args: Vec<OsString>) -> Result<u8> {
    let nvcc = Toolkit::nvcc()?;
    let given = GivenLine::parse(args);
    let to_nvcc = || -> Error { Command::new(&nvcc).args(words_of(&given.items)).exec() };
    let Some(line) = given.as_link()? else { return Err(to_nvcc()) };

    signals::watch(NVCC_PROGRAM)?;
    let scratch = Scratch::new(2 * size_of_inputs(&line))?;
    match Link::plan(&nvcc, &line, scratch.path()) {
        Ok(Some(link)) => return super::traced(&link.request, || link.run(scratch.path())),
        Ok(None) => {}
        Err(reason) => report::message(
            NVCC_PROGRAM,
            "note",
            format_args!("the real nvcc does this link, since {reason:#}"),
        ),
    }
    drop(scratch);
    Err(to_nvcc())
}

/// An upper bound for the size of the device-link object, and for that of the edited copies, if there are neither
/// sources nor `-l` libraries.
fn size_of_inputs(line: &Line) -> u64 {
    line.items.iter().filter_map(|item| Some(item.input()?.metadata().ok()?.len())).sum()
}

impl Link {
    /// An error says why only the real nvcc can do the link, and `None` that it has no device link.
    fn plan(nvcc: &Path, line: &Line, scratch: &Path) -> Result<Option<Link>> {
        if let Some(option) = line.option_for_nvcc() {
            bail!("only nvcc knows what {} means for it", printable_path(option));
        }
        let (compile, items) = compile_first(nvcc, line, scratch)?;
        let Some(steps) = Steps::ask(nvcc, items.clone())? else { return Ok(None) };
        let object = if steps.has_host_link() { scratch.join(OWN_OBJECT) } else { steps.object.clone() };
        let mut request = request::for_device_link(&steps, &line.own_options, object)?;
        let is_verbose = line.find("v verbose").is_some();
        request.options.verbose |= is_verbose;
        Ok(Some(Link { compile, items, steps, request, is_verbose }))
    }

    fn run(&self, scratch: &Path) -> Result<u8> {
        match &self.compile {
            Some(compile) => match trace::span("compile", || compile.run())? {
                status if status.success() => {}
                status => return Ok(process::exit_code(status)),
            },
            None => self.print_as_nvcc_would(),
        }
        reproduce::pack_if_asked(&self.request, &self.items)?;
        let inputs = trace::span("scan", || self.load())?;
        super::link(&self.request, &inputs, &Corrections::new())?;
        if !self.steps.has_host_link() {
            return Ok(0);
        }
        let stand_ins = self.register_early(&inputs)?;
        let mut folders = (0..).map(|index| scratch.join(format!("edited.{index}.d")));
        self.link_host(&inputs, &Placed::new(&stand_ins, || folders.next().unwrap_or_default()), scratch)
    }

    /// Build systems find the toolkit in what `nvcc -v` prints.
    fn print_as_nvcc_would(&self) {
        report::raw(&self.steps.warnings);
        for (name, value) in self.steps.environment.iter().filter(|_| self.is_verbose) {
            report::line([b"#$ ", name.as_bytes(), b"=", value.as_bytes()].concat());
        }
    }

    fn load(&self) -> Result<Inputs> {
        let Request { line, options, .. } = &self.request;
        let mut inputs = load::load(line, None, &[])?;
        // No host linker is sure to complain of a file that is missing, or is no object.
        let loaded: FxHashSet<&Path> = inputs.files.iter().map(|file| file.path.as_path()).collect();
        for item in &line.items {
            let linker::Item::File { arg, .. } = item else { continue };
            let path = Path::new(&line.args[*arg]);
            if !loaded.contains(path) {
                let is_script =
                    path.extension().is_some_and(|extension| extension != "o" && extension != "obj");
                let is_known = Format::of(&file::read(path)?) != Format::Unknown;
                ensure!(is_known || is_script, "{} is no object file", printable_path(path));
            }
        }
        if self.steps.has_linker_script() {
            inputs.files.iter_mut().for_each(|file| file.is_fixed = true);
        }
        options.for_nvcc.iter().for_each(|link| nvcc::take_all_cuda_code(&mut inputs, link));
        Ok(inputs)
    }

    /// The host link is not predicted, so any object may be in it.
    fn register_early<'a>(&self, inputs: &'a Inputs) -> Result<Vec<StandIn<'a>>> {
        let objects: Vec<ObjectId> = inputs.files.iter().flat_map(|file| file.objects.clone()).collect();
        let (mut edited, warning) = nvcc::register_early(inputs, &objects, false)?;
        self.request.warn(warning.as_slice())?;
        if !edited.is_empty() {
            nvcc::hide_host_lto(inputs, &mut edited)?;
        }
        stand_in::make(inputs, &edited)
    }

    fn link_host(&self, inputs: &Inputs, stand_ins: &Placed, scratch: &Path) -> Result<u8> {
        let command = &self.steps.host_link(&scratch.join(OWN_OBJECT), stand_ins).unwrap_or_default()[..];
        stand_ins.write()?;
        if self.request.options.verbose {
            report::line([b"#$ ", command].concat());
        }
        // Unlike the argument of `sh -c`, a script can be of any length.
        let export = |(name, value): &(OsString, OsString)| {
            [b"export ", name.as_bytes(), b"=", &shell_word(value), b"\n"].concat()
        };
        let exports: Vec<u8> = self.steps.environment.iter().flat_map(export).collect();
        let script = scratch.join("link.sh");
        output::write(&script, [&exports[..], b"exec ", command, b"\n"].concat())?;

        let path = &self.request.line.output;
        let unchecked = Unfinished::new(path)?;
        let (status, messages) =
            trace::span("link host", || stand_ins.run(Command::new("/bin/sh").arg(&script), false))?;
        report::raw(&messages);
        if status.success() {
            trace::span("check", || {
                changes::verify().and_then(|()| verify::check_cuda_entries(path, inputs))
            })?;
            unchecked.keep();
        }
        Ok(process::exit_code(status))
    }
}

/// Returns the command that compiles the line's sources into `scratch`, and the line with their objects instead.
fn compile_first(nvcc: &Path, line: &Line, scratch: &Path) -> Result<(Option<Command>, Vec<Item>)> {
    let sources = line.sources();
    if sources.is_empty() {
        return Ok((None, line.items.clone()));
    }
    let object_of = |source: &Path| -> PathBuf {
        scratch.join(source.file_name().unwrap_or_default()).with_extension("o")
    };
    let objects: FxHashSet<PathBuf> = sources.iter().map(|source| object_of(source)).collect();
    ensure!(objects.len() == sources.len(), "two of its sources have the same name");

    let is_relocatable = line
        .find("rdc relocatable-device-code")
        .is_some_and(|item| item.value_of("rdc relocatable-device-code") == Some(b"true"));
    let is_for_link = |item: &Item| {
        item.input().is_some()
            || item.is("o output-file odir output-directory dlink device-link link")
            || (is_relocatable && item.is("res-usage resource-usage"))
    };
    let mut compile = Command::new(nvcc);
    compile.args(words_of(line.items.iter().filter(|item| !is_for_link(item))));
    compile.args(["-c", "-odir"]).arg(scratch).args(&sources);

    let for_link = |item: &Item| match item.input().filter(|input| sources.contains(input)) {
        Some(source) => Item { words: vec![object_of(source).into()] },
        None => item.clone(),
    };
    Ok((Some(compile), line.items.iter().filter(|item| !item.is("x")).map(for_link).collect()))
}
