//! `fatlink extract`: writes images out, decompressed, as files of their own.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::terminal::{bytes, count};
use super::{Files, Reading, status};
use crate::format::stored::Method;
use crate::input::image::DeviceImage;
use crate::inspect::decode;
use crate::inspect::filter::Filter;
use crate::origin::{name_some, printable_path};
use crate::sys::output::Prepared;
use crate::sys::path::name_part;
use crate::sys::{output, report};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// The folder to write to, made if needed; - writes the one matching image to standard output
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { files, output, reading, filter } = arguments;
    let inventory = reading.inventory(&files.paths);
    let images = filter.select(&inventory, reading.jobs())?;
    match images[..] {
        [] if !inventory.errors.is_empty() => {}
        [] if inventory.images().next().is_none() => bail!("no device code found"),
        [] => bail!("no image passes the filters"),
        [image] if output == Path::new("-") => {
            output::deliver([(&output, image.read(&mut None).with_context(|| image.to_string())?.into())])?;
        }
        _ if output == Path::new("-") => bail!(
            "standard output takes one image, but {} match: numbers {}; pick one with --image",
            images.len(),
            name_some(images.iter().map(|image| image.number))
        ),
        _ => {
            let folder = printable_path(&output);
            output::make_folder(&output)?;
            let written = decode::each(&images, reading.jobs(), |image, data| {
                let (path, size) = (output.join(file_name(image)), data.len() as u64);
                // Refuse an existing symlink, which could point outside the folder.
                let is_free = path.symlink_metadata().map_or(true, |existing| existing.is_file());
                ensure!(is_free, "{} is in the way, and is not a plain file", printable_path(&path));
                Ok((output::prepare(&path, data)?, size))
            })?;
            let (files, sizes): (Vec<Prepared>, Vec<u64>) = written.into_iter().unzip();
            output::commit(files)?;
            let (number, size) = (count(images.len(), "image"), bytes(sizes.iter().sum()));
            report::line(format!("fatlink: wrote {number} ({size}) to {folder}"));
        }
    }
    Ok(status(&inventory))
}

/// A name such as `libfoo.12.sm_90a.cubin`. The image number, after the first dot, makes it unique.
fn file_name(image: &DeviceImage) -> String {
    let source = name_part(image.origin().name().file_name().unwrap_or_default().as_bytes());
    let stem = source.trim_start_matches(['.', '-']).split('.').next().filter(|stem| !stem.is_empty());
    let arch = name_part(image.target.to_string().as_bytes());
    let opaque = if image.method == Method::Opaque { ".opaque" } else { "" };
    format!("{}.{}.{arch}.{}{opaque}", stem.unwrap_or("image"), image.number, image.format.extension())
}
