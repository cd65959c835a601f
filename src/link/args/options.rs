//! The values of the wrapper's options: `clang-linker-wrapper`'s, and fatlink's own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::sys::parallel::JobLimit;
use crate::sys::path::os_string;
use crate::target::{Family, Target};

/// An argument for the device links of one triple, or of all.
#[derive(Debug)]
struct DeviceArg {
    triple: Option<String>,
    value: OsString,
}

#[derive(Debug, Default)]
pub struct DeviceArgs(Vec<DeviceArg>);

impl DeviceArgs {
    pub(super) fn push(&mut self, value: impl Into<OsString>) {
        self.0.push(DeviceArg { triple: None, value: value.into() });
    }

    /// `[TRIPLE=]VALUE`, where the value may hold `=` too.
    pub(super) fn push_scoped(&mut self, text: &[u8]) {
        let scoped =
            text.split_once_str("=").and_then(|(triple, value)| Some((triple.to_str().ok()?, value)));
        match scoped.filter(|(triple, _)| Family::of(triple).is_some()) {
            Some((_, b"")) => {}
            Some((triple, value)) => {
                self.0.push(DeviceArg { triple: Some(triple.to_owned()), value: os_string(value) })
            }
            None => self.push(os_string(text)),
        }
    }

    pub fn for_target(&self, target: &Target) -> Vec<&OsStr> {
        let applies = |arg: &&DeviceArg| arg.triple.as_deref().is_none_or(|triple| target.is_within(triple));
        self.0.iter().filter(applies).map(|arg| arg.value.as_os_str()).collect()
    }
}

/// How device LTO is divided into shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    /// Where it pays.
    #[default]
    Auto,
    Off,
    /// Into every shard that is sound.
    Max,
}

/// What differs when the link stands in for the device link of nvcc.
#[derive(Debug)]
pub struct NvccLink {
    /// Exactly these get an image. There are none if all of nvcc's targets are virtual.
    pub gpus: Vec<Target>,
    /// Under `-dlto`, the folder of the library that nvlink optimizes with.
    pub nvvm: Option<PathBuf>,
    /// Compress cubins of any size, with the toolkit's own codec.
    pub compresses_all: bool,
    /// What to do about an object without code for one of `gpus`.
    pub missing_gpus: Severity,
    /// The hooks are not to be seen outside the program or shared library, as under `-fvisibility=hidden`.
    pub hides_hooks: bool,
    /// Where the device-link object goes.
    pub object: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Silent,
    Warning,
    Error,
}

#[derive(Debug, Default)]
pub struct Options {
    /// Clang passes this when fatlink replaces its wrapper. It is absent when fatlink replaces the linker.
    pub linker_path: Option<PathBuf>,
    pub host_triple: Option<String>,
    pub(super) cuda_path: Option<PathBuf>,
    pub clang_path: Option<PathBuf>,
    pub device_linker: DeviceArgs,
    pub device_compiler: DeviceArgs,
    /// Options for LLVM's optimizer and code generator in device LTO.
    pub llvm: Vec<OsString>,
    /// The architectures to link for, in place of those that the inputs were compiled for.
    pub gpus: Vec<String>,
    pub embed_ptx: bool,
    pub embed_bitcode: bool,
    pub compress: bool,
    pub compression_level: Option<i32>,
    pub use_fatbinary: bool,
    pub fatbinary_args: Vec<OsString>,
    pub emit_fatbin_only: bool,
    pub jobs: JobLimit,
    pub split: Split,
    /// The words to put in front of each shard's commands.
    pub launcher: Vec<OsString>,
    pub print_shards: bool,
    pub cache: Option<PathBuf>,
    pub print_timings: bool,
    pub save_temps: bool,
    pub dry_run: bool,
    pub print_bindings: bool,
    pub print_selection: bool,
    pub print_registration: bool,
    pub verbose: bool,
    pub time_trace: Option<PathBuf>,
    pub reproduce: Option<PathBuf>,
    /// The arguments that all of these came from.
    pub words: Vec<OsString>,
    pub for_nvcc: Option<NvccLink>,
}

impl Options {
    /// The toolkit that the user named with `--cuda-path`, directly or as an option for the device compiler.
    pub fn cuda_path(&self) -> Option<&Path> {
        let for_compiler = || {
            self.device_compiler
                .0
                .iter()
                .rev()
                .find_map(|arg| arg.value.as_bytes().strip_prefix(b"--cuda-path="))
        };
        self.cuda_path.as_deref().or_else(|| for_compiler().map(|path| Path::new(OsStr::from_bytes(path))))
    }
}
