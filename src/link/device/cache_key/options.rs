//! The options whose use of files is known. A command with any other option is not cached.
//!
//! Names are without their dashes, since the tools take one or two. A value follows `=` or is the next argument.

/// What an option's value is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value {
    /// Nothing that names a file.
    Text,
    /// An input or a linker script.
    Input,
    /// A file to read, which cannot name others.
    Data,
    /// A file to write. Only one in the scratch folder can be cached.
    Output,
    Library,
    LibraryFolder,
    /// The folder of `libnvvm` and `libdevice`.
    NvvmFolder,
    CudaFolder,
    ToolFolder,
    /// An option of LLVM.
    Llvm,
    /// An option of LLVM, or one of [`PLUGIN`].
    Plugin,
    /// A pipeline of LLVM's passes.
    Passes,
    /// A list of options of ptxas.
    Ptxas,
    /// A list of options of `libnvvm`.
    Nvvm,
}

/// The lists of names are separated by white space.
pub struct Table {
    /// These touch no file, and never take the next argument.
    pub flags: &'static str,
    pub with_value: &'static [(Value, &'static str)],
    /// The one-letter options whose value may follow directly, as in `-lm`.
    pub joined: &'static str,
}

pub const PTXAS: Table = Table {
    flags: "c compile-only g device-debug lineinfo generate-line-info v verbose w disable-warnings m64
        Werror warning-as-error warn-spills warn-on-spills warn-lmem-usage warn-on-local-memory-usage
        warn-double-usage warn-on-double-precision-use no-bb-merge dont-merge-basicblocks ret-end return-at-end
        disable-optimizer-consts disable-optimizer-constants ewp extensible-whole-program preserve-relocs
        opt-fp-atomics optimize-float-atomics override-directive-values sp-bounds-check suppress-debug-info
        suppress-double-demote-warning suppress-stack-size-warning suppress-sparse-mma-advisory-info
        suppress-async-bulk-multicast-advisory-warning legacy-bar-warp-wide-behavior
        make-errors-visible-at-exit",
    with_value: &[
        (
            Value::Text,
            "arch gpu-name m machine O opt-level Ofc Ofast-compile e entry fmad maxrregcount maxntid minnctapersm
            func-maxrregcount device-function-maxrregcount dlcm def-load-cache dscm def-store-cache flcm
            force-load-cache fscm force-store-cache allow-expensive-optimizations pic position-independent-code
            regUsageLevel register-usage-level split-compile device-stack-protector sanitize",
        ),
        (Value::Output, "o output-file"),
    ],
    joined: "O",
};

pub const NVVM: Table = Table {
    flags: "g generate-line-info opt arch ftz prec-div prec-sqrt fma maxreg split-compile Ofast-compile",
    with_value: &[],
    joined: "",
};

pub const NVLINK: Table = Table {
    flags:
        "g debug w disable-warnings disable-infos extrawarn extra-warnings Werror warning-as-error v verbose
        v2 verbose2 m64 r relocatable-link shared dlto lto link-time-opt ignore-host-info use-host-info
        keep-system-libraries preserve-relocs report-arch dump-callgraph dump-callgraph-no-demangle
        suppress-arch-warning suppress-debug-info suppress-stack-size-warning device-stack-protector",
    with_value: &[
        (
            Value::Text,
            "arch cpu-arch m machine kernels-used variables-used maxrregcount Ofc Ofast-compile split-compile
            split-compile-extended host-ccbin",
        ),
        (Value::Output, "o output-file register-link-binaries"),
        (Value::Library, "l library"),
        (Value::LibraryFolder, "L library-path"),
        (Value::NvvmFolder, "nvvmpath"),
        (Value::Ptxas, "Xptxas"),
        (Value::Nvvm, "Xnvvm"),
    ],
    joined: "l L",
};

/// What lld and clang's nvlink wrapper have in common. Both ignore the file of `-plugin`.
pub const LTO: Table = Table {
    flags: "lto-emit-asm lto-emit-llvm lto-debug-pass-manager whole-archive no-whole-archive relocatable",
    with_value: &[
        (Value::Text, "u O plugin lto-partitions"),
        (Value::Llvm, "mllvm"),
        (Value::Plugin, "plugin-opt"),
        (Value::Passes, "lto-newpm-passes"),
    ],
    joined: "u O",
};

/// The wrapper also has [`LTO`], and passes what it does not know to nvlink.
pub const NVLINK_WRAPPER: Table = Table {
    flags: "",
    with_value: &[
        (Value::Text, "feature"),
        (Value::CudaFolder, "cuda-path"),
        (Value::ToolFolder, "ptxas-path"),
    ],
    joined: "",
};

