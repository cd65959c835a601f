//! One model for the images of every kind of container, filled from headers alone.

use std::fmt::{self, Display};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::bytes::Bytes;
use crate::format::bundle::Bundle;
use crate::format::fatbin::{self, Kind};
use crate::format::package::ImageKind;
use crate::format::stored::Method;
use crate::format::{Format, amdgpu, bundle, cubin, elf, ptx};
use crate::input::carrier;
use crate::input::containers::{Container, Contents};
use crate::input::part::Part;
use crate::origin::{Origin, Printable};
use crate::target::{Form, OffloadKind, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageFormat {
    Known(Format),
    /// NVIDIA's input to link-time optimisation.
    LtoIr,
    TileIr,
    /// A kind that the container gives a number and we have no name for.
    Numbered(u16),
}

impl ImageFormat {
    pub const NAMES: [&str; 14] = [
        "cubin", "ptx", "hsaco", "bitcode", "ltoir", "tileir", "spirv", "elf", "coff", "fatbin", "package",
        "archive", "unknown", "kind-N",
    ];

    fn of_fatbin_entry(kind: Kind) -> ImageFormat {
        match kind {
            Kind::CUBIN => Self::Known(Format::Cubin),
            Kind::PTX | Kind::RELOCATABLE_PTX => Self::Known(Format::Ptx),
            Kind::LTO_IR => Self::LtoIr,
            Kind::TILE_IR => Self::TileIr,
            Kind(number) => Self::Numbered(number),
        }
    }

    fn of_packaged(kind: ImageKind, image: &[u8]) -> ImageFormat {
        match Format::of(image) {
            Format::Unknown if kind != ImageKind::NONE && kind.extension().is_empty() => {
                Self::Numbered(kind.0)
            }
            format => Self::Known(format),
        }
    }

    pub fn extension(self) -> String {
        match self {
            Self::Known(Format::Bitcode) => "bc".into(),
            Self::Known(Format::Spirv) => "spv".into(),
            Self::Known(Format::Unknown) => "bin".into(),
            other => other.to_string(),
        }
    }
}

impl Display for ImageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(format) => format.fmt(f),
            Self::LtoIr => f.write_str("ltoir"),
            Self::TileIr => f.write_str("tileir"),
            Self::Numbered(number) => write!(f, "kind-{number}"),
        }
    }
}

/// A container, with the file or member that it is in.
pub struct Holder {
    pub part: Arc<Part>,
    pub container: Container,
}

impl Holder {
    pub fn kind(&self) -> &'static str {
        match self.container.contents {
            Contents::Packages(_) => "package",
            Contents::Fatbin(_) => "fatbin",
            Contents::Bundle(_) | Contents::BundleSection(_) => "bundle",
            Contents::Bare(_) => "none",
        }
    }

    pub fn section(&self) -> Option<&[u8]> {
        self.container.section.as_ref().map(|(name, _)| &name[..])
    }

    /// Where the container starts in its member. Bitcode keeps packages at no whole byte.
    pub fn offset(&self) -> Option<u64> {
        let offset = self.container.bytes.as_ptr().addr().checked_sub(self.part.data.as_ptr().addr())?;
        (offset < self.part.data.len()).then_some(offset as u64)
    }

    fn is_in_section(&self, name: &str) -> bool {
        self.section() == Some(name.as_bytes())
    }
}

pub struct Image {
    pub holder: Arc<Holder>,
    /// Which entry of the container it is.
    pub slot: usize,
    /// Counts from 1 through all inputs, whatever the filters.
    pub number: usize,
    pub kind: OffloadKind,
    pub target: Target,
    pub format: ImageFormat,
    pub method: Method,
    pub size: u64,
    /// The entries of a compressed bundle share its size in proportion to their own.
    pub stored_size: u64,
    /// It is input to a device link, and no runtime loads it as it is.
    pub is_relocatable: bool,
}

impl Image {
    pub fn all_in(holder: &Arc<Holder>) -> Result<Vec<Image>> {
        let bytes = &holder.container.bytes;
        let plain = |slot: usize, kind: OffloadKind, target: Target, data: &[u8]| Image {
            holder: Arc::clone(holder),
            slot,
            number: 0,
            kind,
            target,
            format: ImageFormat::Known(Format::Unknown),
            method: Method::Plain,
            size: data.len() as u64,
            stored_size: data.len() as u64,
            is_relocatable: false,
        };
        let packaged = |(slot, image): (usize, &carrier::Image)| Image {
            format: ImageFormat::of_packaged(image.entry.image_kind, &image.entry.image),
            is_relocatable: !image.is_linked,
            ..plain(slot, image.kind, image.target.clone(), &image.entry.image)
        };
        let in_fatbin = |(slot, entry): (usize, &fatbin::FatbinEntry)| Image {
            format: ImageFormat::of_fatbin_entry(entry.kind),
            method: entry.payload.method,
            size: entry.image_size(),
            is_relocatable: holder.is_in_section(fatbin::RELOCATABLE_SECTION),
            ..plain(slot, OffloadKind::Cuda, target(cubin::TRIPLE, entry.sm), &entry.payload.bytes)
        };
        Ok(match &holder.container.contents {
            Contents::Packages(images) => images.iter().enumerate().map(packaged).collect(),
            Contents::Fatbin(container) => container.entries.iter().enumerate().map(in_fatbin).collect(),
            Contents::Bundle(bundle) => Self::in_bundle(holder, bundle)?,
            Contents::BundleSection(id) => Vec::from_iter(id.kind.map(|kind| Image {
                format: ImageFormat::Known(Format::of(bytes)),
                is_relocatable: true,
                ..plain(0, kind, id.target.clone(), bytes)
            })),
            Contents::Bare(format) => vec![Image {
                format: ImageFormat::Known(*format),
                is_relocatable: format.is_elf() && !elf::is_linked(bytes),
                ..plain(0, OffloadKind::None, target_of_bare(*format, bytes)?, bytes)
            }],
        })
    }

