//! From a file or an archive member to the containers of device code in it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::part::Part;
use crate::bytes::Bytes;
use crate::format::bitcode::{Bitcode, Module};
use crate::format::bundle::{self, Bundle};
use crate::format::elf::Elf;
use crate::format::embedded::{self, Embedded};
use crate::format::fatbin::{self, Fatbin};
use crate::format::package::{self, PackagedImage};
use crate::format::{Format, coff, ltoir};
use crate::origin::Printable;

/// Programs for Windows cut section names to this length.
const PE_NAME_LENGTH: usize = 8;
/// Each container keeps a copy of its section's name.
const MAX_SECTION_NAME: usize = 4096;

/// Which containers to look for. The others are not parsed, so they cost nothing and may be damaged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// LLVM's packages, linked or not.
    Packages,
    /// Whatever is still waiting for a device link.
    LinkInputs,
    /// All containers in the places where compilers put them, and bare images.
    All,
    /// Also the fat binaries and bundles in host bitcode, which have no offset in the file.
    Registered,
    /// Also containers and images among other data, which takes reading all of it.
    Hidden,
}

pub enum Contents {
    /// All of LLVM's packages in one section or file. They are linked if they lie in a loaded section:
    /// the images are then the result of a device link, and never the input of one.
    Packages {
        images: Vec<PackagedImage>,
        is_linked: bool,
    },
    Fatbin(Fatbin),
    Bundle(Bundle),
    /// One entry of a bundle that is spread over sections.
    BundleSection(bundle::Id),
    /// An image in no container. LTO IR is no input of a link in this form, so its `Format` is unknown.
    Bare(Format),
}

/// A container of images, and where it lies.
pub struct Holder {
    pub part: Arc<Part>,
    pub contents: Contents,
    pub bytes: Bytes,
    /// The name of the host section, and its index if the host file is ELF.
    pub section: Option<(Vec<u8>, Option<usize>)>,
    /// It lies where no runtime looks for it, and only a search found it.
    pub is_hidden: bool,
}

impl Holder {
    pub fn kind(&self) -> &'static str {
        match self.contents {
            Contents::Packages { .. } => "package",
            Contents::Fatbin(_) => "fatbin",
            Contents::Bundle(_) | Contents::BundleSection(_) => "bundle",
            Contents::Bare(_) => "none",
        }
    }

    pub fn section_name(&self) -> Option<&[u8]> {
        self.section.as_ref().map(|(name, _)| &name[..])
    }

    pub fn is_in_section(&self, name: &str) -> bool {
        self.section_name() == Some(name.as_bytes())
    }

    /// Where the container starts in its part. `None` in bitcode, where packages are not byte-aligned.
    pub fn offset(&self) -> Option<u64> {
        let offset = self.bytes.as_ptr().addr().checked_sub(self.part.data.as_ptr().addr())?;
        (offset < self.part.data.len()).then_some(offset as u64)
    }
}

/// A file, parsed far enough to find its sections.
pub enum Carrier<'a> {
    Elf(Elf<'a>),
    Bitcode(Bitcode<'a>, Vec<Module>),
    Other,
}

impl<'a> Carrier<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Carrier<'a>> {
        Ok(match Format::of(data) {
            Format::Bitcode => {
                let bitcode = Bitcode::parse(data)?;
                let modules = bitcode.modules()?;
                Carrier::Bitcode(bitcode, modules)
            }
            Format::Elf => Carrier::Elf(Elf::parse(data)?),
            _ => Carrier::Other,
        })
    }

    /// The containers in `part`, which the carrier was parsed from. Only their headers are read.
    pub fn into_holders(self, part: &Arc<Part>, scope: Scope) -> Result<Vec<Arc<Holder>>> {
        let mut walk = Walk { part, scope, found: Vec::new() };
        let has_sections = matches!(&self, Carrier::Elf(elf) if !elf.sections.is_empty());
        match self {
            Carrier::Elf(elf) => walk.elf(&elf)?,
            Carrier::Bitcode(bitcode, modules) => walk.bitcode(&bitcode, modules)?,
            Carrier::Other => walk.other()?,
        }
        if walk.found.is_empty() && !has_sections {
            walk.read(Reader::Search, || Ok(part.data.clone()), None)?;
        }
        Ok(walk.found)
    }
}

