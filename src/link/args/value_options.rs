//! For each linker, the options whose value may be the next argument.
//!
//! A missing option is mostly harmless: its value is taken for an input. An option that does not belong
//! here hides the input after it.

use crate::link::toolchain::linker::Flavor;

pub struct ValueOptions {
    pub short: &'static [u8],
    /// Long options that may have one dash or two.
    pub long: &'static [&'static str],
    /// Long options that need two dashes. With one, `-output` names the file `utput`.
    pub two_dashes: &'static [&'static str],
}

pub fn of(flavor: Flavor) -> &'static ValueOptions {
    match flavor {
        Flavor::Bfd => &BFD,
        Flavor::Gold => &GOLD,
        Flavor::Lld => &LLD,
        Flavor::Mold => &MOLD,
        Flavor::Wild => &WILD,
    }
}

/// GNU ld 2.40. `-G` is left out, since it takes the next argument only if that is a number.
#[rustfmt::skip]
static BFD: ValueOptions = ValueOptions {
    short: b"AFILOPRTYabcefhjlmouyz",
    long: &[
        "Map", "Tbss", "Tdata", "Tldata-segment", "Trodata-segment", "Ttext", "Ttext-segment", "architecture",
        "assert", "audit", "auxiliary", "compress-debug-sections", "ctf-share-types", "dT", "default-script",
        "defsym", "depaudit", "dependency-file", "dynamic-linker", "dynamic-list", "entry",
        "error-handling-script", "exclude-libs", "filter", "fini", "flto-partition", "format", "fuse-ld",
        "gpsize", "hash-size", "hash-style", "ignore-unresolved-symbol", "init", "just-symbols",
        "orphan-handling", "out-implib", "plugin", "plugin-opt", "require-defined", "retain-symbols-file",
        "rpath", "rpath-link", "script", "section-start", "soname", "sort-section", "spare-dynamic-tags",
        "sysroot", "task-link", "trace-symbol", "undefined", "unresolved-symbols", "version-exports-section",
        "version-script", "wrap",
    ],
    two_dashes: &[
        "export-dynamic-symbol", "export-dynamic-symbol-list", "library", "library-path", "max-cache-size",
        "mri-script", "oformat", "output",
    ],
};

/// gold 1.16.
#[rustfmt::skip]
static GOLD: ValueOptions = ValueOptions {
    short: b"FILORTYbefhlmouyz",
    long: &[
        "Map", "Tbss", "Tdata", "Trodata-segment", "Ttext", "Ttext-segment", "assert", "auxiliary",
        "build-id-chunk-size-for-treehash", "build-id-min-file-size-for-treehash", "compress-debug-sections",
        "dT", "debug", "defsym", "dependency-file", "dynamic-linker", "dynamic-list", "entry", "exclude-libs",
        "export-dynamic-symbol", "filter", "fini", "format", "fuse-ld", "hash-bucket-empty-fraction",
        "hash-style", "icf", "icf-iterations", "incremental-base", "incremental-patch", "init",
        "just-symbols", "keep-unique", "library", "library-path", "optimize", "orphan-handling", "output",
        "plugin", "plugin-opt", "print-symbol-counts", "retain-symbols-file", "rosegment-gap", "rpath",
        "rpath-link", "script", "section-ordering-file", "section-start", "soname", "sort-section",
        "spare-dynamic-tags", "split-stack-adjust-size", "stub-group-size", "sysroot", "target2",
        "thread-count", "thread-count-final", "thread-count-initial", "thread-count-middle", "trace-symbol",
        "undefined", "unresolved-symbols", "version-script", "wrap",
    ],
    two_dashes: &[
        "oformat",
    ],
};

