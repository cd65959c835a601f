//! LLVM's command-line conventions, for the programs that parse their arguments with clap.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use crate::link::args::response;
use crate::sys::path::os_string;

/// Parses `args`, expanding response files and accepting long options with one dash or two.
pub fn parse<T: clap::Parser>(args: impl Iterator<Item = OsString>) -> Result<T> {
    let command = T::command();
    let long_names: Vec<&str> =
        command.get_arguments().filter_map(clap::Arg::get_long).chain(["help", "version"]).collect();
    let mut args = response::expand(args.collect())?;
    for arg in &mut args {
        let name = arg.as_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
        if name.strip_prefix(b"-").is_some_and(|name| long_names.iter().any(|long| long.as_bytes() == name)) {
            *arg = os_string(&[b"-", arg.as_bytes()].concat());
        } else if name == b"--o" {
            *arg = os_string(&arg.as_bytes()[1..]);
        }
    }
    Ok(T::try_parse_from(args)?)
}

/// The value of a flag, as in `--archive=true`.
pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "" | "1" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false"),
    }
}