pub fn holders(part: &Arc<Part>, scope: Scope) -> Result<Vec<Arc<Holder>>> {
    Carrier::parse(&part.data)?.into_holders(part, scope)
}

/// Whether the walk knows where a file of this kind keeps device code.
pub fn is_understood(data: &[u8]) -> bool {
    Format::of(data) != Format::Unknown || bundle::starts(data) || ltoir::starts(data)
}

/// How the contents of a section or a file are read.
#[derive(Clone, Copy)]
enum Reader {
    Packages { is_linked: bool },
    Fatbins { is_linked: bool },
    Bundles,
    BundleSection,
    Bare(Format),
    Search,
}

const UNLINKED_PACKAGES: Reader = Reader::Packages { is_linked: false };

const VENDOR_SECTIONS: [(&str, Reader); 3] = [
    (fatbin::SECTION, Reader::Fatbins { is_linked: true }),
    (fatbin::RELOCATABLE_SECTION, Reader::Fatbins { is_linked: false }),
    (bundle::SECTION, Reader::Bundles),
];

impl Scope {
    fn covers(self, reader: Reader) -> bool {
        match reader {
            Reader::Packages { is_linked } => !is_linked || self != Scope::LinkInputs,
            Reader::Fatbins { is_linked: false } | Reader::BundleSection => self != Scope::Packages,
            Reader::Fatbins { .. } | Reader::Bundles | Reader::Bare(_) => {
                matches!(self, Scope::All | Scope::Registered | Scope::Hidden)
            }
            Reader::Search => self == Scope::Hidden,
        }
    }
}

struct Walk<'a> {
    part: &'a Arc<Part>,
    scope: Scope,
    found: Vec<Arc<Holder>>,
}

