//! The table of `fatlink-ld`'s options. Parsing, help, completions and the manual page all read it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::linker_options;
use super::options::{Options, Split};
use crate::link::toolchain::linker::Flavor;
use crate::origin::Printable;
use crate::sys::parallel::JobLimit;
use crate::sys::path::os_string;

pub struct Definition {
    /// Without its two dashes.
    pub name: &'static str,
    pub effect: Effect,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub enum Effect {
    Flag(fn(&mut Options)),
    /// What help calls the value, which follows `=`.
    Value(&'static str, fn(&mut Options, &[u8])),
    CheckedValue(&'static str, fn(&mut Options, &[u8]) -> Result<()>),
}

use Effect::{CheckedValue, Flag, Value};

const fn option(name: &'static str, effect: Effect, help: &'static str) -> Definition {
    Definition { name, effect, help }
}

/// The options, grouped under the headings of `--help`.
#[rustfmt::skip]
pub const DOCUMENTED: [(&str, &[Definition]); 4] = [
    ("Tools", &[
        option("linker-path", Value("PATH", |options, value| options.linker_path = path(value)),
            "The host linker [default: $FATLINK_LINKER, or ld]"),
        option("cuda-path", Value("DIR", |options, value| options.cuda_path = path(value)),
            "The CUDA toolkit that all NVIDIA tools come from"),
        option("clang-path", Value("PATH", |options, value| options.clang_path = path(value)),
            "The clang that links bitcode and CPU images [default: $FATLINK_CLANG, or the one that called us]"),
        option("host-triple", Value("TRIPLE", |options, value| options.host_triple = Some(text(value))),
            "The host [default: from -m or the inputs]"),
    ]),
    ("Device links", &[
        option("device-linker", Value("[TRIPLE=]ARG", |options, value| options.device_linker.push_scoped(value)),
            "Pass ARG to the device linker"),
        option("device-compiler", Value("[TRIPLE=]ARG", |options, value| options.device_compiler.push_scoped(value)),
            "Pass ARG to the device clang"),
        option("offload-opt", Value("ARG", |options, value| options.llvm.push(os_string(value))),
            "Pass ARG to LLVM in device LTO, as does -mllvm ARG"),
        option("gpu", Value("ARCH", |options, value| options.gpus.extend(value.split_str(",").map(text))),
            "Link for this GPU rather than for all; repeatable"),
        option("embed-bitcode", Flag(|options| options.embed_bitcode = true),
            "Stop at bitcode, for OpenMP's JIT"),
        option("wrapper-jobs", CheckedValue("N|jobserver", |options, value| job_limit(value).map(|jobs| options.jobs = jobs)),
            "Device links at a time [default: the free slots of make or ninja, else all cores]"),
        option("device-split", CheckedValue("auto|off|max", |options, value| split(value).map(|split| options.split = split)),
            "Divide device LTO into shards where it pays, never, or wherever it is sound [default: auto]"),
        option("device-launcher", CheckedValue("COMMAND", |options, value| words(value).map(|words| options.launcher = words)),
            "Run each shard's commands through COMMAND, such as srun"),
        option("device-cache", Value("DIR", |options, value| options.cache = path(value)),
            "Cache device links there [default: $FATLINK_CACHE]"),
    ]),
    ("Fat binaries", &[
        option("compress", Flag(|options| options.compress = true),
            "Compress every CUDA or HIP image, with zstd"),
        option("compression-level", CheckedValue("N", |options, value| {
            number(value, "a whole number").map(|level| options.compression_level = Some(level))
        }), "The level of that compression"),
        option("embed-ptx", Flag(|options| options.embed_ptx = true),
            "Keep the PTX of device LTO, for later GPUs"),
        option("use-fatbinary", Flag(|options| options.use_fatbinary = true),
            "Let NVIDIA's fatbinary write the CUDA fat binary"),
        option("fatbinary-arg", Value("ARG", |options, value| options.fatbinary_args.push(os_string(value))),
            "The same, and pass it ARG"),
        option("emit-fatbin-only", Flag(|options| options.emit_fatbin_only = true),
            "Write the fat binary to -o, and link no host code"),
    ]),
    ("Seeing what happens", &[
        option("dry-run", Flag(|options| options.dry_run = true),
            "Print the commands and run none"),
        option("print-bindings", Flag(|options| options.print_bindings = true),
            "Print each step's target, inputs and output; run none"),
        option("print-selection", Flag(|options| options.print_selection = true),
            "Say why each image is taken or left"),
        option("print-shards", Flag(|options| options.print_shards = true),
            "Print each shard's time and kernels, and what ties it together"),
        option("print-wrapped-module", Flag(|options| options.print_registration = true),
            "Print the calls that register the images"),
        option("wrapper-verbose", Flag(|options| options.verbose = true),
            "Print the tools chosen and the commands run"),
        option("print-timings", Flag(|options| options.print_timings = true),
            "Print how long each phase took"),
        option("wrapper-time-trace", Value("FILE", |options, value| options.time_trace = path(value)),
            "Write a trace that Perfetto opens"),
        option("save-temps", Flag(|options| options.save_temps = true),
            "Keep intermediate files, as OUTPUT.*"),
        option("wrapper-reproduce", Value("FILE", |options, value| options.reproduce = path(value)),
            "Pack the link into a tar file that replays it elsewhere [default: one in the folder $FATLINK_REPRODUCE]"),
    ]),
];

/// Options of LLVM's wrapper that drivers pass or that its help hides. People have no reason to type them.
#[rustfmt::skip]
const FROM_DRIVERS: &[(&str, Effect)] = &[
    ("linker-arg", Value("", |options, value| options.device_linker.push(os_string(value)))),
    ("compiler-arg", Value("", |options, value| options.device_compiler.push(os_string(value)))),
    ("device-debug", Flag(|options| options.device_compiler.push("-g"))),
    ("opt-level", Value("", |options, value| options.device_compiler.push(prefixed("-", value)))),
    ("ptxas-arg", Value("", |options, value| {
        options.device_compiler.push("-Xcuda-ptxas");
        options.device_compiler.push(os_string(value));
    })),
    ("pass-remarks", Value("", |options, value| options.llvm.push(prefixed("-pass-remarks=", value)))),
    ("pass-remarks-missed", Value("", |options, value| options.llvm.push(prefixed("-pass-remarks-missed=", value)))),
    ("pass-remarks-analysis", Value("", |options, value| options.llvm.push(prefixed("-pass-remarks-analysis=", value)))),
    // These control parts of LLVM's wrapper that fatlink does not have. The empty name is `--`.
    ("", Flag(|_| {})),
    ("clang-backend", Flag(|_| {})),
    ("no-canonical-prefixes", Flag(|_| {})),
    // Device code in archives is found without a hint, and every phase is traced.
    ("should-extract", Value("", |_, _| {})),
    ("wrapper-time-trace-granularity", Value("", |_, _| {})),
    ("override-image", CheckedValue("", refuse)),
    ("bitcode-library", CheckedValue("", refuse)),
    ("builtin-bitcode", CheckedValue("", refuse)),
];

/// Takes the wrapper's options out of `args` and returns the rest, in order, for the linker.
pub fn extract(args: &[OsString], flavor: Flavor) -> Result<(Options, Vec<OsString>)> {
    // Both the wrapper and lld know `-mllvm` and `--save-temps`. Clang puts the linker's own line
    // after `--linker-path`, so their position tells which program they are for.
    let linker_path = args.iter().rposition(|arg| arg.as_bytes().starts_with(b"--linker-path="));
    let is_for_lld = |index: usize| flavor == Flavor::Lld && linker_path.is_none_or(|start| index > start);

    let mut options = Options::default();
    let mut rest: Vec<OsString> = Vec::with_capacity(args.len());
    let mut args = args.iter().enumerate();
    while let Some((index, arg)) = args.next() {
        let text = arg.as_bytes();
        if text == b"-mllvm" && !is_for_lld(index) {
            let (_, value) = args.next().context("-mllvm needs a value")?;
            options.llvm.push(value.clone());
            options.words.extend([arg.clone(), value.clone()]);
        } else if !accept(&mut options, text).with_context(|| Printable(text).to_string())? {
            rest.push(arg.clone());
            if linker_options::takes_next_argument(text, flavor) {
                rest.extend(args.next().map(|(_, value)| value.clone()));
            }
        } else if text == b"--save-temps" && is_for_lld(index) {
            rest.push(arg.clone());
        } else {
            options.words.push(arg.clone());
        }
    }
    Ok((options, rest))
}

/// Applies `arg` if it is one of the wrapper's options, and returns whether it is.
fn accept(options: &mut Options, arg: &[u8]) -> Result<bool> {
    // Clang 19 passes the compression options with one dash.
    let dashes = if arg.starts_with(b"-compress") { "-" } else { "--" };
    let Some(arg) = arg.strip_prefix(dashes.as_bytes()) else { return Ok(false) };
    let (name, value) = arg.split_once_str("=").map_or((arg, None), |(name, value)| (name, Some(value)));
    let documented = DOCUMENTED.iter().flat_map(|(_, list)| *list).map(|option| (option.name, option.effect));
    let mut all = documented.chain(FROM_DRIVERS.iter().copied());
    match (all.find(|(known, _)| known.as_bytes() == name), value) {
        (Some((_, Flag(apply))), None) => apply(options),
        (Some((_, Value(_, apply))), Some(value)) => apply(options, value),
        (Some((_, CheckedValue(_, apply))), Some(value)) => apply(options, value)?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn path(value: &[u8]) -> Option<PathBuf> {
    Some(os_string(value).into())
}

fn text(value: &[u8]) -> String {
    value.to_str_lossy().into_owned()
}

fn prefixed(prefix: &str, value: &[u8]) -> OsString {
    os_string(&[prefix.as_bytes(), value].concat())
}

fn number<T: FromStr>(value: &[u8], expected: &str) -> Result<T> {
    text(value).parse().ok().with_context(|| format!("expected {expected}"))
}

fn job_limit(value: &[u8]) -> Result<JobLimit> {
    match value {
        b"jobserver" => Ok(JobLimit::Jobserver),
        _ => number(value, "a positive number or 'jobserver'").map(JobLimit::Fixed),
    }
}

fn split(value: &[u8]) -> Result<Split> {
    Ok(match value {
        b"auto" => Split::Auto,
        b"off" => Split::Off,
        b"max" => Split::Max,
        _ => bail!("expected auto, off or max"),
    })
}

fn words(value: &[u8]) -> Result<Vec<OsString>> {
    let words = shlex::bytes::split(value).context("a quote is not closed")?;
    Ok(words.iter().map(|word| os_string(word)).collect())
}

fn refuse(_: &mut Options, _: &[u8]) -> Result<()> {
    bail!("not supported; pack the file with fatlink-pack and name the package as an input")
}
