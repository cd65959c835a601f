//! Messages on standard error. Write errors are ignored, since a closed stream is no reason to fail.

use std::fmt::Display;
use std::io::{self, Write};

use bstr::ByteSlice;

use crate::origin::Printable;

/// Writes in one call, so that the lines of parallel builds do not mix.
pub fn raw(text: &[u8]) {
    let _ = io::stderr().write_all(text);
}

pub fn line(text: impl AsRef<[u8]>) {
    raw(&[text.as_ref(), b"\n"].concat());
}

pub fn message(program: &str, severity: &str, text: impl Display) {
    line(format!("{program}: {severity}: {text}"));
}

/// Prints the error and its causes on one line.
pub fn error(program: &str, error: &anyhow::Error) {
    message(program, "error", format_args!("{error:#}"));
}

/// Forwards a tool's messages with control characters escaped, since they may quote names from the inputs.
pub fn relay(messages: &[u8]) {
    let printable = |line: &[u8]| {
        line.split_str("\t").map(|text| Printable(text).to_string()).collect::<Vec<String>>().join("\t")
            + "\n"
    };
    raw(messages.lines().map(printable).collect::<String>().as_bytes());
}
