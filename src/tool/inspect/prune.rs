//! `fatlink prune`: drops the images that the GPUs named do not need.

use std::collections::BTreeSet;
use std::io::Write;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ArgGroup;

use super::terminal::{self, bytes, count};
use crate::format::wheel;
use crate::input::part::Part;
use crate::inspect::gpu::Gpu;
use crate::inspect::inventory::Inventory;
use crate::inspect::prune::folder::{self, Destination, Outcome};
use crate::inspect::prune::{self, Compression, Request, Summary, ZstdReader, installed};
use crate::sys::parallel::JobLimit;
use crate::sys::progress::Progress;
use crate::sys::{changes, file, output, report};
use crate::target::known;

/// For each file.
const WARNINGS_SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("destination").required(true).multiple(true)))]
pub struct Arguments {
    /// Libraries, programs, wheels, objects, archives, containers, or folders of them
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// The GPUs that the result is to run on, such as sm_90 or gfx90a
    #[arg(long, required = true, value_delimiter = ',', value_name = "GPU")]
    keep: Vec<Gpu>,
    /// Where to write the result of one input; a wheel may go into an existing folder
    #[arg(short, long, value_name = "OUT", group = "destination", conflicts_with = "in_place")]
    output: Option<PathBuf>,
    /// Replace each file with its result
    #[arg(long, group = "destination")]
    in_place: bool,
    /// Write nothing, and show what each file would save
    #[arg(long, group = "destination")]
    dry_run: bool,
    /// Also store what is kept more tightly
    #[arg(long, value_name = "HOW", num_args = 0..=1, require_equals = true, default_missing_value = "compatible")]
    compress: Option<Compression>,
    /// Also keep the PTX that later GPUs need
    #[arg(long)]
    keep_ptx: bool,
    /// Go on even if a file, or a container in an object, is left with nothing that those GPUs can run
    #[arg(long)]
    allow_empty: bool,
    /// How many images to compress at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { paths, output, dry_run, in_place, .. } = &arguments;
    ensure!(
        paths.len() == 1 || output.is_none(),
        "--output takes one input; use --in-place, or name their folder"
    );
    ensure!(!(*in_place && paths.iter().any(|path| path == "-")), "cannot prune standard input in place");
    ensure_gpus_exist(&arguments.keep, paths)?;
    let destination = match output {
        _ if *dry_run => Destination::Nowhere,
        Some(path) => Destination::Copy(path),
        None => Destination::InPlace,
    };
    let progress = Progress::new("Pruning", 0);
    let request = Request {
        gpus: &arguments.keep,
        keep_ptx: arguments.keep_ptx,
        allow_empty: arguments.allow_empty,
        compression: arguments.compress,
        jobs: arguments.jobs.map_or(JobLimit::AllCores, JobLimit::Fixed),
        progress: &progress,
    };
    let mut all = Outcome::default();
    let mut wheel_sizes: Vec<String> = Vec::new();
    let mut has_many = paths.len() > 1;
    progress.ticking(|| {
        for path in paths {
            let outcome = if path != "-" && path.is_dir() {
                has_many = true;
                folder::prune_folder(path, destination, &request)
            } else {
                prune_named(path, destination, &request, &mut wheel_sizes)
            };
            changes::forget(path);
            let outcome =
                outcome.unwrap_or_else(|error| Outcome { errors: vec![error], ..Outcome::default() });
            all.summaries.extend(outcome.summaries);
            all.errors.extend(outcome.errors);
        }
    });
    drop(progress);

    all.summaries.iter().for_each(report_warnings);
    all.errors.iter().for_each(super::report_error);
    if all.summaries.is_empty() && !all.errors.is_empty() {
        return Ok(1);
    }
    // The table must not mix with a result that went to standard output.
    let is_stream = |path: &Path| {
        path == "-" || !(path.is_dir() || output::regular_file_for(path).is_ok_and(|file| file.is_some()))
    };
    let is_streamed = matches!(destination, Destination::Copy(path) if is_stream(path));
    if (*dry_run || has_many || !wheel_sizes.is_empty()) && !is_streamed {
        write_table(&all.summaries)?;
    } else {
        let Total { size, new_size, images, dropped } = Total::of(&all.summaries);
        let kept = images - dropped;
        report::line(format!(
            "fatlink: kept {kept} of {}: {} -> {}",
            count(images, "image"),
            bytes(size),
            bytes(new_size)
        ));
    }
    wheel_sizes.iter().for_each(report::line);
    report_minimums(&all.summaries);
    Ok(u8::from(!all.errors.is_empty()))
}

