//! `fatlink-embed`: puts packages into a host object, and takes them out.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use clap::Parser;
use object::elf::SHF_EXCLUDE;

use super::export;
use super::packing::{self, ReleaseOption};
use crate::bytes::{Bytes, Rope};
use crate::format::elf::Editor;
use crate::format::{Format, package};
use crate::origin::printable_path;
use crate::sys::file;
use crate::sys::output;
use crate::target::{Family, OffloadKind};
use crate::tool::image_spec::ImageSpec;
use crate::tool::llvm_style;

/// Puts device images into an ELF object, in the section where offload linkers look for them.
#[derive(Parser)]
#[command(name = "fatlink-embed", version, args_override_self = true, after_help = EXAMPLES)]
pub struct Arguments {
    /// The host object, from any compiler; - is standard input
    #[arg(required_unless_present = "export_kernels")]
    object: Option<PathBuf>,
    /// Where to write the result; - is standard output [default: the object itself]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A package that fatlink-pack or LLVM's packager made
    #[arg(long = "package", value_name = "FILE")]
    packages: Vec<PathBuf>,
    /// An image to pack on the way: file=PATH,triple=TRIPLE,arch=ARCH,kind=openmp|cuda|hip
    #[arg(long = "image", value_name = "SPEC")]
    images: Vec<OsString>,
    /// Clang's spelling: a package, or an OpenMP image with its target
    #[arg(long = "fembed-offload-object", value_name = "FILE[,TRIPLE.ARCH]")]
    offload_objects: Vec<OsString>,
    /// Remove the device code that the object holds, before adding any
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    export: export::Arguments,
    #[command(flatten)]
    release: ReleaseOption,
}

const EXAMPLES: &str = "\
Examples:
  fatlink-embed host.o --package k.pkg -o fat.o
  fatlink-embed host.o --image=file=k.cubin,triple=nvptx64-nvidia-cuda,arch=sm_90,kind=cuda -o fat.o
  fatlink-embed fat.o --remove -o host.o
  fatlink-embed --export-kernels --package k.pkg -o kernels.o --header kernels.h";

pub fn run(args: impl Iterator<Item = OsString>) -> Result<u8> {
    let arguments: Arguments = llvm_style::parse(args)?;
    let packages = packages(&arguments)?;
    ensure!(arguments.remove || !packages.is_empty(), "nothing to do: give --package, --image or --remove");
    let Some(path) = &arguments.object else {
        let output =
            arguments.output.as_ref().context("--export-kernels makes a new object; name it with -o")?;
        return export::run(&arguments.export, &packages, output).map(|()| 0);
    };
    let object = file::read_or_stdin(path)?;
    let mut joined = Rope::default();
    for (_, package) in packages {
        joined.append(package);
        joined.align(package::ALIGNMENT);
    }
    let edited = edit(&object, joined, arguments.remove).with_context(|| printable_path(path).to_string())?;
    output::deliver([(arguments.output.as_ref().unwrap_or(path), edited)])?;
    Ok(0)
}

/// Reads or builds the packages to embed. Each comes with the path or option that named it, for messages.
fn packages(arguments: &Arguments) -> Result<Vec<(String, Rope)>> {
    let mut paths: Vec<&Path> = arguments.packages.iter().map(PathBuf::as_path).collect();
    let mut specs: Vec<ImageSpec> =
        arguments.images.iter().map(|text| ImageSpec::parse(text)).collect::<Result<_>>()?;
    for text in &arguments.offload_objects {
        match parse_legacy_spec(text) {
            Some(spec) => specs.push(spec),
            None => paths.push(Path::new(text)),
        }
    }
    let mut packages: Vec<(String, Rope)> = Vec::new();
    for path in paths {
        let (data, name) = (file::read_or_stdin(path)?, printable_path(path));
        ensure!(
            Format::of(&data) == Format::Package,
            "{name} is {} data, not a package; pack it, or use --image",
            Format::of(&data)
        );
        package::read(&data).with_context(|| name.to_string())?;
        packages.push((name.to_string(), data.into()));
    }
    for spec in specs {
        packages.push((spec.text.clone(), packing::pack(&[spec], &arguments.release)?));
    }
    Ok(packages)
}

/// Parses clang's old `FILE,TRIPLE.ARCH` form, which predates packages and was used only for OpenMP.
fn parse_legacy_spec(text: &OsStr) -> Option<ImageSpec> {
    let (path, target) = text.as_bytes().rsplit_once_str(",").filter(|_| !Path::new(text).exists())?;
    let (triple, arch) = target.rsplit_once_str(".").unwrap_or((target, b""));
    Family::of(triple.to_str().ok()?)?;
    Some(ImageSpec {
        text: format!("-fembed-offload-object={}", printable_path(text)),
        files: vec![OsStr::from_bytes(path).into()],
        kind: Some(OffloadKind::OpenMp),
        pairs: [(b"triple".to_vec(), triple.to_vec()), (b"arch".to_vec(), arch.to_vec())].into(),
    })
}

pub fn edit(object: &Bytes, packages: Rope, remove: bool) -> Result<Rope> {
    let format = Format::of(object);
    ensure!(format == Format::Elf, "this is {format} data, and only an ELF host object can be edited");
    let mut editor = Editor::new(object)?;
    // Leave allocated sections alone: their images are already linked and registered.
    let mut existing =
        editor.find(|_, section| section.kind == package::SECTION_TYPE && !section.is_allocated());
    if remove {
        existing.drain(..).for_each(|index| editor.remove(index));
    }
    if !packages.is_empty() {
        let index = existing.pop().unwrap_or_else(|| {
            editor.add(package::SECTION, package::SECTION_TYPE, SHF_EXCLUDE, package::ALIGNMENT)
        });
        let contents = editor.contents_mut(index);
        contents.align(package::ALIGNMENT);
        contents.append(packages);
    }
    editor.finish()
}
