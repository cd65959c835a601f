//! From a member to every container of device code in it, the vendors' included.

use anyhow::{Context, Result, ensure};

use super::carrier::{Carrier, Image, packaged_images};
use crate::bytes::Bytes;
use crate::format::bundle::{self, Bundle};
use crate::format::elf::Elf;
use crate::format::{Format, coff, fatbin, package};
use crate::origin::Printable;

/// Programs for Windows cut section names to this length.
const PE_NAME_LENGTH: usize = 8;

pub enum Contents {
    /// All of LLVM's packages in one section or file.
    Packages(Vec<Image>),
    Fatbin(fatbin::Fatbin),
    Bundle(Bundle),
    /// One entry of a bundle that is spread over sections.
    BundleSection(bundle::Id),
    /// An image in no container.
    Bare(Format),
}

pub struct Container {
    pub contents: Contents,
    pub bytes: Bytes,
    /// The name of the host section, and its index if the host is ELF.
    pub section: Option<(Vec<u8>, Option<usize>)>,
    /// It lies where no runtime looks for it, and only a search found it.
    pub is_hidden: bool,
}

/// How the contents of a section or a file are read.
#[derive(Clone, Copy)]
enum Reader {
    Packages { is_linked: bool },
    Fatbins,
    Bundles,
    Search,
}

impl Reader {
    fn read(self, data: Bytes, section: Option<(&[u8], Option<usize>)>) -> Result<Vec<Container>> {
        let of_fatbin = |fatbin: fatbin::Fatbin| (fatbin.bytes.clone(), Contents::Fatbin(fatbin));
        let of_bundle = |bundle: Bundle| (bundle.bytes.clone(), Contents::Bundle(bundle));
        let found = || -> Result<Vec<(Bytes, Contents)>> {
            Ok(match self {
                Reader::Packages { is_linked } => {
                    vec![(data.clone(), Contents::Packages(packaged_images(&data, is_linked)?))]
                }
                Reader::Fatbins => fatbin::read(&data)?.into_iter().map(of_fatbin).collect(),
                Reader::Bundles => bundle::read(&data)?.into_iter().map(of_bundle).collect(),
                Reader::Search => fatbin::search(&data).into_iter().map(of_fatbin).collect(),
            })
        };
        let found = match section {
            Some((name, _)) => found().with_context(|| Printable(name).to_string())?,
            None => found()?,
        };
        let place = |(bytes, contents): (Bytes, Contents)| Container {
            contents,
            bytes,
            section: section.map(|(name, index)| (name.to_vec(), index)),
            is_hidden: matches!(self, Reader::Search),
        };
        Ok(found.into_iter().map(place).collect())
    }
}

/// Whether [`read`] knows where a file of this kind keeps device code.
pub fn is_understood(data: &[u8]) -> bool {
    Format::of(data) != Format::Unknown || bundle::starts(data)
}

/// Reads headers and nothing else, unless `search` asks to look through all other data too.
pub fn read(data: &Bytes, search: bool) -> Result<Vec<Container>> {
    let format = Format::of(data);
    match format {
        Format::Fatbin => return Reader::Fatbins.read(data.clone(), None),
        Format::Unknown if bundle::starts(data) => return Reader::Bundles.read(data.clone(), None),
        Format::Cubin | Format::AmdCodeObject | Format::Ptx | Format::Spirv => {
            let contents = Contents::Bare(format);
            return Ok(vec![Container { contents, bytes: data.clone(), section: None, is_hidden: false }]);
        }
        _ => {}
    }
    let unlinked = Reader::Packages { is_linked: false };
    let mut found: Vec<Container> = Vec::new();
    match Carrier::parse(data)? {
        Carrier::Package => return unlinked.read(data.clone(), None),
        Carrier::Elf(elf) if !elf.sections.is_empty() => return in_sections(data, &elf, search),
        Carrier::Bitcode(_, modules) => {
            for module in modules {
                let is_loadable = |name: &Vec<u8>| vendor_reader(name).is_some();
                ensure!(
                    !module.section_names.iter().any(is_loadable),
                    "cannot read a fat binary inside host bitcode; inspect the linked file instead"
                );
                for packages in module.packages {
                    found.extend(unlinked.read(packages.into(), Some((package::SECTION.as_bytes(), None)))?);
                }
            }
        }
        Carrier::Coff => {
            for (name, reader) in [(package::SECTION, unlinked)].into_iter().chain(VENDOR_SECTIONS) {
                for section in coff::sections_with_prefix(data, &name[..PE_NAME_LENGTH])? {
                    if !matches!(reader, Reader::Packages { .. }) || section.starts_with(&package::MAGIC) {
                        found.extend(reader.read(data.share(section), Some((name.as_bytes(), None)))?);
                    }
                }
            }
        }
        Carrier::Elf(_) => {
            ensure!(search, "it has no section table, so only --hidden can look for device code")
        }
        Carrier::Other => {}
    }
    if search && found.is_empty() { Reader::Search.read(data.clone(), None) } else { Ok(found) }
}

const VENDOR_SECTIONS: [(&str, Reader); 3] = [
    (fatbin::SECTION, Reader::Fatbins),
    (fatbin::RELOCATABLE_SECTION, Reader::Fatbins),
    (bundle::SECTION, Reader::Bundles),
];

fn vendor_reader(section: &[u8]) -> Option<Reader> {
    VENDOR_SECTIONS.into_iter().find(|(name, _)| name.as_bytes() == section).map(|(_, reader)| reader)
}

fn in_sections(data: &Bytes, elf: &Elf, search: bool) -> Result<Vec<Container>> {
    let mut found: Vec<Container> = Vec::new();
    let mut read = elf.reader();
    for (index, (name, section)) in elf.named_sections()?.into_iter().enumerate() {
        let mut contents =
            || read(section).map(|bytes| data.share(bytes)).with_context(|| Printable(name).to_string());
        if let Some(id) = bundle::Id::of_section(name) {
            let section = Some((name.to_vec(), Some(index)));
            found.push(Container {
                contents: Contents::BundleSection(id),
                bytes: contents()?,
                section,
                is_hidden: false,
            });
            continue;
        }
        let reader = match section.kind {
            package::SECTION_TYPE => Some(Reader::Packages { is_linked: section.is_allocated() }),
            _ => vendor_reader(name).or(search.then_some(Reader::Search)),
        };
        if let Some(reader) = reader {
            found.extend(reader.read(contents()?, Some((name, Some(index))))?);
        }
    }
    Ok(found)
}
