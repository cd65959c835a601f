//! `fatlink`: the commands that are not part of a build.

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;

use super::inspect::{check, diff, extract, ls, prune, size};
use super::{cache, doctor, manuals, shims};
use crate::link::nvcc_driver;

/// Sets up and inspects GPU offload builds.
#[derive(Parser)]
#[command(name = "fatlink", version, after_help = EXAMPLES)]
pub enum Arguments {
    /// Print a folder of links that makes a compiler use fatlink, creating it if needed
    #[command(after_help = "Example:\n  clang -B\"$(fatlink shims)\" -fopenmp --offload-arch=sm_90 main.c")]
    Shims(shims::Arguments),
    /// Stand in for nvcc: the real one compiles, and fatlink links
    #[command(after_help = "Example:\n  fatlink nvcc -arch=sm_90 main.o libkernels.a -o app")]
    Nvcc {
        /// nvcc's command line
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// List the device images in files, or their kernels
    #[command(
        after_help = "Examples:\n  fatlink ls kernels.o libmore.a\n  fatlink ls --kernels --arch sm_90 app"
    )]
    Ls(ls::Arguments),
    /// Write device images to files of their own, decompressed
    #[command(
        after_help = "Examples:\n  fatlink extract libfoo.so -o images\n  fatlink extract app --format ptx --kernel saxpy -o -"
    )]
    Extract(extract::Arguments),
    /// Show where the bytes of files go
    #[command(
        after_help = "Examples:\n  fatlink size libfoo.so --by gpu,kernel\n  fatlink size .venv --html size.html"
    )]
    Size(size::Arguments),
    /// Show the GPUs and kernels that a build gained or lost, and changes in size and registers
    #[command(after_help = "Example:\n  fatlink diff old/libfoo.so new/libfoo.so")]
    Diff(diff::Arguments),
    /// Say whether files run on some GPUs, and which parts lack code
    #[command(
        after_help = "Exits with 0 if they run, 1 if not, and 2 on an error.\n\nExamples:\n  fatlink check app --gpu sm_89,gfx90a\n  fatlink check foo-2.0.whl --baseline foo-1.0.whl"
    )]
    Check(check::Arguments),
    /// Keep only what some GPUs need of libraries, programs, wheels, objects or folders
    #[command(
        after_help = "Examples:\n  fatlink prune libfoo.so --keep sm_90 -o libfoo-sm90.so\n  fatlink prune .venv --keep sm_90 --in-place --compress"
    )]
    Prune(prune::Arguments),
    /// Show or clear the cache of device links
    #[command(after_help = "Example:\n  FATLINK_CACHE=~/.cache/fatlink/links fatlink cache --clear")]
    Cache(cache::Arguments),
    /// Show which tools a link would use, and what is missing or mismatched
    #[command(
        after_help = "Exits with 1 if it finds an error.\n\nExamples:\n  fatlink doctor\n  fatlink doctor main.o libkernels.a -L/opt/cuda/lib64 -lcudart"
    )]
    Doctor(doctor::Arguments),
    /// Install the manual pages of all four programs, and completions for bash, zsh and fish
    #[command(after_help = "Example:\n  fatlink manuals ~/.local/share")]
    Manuals(manuals::Arguments),
}

const EXAMPLES: &str = "\
Examples:
  clang -B\"$(fatlink shims)\" -fopenmp --offload-arch=sm_90 main.c -o app
  fatlink ls --kernels app
  fatlink check app --gpu sm_90";

pub fn run(args: impl Iterator<Item = OsString>) -> Result<u8> {
    match Arguments::parse_from(args) {
        Arguments::Shims(arguments) => shims::run(arguments),
        Arguments::Nvcc { arguments } => nvcc_driver::run(arguments),
        Arguments::Cache(arguments) => cache::run(arguments),
        Arguments::Doctor(arguments) => doctor::run(arguments),
        Arguments::Manuals(arguments) => manuals::run(arguments),
        Arguments::Ls(arguments) => ls::run(arguments),
        Arguments::Extract(arguments) => extract::run(arguments),
        Arguments::Size(arguments) => size::run(arguments),
        Arguments::Diff(arguments) => diff::run(arguments),
        Arguments::Check(arguments) => check::run(arguments),
        Arguments::Prune(arguments) => prune::run(arguments),
    }
}
