//! From a file or an archive member to the packaged images in it.
//!
//! The packager, the linker wrapper and the inspector all see inputs through this.

use anyhow::{Context, Result, ensure};

use super::part::Part;
use crate::bytes::Bytes;
use crate::format::bitcode::{Bitcode, Module};
use crate::format::elf::Elf;
use crate::format::package::{self, PackagedImage};
use crate::format::{Format, coff};
use crate::origin::Origin;
use crate::target::{OffloadKind, Target};

/// A packaged image.
#[derive(Clone)]
pub struct Image {
    pub entry: PackagedImage,
    pub kind: OffloadKind,
    pub target: Target,
    /// It lies in a loaded section: it is the result of a device link, and never an input to one.
    pub is_linked: bool,
}

pub(super) fn packaged_images(packages: &Bytes, is_linked: bool) -> Result<Vec<Image>> {
    let describe = |entry: PackagedImage| {
        let text = |key: &[u8]| String::from_utf8_lossy(entry.value(key)).into_owned();
        let target = Target { triple: text(b"triple"), arch: text(b"arch") };
        Image { kind: OffloadKind::from_number(entry.offload_kind), target, is_linked, entry }
    };
    Ok(package::read(packages)?.into_iter().map(describe).collect())
}

/// A host file, parsed far enough to find packages in it.
pub enum Carrier<'a> {
    Package,
    Elf(Elf<'a>),
    Bitcode(Bitcode<'a>, Vec<Module>),
    Coff,
    Other,
}

impl<'a> Carrier<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Carrier<'a>> {
        Ok(match Format::of(data) {
            Format::Package => Carrier::Package,
            Format::Coff => Carrier::Coff,
            Format::Bitcode => {
                let bitcode = Bitcode::parse(data)?;
                let modules = bitcode.modules()?;
                Carrier::Bitcode(bitcode, modules)
            }
            format if format.is_elf() => Carrier::Elf(Elf::parse(data)?),
            _ => Carrier::Other,
        })
    }

    /// `data` is what the carrier was parsed from.
    pub fn into_images(self, data: &Bytes) -> Result<Vec<Image>> {
        let mut images: Vec<Image> = Vec::new();
        let mut add = |packages: Bytes, is_linked: bool| -> Result<()> {
            images.extend(packaged_images(&packages, is_linked)?);
            Ok(())
        };
        match self {
            Carrier::Package => add(data.clone(), false)?,
            Carrier::Elf(elf) => {
                let mut read = elf.reader();
                for section in elf.sections.iter().filter(|section| section.kind == package::SECTION_TYPE) {
                    let contents = read(section).context(package::SECTION)?;
                    add(data.share(contents), section.is_allocated()).context(package::SECTION)?;
                }
            }
            Carrier::Bitcode(_, modules) => {
                for packages in modules.into_iter().flat_map(|module| module.packages) {
                    add(packages.into(), false)?;
                }
            }
            Carrier::Coff => {
                for section in coff::sections_with_prefix(data, package::SECTION)? {
                    add(data.share(section), false)?;
                }
            }
            Carrier::Other => {}
        }
        Ok(images)
    }
}

/// Every packaged image in a file of any kind, with the member that holds it.
pub fn images(file: &Part) -> Result<Vec<(Origin, Image)>> {
    let is_carrier = |format: Format| {
        format.is_elf()
            || matches!(format, Format::Package | Format::Archive | Format::Bitcode | Format::Coff)
    };
    ensure!(
        is_carrier(Format::of(&file.data)),
        "{}: not a package, object, program, archive or bitcode file",
        file.origin
    );
    let mut found = Vec::new();
    for Part { origin, data, .. } in file.members()? {
        let images = Carrier::parse(&data).and_then(|carrier| carrier.into_images(&data));
        found.extend(
            images.with_context(|| origin.to_string())?.into_iter().map(|image| (origin.clone(), image)),
        );
    }
    Ok(found)
}
