//! `fatlink ls`: lists the images in files, or the kernels in those images.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use serde::Serialize;

use super::terminal::{self, FAINT, HEADING, Out, bytes, count, figure, json_text, paint};
use super::{Files, Reading, status};
use crate::format::demangle::demangle;
use crate::format::kernel::Kernel;
use crate::format::stored::Method;
use crate::input::image::DeviceImage;
use crate::inspect::decode;
use crate::inspect::filter::Filter;
use crate::inspect::inventory::Inventory;
use crate::origin::Printable;
use crate::sys::report;
use crate::target::Sm;

const SUMMARISE_ABOVE: usize = 1000;
/// Kernels are printed in batches of this many images, to limit the memory that their names take.
const IMAGES_PER_BATCH: usize = 512;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// List each image's kernels, with their registers, shared memory and stack
    #[arg(short, long)]
    kernels: bool,
    /// Print an array with one object for each image
    #[arg(long)]
    json: bool,
    /// List every image, even when there are more than 1,000
    #[arg(short, long)]
    all: bool,
    /// Print one row for each file, GPU and format, however few images there are
    #[arg(short, long, conflicts_with_all = ["all", "json", "kernels"])]
    summary: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let inventory = arguments.reading.inventory(&arguments.files.paths);
    let images = arguments.filter.select(&inventory, arguments.reading.jobs())?;
    let mut out = terminal::stdout();
    if arguments.json {
        write_json(&mut out, &images, &arguments)?;
    } else if images.is_empty() {
        if inventory.images().next().is_some() {
            report::line("fatlink: no image passes the filters");
        } else if inventory.errors.is_empty() {
            report::line("fatlink: no device code found");
        }
    } else if arguments.kernels {
        write_kernels(&mut out, &images, &arguments)?;
    } else if arguments.summary || (images.len() > SUMMARISE_ABOVE && !arguments.all) {
        write_summary(&mut out, &inventory, &images)?;
    } else {
        write_images(&mut out, &images)?;
    }
    out.flush()?;
    Ok(status(&inventory))
}

fn write_images(out: &mut Out, images: &[&DeviceImage]) -> io::Result<()> {
    let row = |image: &&DeviceImage| {
        [
            image.origin().to_string(),
            image.kind.to_string(),
            image.target.to_string(),
            image.format.to_string(),
            image.size.to_string(),
            image.stored_size.to_string(),
            image.number.to_string(),
            notes(image),
        ]
    };
    let rows: Vec<[String; 8]> = images.iter().map(row).collect();
    terminal::write_table(
        out,
        ["FILE", "KIND", "ARCH", "FORMAT", ">SIZE", ">STORED", ">IMAGE", "NOTES"],
        &rows,
    )
}

fn notes(image: &DeviceImage) -> String {
    let mut notes: Vec<String> = Vec::new();
    if image.method != Method::Plain {
        notes.push(image.method.name().to_owned());
    }
    if image.is_relocatable {
        notes.push(if image.is_leftover() { "leftover" } else { "relocatable" }.to_owned());
    }
    if image.holder.is_hidden {
        notes.push(format!("hidden={}", Printable(image.holder.section_name().unwrap_or(b"data"))));
    }
    let properties = image.properties().into_iter();
    notes.extend(properties.map(|(key, value)| format!("{}={}", Printable(key), Printable(value))));
    notes.join(" ")
}

fn write_summary(out: &mut Out, inventory: &Inventory, images: &[&DeviceImage]) -> io::Result<()> {
    let total = |images: &[&DeviceImage], size: fn(&DeviceImage) -> u64| {
        bytes(images.iter().map(|image| size(image)).fold(0, u64::saturating_add))
    };
    let sizes = |images: &[&DeviceImage]| {
        [total(images, |image| image.size), total(images, |image| image.stored_size)]
    };
    let mut rows: Vec<[String; 7]> = Vec::new();
    let (mut rest, mut last_number): (&[&DeviceImage], usize) = (images, 0);
    for file in &inventory.files {
        last_number += file.members.iter().map(|member| member.images.len()).sum::<usize>();
        let in_file;
        (in_file, rest) = rest.split_at(rest.partition_point(|image| image.number <= last_number));
        let mut groups: BTreeMap<_, Vec<&DeviceImage>> = BTreeMap::new();
        for &image in in_file {
            let generation = Sm::parse(&image.target.arch).map(|sm| sm.number);
            groups
                .entry((image.kind, generation, &image.target, image.format.to_string()))
                .or_default()
                .push(image);
        }
        for ((kind, _, target, format), group) in groups {
            let file = file.part.origin.to_string();
            let [size, stored] = sizes(&group);
            rows.push([
                file,
                kind.to_string(),
                target.to_string(),
                format,
                group.len().to_string(),
                size,
                stored,
            ]);
        }
    }
    terminal::write_table(out, ["FILE", "KIND", "ARCH", "FORMAT", ">IMAGES", ">SIZE", ">STORED"], &rows)?;
    let [size, stored] = sizes(images);
    let total = format!("{}, {size}, stored in {stored}; --all lists each", count(images.len(), "image"));
    writeln!(out, "{}", paint(FAINT, total))
}

