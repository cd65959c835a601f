//! `fatlink prune`: drops the images that the GPUs named do not need.

use std::path::PathBuf;

use anyhow::Result;

use super::terminal::{bytes, count};
use crate::inspect::gpu::Gpu;
use crate::inspect::inventory::File;
use crate::inspect::prune::{self, Request};
use crate::sys::{output, report};

const WARNINGS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// An object, an archive or a container
    file: PathBuf,
    /// The GPUs that the result is to run on, such as sm_90 or gfx90a
    #[arg(long, required = true, value_delimiter = ',', value_name = "GPU")]
    keep: Vec<Gpu>,
    /// Where to write the result, which may be the input itself
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Keep the closest PTX even where there is machine code, so that later GPUs still run
    #[arg(long)]
    keep_ptx: bool,
    /// Go on even if a container is left with nothing that those GPUs can run
    #[arg(long)]
    allow_empty: bool,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let input = File::open(&arguments.file, false)?;
    let request =
        Request { gpus: &arguments.keep, keep_ptx: arguments.keep_ptx, allow_empty: arguments.allow_empty };
    let pruned = prune::prune(&input, &request)?;
    let size = pruned.contents.len();
    output::deliver([(&arguments.output, pruned.contents)])?;
    for warning in pruned.warnings.iter().take(WARNINGS_SHOWN) {
        report::message("fatlink", "warning", warning);
    }
    if let rest @ 1.. = pruned.warnings.len().saturating_sub(WARNINGS_SHOWN) {
        report::message("fatlink", "warning", format_args!("and {rest} more like these"));
    }
    report::line(format!(
        "fatlink: kept {} of {}: {} -> {}",
        pruned.images - pruned.dropped,
        count(pruned.images, "image"),
        bytes(input.size()),
        bytes(size)
    ));
    Ok(0)
}
