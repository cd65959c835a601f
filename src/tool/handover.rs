//! Links that are not ours to do. We become the program whose they are, so these return only errors.

use anyhow::{Error, anyhow};

use crate::input::request::Request;
use crate::sys::process::Command;
use crate::sys::report;
use crate::toolchain::clang;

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
    // The last one counts, and the first may lead back to us.
    if let Ok(linker) = request.linker() {
        command.joined("--linker-path=", &linker.path);
    }
    command.exec()
}
