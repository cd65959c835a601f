//! `fatlink diff`: the targets and kernels that one build has gained, lost or changed.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::ls::KernelRecord;
use super::terminal::{self, BAD, DOUBTFUL, GOOD, Out, bytes, figure, paint};
use super::{Reading, Top};
use crate::format::demangle::demangle;
use crate::format::kernel::Kernel;
use crate::inspect::diff::{self, Change, Difference, Totals};
use crate::inspect::inventory::{File, Inventory};

#[derive(clap::Args)]
pub struct Arguments {
    /// A file or a folder, as `ls` takes them
    old: PathBuf,
    /// What to compare it with
    new: PathBuf,
    #[command(flatten)]
    top: Top,
    /// Print every change as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let [old, new] = [arguments.old, arguments.new].map(|path| arguments.reading.inventory(&[path]));
    // The contents of an unreadable input would be reported as lost or gained.
    if !old.errors.is_empty() || !new.errors.is_empty() {
        return Ok(1);
    }
    let mut difference = diff::compare(&old, &new, arguments.reading.jobs())?;
    difference.kernels.sort_by_key(|change| Reverse(weight(change)));
    let sizes = [&old, &new].map(total_size);
    let mut out = terminal::stdout();
    if arguments.json {
        let targets: Vec<Value> =
            difference.targets.iter().map(|change| record(change, |totals| json!(totals))).collect();
        let kernel = |change| record(change, |kernel| json!(KernelRecord::of(kernel)));
        let kernels: Vec<Value> = difference.kernels.iter().map(kernel).collect();
        let all =
            json!({ "old_size": sizes[0], "new_size": sizes[1], "targets": targets, "kernels": kernels });
        terminal::write_json(&mut out, &all)?;
    } else {
        write_tables(&mut out, &difference, arguments.top.limit())?;
        writeln!(out, "File size: {}", size_change(sizes[0], sizes[1]))?;
    }
    out.flush()?;
    Ok(0)
}

fn total_size(inventory: &Inventory) -> u64 {
    inventory.unrelated_size + inventory.files.iter().map(File::stored_size).sum::<u64>()
}

/// The sort key for kernels: lost ones matter most, then gained ones, then changes in registers, then in
/// size.
fn weight(change: &Change<Kernel>) -> (bool, bool, u64, u64) {
    let distance = |of: fn(&Kernel) -> Option<u64>| {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_ref().and_then(of).unwrap_or(0));
        old.abs_diff(new)
    };
    (
        change.new.is_none(),
        change.old.is_none(),
        distance(|kernel| kernel.registers),
        distance(|kernel| kernel.code_size),
    )
}

fn word<T>(change: &Change<T>) -> (&'static str, anstyle::Style) {
    match (&change.old, &change.new) {
        (None, _) => ("gained", GOOD),
        (_, None) => ("lost", BAD),
        _ => ("changed", DOUBTFUL),
    }
}

fn record<T>(change: &Change<T>, describe: impl Fn(&T) -> Value) -> Value {
    let [old, new] = [&change.old, &change.new].map(|side| side.as_ref().map(&describe));
    json!({ "change": word(change).0, "arch": change.key.arch, "format": change.key.format, "old": old, "new": new })
}

/// Formats a value as `old -> new` if it changed, and otherwise as a single number.
fn transition<T>(change: &Change<T>, of: impl Fn(&T) -> Option<u64>) -> String {
    match [&change.old, &change.new].map(|side| side.as_ref().map(&of)) {
        [Some(old), Some(new)] if old != new => format!("{} -> {}", figure(old), figure(new)),
        [old, new] => figure(old.or(new).flatten()),
    }
}

fn size_change(old: u64, new: u64) -> String {
    let sign = if new < old { '-' } else { '+' };
    match old.abs_diff(new) {
        0 => format!("{}, unchanged", bytes(old)),
        _ if old == 0 || new == 0 => format!("{sign}{}", bytes(old.max(new))),
        change => {
            let percent = 100.0 * change as f64 / old as f64;
            format!("{} -> {} ({sign}{}, {sign}{percent:.1}%)", bytes(old), bytes(new), bytes(change))
        }
    }
}

fn lead<T>(change: &Change<T>) -> [String; 3] {
    let (word, style) = word(change);
    [paint(style, word), change.key.arch.clone(), change.key.format.clone()]
}

fn target_row(change: &Change<Totals>) -> [String; 6] {
    let [word, arch, format] = lead(change);
    let [old, new] = [change.old, change.new].map(|side| side.unwrap_or_default().stored_size);
    let images = transition(change, |totals| Some(totals.images));
    [word, arch, format, images, transition(change, |totals| Some(totals.kernels)), size_change(old, new)]
}

fn kernel_row(change: &Change<Kernel>) -> [String; 9] {
    let [word, arch, format] = lead(change);
    let name = change.old.as_ref().or(change.new.as_ref()).map(|kernel| demangle(&kernel.name));
    [
        word,
        arch,
        format,
        transition(change, |kernel| kernel.registers),
        transition(change, |kernel| kernel.scalar_registers),
        transition(change, |kernel| kernel.shared),
        transition(change, |kernel| kernel.stack),
        transition(change, |kernel| kernel.code_size),
        name.unwrap_or_default(),
    ]
}

fn write_tables(out: &mut Out, difference: &Difference, limit: usize) -> io::Result<()> {
    let Difference { targets, kernels } = difference;
    if !targets.is_empty() {
        let rows: Vec<[String; 6]> = targets.iter().map(target_row).collect();
        terminal::write_table(out, ["CHANGE", "ARCH", "FORMAT", ">IMAGES", ">KERNELS", "STORED"], &rows)?;
        writeln!(out)?;
    }
    let groups: Vec<&[Change<Kernel>]> = kernels.chunk_by(|a, b| word(a) == word(b)).collect();
    if !kernels.is_empty() {
        let rows: Vec<[String; 9]> =
            groups.iter().flat_map(|group| group.iter().take(limit)).map(kernel_row).collect();
        let headings =
            ["CHANGE", "ARCH", "FORMAT", ">REGS", ">SREGS", ">SHARED", ">STACK", ">CODE", "KERNEL"];
        terminal::write_table(out, headings, &rows)?;
        terminal::write_omitted(out, kernels.len(), rows.len())?;
        let counts: Vec<String> =
            groups.iter().map(|group| format!("{} {}", group.len(), word(&group[0]).0)).collect();
        writeln!(out, "\nKernels, counted once for each target on both sides: {}", counts.join(", "))?;
    } else if targets.is_empty() {
        writeln!(out, "No change in targets, kernels, sizes or resources.")?;
    }
    Ok(())
}