impl Walk<'_> {
    fn elf(&mut self, elf: &Elf) -> Result<()> {
        ensure!(
            !elf.sections.is_empty() || self.scope != Scope::All,
            "it has no section table, so only --hidden can look for device code"
        );
        // Objects can have a million sections, so get a section's whole name only if it is of interest.
        let (data, mut contents, mut name_of) = (&self.part.data, elf.reader(), elf.name_reader());
        for (index, section) in elf.sections.iter().enumerate() {
            let reader = if section.kind == package::SECTION_TYPE {
                Reader::Packages { is_linked: section.is_allocated() }
            } else if elf.name_starts_with(section, bundle::MAGIC) {
                Reader::BundleSection
            } else {
                let vendors = VENDOR_SECTIONS.into_iter().find(|(name, _)| elf.is_named(section, name));
                vendors.map_or(Reader::Search, |(_, reader)| reader)
            };
            if self.scope.covers(reader) {
                let bytes = || Ok(data.share(contents(section)?));
                let name = name_of(section)?;
                ensure!(
                    name.len() <= MAX_SECTION_NAME || matches!(reader, Reader::Search),
                    "section {index} holds device code and has a name of {} bytes; the limit is {MAX_SECTION_NAME}",
                    name.len()
                );
                self.read(reader, bytes, Some((name, Some(index))))?;
            }
        }
        Ok(())
    }

    fn bitcode(&mut self, bitcode: &Bitcode, modules: Vec<Module>) -> Result<()> {
        for (name, reader) in VENDOR_SECTIONS {
            if !modules.iter().any(|module| module.has_section(name)) {
                continue;
            }
            ensure!(
                !matches!(self.scope, Scope::All | Scope::Hidden),
                "cannot read a fat binary inside host bitcode; inspect the linked file instead"
            );
            if self.scope == Scope::Registered {
                for data in bitcode.variables_in(name)? {
                    self.read(reader, || Ok(data.into()), Some((name.as_bytes(), None)))?;
                }
            }
        }
        for module in modules {
            for packages in module.packages {
                self.read(
                    UNLINKED_PACKAGES,
                    || Ok(packages.into()),
                    Some((package::SECTION.as_bytes(), None)),
                )?;
            }
        }
        Ok(())
    }

    fn coff(&mut self) -> Result<()> {
        let data = &self.part.data;
        for (name, reader) in [(package::SECTION, UNLINKED_PACKAGES)].into_iter().chain(VENDOR_SECTIONS) {
            for section in coff::sections_with_prefix(data, &name[..PE_NAME_LENGTH])? {
                // Other sections of LLVM's have the same name once it is cut.
                if !matches!(reader, Reader::Packages { .. }) || section.starts_with(&package::MAGIC) {
                    self.read(reader, || Ok(data.share(section)), Some((name.as_bytes(), None)))?;
                }
            }
        }
        Ok(())
    }

    fn other(&mut self) -> Result<()> {
        let data = &self.part.data;
        let reader = match Format::of(data) {
            Format::Coff => return self.coff(),
            Format::Package => UNLINKED_PACKAGES,
            Format::Fatbin => Reader::Fatbins { is_linked: true },
            Format::Unknown if bundle::starts(data) => Reader::Bundles,
            Format::Unknown if ltoir::starts(data) => Reader::Bare(Format::Unknown),
            format @ (Format::Cubin | Format::AmdCodeObject | Format::Ptx | Format::Spirv) => {
                Reader::Bare(format)
            }
            _ => return Ok(()),
        };
        self.read(reader, || Ok(data.clone()), None)
    }

    fn read(
        &mut self,
        reader: Reader,
        data: impl FnOnce() -> Result<Bytes>,
        section: Option<(&[u8], Option<usize>)>,
    ) -> Result<()> {
        if !self.scope.covers(reader) {
            return Ok(());
        }
        let name = section.map(|(name, _)| name);
        let found = data().and_then(|data| reader.parse(data, name.unwrap_or_default()));
        let found = match name {
            Some(name) => found.with_context(|| Printable(name).to_string())?,
            None => found?,
        };
        self.found.extend(found.into_iter().map(|(bytes, contents)| {
            Arc::new(Holder {
                part: Arc::clone(self.part),
                contents,
                bytes,
                section: section.map(|(name, index)| (name.to_vec(), index)),
                is_hidden: matches!(reader, Reader::Search),
            })
        }));
        Ok(())
    }
}

impl Reader {
    /// Each container in `data`, with its own bytes.
    fn parse(self, data: Bytes, section_name: &[u8]) -> Result<Vec<(Bytes, Contents)>> {
        let of_fatbin = |fatbin: Fatbin| (fatbin.bytes.clone(), Contents::Fatbin(fatbin));
        let of_bundle = |bundle: Bundle| (bundle.bytes.clone(), Contents::Bundle(bundle));
        Ok(match self {
            Reader::Packages { is_linked } => {
                vec![(data.clone(), Contents::Packages { images: package::read(&data)?, is_linked })]
            }
            Reader::Fatbins { .. } => fatbin::read(&data)?.into_iter().map(of_fatbin).collect(),
            Reader::Bundles => bundle::read(&data)?.into_iter().map(of_bundle).collect(),
            Reader::BundleSection => Vec::from_iter(
                bundle::Id::of_section(section_name).map(|id| (data, Contents::BundleSection(id))),
            ),
            Reader::Bare(format) => vec![(data, Contents::Bare(format))],
            Reader::Search => Vec::from_iter(embedded::search(&data).into_iter().map(|found| match found {
                (_, Embedded::Fatbin(fatbin)) => of_fatbin(fatbin),
                (_, Embedded::Bundle(bundle)) => of_bundle(bundle),
                (bytes, Embedded::Bare(format)) => (bytes, Contents::Bare(format)),
            })),
        })
    }
}
