//! The syntax of ELF linkers' options: which take a value, and where one argument ends.
//!
//! All options are forwarded unchanged. The syntax is needed only so that an option's value is never mistaken
//! for an input file.

use bstr::ByteSlice;

/// Long options of GNU ld, gold, lld and mold whose value may be the next argument. Sorted.
#[rustfmt::skip]
const LONG_WITH_VALUE: &[&str] = &[
    "Map", "Tbss", "Tdata", "Tldata-segment", "Trodata-segment", "Ttext", "Ttext-segment",
    "architecture", "assert", "audit", "auxiliary", "bp-startup-sort", "build-id-chunk-size-for-treehash",
    "build-id-min-file-size-for-treehash", "call-graph-ordering-file", "chroot", "compress-debug-sections",
    "compress-sections", "dT", "debug", "default-script", "defsym", "depaudit", "dependency-file",
    "dynamic-linker", "dynamic-list", "entry", "error-handling-script", "error-limit", "exclude-libs",
    "export-dynamic-symbol", "export-dynamic-symbol-list", "filter", "fini", "flavor", "format", "gpsize",
    "hash-bucket-empty-fraction", "hash-size", "hash-style", "icf", "icf-iterations",
    "ignore-unresolved-symbol", "image-base", "in-implib", "incremental-base", "incremental-patch", "init",
    "just-symbols", "keep-unique", "library", "library-path", "load-pass-plugin", "max-cache-size", "mllvm",
    "mri-script", "oformat", "opt-remarks-filename", "opt-remarks-format", "opt-remarks-hotness-threshold",
    "opt-remarks-passes", "optimize", "orphan-handling", "out-implib", "output", "pack-dyn-relocs",
    "physical-image-base", "plugin", "plugin-opt", "print-symbol-counts", "print-symbol-order",
    "remap-inputs", "remap-inputs-file", "reproduce", "require-defined", "retain-symbols-file",
    "rosegment-gap", "rpath", "rpath-link", "rsp-quoting", "script", "section-align", "section-order",
    "section-ordering-file", "section-start", "shuffle-sections", "soname", "sort-section",
    "spare-dynamic-tags", "split-stack-adjust-size", "stub-group-size", "symbol-ordering-file", "sysroot",
    "target2", "task-link", "thinlto-cache-policy", "thread-count", "thread-count-final",
    "thread-count-initial", "thread-count-middle", "trace-symbol", "undefined", "undefined-glob",
    "unresolved-symbols", "version-exports-section", "version-script", "warn-backrefs-exclude", "why-live",
    "wrap",
];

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
    "undefined-version",
    "unique",
];

/// Short options whose value may be the next argument.
const SHORT_WITH_VALUE: &[u8] = b"AFGILOPRTYabcefhlmouyz";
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

pub fn classify(arg: &[u8]) -> Word<'_> {
    let (body, two_dashes) = match arg {
        [b'-', b'-', body @ ..] => (body, true),
        [b'-', body @ ..] if !body.is_empty() => (body, false),
        _ => return Word::File,
    };
    let (name, value) = body.split_once_str("=").map_or((body, None), |(name, value)| (name, Some(value)));
    let takes_value = LONG_WITH_VALUE.binary_search_by(|known| known.as_bytes().cmp(name)).is_ok();
    // With one dash, `-output` names the file `utput`.
    let is_long = two_dashes
        || (takes_value && name != b"output")
        || LONG_LOOKALIKES.iter().any(|known| known.as_bytes() == name);
    match (body, value) {
        (_, Some(value)) if is_long => Word::WithValue(name, value),
        _ if is_long && takes_value => Word::NeedsValue(name),
        _ if is_long => Word::Flag(name),
        ([letter], _) if SHORT_WITH_VALUE.contains(letter) => Word::NeedsValue(body),
        ([letter, value @ ..], _) if SHORT_JOINED.contains(letter) => Word::WithValue(&body[..1], value),
        _ => Word::Flag(name),
    }
}

pub fn takes_next_argument(arg: &[u8]) -> bool {
    matches!(classify(arg), Word::NeedsValue(_))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_sorted_for_binary_search() {
        assert!(LONG_WITH_VALUE.is_sorted());
    }

    #[test]
    fn long_options_with_one_dash_are_not_short_ones() {
        assert_eq!(classify(b"-orphan-handling=place"), Word::WithValue(b"orphan-handling", b"place"));
        assert_eq!(classify(b"-export-dynamic"), Word::Flag(b"export-dynamic"));
        assert_eq!(classify(b"-rpath"), Word::NeedsValue(b"rpath"));
        assert_eq!(classify(b"-oapp"), Word::WithValue(b"o", b"app"));
        assert_eq!(classify(b"-L=/lib"), Word::WithValue(b"L", b"=/lib"));
    }
}
