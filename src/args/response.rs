//! Expands `@file` arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::format::response;
use crate::origin::printable_path;
use crate::sys::file;

const MAX_DEPTH: usize = 64;
const MAX_FILES: usize = 10_000;

/// As with GNU tools, `@name` stays an ordinary argument when there is no such file.
pub fn expand(args: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut expanded: Vec<OsString> = Vec::with_capacity(args.len());
    let mut pending = vec![args.into_iter()];
    let mut files: usize = 0;
    while let Some(args) = pending.last_mut() {
        let Some(arg) = args.next() else {
            pending.pop();
            continue;
        };
        let path = arg.as_bytes().strip_prefix(b"@").map(|name| Path::new(OsStr::from_bytes(name)));
        let Some(path) = path.filter(|path| path.exists()) else {
            expanded.push(arg);
            continue;
        };
        files += 1;
        let name = printable_path(path);
        ensure!(
            pending.len() <= MAX_DEPTH,
            "response file {name} is nested more than {MAX_DEPTH} deep; does it include itself?"
        );
        ensure!(files <= MAX_FILES, "response file {name} is one too many; the limit is {MAX_FILES}");
        let words = response::split(&file::read(path)?)
            .with_context(|| format!("cannot read response file {name}"))?;
        let words: Vec<OsString> = words.into_iter().map(OsString::from_vec).collect();
        pending.push(words.into_iter());
    }
    Ok(expanded)
}
