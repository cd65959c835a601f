//! The user's arguments for a link in which nvlink runs without clang.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

use super::common::DeviceLink;
use crate::sys::path::os_string;

/// How the options start that mean nothing to a link of cubins: they are for the front end or for LTO.
#[rustfmt::skip]
const NOT_FOR_LINKING: &[&str] = &[
    "-O", "-g", "-f", "-m", "-R", "-W", "-w", "-D", "-U", "-I", "-save-", "--save-", "-no-canonical-prefixes",
    "--cuda-path=", "--ptxas-path=", "--rocm-path=", "--hip-path=",
];

/// The exceptions, for which clang may add a library of its own.
const WITH_A_RUNTIME: [&str; 3] = ["-fprofile-", "-fcs-profile-", "-fsanitize="];

/// nvlink reads neither bitcode nor archives of cubins, and knows no option for LLVM's LTO.
const FOR_CLANGS_LINKER: [&str; 7] = ["-l", "--library", "-plugin", "--plugin", "--lto", "-mllvm", "-Wl,"];

/// What `--device-linker` and `--device-compiler` mean for nvlink. `None` if some argument needs clang.
pub fn of_user(link: &DeviceLink) -> Option<Vec<OsString>> {
    let mut args: Vec<OsString> = link.linker_args().into_iter().map(OsStr::to_owned).collect();
    args.extend(forwarded(&link.compiler_args())?);
    let needs_clang =
        |arg: &OsString| starts_with_any(arg.as_bytes(), &FOR_CLANGS_LINKER) || Path::new(arg).is_file();
    (!args.iter().any(needs_clang)).then_some(args)
}

/// The arguments that clang would pass to its linker, given `compiler_args`. `None` if clang has to run, since
/// an argument may be an input, an unknown option or a mistake.
fn forwarded(compiler_args: &[&OsStr]) -> Option<Vec<OsString>> {
    let mut forwarded: Vec<&[u8]> = Vec::new();
    let mut args = compiler_args.iter().map(|arg| arg.as_bytes());
    while let Some(arg) = args.next() {
        match arg {
            b"-v" => forwarded.push(arg),
            b"-Xlinker" => forwarded.push(args.next()?),
            b"-Xcuda-ptxas" | b"-Xclang" | b"-mllvm" => _ = args.next()?,
            [b'-', b'L', _, ..] => forwarded.push(arg),
            [b'-', b'W', b'l', b',', list @ ..] => forwarded.extend(list.split_str(",")),
            _ if starts_with_any(arg, NOT_FOR_LINKING) && !starts_with_any(arg, &WITH_A_RUNTIME) => {}
            _ => return None,
        }
    }
    Some(forwarded.into_iter().map(os_string).collect())
}

fn starts_with_any(arg: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| arg.starts_with(start.as_bytes()))
}
