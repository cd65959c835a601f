//! Hands a link over to another linker. These functions exec it, so they return only if the exec fails.

use anyhow::{Error, anyhow};

use crate::link::args::request::Request;
use crate::link::toolchain::clang;
use crate::sys::process::Command;
use crate::sys::report;

pub fn to_linker(request: &Request) -> Error {
    let mut command = match request.linker() {
        Ok(linker) => Command::new(&linker.path),
        Err(error) => return error,
    };
    command.args(&request.line.args);
    if request.options.verbose {
        report::line(command.shell_line());
    }
    command.exec()
}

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
