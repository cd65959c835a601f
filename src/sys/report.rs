//! Messages on standard error. A closed stream is no reason to fail.

use std::fmt::Display;
use std::io::{self, Write};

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
