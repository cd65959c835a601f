//! The options that are for us rather than for the linker: `clang-linker-wrapper`'s, and our own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::{linker_options, os_string};
use crate::origin::Printable;
use crate::sys::parallel::JobLimit;
use crate::target::{Family, Target, processor_of};

/// An argument for the device links of one triple, or of all.
#[derive(Debug)]
struct DeviceArg {
    triple: Option<String>,
    value: OsString,
}

#[derive(Debug, Default)]
pub struct DeviceArgs(Vec<DeviceArg>);

impl DeviceArgs {
    fn push(&mut self, value: impl Into<OsString>) {
        self.0.push(DeviceArg { triple: None, value: value.into() });
    }

    /// `[TRIPLE=]VALUE`, where the value may hold `=` too.
    fn push_scoped(&mut self, text: &[u8]) {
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
        let applies = |arg: &&DeviceArg| {
            arg.triple.as_deref().is_none_or(|triple| processor_of(triple) == target.processor())
        };
        self.0.iter().filter(applies).map(|arg| arg.value.as_os_str()).collect()
    }
}

#[derive(Debug, Default)]
pub struct Options {
    /// Given when we stand in for the wrapper; absent when we stand in for the linker.
    pub linker_path: Option<PathBuf>,
    pub host_triple: Option<String>,
    cuda_path: Option<PathBuf>,
    pub clang_path: Option<PathBuf>,
    pub device_linker: DeviceArgs,
    pub device_compiler: DeviceArgs,
    /// For LLVM itself, where it generates device code.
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
    pub cache: Option<PathBuf>,
    pub print_timings: bool,
    pub save_temps: bool,
    pub dry_run: bool,
    pub print_bindings: bool,
    pub print_selection: bool,
    pub print_registration: bool,
    pub verbose: bool,
    pub time_trace: Option<PathBuf>,
}

impl Options {
    /// Takes our options out of `args` and returns the rest, in order, for the linker.
    /// `is_lld` is asked about the value of `--linker-path`, if there is one.
    pub fn extract(
        args: &[OsString],
        is_lld: impl Fn(Option<&Path>) -> bool,
    ) -> Result<(Options, Vec<OsString>)> {
        // Clang puts the linker's own line after this option. That tells whose the options are
        // that both we and lld know.
        let linker_path = args.iter().enumerate().rev().find_map(|(index, arg)| {
            Some((index, Path::new(OsStr::from_bytes(arg.as_bytes().strip_prefix(b"--linker-path=")?))))
        });
        let is_for_lld = |index: usize| {
            linker_path.is_none_or(|(start, _)| index > start) && is_lld(linker_path.map(|(_, path)| path))
        };

        let mut options = Options::default();
        let mut rest: Vec<OsString> = Vec::with_capacity(args.len());
        let mut args = args.iter().enumerate();
        while let Some((index, arg)) = args.next() {
            let text = arg.as_bytes();
            if text == b"-mllvm" && !is_for_lld(index) {
                options.llvm.push(args.next().context("-mllvm needs a value")?.1.clone());
            } else if !options.accept(text).with_context(|| Printable(text).to_string())? {
                rest.push(arg.clone());
                if linker_options::takes_next_argument(text) {
                    rest.extend(args.next().map(|(_, value)| value.clone()));
                }
            } else if text == b"--save-temps" && is_for_lld(index) {
                rest.push(arg.clone());
            }
        }
        Ok((options, rest))
    }

    /// The toolkit that the user named, for us or else for the device compiler.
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

    /// Returns whether `arg` is one of ours.
    fn accept(&mut self, arg: &[u8]) -> Result<bool> {
        match arg.split_once_str("=") {
            Some((name, value)) => self.accept_value(name, value),
            None => Ok(self.accept_flag(arg)),
        }
    }

    fn accept_flag(&mut self, flag: &[u8]) -> bool {
        match flag {
            // Clang 19 passes the compression options with one dash.
            b"--compress" | b"-compress" => self.compress = true,
            b"--device-debug" => self.device_compiler.push("-g"),
            b"--dry-run" => self.dry_run = true,
            b"--embed-bitcode" => self.embed_bitcode = true,
            b"--embed-ptx" => self.embed_ptx = true,
            b"--emit-fatbin-only" => self.emit_fatbin_only = true,
            b"--print-bindings" => self.print_bindings = true,
            b"--print-selection" => self.print_selection = true,
            b"--print-timings" => self.print_timings = true,
            b"--print-wrapped-module" => self.print_registration = true,
            b"--save-temps" => self.save_temps = true,
            b"--use-fatbinary" => self.use_fatbinary = true,
            b"--wrapper-verbose" => self.verbose = true,
            // These steer parts of LLVM's wrapper that we have no counterpart of.
            b"--" | b"--clang-backend" | b"--no-canonical-prefixes" => {}
            _ => return false,
        }
        true
    }

    fn accept_value(&mut self, name: &[u8], value: &[u8]) -> Result<bool> {
        let path = || Some(PathBuf::from(os_string(value)));
        let prefixed = |prefix: &[u8]| os_string(&[prefix, value].concat());
        match name {
            b"--linker-path" => self.linker_path = path(),
            b"--host-triple" => self.host_triple = Some(value.to_str_lossy().into_owned()),
            b"--cuda-path" => self.cuda_path = path(),
            b"--device-cache" => self.cache = path(),
            b"--clang-path" => self.clang_path = path(),
            b"--device-linker" => self.device_linker.push_scoped(value),
            b"--device-compiler" => self.device_compiler.push_scoped(value),
            b"--opt-level" => self.device_compiler.push(prefixed(b"-")),
            b"--ptxas-arg" => {
                self.device_compiler.push("-Xcuda-ptxas");
                self.device_compiler.push(os_string(value));
            }
            b"--offload-opt" => self.llvm.push(os_string(value)),
            b"--pass-remarks" | b"--pass-remarks-missed" | b"--pass-remarks-analysis" => {
                self.llvm.push(prefixed(&[&name[1..], b"="].concat()));
            }
            b"--compression-level" | b"-compression-level" => {
                self.compression_level = Some(number(value, "a whole number")?)
            }
            b"--gpu" => self.gpus.extend(value.to_str_lossy().split(',').map(str::to_owned)),
            b"--fatbinary-arg" => self.fatbinary_args.push(os_string(value)),
            b"--wrapper-jobs" if value == b"jobserver" => self.jobs = JobLimit::Jobserver,
            b"--wrapper-jobs" => {
                self.jobs = JobLimit::Fixed(number(value, "a positive number or 'jobserver'")?)
            }
            b"--wrapper-time-trace" => self.time_trace = path(),
            // Device code in archives is found without a hint, and every phase is traced.
            b"--should-extract" | b"--wrapper-time-trace-granularity" => {}
            b"--override-image" | b"--bitcode-library" | b"--builtin-bitcode" => {
                bail!("not supported; pack the file with fatlink-pack and name the package as an input")
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn number<T: FromStr>(value: &[u8], expected: &str) -> Result<T> {
    value.to_str().ok().and_then(|text| text.parse().ok()).with_context(|| format!("expected {expected}"))
}
