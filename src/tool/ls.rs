//! `fatlink ls`: a table of the images in files.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use tabwriter::TabWriter;

use crate::format::Format;
use crate::input::walk::{self, Part};
use crate::origin::Printable;
use crate::sys::{file, report};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let mut table = TabWriter::new(io::stdout().lock());
    let mut code: u8 = 0;
    writeln!(table, "FILE\tKIND\tTRIPLE\tARCH\tFORMAT\tSIZE")?;
    for path in &arguments.files {
        let images = file::read_or_stdin(path).and_then(|data| walk::images(&Part::new(path, data)));
        for (origin, image) in images.unwrap_or_else(|error| {
            report::message("fatlink", "error", format_args!("{error:#}"));
            code = 1;
            Vec::new()
        }) {
            let [triple, arch] = [&b"triple"[..], b"arch"].map(|key| Printable(image.entry.value(key)));
            let data = &image.entry.image;
            writeln!(
                table,
                "{origin}\t{}\t{triple}\t{arch}\t{}\t{}",
                image.kind,
                Format::of(data),
                data.len()
            )?;
        }
    }
    table.flush()?;
    Ok(code)
}
