//! `fatlink check`: whether files run on the GPUs named.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};

use super::terminal::{self, BAD, DOUBTFUL, FAINT, GOOD, Out, count, json_text, paint};
use super::{Files, Reading, Top, findings, report_error};
use crate::format::demangle::demangle;
use crate::inspect::check::{self, Gap, Report, Verdict};
use crate::inspect::gpu::Gpu;
use crate::inspect::losses;
use crate::origin::name_some;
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
    let inventory = arguments.reading.inventory(&arguments.files.paths);
    // Give no verdict if an input is unreadable, since it could be mistaken for a verdict on all the inputs.
    if !inventory.errors.is_empty() {
        return Ok(ERROR);
    }
    let mut found = losses::find(&inventory, arguments.reading.jobs())?;
    let mut reports: Vec<Report> = Vec::new();
    for gpu in &arguments.gpu {
        reports.extend(check::check(&inventory, &found, gpu)?);
    }
    // The reports say what the named GPUs' images lack, and other GPUs were not asked about.
    if !reports.is_empty() {
        found.incomplete.clear();
    }
    let verdict = |report: &Report| if found.is_clean() { report.verdict() } else { Verdict::CannotRun };

    let mut out = terminal::stdout();
    if arguments.json {
        let gpus: Vec<Value> = reports.iter().map(|report| report_record(report, verdict(report))).collect();
        let mut record = findings::record(&found);
        record["gpus"] = gpus.into();
        terminal::write_json(&mut out, &record)?;
    } else {
        findings::write(&mut out, &found, arguments.top.limit())?;
        for report in &reports {
            write_report(&mut out, report, verdict(report), arguments.top.limit())?;
        }
        if reports.is_empty() && found.is_clean() {
            writeln!(out, "Found no lost device code. Add --gpu to check for a GPU.")?;
        }
        findings::write_unchecked(&mut out, &found)?;
    }
    out.flush()?;
    let passes = |report: &Report| match verdict(report) {
        Verdict::Native => true,
        Verdict::Jit => !arguments.no_jit,
        Verdict::CannotRun => false,
    };
    Ok(if found.is_clean() && reports.iter().all(passes) { RUNS } else { DOES_NOT_RUN })
}

fn write_report(out: &mut Out, report: &Report, verdict: Verdict, limit: usize) -> io::Result<()> {
    let Report { gpu, jit, lacking, .. } = report;
    let total = count(report.total(), "container");
    let (style, headline, detail) = match verdict {
        Verdict::Native => (GOOD, "runs natively", format!("machine code in {} of {total}", report.native)),
        Verdict::Jit => (
            DOUBTFUL,
            "needs a slow JIT compile at start-up",
            format!("no machine code in {} of {total}", jit.len()),
        ),
        Verdict::CannotRun if !lacking.is_empty() => {
            (BAD, "cannot run", format!("no code in {} of {total}", lacking.len()))
        }
        Verdict::CannotRun if report.total() == 0 => {
            (BAD, "cannot run", "there is no device code".to_owned())
        }
        Verdict::CannotRun => (BAD, "cannot run", "the link lost some device code".to_owned()),
    };
    writeln!(out, "{gpu}: {}: {detail}", paint(style, headline))?;
    for (label, gaps) in [("no code", lacking), ("JIT", jit)] {
        for Gap { choice, kernels } in gaps.iter().take(limit) {
            write!(out, "  {label}: {choice} has {}", choice.targets().join(", "))?;
            if !kernels.is_empty() {
                write!(
                    out,
                    ", but for {gpu} lacks {}",
                    name_some(kernels.iter().map(|name| demangle(name)))
                )?;
            }
            writeln!(out)?;
        }
        terminal::write_omitted(out, gaps.len(), limit)?;
    }
    if !lacking.is_empty() && lacking.len() < report.total() {
        let caveat =
            "  The rest runs. Code that picks its kernels by GPU may never load the containers above.";
        writeln!(out, "{}", paint(FAINT, caveat))?;
    }
    Ok(())
}

fn report_record(report: &Report, verdict: Verdict) -> Value {
    let describe = |Gap { choice, kernels }: &Gap| {
        let kernels: Vec<String> = kernels.iter().map(|name| json_text(name)).collect();
        let origin = choice.first().origin().to_string();
        let images: Vec<usize> = choice.images.iter().map(|image| image.number).collect();
        json!({ "origin": origin, "images": images, "targets": choice.targets(), "missing_kernels": kernels })
    };
    let [jit, lacking]: [Vec<Value>; 2] =
        [&report.jit, &report.lacking].map(|list| list.iter().map(describe).collect());
    let verdict = match verdict {
        Verdict::Native => "native",
        Verdict::Jit => "jit",
        Verdict::CannotRun => "cannot-run",
    };
    json!({ "gpu": report.gpu.to_string(), "verdict": verdict, "containers": report.total(), "jit": jit, "lacking": lacking })
}
