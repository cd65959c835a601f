//! `fatlink-pack`: packs device images, and extracts them again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, Parser};

use super::packing::{self, ReleaseOption};
use crate::bytes::Rope;
use crate::format::Format;
use crate::format::archive::{self, NewMember};
use crate::format::package::PackagedImage;
use crate::input::image::{self, DeviceImage};
use crate::input::part::Part;
use crate::input::walk::{self, Scope};
use crate::origin::{name_some, printable_path};
use crate::sys::path::name_part;
use crate::sys::{file, output, report};
use crate::tool::image_spec::ImageSpec;
use crate::tool::llvm_style;

/// Packs device images into an offload package, or extracts them from a file that holds some.
#[derive(Parser)]
#[command(name = "fatlink-pack", version, args_override_self = true, after_help = EXAMPLES)]
pub struct Arguments {
    /// Extract from this package, object, program, archive or bitcode file; - is standard input
    input: Option<PathBuf>,
    /// Pack into this file; - is standard output
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// An image to pack, or a filter and a destination for extracting:
    /// file=PATH,triple=TRIPLE,arch=ARCH,kind=openmp|cuda|hip|sycl,KEY=VALUE
    #[arg(long = "image", value_name = "SPEC")]
    images: Vec<OsString>,
    /// Extract the matches of each --image into the static library that its file= names
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = llvm_style::boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    archive: bool,
    #[command(flatten)]
    release: ReleaseOption,
}

const EXAMPLES: &str = "\
Examples:
  fatlink-pack -o k.pkg --image=file=k.cubin,triple=nvptx64-nvidia-cuda,arch=sm_90,kind=cuda
  fatlink-pack k.o --image=file=k.cubin,arch=sm_90
  fatlink-pack libk.a --image=        # extracts every image";

pub fn run(args: impl Iterator<Item = OsString>) -> Result<u8> {
    let arguments: Arguments = llvm_style::parse(args)?;
    let specs: Vec<ImageSpec> =
        arguments.images.iter().map(|text| ImageSpec::parse(text)).collect::<Result<_>>()?;
    match (&arguments.input, &arguments.output) {
        (Some(input), Some(_)) => {
            bail!(
                "-o packs, but the input {} asks to extract; to extract into a file, use --image=file=PATH",
                printable_path(input)
            )
        }
        (None, None) => bail!("nothing to do: give -o FILE to pack, or an input file to extract from"),
        (None, Some(output)) => {
            ensure!(!arguments.archive, "--archive is for extracting, and -o packs");
            if specs.is_empty() {
                let text = format!("no --image is given, so {} is empty", printable_path(output));
                report::message("fatlink-pack", "warning", text);
            }
            output::deliver([(output, packing::pack(&specs, &arguments.release)?)])?;
        }
        (Some(input), None) => {
            ensure!(
                !specs.is_empty(),
                "nothing to extract from {}: give an --image filter, or --image= for all",
                printable_path(input)
            );
            extract(input, &specs, arguments.archive)?;
        }
    }
    Ok(0)
}

/// A packaged image, and its entry in the package.
type Found<'a> = (&'a DeviceImage, &'a PackagedImage);

fn packaged_images(file: &Part) -> Result<Vec<DeviceImage>> {
    let format = Format::of(&file.data);
    ensure!(
        format.is_elf()
            || matches!(format, Format::Package | Format::Archive | Format::Bitcode | Format::Coff),
        "{}: not a package, object, program, archive or bitcode file",
        file.origin
    );
    let mut images: Vec<DeviceImage> = Vec::new();
    for member in file.members()?.into_iter().map(Arc::new) {
        let found = walk::holders(&member, Scope::Packages).and_then(|holders| image::images_in(&holders));
        images.extend(found.with_context(|| member.origin.to_string())?);
    }
    Ok(images)
}

/// Works out every output before writing any, so that a bad filter leaves no files behind.
fn extract(input: &Path, specs: &[ImageSpec], as_archive: bool) -> Result<()> {
    let images = packaged_images(&Part::new(input, file::read_or_stdin(input)?))?;
    let found: Vec<Found> = images.iter().filter_map(|image| Some((image, image.packaged()?))).collect();
    let name = printable_path(input);
    ensure!(!found.is_empty(), "{name} holds no packaged device image");

    let mut outputs: BTreeMap<PathBuf, Vec<&Found>> = BTreeMap::new();
    let mut routed: BTreeSet<(PathBuf, *const Found)> = BTreeSet::new();
    for spec in specs {
        let matches: Vec<&Found> = found.iter().filter(|found| is_match(spec, found)).collect();
        ensure!(
            !matches.is_empty(),
            "no image in {name} matches {}; it holds {}",
            spec.text,
            describe(&found)
        );
        ensure!(!as_archive || !spec.files.is_empty(), "{}: --archive needs file=PATH", spec.text);
        for (index, &matched) in matches.iter().enumerate() {
            let paths = if spec.files.is_empty() {
                vec![generated_name(input, matched.1, index)]
            } else {
                spec.files.clone()
            };
            for path in paths {
                let images = outputs.entry(path.clone()).or_default();
                images.extend(routed.insert((path, std::ptr::from_ref(matched))).then_some(matched));
            }
        }
    }
    if let Some((path, images)) = outputs.iter().find(|(_, images)| images.len() > 1 && !as_archive) {
        let (count, path, images) = (images.len(), printable_path(path), describe(images.iter().copied()));
        bail!(
            "{count} images would go to {path}: {images}; narrow the filter, leave out file=, or use --archive"
        );
    }

    let contents = |images: &[&Found]| {
        if as_archive { archive::write(&members(images)) } else { Ok(images[0].1.image.clone().into()) }
    };
    let contents: Vec<Rope> = outputs.values().map(|images| contents(images)).collect::<Result<_>>()?;
    output::deliver(outputs.keys().zip(contents))
}

fn is_match(spec: &ImageSpec, (image, entry): &Found) -> bool {
    spec.kind.is_none_or(|kind| kind == image.kind)
        && spec.pairs.iter().all(|(key, value)| entry.value(key) == value)
}

fn describe<'a>(images: impl IntoIterator<Item = &'a Found<'a>>) -> String {
    name_some(images.into_iter().map(|(image, _)| format!("{} {}", image.kind, image.target)))
}

/// Names an extracted image as LLVM does. The triple and arch are sanitised, so the file stays in the current
/// folder.
fn generated_name(input: &Path, entry: &PackagedImage, index: usize) -> PathBuf {
    let mut name: OsString = input.file_stem().unwrap_or_default().into();
    let (triple, arch) = (name_part(entry.value(b"triple")), name_part(entry.value(b"arch")));
    name.push(format!("-{triple}-{arch}.{index}.{}", entry.image_kind.extension()));
    name.into()
}

fn members<'a>(images: &[&Found<'a>]) -> Vec<NewMember<'a>> {
    let member = |&&(image, entry): &&Found<'a>| {
        let origin = image.origin();
        NewMember { origin, name: origin.name().as_os_str().as_bytes(), data: entry.image.clone() }
    };
    images.iter().map(member).collect()
}
