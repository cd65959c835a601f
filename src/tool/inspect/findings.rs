//! Prints what `fatlink check` has found lost, and what it could not check.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::terminal::{self, BAD, FAINT, Out, json_names, paint};
use crate::format::demangle::demangle;
use crate::inspect::findings::{Fault, Findings, Loss, Unchecked};
use crate::origin::name_some;

const LINK_AGAIN: &str = "Link again with -B\"$(fatlink shims)\".";

pub fn write(out: &mut Out, findings: &Findings, limit: usize) -> io::Result<()> {
    let readable = |names: &BTreeSet<&[u8]>| name_some(names.iter().map(|name| demangle(name)));
    for Loss { origin, kind, fault, names } in &findings.losses {
        let (headline, advice) = match fault {
            Fault::NoImage => (
                format!("has {kind} entries but no image for"),
                format!("The link dropped the device code. {LINK_AGAIN}"),
            ),
            Fault::NoDefinition => (
                format!("no {kind} image defines"),
                "The host registers these. The device compile never saw them, or the link dropped them."
                    .into(),
            ),
            Fault::SharedName => (
                format!("different {kind} kernels or variables share the device name of"),
                "All of them use one definition. Compile each file with a -cuid= of its own.".into(),
            ),
            Fault::UndefinedHook => (
                format!("has had no {kind} device link, which would define"),
                format!("It loads only into a program that defines these. {LINK_AGAIN}"),
            ),
        };
        writeln!(out, "{origin}: {} {}\n  {advice}", paint(BAD, headline), readable(names))?;
    }
    for (image, names) in findings.incomplete.values().take(limit) {
        writeln!(out, "{image} {} {}", paint(BAD, "lacks"), readable(names))?;
    }
    terminal::write_omitted(out, findings.incomplete.len(), limit)
}

pub fn write_unchecked(out: &mut Out, findings: &Findings) -> io::Result<()> {
    for (reason, origins) in &findings.unchecked {
        let (_, text) = describe(*reason);
        writeln!(out, "{}", paint(FAINT, format_args!("Not checked in {}: {text}.", name_some(origins))))?;
    }
    Ok(())
}

/// The reason's name in JSON, and what was not checked.
fn describe(reason: Unchecked) -> (&'static str, &'static str) {
    match reason {
        Unchecked::AwaitsLink => {
            ("awaits-link", "the kernels and variables of code that awaits its device link")
        }
        Unchecked::NoEntries => (
            "no-entries",
            "whether every kernel that the host code names is there, since this kind of build keeps no list of them",
        ),
        Unchecked::NoHostReferences => (
            "no-host-references",
            "whether the device link dropped a kernel for every GPU, since there are no .nvHR sections",
        ),
        Unchecked::SeveralDeviceLinks => (
            "several-device-links",
            "kernels that one device link dropped and that another's host code may name",
        ),
        Unchecked::AmbiguousContainer => {
            ("ambiguous-container", "which of several containers with the same kernels the entries are for")
        }
        Unchecked::UnreadableImage => {
            ("unreadable-image", "images in a format whose symbols fatlink cannot read")
        }
        Unchecked::EmptiedContainers => (
            "emptied-containers",
            "what pruned containers held, besides the kernels that the host's strings name",
        ),
        Unchecked::HiddenImages => {
            ("hidden-images", "the device code that lies among other data, which only --hidden finds")
        }
        Unchecked::NoHostAddresses => (
            "no-host-addresses",
            "whether entries of one name are one kernel, which only the final link shows",
        ),
    }
}

pub fn record(findings: &Findings) -> Value {
    let losses = |faults: &[Fault]| -> Vec<Value> {
        let describe = |Loss { origin, kind, names, .. }: &Loss| json!({ "origin": origin.to_string(), "kind": kind.to_string(), "names": json_names(names) });
        findings.losses.iter().filter(|loss| faults.contains(&loss.fault)).map(describe).collect()
    };
    let mut incomplete: Vec<Value> = Vec::new();
    for (number, (image, names)) in &findings.incomplete {
        let (origin, target) = (image.origin().to_string(), image.target.to_string());
        incomplete
            .push(json!({ "origin": origin, "image": number, "target": target, "names": json_names(names) }));
    }
    let mut unchecked: Vec<Value> = Vec::new();
    for (reason, origins) in &findings.unchecked {
        let (reason, what) = describe(*reason);
        let describe = |origin| json!({ "origin": format!("{origin}"), "reason": reason, "what": what });
        unchecked.extend(origins.iter().map(describe));
    }
    json!({
        "entries_without_image": losses(&[Fault::NoImage, Fault::NoDefinition]),
        "shared_names": losses(&[Fault::SharedName]),
        "undefined_hooks": losses(&[Fault::UndefinedHook]),
        "incomplete_images": incomplete,
        "unchecked": unchecked,
    })
}
