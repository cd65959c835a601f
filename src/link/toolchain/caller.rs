//! The compiler that started this process, and the options that it does not forward to a linker.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::sys::path::os_string;
use crate::sys::process::{parent_arguments, parent_program};

/// A driver of LLVM's. Both have clang's options and run the same offload tools.
pub enum Driver {
    Clang(PathBuf),
    Flang(PathBuf),
}

/// The driver that is this process's parent, if any.
pub fn driver() -> Option<Driver> {
    let parent = parent_program()?;
    let name =
        parent.file_name()?.to_str()?.trim_end_matches(|c: char| c.is_ascii_digit() || "-.+".contains(c));
    if name.ends_with("clang") {
        Some(Driver::Clang(parent))
    } else {
        // Up to LLVM 19 the program is called `flang-new`.
        name.trim_end_matches("-new").ends_with("flang").then_some(Driver::Flang(parent.clone()))
    }
}

fn driver_arguments() -> Option<Vec<OsString>> {
    driver().map(|_| parent_arguments())
}

/// The driver's `--cuda-path`, which it forwards only in some links.
pub fn cuda_path() -> Option<PathBuf> {
    let value = |arg: &OsString| Some(os_string(arg.as_bytes().strip_prefix(b"--cuda-path=")?).into());
    driver_arguments()?.iter().rev().find_map(value)
}

/// The last `-O` option of the driver, or of gcc.
pub fn optimization_option() -> Option<&'static str> {
    const LEVELS: [&str; 10] = ["-O", "-O0", "-O1", "-O2", "-O3", "-O4", "-Os", "-Oz", "-Og", "-Ofast"];
    let of_gcc = || {
        let quoted = env::var("COLLECT_GCC_OPTIONS").ok()?;
        Some(quoted.split('\'').map(OsString::from).collect())
    };
    let args: Vec<OsString> = driver_arguments().or_else(of_gcc)?;
    // After `-Xlinker`, `-Xarch_host` and the like, the option is for another tool.
    let mut own = args.windows(2).filter(|pair| !pair[0].as_bytes().starts_with(b"-X")).map(|pair| &pair[1]);
    let last = own.rfind(|arg| LEVELS.iter().any(|level| arg == level))?;
    // Clang warns of these two, which mean level 3 for a link.
    LEVELS.into_iter().find(|level| last == level).map(|level| match level {
        "-O4" | "-Ofast" => "-O3",
        level => level,
    })
}
