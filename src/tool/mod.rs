//! The programs. Each file in `src/bin` only calls one of these.

mod cache;
pub mod embed;
mod export;
pub mod fatlink;
mod inspect;
pub mod link;
pub mod pack;
mod packing;
mod shims;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use crate::args::{os_string, response};
use crate::sys::report;

/// Turns a program's result into its exit status, with an error on one line.
pub fn conclude(program: &str, result: anyhow::Result<u8>) -> ExitCode {
    match result {
        Ok(code) => ExitCode::from(code),
        // The reader has seen all that it wanted, as with `| head`.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::from(141)
        }
        Err(error) => {
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                let _ = usage.print();
                return ExitCode::from(u8::from(usage.use_stderr()));
            }
            report::message(program, "error", format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Parses as LLVM's tools do: with response files, and with one dash or two before a long option.
fn parse_llvm_style<T: clap::Parser>(args: impl Iterator<Item = OsString>) -> anyhow::Result<T> {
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
