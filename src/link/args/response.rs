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
    let mut reader = Reader::new(response::GNU_QUOTES);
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
        let words = reader.read(path, pending.len())?;
        pending.push(words.into_iter());
    }
    Ok(expanded)
}

/// Reads the response files of one command line, within the limits.
pub struct Reader {
    quotes: &'static [u8],
    files: usize,
    bytes_left: u64,
    words_left: usize,
}

impl Reader {
    pub fn new(quotes: &'static [u8]) -> Reader {
        Reader { quotes, files: 0, bytes_left: MAX_BYTES, words_left: MAX_WORDS }
    }

    /// `depth` is 1 for a file that the command line itself names.
    pub fn read(&mut self, path: &Path, depth: usize) -> Result<Vec<OsString>> {
        self.files += 1;
        let name = printable_path(path);
        ensure!(
            depth <= MAX_DEPTH,
            "response file {name} is nested more than {MAX_DEPTH} deep; does it include itself?"
        );
        ensure!(self.files <= MAX_FILES, "response file {name} is one too many; the limit is {MAX_FILES}");
        self.words_in(path).with_context(|| format!("cannot read response file {name}"))
    }

    fn words_in(&mut self, path: &Path) -> Result<Vec<OsString>> {
        let mut text: Vec<u8> = Vec::new();
        let size = File::open(path)?.take(self.bytes_left + 1).read_to_end(&mut text)?;
        self.bytes_left = (self.bytes_left.checked_sub(size as u64))
            .with_context(|| format!("the limit is {} MiB in all", MAX_BYTES >> 20))?;
        let words: Vec<OsString> =
            response::split(&text, self.quotes)?.take(self.words_left + 1).map(OsString::from_vec).collect();
        self.words_left = (self.words_left.checked_sub(words.len()))
            .with_context(|| format!("the limit is {MAX_WORDS} arguments in all"))?;
        Ok(words)
    }
}