    fn in_bundle(holder: &Arc<Holder>, bundle: &Bundle) -> Result<Vec<Image>> {
        let contents = &bundle.contents;
        let mut images: Vec<Image> = Vec::new();
        for (slot, (entry, format)) in bundle.entries.iter().zip(bundle.formats()?).enumerate() {
            let Some(kind) = entry.id.kind else { continue };
            let format = ImageFormat::Known(format);
            let share =
                u128::from(entry.size) * contents.bytes.len() as u128 / u128::from(contents.size.max(1));
            images.push(Image {
                holder: Arc::clone(holder),
                slot,
                number: 0,
                kind,
                target: entry.id.target.clone(),
                format,
                method: contents.method,
                size: entry.size,
                stored_size: share as u64,
                is_relocatable: format == ImageFormat::Known(Format::Bitcode)
                    && !holder.is_in_section(bundle::SECTION),
            });
        }
        Ok(images)
    }

    pub fn origin(&self) -> &Origin {
        &self.holder.part.origin
    }

    pub fn is_packaged(&self) -> bool {
        matches!(self.holder.container.contents, Contents::Packages(_))
    }

    /// Input to a device link that the host linker copied into its output.
    pub fn is_leftover(&self) -> bool {
        self.is_relocatable && self.holder.section().is_some() && elf::is_linked(&self.holder.part.data)
    }

    /// `None` if no GPU is known to make use of it.
    pub fn form(&self) -> Option<Form> {
        match self.format {
            ImageFormat::Numbered(_) | ImageFormat::Known(Format::Unknown) => None,
            ImageFormat::LtoIr if elf::is_linked(&self.holder.part.data) => None,
            ImageFormat::LtoIr | ImageFormat::TileIr | ImageFormat::Known(Format::Spirv) => {
                Some(Form::Portable)
            }
            // Our link compiles these for the target that they name. nvcc's takes PTX for any later one.
            ImageFormat::Known(Format::Ptx) if self.is_relocatable && self.is_packaged() => {
                Some(Form::Machine)
            }
            ImageFormat::Known(Format::Bitcode) if self.is_relocatable => Some(Form::Machine),
            ImageFormat::Known(Format::Ptx | Format::Bitcode) => Some(Form::Portable),
            ImageFormat::Known(_) => Some(Form::Machine),
        }
    }

    /// What the container says besides the target: a package's keys, or a fat binary's identifier.
    pub fn properties(&self) -> Vec<(&[u8], &[u8])> {
        match &self.holder.container.contents {
            Contents::Packages(images) => {
                let pairs = images[self.slot].entry.pairs.iter().map(|(key, value)| (&key[..], &value[..]));
                pairs.filter(|(key, _)| !matches!(*key, b"triple" | b"arch")).collect()
            }
            Contents::Fatbin(container) => {
                let entry = &container.entries[self.slot];
                let debug: &[u8] = if entry.has_debug_info() { b"true" } else { b"" };
                let pairs = [(&b"identifier"[..], entry.identifier.trim_ascii()), (b"debug", debug)];
                pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The decompressed image; one that only its vendor can decode comes as it is stored.
    /// `bundle` keeps the expanded bundle for the next image of the same holder.
    pub fn read(&self, bundle: &mut Option<Bytes>) -> Result<Bytes> {
        match &self.holder.container.contents {
            Contents::Packages(images) => Ok(images[self.slot].entry.image.clone()),
            Contents::Fatbin(container) if self.method == Method::Opaque => {
                Ok(container.entries[self.slot].payload.bytes.clone())
            }
            Contents::Fatbin(container) => container.entries[self.slot].image(),
            Contents::Bundle(Bundle { contents, entries, .. }) => {
                let plain = bundle.take().map_or_else(|| contents.expand(), Ok)?;
                entries[self.slot].image(bundle.insert(plain))
            }
            Contents::BundleSection(_) | Contents::Bare(_) => Ok(self.holder.container.bytes.clone()),
        }
    }

    /// Whether decoding this image also decodes `other`.
    pub fn shares_stream_with(&self, other: &Image) -> bool {
        Arc::ptr_eq(&self.holder, &other.holder)
            && self.method != Method::Plain
            && matches!(self.holder.container.contents, Contents::Bundle(_))
    }
}

impl Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: image {} ({} for {}", self.origin(), self.number, self.format, self.target)?;
        match self.holder.section() {
            Some(section) => write!(f, " in {})", Printable(section)),
            None => f.write_str(")"),
        }
    }
}

fn target(triple: &str, arch: impl ToString) -> Target {
    Target { triple: triple.to_owned(), arch: arch.to_string() }
}

fn target_of_bare(format: Format, data: &[u8]) -> Result<Target> {
    Ok(match format {
        Format::Cubin => target(cubin::TRIPLE, cubin::arch(data)?),
        Format::Ptx => target(cubin::TRIPLE, ptx::target(data).context("the PTX names no target")?),
        Format::AmdCodeObject => target(amdgpu::TRIPLE, amdgpu::target_id(data)?),
        _ => target("spirv", ""),
    })
}
