//! The programs. Each file in `src/bin` only starts one of these.

mod cache;
mod doctor;
pub(crate) mod embed;
mod export;
mod fatlink;
mod image_spec;
mod inspect;
mod link_help;
mod llvm_style;
mod manuals;
mod pack;
mod packing;
mod shims;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Error, Result};
use clap::CommandFactory;

use crate::link;
use crate::link::toolchain::{NVCC_PROGRAM, WRAPPER_PROGRAM};
use crate::sys::{changes, report, signals};

#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Program {
    Fatlink,
    Pack,
    Embed,
    Link,
}

impl Program {
    const ALL: [Program; 4] = [Program::Fatlink, Program::Pack, Program::Embed, Program::Link];

    const fn name(self) -> &'static str {
        match self {
            Program::Fatlink => "fatlink",
            Program::Pack => "fatlink-pack",
            Program::Embed => "fatlink-embed",
            Program::Link => WRAPPER_PROGRAM,
        }
    }

    fn command(self) -> clap::Command {
        match self {
            Program::Fatlink => fatlink::Arguments::command(),
            Program::Pack => pack::Arguments::command(),
            Program::Embed => embed::Arguments::command(),
            Program::Link => link_help::command(),
        }
    }

    // With this and the functions that choose by program inlined, each program holds only its own code.
    #[inline(always)]
    pub fn main(self) -> ExitCode {
        let result = self.run();
        signals::block_if_signalled();
        ExitCode::from(result.unwrap_or_else(|error| self.fail(error)))
    }

    #[inline(always)]
    fn run(self) -> Result<u8> {
        forget_empty_tmpdir();
        signals::reset();
        changes::start_watching();
        if let Some(args) = self.arguments_for_nvcc() {
            return link::nvcc_driver::run(args);
        }
        // A link without device code has nothing to clean up, so the linker wrapper decides for itself.
        if !matches!(self, Program::Link) {
            signals::watch(self.name())?;
        }
        let mut args = std::env::args_os();
        match self {
            Program::Fatlink => fatlink::run(args),
            Program::Pack => pack::run(args),
            Program::Embed => embed::run(args),
            Program::Link => {
                let invoked_as = PathBuf::from(args.next().unwrap_or_default());
                let args: Vec<OsString> = args.collect();
                link_help::answer(&invoked_as, &args)?;
                link::run(&invoked_as, args)
            }
        }
    }

    /// The arguments after `fatlink nvcc`, or those of the `nvcc` shim. They may not be parsed as ours.
    #[inline(always)]
    fn arguments_for_nvcc(self) -> Option<Vec<OsString>> {
        let mut args = std::env::args_os();
        let is_nvcc = match self {
            Program::Fatlink => args.nth(1)? == "nvcc",
            Program::Link => Path::new(&args.next()?).ends_with("nvcc"),
            Program::Pack | Program::Embed => false,
        };
        is_nvcc.then(|| args.collect())
    }

    /// Prints the error, and returns the exit status.
    fn fail(self, error: Error) -> u8 {
        if is_closed_pipe(&error) {
            return 141;
        }
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            let _ = usage.print();
            return usage.use_stderr().into();
        }
        // An input that has changed is the likely cause of any other error.
        let name = self.arguments_for_nvcc().map_or(self.name(), |_| NVCC_PROGRAM);
        report::error(name, &changes::verify().err().unwrap_or(error));
        1
    }
}

/// An empty `TMPDIR` names no folder, but Rust and LLVM take it for the current one. Unsetting it also
/// covers the tools that we start.
fn forget_empty_tmpdir() {
    if std::env::var_os("TMPDIR").is_some_and(|folder| folder.is_empty()) {
        // SAFETY: the program has not started a thread yet.
        unsafe { std::env::remove_var("TMPDIR") };
    }
}

/// Whether the reader of the output has closed the pipe, as with `| head`.
fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}
