//! The syntax of ELF linkers' options: which take a value, and where one argument ends.
//!
//! All options are forwarded unchanged. The syntax is needed only to tell an option's value from an input
//! file.

use bstr::ByteSlice;

use super::value_options;
use crate::link::toolchain::linker::Flavor;

/// Long options without a value that, with one dash, look like a short option and its value.
const LONG_LOOKALIKES: &[&str] = &[
    "build-id",
    "eh-frame-hdr",
    "emit-relocs",
    "enable-new-dtags",
    "end-group",
    "end-lib",
    "error-unresolved-symbols",
    "execute-only",
    "export-dynamic",
    "ld-generated-unwind-info",
    "long-plt",
    "map-whole-files",
    "merge-exidx-entries",
    "mmap-output-file",
    "undefined-version",
    "unique",
];

/// The short options that fatlink interprets, and so must also recognise with the value attached.
const SHORT_JOINED: &[u8] = b"LTYbelmouz";

#[derive(Debug, PartialEq, Eq)]
pub enum Word<'a> {
    File,
    /// Option names are stored without their leading dashes.
    Flag(&'a [u8]),
    WithValue(&'a [u8], &'a [u8]),
    NeedsValue(&'a [u8]),
}

pub fn classify(arg: &[u8], flavor: Flavor) -> Word<'_> {
    let (body, two_dashes) = match arg {
        [b'-', b'-', body @ ..] => (body, true),
        [b'-', body @ ..] if !body.is_empty() => (body, false),
        _ => return Word::File,
    };
    let (name, value) = body.split_once_str("=").map_or((body, None), |(name, value)| (name, Some(value)));
    let options = value_options::of(flavor);
    let is_in = |names: &[&str]| names.iter().any(|known| known.as_bytes() == name);
    let takes_value = is_in(options.long) || (two_dashes && is_in(options.two_dashes));
    let is_long = two_dashes || takes_value || is_in(LONG_LOOKALIKES);
    match (body, value) {
        ([letter], _) if options.short.contains(letter) => Word::NeedsValue(body),
        ([letter, value @ ..], _) if !is_long && SHORT_JOINED.contains(letter) => {
            Word::WithValue(&body[..1], value)
        }
        (_, Some(value)) => Word::WithValue(name, value),
        _ if takes_value => Word::NeedsValue(name),
        _ => Word::Flag(name),
    }
}

pub fn takes_next_argument(arg: &[u8], flavor: Flavor) -> bool {
    matches!(classify(arg, flavor), Word::NeedsValue(_))
}

#[cfg(test)]
mod tests;
