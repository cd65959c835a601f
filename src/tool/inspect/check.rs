//! `fatlink check`: whether files run on the GPUs named.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Files, Reading, Top, findings, regressions, report_error, terminal, verdicts};
use crate::inspect::baseline::{self, Regression};
use crate::inspect::check::{Checker, Report, Verdict};
use crate::inspect::findings::{Findings, Unchecked};
use crate::inspect::gpu::Gpu;
use crate::inspect::inventory::Member;
use crate::inspect::losses;
use crate::origin::printable_path;
use crate::tool::is_closed_pipe;

const RUNS: u8 = 0;
const DOES_NOT_RUN: u8 = 1;
const ERROR: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// The GPUs, such as sm_89 or gfx90a:xnack-. Without any, only look for lost device code
    #[arg(long, value_delimiter = ',')]
    gpu: Vec<Gpu>,
    /// Fail also where the driver would have to compile code at start-up
    #[arg(long)]
    no_jit: bool,
    /// Fail only on what got worse since this earlier release: a file, a wheel or a folder. Without --gpu, for
    /// every GPU that it runs on
    #[arg(long, value_name = "OLD")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    top: Top,
    /// Print the verdicts and every container that falls short as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    match answer(&arguments) {
        Err(error) if !is_closed_pipe(&error) => {
            report_error(&error);
            Ok(ERROR)
        }
        result => result,
    }
}

fn answer(arguments: &Arguments) -> Result<u8> {
    let (reading, jobs) = (&arguments.reading, arguments.reading.jobs());
    let inventory = reading.inventory(&arguments.files.paths);
    let old = reading.inventory(arguments.baseline.as_slice());
    // Give no verdict if an input is unreadable, since it could be mistaken for a verdict on all the inputs.
    if !inventory.errors.is_empty() || !old.errors.is_empty() {
        return Ok(ERROR);
    }
    if let Some(path) = &arguments.baseline {
        // Anything would pass against it.
        ensure!(
            old.members().any(Member::has_offload_content),
            "the baseline {} has no device code",
            printable_path(path)
        );
    }
    arguments.gpu.iter().try_for_each(|gpu| gpu.ensure_exists(inventory.images().chain(old.images())))?;
    let gpus = if arguments.gpu.is_empty() { baseline::gpus_of(&old) } else { arguments.gpu.clone() };

    let (found, found_before) = (losses::find(&inventory, jobs)?, losses::find(&old, jobs)?);
    let mut checker = Checker::new(&inventory, &found, jobs);
    let compare = |_| {
        baseline::compare(&mut Checker::new(&old, &found_before, jobs), &mut checker, &gpus, arguments.no_jit)
    };
    let worse = arguments.baseline.as_ref().map(compare).transpose()?;
    // The reports say what the named GPUs' images lack, and other GPUs were not asked about.
    let found = if gpus.is_empty() { found.clone() } else { found.for_all_gpus() };
    let mut reports: Vec<(Report, Verdict)> = Vec::new();
    for gpu in &gpus {
        for report in checker.reports(gpu)? {
            let verdict = if found.is_clean() { report.verdict() } else { Verdict::CannotRun };
            reports.push((report, verdict));
        }
    }
    print(arguments, &found, &reports, worse.as_deref())?;

    let runs = |(_, verdict): &(Report, Verdict)| match verdict {
        Verdict::Native => true,
        Verdict::Jit => !arguments.no_jit,
        Verdict::Partial | Verdict::CannotRun => false,
    };
    let passes = worse.map_or_else(|| found.is_clean() && reports.iter().all(runs), |worse| worse.is_empty());
    Ok(if passes { RUNS } else { DOES_NOT_RUN })
}

fn print(
    arguments: &Arguments,
    found: &Findings,
    reports: &[(Report, Verdict)],
    worse: Option<&[Regression]>,
) -> Result<()> {
    let (mut out, limit) = (terminal::stdout(), arguments.top.limit());
    if arguments.json {
        let mut record = findings::record(found);
        record["gpus"] = reports.iter().map(|(report, verdict)| verdicts::record(report, *verdict)).collect();
        if let Some(worse) = worse {
            record["worse"] = worse.iter().map(regressions::record).collect::<Value>();
        }
        terminal::write_json(&mut out, &record)?;
        return Ok(out.flush()?);
    }
    findings::write(&mut out, found, limit)?;
    let has_hidden = found.unchecked.contains_key(&Unchecked::HiddenImages);
    let headline = |(report, verdict): &(Report, Verdict)| verdicts::headline(report, *verdict, has_hidden);
    if worse.is_some() {
        for (headline, gpus) in
            regressions::by_gpus(reports.iter().map(|pair| (headline(pair), pair.0.gpu.to_string())))
        {
            writeln!(out, "{gpus}: {headline}")?;
        }
    } else {
        for pair @ (report, verdict) in reports {
            writeln!(out, "{}: {}", report.gpu, headline(pair))?;
            verdicts::write_details(&mut out, report, *verdict, limit)?;
        }
    }
    if reports.is_empty() && found.is_clean() {
        writeln!(out, "Found no lost device code. Add --gpu to check for a GPU.")?;
    }
    findings::write_unchecked(&mut out, found)?;
    if let Some(worse) = worse {
        regressions::write(&mut out, worse, limit)?;
    }
    Ok(out.flush()?)
}