pub const LLD: Table = Table {
    flags: "shared r static Bstatic Bdynamic Bsymbolic Bsymbolic-functions no-undefined allow-shlib-undefined
        no-allow-shlib-undefined allow-multiple-definition no-allow-multiple-definition as-needed no-as-needed
        start-group end-group ( ) start-lib end-lib push-state pop-state gc-sections no-gc-sections
        print-gc-sections print-icf-sections M print-map cref t trace verbose s strip-all S strip-debug x
        discard-all X discard-locals discard-none E export-dynamic no-export-dynamic q emit-relocs build-id
        eh-frame-hdr demangle no-demangle fatal-warnings no-fatal-warnings w no-warnings warn-common
        warn-backrefs warn-unresolved-symbols error-unresolved-symbols undefined-version no-undefined-version
        color-diagnostics no-color-diagnostics dependent-libraries no-dependent-libraries relax no-relax g
        nostdlib EL disable-verify fat-lto-objects lto lto-O0 lto-O1 lto-O2 lto-O3 lto-CGO0 lto-CGO1 lto-CGO2
        lto-CGO3 lto-whole-program-visibility no-lto-whole-program-visibility",
    with_value: &[
        (
            Value::Text,
            "flavor m z e entry y trace-symbol undefined undefined-glob wrap defsym soname icf hash-style threads
            thinlto-jobs error-limit unresolved-symbols export-dynamic-symbol exclude-libs keep-unique
            compress-debug-sections orphan-handling sort-section image-base lto-aa-pipeline",
        ),
        (Value::Input, "T script version-script dynamic-list export-dynamic-symbol-list"),
        (Value::Data, "symbol-ordering-file call-graph-ordering-file retain-symbols-file lto-sample-profile"),
        (Value::Output, "o output lto-obj-path"),
        (Value::Library, "l library"),
        (Value::LibraryFolder, "L library-path"),
    ],
    joined: "l L T z y",
};

/// The values of `-plugin-opt` that have no dash.
pub const PLUGIN: Table = Table {
    flags: "O0 O1 O2 O3 mcpu thinlto thinlto-index-only jobs lto-partitions emit-asm emit-llvm debug-pass-manager disable-verify
        new-pass-manager unifiedlto",
    with_value: &[(Value::Data, "sample-profile"), (Value::Output, "obj-path")],
    joined: "",
};

pub const LLVM: Table = Table {
    flags: "mattr mcpu pass-remarks pass-remarks-missed pass-remarks-analysis debugger-tune fp-contract
        denormal-fp-math denormal-fp-math-f32 function-sections data-sections emulated-tls stack-size-section
        generate-arange-section force-import-all avail-extern-to-local avail-extern-gv-in-addrspace-to-local
        amdhsa-code-object-version amdgpu-sched-strategy amdgpu-atomic-optimizer-strategy
        amdgpu-lower-module-lds-strategy internalize-public-api-list global-isel fast-isel regalloc misched
        verify-machineinstrs",
    with_value: &[],
    joined: "",
};

/// LLVM has thousands of options for tuning. One that has a word of this list in its name, and a number, a
/// truth value or nothing as its value, touches no file unless it also has one of [`LLVM_FILE_WORDS`].
pub const LLVM_TUNING_WORDS: &str =
    "threshold limit cost count max min budget depth enable disable amdgpu nvptx
    openmp attributor inline unroll vectorize slp licm gvn sroa loop";
pub const LLVM_FILE_WORDS: &str = "file filename path dir directory folder output log dump dot dotgraph view
    print export summary profile remarks replay model interactive gcov";

/// The starts of the arguments with which clang itself touches no file. They can only change its commands.
pub const DRIVER_PREFIXES: &str =
    "-O -g -R -W -f -m -l -L -u -z -T -B -r -s -v -w -no --no- --target= --cuda-
    --rocm- --hip- --ptxas-path= --ld-path= --sysroot= --offload- --for-linker= --verbose";
/// The exceptions among those.
pub const DRIVER_FILE_PREFIXES: &str =
    "-gen- -fproc-stat-report -ftime-trace -fsave-optimization-record -save-";
/// Clang's options of that kind whose value is the next argument.
pub const DRIVER_WITH_VALUE: &str = "-o -dumpdir -Xlinker -Xcuda-ptxas -mllvm -l -L -u -z -T -B";
