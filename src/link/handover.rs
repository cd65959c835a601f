//! Hands a link over to another linker, with its arguments unchanged.

use anyhow::{Error, Result, anyhow};

use crate::link::args::request::Request;
use crate::link::toolchain::clang;
use crate::sys::process::Command;
use crate::sys::{report, trace};

/// Runs the host linker as if by exec, but waits for it and returns its exit code. If a signal kills the
/// linker, the same signal kills this process.
pub fn run_linker(request: &Request) -> Result<u8> {
    let command = announce_linker(request)?;
    trace::span("link host", || command.run_as_proxy())
}

/// Execs the host linker, so it returns only if that fails.
pub fn to_linker(request: &Request) -> Error {
    announce_linker(request).map_or_else(|error| error, |command| command.exec())
}

pub fn linker_command(request: &Request) -> Result<Command> {
    let mut command = Command::new(&request.linker()?.path);
    command.args(&request.line.args);
    Ok(command)
}

/// The host linker's command, which is also printed under `--wrapper-verbose`.
fn announce_linker(request: &Request) -> Result<Command> {
    let command = linker_command(request)?;
    if request.options.verbose {
        report::line(command.shell_line());
    }
    Ok(command)
}

/// Execs LLVM's wrapper, so it returns only if that fails.
pub fn to_llvm(request: &Request, what: &str) -> Error {
    let Some(wrapper) = clang::llvm_wrapper(request.options.clang_path.as_deref()) else {
        return anyhow!("{what} need LLVM's clang-linker-wrapper, which is neither beside clang nor in PATH");
    };
    let mut command = Command::new(wrapper);
    command.args(&request.given);
    // The last `--linker-path` counts, and the given one may lead back to fatlink.
    if let Ok(linker) = request.linker() {
        command.joined("--linker-path=", &linker.path);
    }
    command.exec()
}