/// Renders each image's kernels on the thread that decoded it, then calls `write` in image order.
fn for_each_with_kernels<T: Send + Sync>(
    images: &[&DeviceImage],
    arguments: &Arguments,
    render: impl Fn(Vec<Kernel>) -> T + Sync,
    mut write: impl FnMut(&DeviceImage, T) -> io::Result<()>,
) -> Result<()> {
    for batch in images.chunks(IMAGES_PER_BATCH) {
        let rendered = decode::each(batch, arguments.reading.jobs(), |image, data| {
            Ok(render(arguments.filter.kernels(image, &data)?))
        })?;
        batch.iter().zip(rendered).try_for_each(|(image, kernels)| write(image, kernels))?;
    }
    Ok(())
}

fn write_kernels(out: &mut Out, images: &[&DeviceImage], arguments: &Arguments) -> Result<()> {
    let row = |[registers, scalar, shared, stack, code]: [&str; 5], name: &str| {
        format!("{registers:>6} {scalar:>6} {shared:>7} {stack:>7} {code:>9}  {name}")
    };
    writeln!(out, "{}", paint(HEADING, row(["REGS", "SREGS", "SHARED", "STACK", "CODE"], "KERNEL")))?;
    let line = |kernel: Kernel| {
        let figures =
            [kernel.registers, kernel.scalar_registers, kernel.shared, kernel.stack, kernel.code_size];
        row(figures.map(figure).each_ref().map(String::as_str), &demangle(&kernel.name)) + "\n"
    };
    let render = |kernels: Vec<Kernel>| -> String { kernels.into_iter().map(line).collect() };
    for_each_with_kernels(images, arguments, render, |image, lines| {
        write!(out, "{}\n{lines}", paint(terminal::ACCENT, image))
    })
}

#[derive(Serialize)]
pub struct KernelRecord {
    name: String,
    demangled: String,
    code_size: Option<u64>,
    registers: Option<u64>,
    scalar_registers: Option<u64>,
    shared: Option<u64>,
    stack: Option<u64>,
}

impl KernelRecord {
    pub fn of(kernel: &Kernel) -> KernelRecord {
        let &Kernel { ref name, code_size, registers, scalar_registers, shared, stack } = kernel;
        let (name, demangled) = (json_text(name), demangle(name));
        KernelRecord { name, demangled, code_size, registers, scalar_registers, shared, stack }
    }
}

#[derive(Serialize)]
struct ImageRecord<'a> {
    image: usize,
    file: String,
    member: Option<String>,
    section: Option<String>,
    container: &'static str,
    container_offset: Option<u64>,
    kind: String,
    triple: &'a str,
    arch: &'a str,
    format: String,
    size: u64,
    stored_size: u64,
    compression: &'static str,
    relocatable: bool,
    hidden: bool,
    properties: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernels: Option<Vec<KernelRecord>>,
}

impl ImageRecord<'_> {
    fn of(image: &DeviceImage, kernels: Option<Vec<KernelRecord>>) -> ImageRecord<'_> {
        let origin = image.origin();
        ImageRecord {
            image: image.number,
            file: json_text(origin.file.as_os_str().as_bytes()),
            member: (!origin.members.is_empty()).then(|| json_text(&origin.members.join(&b'/'))),
            section: image.holder.section_name().map(json_text),
            container: image.holder.kind(),
            container_offset: image.holder.offset(),
            kind: image.kind.to_string(),
            triple: &image.target.triple,
            arch: &image.target.arch,
            format: image.format.to_string(),
            size: image.size,
            stored_size: image.stored_size,
            compression: image.method.name(),
            relocatable: image.is_relocatable,
            hidden: image.holder.is_hidden,
            properties: image
                .properties()
                .into_iter()
                .map(|(key, value)| (json_text(key), json_text(value)))
                .collect(),
            kernels,
        }
    }
}

fn write_json(out: &mut Out, images: &[&DeviceImage], arguments: &Arguments) -> Result<()> {
    let mut separator: &str = "[";
    let mut write = |image: &DeviceImage, kernels: Option<Vec<KernelRecord>>| {
        out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
        terminal::write_json(out, &ImageRecord::of(image, kernels))
    };
    if arguments.kernels {
        let render = |kernels: Vec<Kernel>| Some(kernels.iter().map(KernelRecord::of).collect());
        for_each_with_kernels(images, arguments, render, write)?;
    } else {
        images.iter().try_for_each(|image| write(image, None))?;
    }
    Ok(writeln!(out, "{}", if images.is_empty() { "[]" } else { "]" })?)
}