/// lld 19 to 22.
#[rustfmt::skip]
static LLD: ValueOptions = ValueOptions {
    short: b"FGLORTbefhlmouyz",
    long: &[
        "Map", "Tbss", "Tdata", "Ttext", "Ttext-segment", "auxiliary", "call-graph-ordering-file",
        "compress-debug-sections", "dT", "defsym", "dynamic-linker", "dynamic-list", "entry", "exclude-libs",
        "filter", "fini", "flavor", "format", "hash-style", "init", "just-symbols", "keep-unique", "library",
        "library-path", "mllvm", "orphan-handling", "plugin", "print-symbol-order", "retain-symbols-file",
        "rpath", "rpath-link", "script", "section-start", "soname", "sort-section", "split-stack-adjust-size",
        "sysroot", "target2", "trace-symbol", "undefined", "unresolved-symbols", "version-script", "wrap",
    ],
    two_dashes: &[
        "android-memtag-mode", "chroot", "compress-sections", "default-script", "dependency-file",
        "error-handling-script", "error-limit", "export-dynamic-symbol", "export-dynamic-symbol-list",
        "image-base", "in-implib", "irpgo-profile", "load-pass-plugin", "lto-known-safe-vtables", "oformat",
        "opt-remarks-filename", "opt-remarks-format", "opt-remarks-hotness-threshold", "opt-remarks-passes",
        "out-implib", "output", "pack-dyn-relocs", "remap-inputs", "reproduce", "rsp-quoting",
        "shuffle-sections", "symbol-ordering-file", "thinlto-cache-policy", "thinlto-distributor-arg",
        "thinlto-remote-compiler-arg", "thinlto-remote-compiler-prepend-arg", "threads",
        "time-trace-granularity", "undefined-glob", "warn-backrefs-exclude", "why-live",
    ],
};

/// mold 1.10, and the options that mold 2 adds.
#[rustfmt::skip]
static MOLD: ValueOptions = ValueOptions {
    short: b"CFILOPRTbefhlmouyz",
    long: &[
        "Map", "Tbss", "Tdata", "Ttext", "Ttext-segment", "audit", "auxiliary", "chroot",
        "compress-debug-sections", "defsym", "depaudit", "dependency-file", "directory", "discard-section",
        "dynamic-linker", "dynamic-list", "exclude-libs", "filler", "fini", "format", "fuse-ld", "hash-style",
        "icf", "image-base", "init", "library-path", "lto-cs-profile-file", "lto-obj-path", "lto-partitions",
        "lto-sample-profile", "mllvm", "no-discard-section", "package-metadata", "physical-image-base",
        "plugin", "plugin-opt", "require-defined", "retain-symbols-file", "rpath", "rpath-link", "script",
        "section-align", "section-order", "section-start", "soname", "sort-section", "spare-dynamic-tags",
        "spare-program-headers", "sysroot", "thinlto-cache-dir", "thinlto-cache-policy", "thinlto-jobs",
        "thinlto-object-suffix-replace", "thinlto-prefix-replace", "thread-count", "trace-symbol", "unique",
        "unresolved-symbols", "version-script", "wrap",
    ],
    two_dashes: &[
        "entry", "export-dynamic-symbol", "export-dynamic-symbol-list", "filter", "library", "max-cache-size",
        "oformat", "opt-remarks-filename", "opt-remarks-format", "opt-remarks-hotness-threshold",
        "opt-remarks-passes", "output", "undefined", "undefined-glob",
    ],
};

/// wild 0.10, whose `--trace` takes a value. No test runs wild.
#[rustfmt::skip]
static WILD: ValueOptions = ValueOptions {
    short: b"LORTefhlmotuz",
    long: &[
        "auxiliary", "compress-debug-sections", "debug-fuel", "defsym", "dependency-file", "dynamic-linker",
        "dynamic-list", "entry", "exclude-libs", "export-dynamic-symbol", "export-dynamic-symbol-list",
        "gc-stats-ignore", "hash-style", "icf", "output", "pack-dyn-relocs", "plugin", "plugin-opt",
        "retain-symbols-file", "rpath", "rpath-link", "script", "section-start", "soname", "sort-section",
        "sym-info", "sysroot", "thread-count", "trace", "undefined", "unresolved-symbols", "version-script",
        "wild-experiments", "wrap", "write-gc-stats",
    ],
    two_dashes: &[],
};