/// A GPU that fatlink does not know needs an image in one of the inputs.
fn ensure_gpus_exist(gpus: &[Gpu], paths: &[PathBuf]) -> Result<()> {
    // A stream can be read only once, and is checked then.
    let is_one_stream = matches!(paths, [path] if path == "-" || !(path.is_file() || path.is_dir()));
    if is_one_stream || gpus.iter().all(|gpu| known::is_known(&gpu.0.arch)) {
        return Ok(());
    }
    let stored: Vec<PathBuf> = paths.iter().filter(|path| path.is_file() || path.is_dir()).cloned().collect();
    let inventory = Inventory::read(&stored, false);
    gpus.iter().try_for_each(|gpu| gpu.ensure_exists(inventory.images()))
}

/// Adds a line to `wheel_sizes` if the file is a wheel, since its summaries are about expanded files.
fn prune_named(
    path: &Path,
    destination: Destination,
    request: &Request,
    wheel_sizes: &mut Vec<String>,
) -> Result<Outcome> {
    let part = Part::new(path, file::read_or_stdin(path)?);
    let is_wheel = wheel::starts(&part.data);
    let pruned = prune::prune(&part, request)?;
    let (has_changed, is_pruned) = (pruned.contents.is_some(), pruned.is_pruned());
    let contents = pruned.contents.unwrap_or_else(|| part.data.clone().into());
    let sizes =
        format!("fatlink: {}: {} -> {}", part.origin, bytes(part.data.len() as u64), bytes(contents.len()));
    match destination {
        Destination::InPlace if has_changed => output::supersede(path, path, contents)?,
        // Installers read a wheel's name.
        Destination::Copy(folder) if is_wheel && folder.is_dir() => {
            output::deliver([(folder.join(path.file_name().unwrap_or_default()), contents)])?;
        }
        Destination::Copy(output)
            if path.metadata().is_ok_and(|input| input.is_file() && input.mode() & 0o111 != 0) =>
        {
            output::deliver_executable(output, contents)?;
        }
        Destination::Copy(output) => output::deliver([(output, contents)])?,
        _ => {}
    }
    wheel_sizes.extend(is_wheel.then_some(sizes));
    let errors = match destination {
        Destination::InPlace if is_pruned => {
            changes::forget(path);
            installed::update_records_above(path, &[path.to_owned()])
        }
        _ => Vec::new(),
    };
    Ok(Outcome { summaries: pruned.summaries, errors })
}

fn report_warnings(summary: &Summary) {
    for warning in summary.warnings.iter().take(WARNINGS_SHOWN) {
        report::message("fatlink", "warning", warning);
    }
    if let rest @ 1.. = summary.warnings.len().saturating_sub(WARNINGS_SHOWN) {
        report::message("fatlink", "warning", format_args!("and {rest} more like these"));
    }
}

fn report_minimums(summaries: &[Summary]) {
    let readers: BTreeSet<&ZstdReader> = summaries.iter().flat_map(|summary| &summary.zstd_readers).collect();
    for reader in readers {
        let minimum = match reader {
            ZstdReader::CudaDriver => "the NVIDIA driver of CUDA 12.4 (release 550)",
            ZstdReader::Nvlink => "the nvlink of CUDA 12.8",
            ZstdReader::HipRuntime => "ROCm 6.2",
        };
        report::message("fatlink", "note", format_args!("with zstd, the result needs at least {minimum}"));
    }
}

struct Total {
    size: u64,
    new_size: u64,
    images: usize,
    dropped: usize,
}

impl Total {
    fn of(summaries: &[Summary]) -> Total {
        Total {
            size: summaries.iter().map(|summary| summary.size).sum(),
            new_size: summaries.iter().map(|summary| summary.new_size).sum(),
            images: summaries.iter().map(|summary| summary.images).sum(),
            dropped: summaries.iter().map(|summary| summary.dropped).sum(),
        }
    }

    fn row(&self, name: String) -> [String; 5] {
        let kept = format!("{} of {}", self.images - self.dropped, self.images);
        [bytes(self.size), bytes(self.new_size), bytes(self.size.saturating_sub(self.new_size)), kept, name]
    }
}

fn write_table(summaries: &[Summary]) -> Result<()> {
    if summaries.is_empty() {
        report::line("fatlink: found no device code to prune");
        return Ok(());
    }
    let row = |summary: &Summary| {
        let mut row = Total::of(std::slice::from_ref(summary)).row(summary.origin.to_string());
        if summary.is_refused {
            row[3] = "left as is".to_owned();
        }
        row
    };
    let mut rows: Vec<[String; 5]> = summaries.iter().map(row).collect();
    rows.extend((summaries.len() > 1).then(|| Total::of(summaries).row("total".to_owned())));
    let mut out = terminal::stdout();
    terminal::write_table(&mut out, [">before", ">after", ">saved", ">images kept", "file"], &rows)?;
    Ok(out.flush()?)
}
