//! From a file to its members, and from a member to the packaged images in it.
//!
//! The packager, the linker wrapper and the inspector all see inputs through this.

mod containers;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::bytes::Bytes;
use crate::format::archive::{self, Member};
use crate::format::bitcode::{Bitcode, Module};
use crate::format::elf::Elf;
use crate::format::package::{self, Entry};
use crate::format::{Format, coff};
use crate::origin::Origin;
use crate::sys::file;
use crate::target::{OffloadKind, Target};
pub use containers::{Container, Contents, containers, is_understood};

const MAX_ARCHIVE_DEPTH: usize = 16;

/// A file or an archive member.
#[derive(Clone)]
pub struct Part {
    pub origin: Origin,
    pub data: Bytes,
    /// Where the bytes are, if a thin archive led out of the file that `origin` names.
    pub own_file: Option<Arc<Path>>,
}

impl Part {
    pub fn new(path: &Path, data: Bytes) -> Part {
        Part { origin: Origin::file(path), data, own_file: None }
    }

    pub fn open(path: &Path) -> Result<Part> {
        Ok(Part::new(path, file::read(path)?))
    }

    fn stored_member(&self, name: &[u8], data: &[u8]) -> Part {
        Part {
            origin: self.origin.member(name),
            data: self.data.share(data),
            own_file: self.own_file.clone(),
        }
    }

    /// The members of an archive, through thin and nested archives; anything else is its own.
    pub fn members(&self) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        self.flatten(&mut parts)?;
        Ok(parts)
    }

    fn flatten(&self, parts: &mut Vec<Part>) -> Result<()> {
        if Format::of(&self.data) != Format::Archive {
            parts.push(self.clone());
            return Ok(());
        }
        let Part { origin, data, own_file } = self;
        ensure!(
            origin.members.len() < MAX_ARCHIVE_DEPTH,
            "{origin}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep"
        );
        let open = |name: &[u8]| -> Result<Part> {
            let path = own_file.as_ref().unwrap_or(&origin.file).with_file_name(OsStr::from_bytes(name));
            let origin = origin.member(name);
            let data = file::read(&path).with_context(|| origin.to_string())?;
            Ok(Part { origin, data, own_file: Some(path.into()) })
        };
        // The members of one inner archive follow one another.
        let mut inner: Option<(&[u8], Part)> = None;
        for member in archive::members(data).with_context(|| origin.to_string())? {
            match member {
                Member::Stored { name, data } => self.stored_member(name, data).flatten(parts)?,
                Member::File { path } => open(path)?.flatten(parts)?,
                Member::InArchive { path, offset } => {
                    let holder = match inner.take() {
                        Some((opened, holder)) if opened == path => holder,
                        _ => open(path)?,
                    };
                    let (name, stored) = archive::member_at(&holder.data, offset)
                        .with_context(|| holder.origin.to_string())?;
                    parts.push(holder.stored_member(name, stored));
                    inner = Some((path, holder));
                }
            }
        }
        Ok(())
    }
}

/// A packaged image.
#[derive(Clone)]
pub struct Image {
    pub entry: Entry,
    pub kind: OffloadKind,
    pub target: Target,
    /// It lies in a loaded section: it is the result of a device link, and never an input to one.
    pub is_linked: bool,
}

fn packaged_images(packages: &Bytes, is_linked: bool) -> Result<Vec<Image>> {
    let describe = |entry: Entry| {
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
                for section in elf.sections.iter().filter(|section| section.kind == package::SECTION_TYPE) {
                    let contents = elf.contents(section).context(package::SECTION)?;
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
