//! Prints the verdict of `fatlink check` for one GPU.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::terminal::{self, BAD, DOUBTFUL, FAINT, GOOD, Out, count, json_names, paint};
use crate::format::demangle::demangle_without_module;
use crate::inspect::catalog::Names;
use crate::inspect::check::{Emptied, Gap, Missing, Report, Verdict};
use crate::origin::name_some;

fn missing<'r>(report: &'r Report, names: fn(&Missing) -> &Names) -> Vec<&'r Vec<u8>> {
    report.files.iter().flat_map(|file| names(&file.missing)).collect()
}

/// The verdict and its reason. `has_hidden` says that there is device code which was not read.
pub fn headline(report: &Report, verdict: Verdict, has_hidden: bool) -> String {
    let total = count(report.total(), "container");
    let emptied: usize = report.all(|file| &file.emptied).iter().map(|emptied| emptied.containers).sum();
    let lacking = report.all(|file| &file.lacking).len() + emptied;
    let no_code = format!("no code in {lacking} of {total}");
    let (style, headline, detail): (_, String, String) = match verdict {
        Verdict::Native => {
            let native = report.all(|file| &file.native).len();
            let detail = format!("machine code in {native} of {total}");
            match emptied {
                0 => (GOOD, "runs natively".into(), detail),
                _ => (DOUBTFUL, "runs natively, as far as is known".into(), detail),
            }
        }
        Verdict::Jit => (
            DOUBTFUL,
            "needs a slow JIT compile at start-up".into(),
            format!("no machine code in {} of {total}", report.all(|file| &file.jit).len()),
        ),
        Verdict::Partial => {
            let counts = [
                (missing(report, |missing| &missing.kernels).len(), "kernel"),
                (missing(report, |missing| &missing.variables).len(), "variable"),
            ];
            let parts: Vec<String> = counts
                .into_iter()
                .filter(|(number, _)| *number > 0)
                .map(|(number, noun)| count(number, noun))
                .collect();
            (BAD, format!("runs, except for {}", parts.join(" and ")), no_code)
        }
        Verdict::CannotRun if report.total() == 0 && has_hidden => {
            (DOUBTFUL, "not checked".into(), "the device code lies among other data; add --hidden".into())
        }
        Verdict::CannotRun if report.total() == 0 => {
            (BAD, "cannot run".into(), "there is no device code".into())
        }
        Verdict::CannotRun if report.verdict() != Verdict::CannotRun => {
            (BAD, "cannot run".into(), "the link lost some device code".into())
        }
        Verdict::CannotRun => {
            let lacking = if lacking > 0 { no_code } else { format!("no code in any of {total}") };
            (BAD, "cannot run".into(), lacking)
        }
    };
    let doubt = match verdict {
        Verdict::Native | Verdict::Jit if emptied > 0 => {
            format!("; only the unpruned file shows what {} held", count(emptied, "emptied container"))
        }
        _ => String::new(),
    };
    format!("{}: {detail}{doubt}", paint(style, headline))
}

pub fn write_details(out: &mut Out, report: &Report, verdict: Verdict, limit: usize) -> io::Result<()> {
    if verdict == Verdict::Partial {
        let kernels = missing(report, |missing| &missing.kernels);
        let names: Vec<&Vec<u8>> = [kernels, missing(report, |missing| &missing.variables)].concat();
        names
            .iter()
            .take(limit)
            .try_for_each(|name| writeln!(out, "  missing: {}", demangle_without_module(name)))?;
        terminal::write_omitted(out, names.len(), limit)?;
    }
    for (label, gaps) in
        [("no code", report.all(|file| &file.lacking)), ("JIT", report.all(|file| &file.jit))]
    {
        for Gap { choice, kernels } in gaps.iter().take(limit) {
            write!(out, "  {label}: {choice} has {}", choice.targets().join(", "))?;
            if !kernels.is_empty() {
                let names = name_some(kernels.iter().map(|name| demangle_without_module(name)));
                write!(out, ", but for {} lacks {names}", report.gpu)?;
            }
            writeln!(out)?;
        }
        terminal::write_omitted(out, gaps.len(), limit)?;
    }
    let emptied = report.all(|file| &file.emptied);
    for Emptied { origin, containers, .. } in emptied.iter().take(limit) {
        writeln!(out, "  emptied: {} of {origin}", count(*containers, "container"))?;
    }
    terminal::write_omitted(out, emptied.len(), limit)?;
    if let covered @ 1.. = report.all(|file| &file.covered).len() {
        let note = format!(
            "  covered: {} for other GPUs, with nothing that this one lacks",
            count(covered, "container")
        );
        writeln!(out, "{}", paint(FAINT, note))?;
    }
    Ok(())
}

pub fn record(report: &Report, verdict: Verdict) -> Value {
    let gaps = |gaps: Vec<&Gap>| -> Vec<Value> { gaps.into_iter().map(gap_record).collect() };
    let emptied = |Emptied { origin, containers, kernels }: &Emptied| json!({ "origin": origin.to_string(), "containers": containers, "kernels": json_names(kernels) });
    let name = match verdict {
        Verdict::Native => "native",
        Verdict::Jit => "jit",
        // Scripts test for this name to find a GPU that lacks code.
        Verdict::Partial | Verdict::CannotRun => "cannot-run",
    };
    json!({
        "gpu": report.gpu.to_string(),
        "verdict": name,
        "runs_in_part": verdict == Verdict::Partial,
        "containers": report.total(),
        "missing_kernels": json_names(missing(report, |missing| &missing.kernels)),
        "missing_variables": json_names(missing(report, |missing| &missing.variables)),
        "jit": gaps(report.all(|file| &file.jit)),
        "lacking": gaps(report.all(|file| &file.lacking)),
        "covered": gaps(report.all(|file| &file.covered)),
        "emptied": report.all(|file| &file.emptied).into_iter().map(emptied).collect::<Value>(),
    })
}

fn gap_record(Gap { choice, kernels }: &Gap) -> Value {
    json!({
        "origin": choice.first().origin().to_string(),
        "images": choice.images.iter().map(|image| image.number).collect::<Value>(),
        "targets": choice.targets(),
        "missing_kernels": json_names(kernels),
    })
}
