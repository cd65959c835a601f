//! `fatlink size`: where the bytes go, as bars, as JSON or as a page with a treemap.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::terminal::{self, ACCENT, DOUBTFUL, FAINT, Out, bytes, count, paint};
use super::{Files, Reading, Top, status};
use crate::input::image::DeviceImage;
use crate::input::walk;
use crate::inspect::inventory::Inventory;
use crate::inspect::size::{self, Breakdown, Dimension, Node};
use crate::origin::{name_some, printable_path};
use crate::sys::file;
use crate::sys::output;

const PAGE: &str = include_str!("treemap.html");
const SCRIPT: &str = include_str!("treemap.js");
const ROWS_ON_PAGE: usize = 300;
const BAR_WIDTH: u64 = 20;
const DUPLICATES_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// What to group by, outermost first [default: gpu,format; member,gpu for a few members;
    /// with --html also image,kernel]
    #[arg(long, value_delimiter = ',', value_name = "LEVELS")]
    by: Vec<Dimension>,
    #[command(flatten)]
    top: Top,
    /// Write one self-contained page with a treemap; without a name, to standard output
    #[arg(long, value_name = "PAGE", num_args = 0..=1, default_missing_value = "-")]
    html: Option<PathBuf>,
    /// Print the whole tree as JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Serialize)]
struct Record<'a> {
    #[serde(flatten)]
    root: &'a Node,
    duplicates: Vec<Group>,
    leftover: Group,
    notes: Vec<String>,
}

/// A set of images, and the bytes that removing the redundant ones would save.
#[derive(Serialize)]
struct Group {
    images: Vec<usize>,
    wasted_size: u64,
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    // Otherwise device code in ordinary sections would count as the host's.
    arguments.reading.hidden = true;
    let inventory = arguments.reading.inventory(&arguments.files.paths);
    if inventory.files.is_empty() && !inventory.errors.is_empty() {
        return Ok(status(&inventory));
    }
    let by = dimensions(&arguments, &inventory);
    let mut breakdown = size::measure(&inventory, &by, arguments.reading.jobs())?;
    breakdown.root.name = name_some(arguments.files.paths.iter().map(printable_path));
    breakdown.root.finish(match arguments.html {
        Some(_) => arguments.top.limit_or(ROWS_ON_PAGE),
        None if arguments.json => arguments.top.limit_or(usize::MAX),
        None => arguments.top.limit(),
    });
    let mut out = terminal::stdout();
    match &arguments.html {
        Some(page) => write_page(page, &record(&breakdown))?,
        None if arguments.json => terminal::write_json(&mut out, &record(&breakdown))?,
        None => write_bars(&mut out, &breakdown)?,
    }
    out.flush()?;
    Ok(status(&inventory))
}

fn dimensions(arguments: &Arguments, inventory: &Inventory) -> Vec<Dimension> {
    use Dimension::{File, Format, Gpu, Image, Kernel, Member};
    let mut by = match (inventory.files.len(), inventory.members().count()) {
        _ if !arguments.by.is_empty() => return arguments.by.clone(),
        (2.., _) => vec![File, Gpu],
        // Most of the bytes would be folded into one row.
        (_, members) if members > arguments.top.limit() && arguments.html.is_none() && !arguments.json => {
            vec![Gpu, Format]
        }
        (_, 2..) => vec![Member, Gpu],
        _ if arguments.html.is_some() => vec![Gpu],
        _ => vec![Gpu, Format],
    };
    if arguments.html.is_some() {
        by.extend([Image, Kernel]);
    }
    by
}

fn record<'a>(breakdown: &'a Breakdown) -> Record<'a> {
    let group = |images: &[&DeviceImage], wasted_size: u64| Group {
        images: images.iter().map(|image| image.number).collect(),
        wasted_size,
    };
    Record {
        root: &breakdown.root,
        duplicates: breakdown.duplicates.iter().map(|copies| group(&copies.0, copies.waste())).collect(),
        leftover: group(&breakdown.leftovers, leftover_size(breakdown)),
        notes: notes(breakdown),
    }
}

