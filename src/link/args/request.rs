//! One call of the linker wrapper, parsed: the wrapper's options, the linker's line, and which linker that is.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::host_cpu::Host;
use super::linker::LinkLine;
use super::options::{Options, Severity};
use super::{response, wrapper};
use crate::link::toolchain::linker::{Flavor, Linker};
use crate::link::toolchain::{NVCC_PROGRAM, WRAPPER_PROGRAM};
use crate::sys::report;

pub struct Request {
    /// The arguments as they were given, before response files were expanded.
    pub given: Vec<OsString>,
    pub options: Options,
    pub line: LinkLine,
    /// The host, where the command line tells it.
    pub host: Option<Host>,
    /// A missing linker is reported only when it is needed, which a dry run does not.
    linker: Result<Linker>,
}

impl Request {
    pub fn parse(invoked_as: &Path, args: Vec<OsString>) -> Result<Request> {
        let expanded = response::expand(args.clone())?;
        let read_as = |flavor: Flavor| -> Result<(Options, LinkLine)> {
            let (options, linker_args) = wrapper::extract(&expanded, flavor)?;
            Ok((options, LinkLine::parse_as(flavor, linker_args)))
        };
        // The line says which linker runs, and that decides its syntax. So read it as GNU ld's first.
        let (options, line) = read_as(Flavor::Bfd)?;
        let host = (line.emulation.as_deref().and_then(Host::of_emulation))
            .or_else(|| Host::of_triple(options.host_triple.as_deref()?));
        let cross_triple = host.filter(|host| !host.is_native()).map(|host| host.triple());
        let triples: Vec<String> = options.host_triple.iter().cloned().chain(cross_triple).collect();
        let linker = Linker::find(options.linker_path.as_deref(), invoked_as, &triples);
        let (options, line) = match linker.as_ref().map(Linker::flavor) {
            Ok(Flavor::Bfd) | Err(_) => (options, line),
            Ok(flavor) => read_as(flavor)?,
        };
        Ok(Request { given: args, options, line, host, linker })
    }

    pub fn linker(&self) -> Result<&Linker> {
        self.linker.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))
    }

    pub fn flavor(&self) -> Flavor {
        self.linker.as_ref().map_or(Flavor::Bfd, Linker::flavor)
    }

    pub fn is_for_elf(&self) -> bool {
        let triple = self.options.host_triple.as_deref().unwrap_or_default();
        !["windows", "mingw", "cygwin", "uefi", "apple", "darwin"]
            .iter()
            .any(|system| triple.contains(system))
    }

    /// Prints warnings, or fails with the first of them under `--fatal-warnings`.
    pub fn warn(&self, warnings: &[String]) -> Result<()> {
        if self.options.for_nvcc.as_ref().is_some_and(|nvcc| nvcc.missing_gpus == Severity::Silent) {
            return Ok(());
        }
        if let (true, Some(warning)) = (self.line.fatal_warnings, warnings.first()) {
            anyhow::bail!("{warning} (an error because of --fatal-warnings)");
        }
        let program = if self.options.for_nvcc.is_some() { NVCC_PROGRAM } else { WRAPPER_PROGRAM };
        warnings.iter().for_each(|warning| report::message(program, "warning", warning));
        Ok(())
    }

    /// Whether the plan is to be printed and not run.
    pub fn only_prints_plan(&self) -> bool {
        self.options.dry_run || self.options.print_bindings
    }
}
