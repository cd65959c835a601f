//! Prints what `fatlink check --baseline` has found to be worse.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::terminal::{self, BAD, GOOD, Out, json_names, paint};
use crate::format::demangle::demangle_without_module;
use crate::inspect::baseline::{Regression, Worse};

/// The name in JSON, and what has happened to the file.
fn describe(kind: Worse) -> (&'static str, &'static str) {
    match kind {
        Worse::Missing => ("missing", "lacks code"),
        Worse::Jit => ("jit", "needs a JIT compile"),
        Worse::Gone => ("gone", "is gone, or has no device code any more"),
        Worse::Lost => ("lost", "has lost device code in its link"),
    }
}

/// Each distinct finding once, in order, with the list of the GPUs that it holds for.
pub fn by_gpus<T: PartialEq>(findings: impl Iterator<Item = (T, String)>) -> Vec<(T, String)> {
    let mut groups: Vec<(T, String)> = Vec::new();
    for (finding, gpu) in findings {
        match groups.iter_mut().find(|(other, _)| *other == finding) {
            Some((_, gpus)) => gpus.extend([", ", &gpu]),
            None => groups.push((finding, gpu)),
        }
    }
    groups
}

pub fn write(out: &mut Out, regressions: &[Regression], limit: usize) -> io::Result<()> {
    if regressions.is_empty() {
        return writeln!(out, "{}", paint(GOOD, "No worse than the baseline."));
    }
    writeln!(out, "{}", paint(BAD, "Worse than the baseline:"))?;
    let findings = regressions.iter().map(|Regression { gpu, kind, origin, names }| {
        ((kind, origin, names), gpu.as_ref().map_or_else(|| "every GPU".to_owned(), ToString::to_string))
    });
    for ((kind, origin, names), gpus) in by_gpus(findings) {
        writeln!(
            out,
            "{gpus}: {origin} {}{}",
            describe(*kind).1,
            if names.is_empty() { "" } else { " for" }
        )?;
        names.iter().take(limit).try_for_each(|name| writeln!(out, "  {}", demangle_without_module(name)))?;
        terminal::write_omitted(out, names.len(), limit)?;
    }
    Ok(())
}

pub fn record(Regression { gpu, kind, origin, names }: &Regression) -> Value {
    json!({
        "gpu": gpu.as_ref().map(ToString::to_string),
        "what": describe(*kind).0,
        "origin": origin.to_string(),
        "names": json_names(names),
    })
}
