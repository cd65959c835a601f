//! `fatlink`: the commands that are not part of a build.

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;

use super::{ls, shims};

/// Sets up and inspects GPU offload builds.
#[derive(Parser)]
#[command(name = "fatlink", version)]
enum Arguments {
    /// Print a folder of links that makes a compiler use fatlink, creating it if needed
    #[command(after_help = "Example:\n  clang -B\"$(fatlink shims)\" -fopenmp --offload-arch=sm_90 main.c")]
    Shims(shims::Arguments),
    /// List the device images in packages, objects, archives, bitcode and OpenMP programs
    #[command(after_help = "Example:\n  fatlink ls kernels.o libmore.a")]
    Ls(ls::Arguments),
}

pub fn run(args: impl Iterator<Item = OsString>) -> Result<u8> {
    match Arguments::parse_from(args) {
        Arguments::Shims(arguments) => shims::run(arguments),
        Arguments::Ls(arguments) => ls::run(arguments),
    }
}