fn leftover_size(breakdown: &Breakdown) -> u64 {
    breakdown.leftovers.iter().map(|image| image.stored_size).sum()
}

fn notes(breakdown: &Breakdown) -> Vec<String> {
    let Breakdown { duplicates, leftovers, hidden, .. } = breakdown;
    let mut notes: Vec<String> = Vec::new();
    if !duplicates.is_empty() {
        let needless = count(duplicates.iter().map(|copies| copies.0.len() - 1).sum(), "image");
        let waste = bytes(duplicates.iter().map(|copies| copies.waste()).sum());
        let mut note = format!("Duplicates: {waste} in {needless} with the same bytes as another.");
        for copies in duplicates.iter().take(DUPLICATES_SHOWN) {
            let numbers = name_some(copies.0[1..].iter().map(|image| image.number));
            note += &format!("\n  {}: {} again as {numbers}", bytes(copies.waste()), copies.0[0]);
        }
        notes.push(note);
    }
    if !hidden.is_empty() {
        notes.push(format!(
            "Among other data: {} in {}, which the other commands find only with --hidden.\n  \
             The image numbers here are those of `fatlink ls --hidden`.",
            bytes(hidden.iter().map(|image| image.stored_size).sum()),
            count(hidden.len(), "image")
        ));
    }
    if !leftovers.is_empty() {
        notes.push(format!(
            "Leftover relocatable code: {} in {} that the device link has already used.\n  \
             The driver reads them only to link anew for a GPU that has no linked code.",
            bytes(leftover_size(breakdown)),
            count(leftovers.len(), "image")
        ));
    }
    notes
}

fn write_bars(out: &mut Out, breakdown: &Breakdown) -> Result<()> {
    let root = &breakdown.root;
    let mut rows: Vec<[String; 5]> = Vec::new();
    add_rows(&mut rows, root, root.stored_size.max(1), 0);
    let total = format!("total: {} bytes", root.stored_size);
    rows.push([bytes(root.stored_size), "100.0%".into(), String::new(), bytes(root.size), total]);
    terminal::write_table(out, [">STORED", ">SHARE", "", ">EXPANDED", "NAME"], &rows)?;
    Ok(notes(breakdown).iter().try_for_each(|note| writeln!(out, "\n{}", paint(DOUBTFUL, note)))?)
}

fn add_rows(rows: &mut Vec<[String; 5]>, parent: &Node, total: u64, depth: usize) {
    for mut node in &parent.children {
        let mut name = format!("{}{}", "  ".repeat(depth), node.name);
        // A level with one row would only repeat the figures.
        while let [only] = &node.children[..] {
            name = format!("{name} / {}", only.name);
            node = only;
        }
        let share = node.stored_size as f64 / total as f64;
        let bar = paint(if depth == 0 { ACCENT } else { FAINT }, bar(share));
        rows.push([bytes(node.stored_size), format!("{:.1}%", 100.0 * share), bar, bytes(node.size), name]);
        add_rows(rows, node, total, depth + 1);
    }
}

fn bar(share: f64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share * (8 * BAR_WIDTH) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

fn write_page(path: &Path, record: &Record) -> Result<()> {
    // In `size --html a.so b.so` the user forgot the page's name. Don't overwrite a.so.
    let is_binary = path.is_file() && file::read(path).is_ok_and(|existing| walk::is_understood(&existing));
    ensure!(!is_binary, "will not replace the binary {} with a page", printable_path(path));
    // Escape `<`, so that a name in the data cannot close the `<script>` element.
    let data = serde_json::to_string(record)?.replace('<', "\\u003c");
    let page = PAGE.replacen("/*script*/", SCRIPT, 1).replacen("/*data*/", &data, 1);
    output::replace(path, page.into_bytes())
}
