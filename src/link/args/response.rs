//! Expands `@file` arguments.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::format::response;
use crate::origin::printable_path;

const MAX_DEPTH: usize = 64;
const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 256 << 20;
const MAX_WORDS: usize = 2_000_000;

/// Expands response files recursively. As with GNU tools, `@name` stays an ordinary argument if there is no
/// such file.
pub fn expand(args: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut expanded: Vec<OsString> = Vec::with_capacity(args.len());
    let mut pending = vec![args.into_iter()];
    let (mut files, mut bytes_left, mut words_left) = (0, MAX_BYTES, MAX_WORDS);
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
        let mut read = || -> Result<Vec<OsString>> {
            let mut text: Vec<u8> = Vec::new();
            let size = File::open(path)?.take(bytes_left + 1).read_to_end(&mut text)?;
            bytes_left = (bytes_left.checked_sub(size as u64))
                .with_context(|| format!("the limit is {} MiB in all", MAX_BYTES >> 20))?;
            let words: Vec<OsString> =
                response::split(&text)?.take(words_left + 1).map(OsString::from_vec).collect();
            words_left = (words_left.checked_sub(words.len()))
                .with_context(|| format!("the limit is {MAX_WORDS} arguments in all"))?;
            Ok(words)
        };
        let words = read().with_context(|| format!("cannot read response file {name}"))?;
        pending.push(words.into_iter());
    }
    Ok(expanded)
}
