//! One model for the images of every kind of container. It is filled from headers alone: an image is
//! decompressed, and its symbols are read, only when something asks.

use std::fmt::{self, Display};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};

use super::symbols::LazySymbols;
use super::walk::{Contents, Holder};
use crate::bytes::Bytes;
use crate::format::bundle::Bundle;
use crate::format::fatbin::{self, FatbinEntry, Kind};
use crate::format::package::{ImageKind, PackagedImage};
use crate::format::stored::Method;
use crate::format::symbols::Symbol;
use crate::format::{Format, amdgpu, bundle, cubin, elf, ltoir, ptx};
use crate::origin::{Origin, Printable};
use crate::target::{Consumer, Form, OffloadKind, Target};

/// The kind of compiler that an image comes from, which decides how its host object registers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Producer {
    /// Clang's new driver, flang or a packager: the image is in a package, and the host has offload entries.
    Clang,
    /// Clang's old driver, for HIP: the image is in a section of its own, and the host registers itself.
    OldClang,
    /// `nvcc -dc`, or clang's old driver, which imitates it for CUDA. Each source file is a module with a fat
    /// binary of its own, and `ld -r` puts several modules into one object.
    Nvcc { module: usize },
    /// A finished or bare image does not say.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageFormat {
    Known(Format),
    /// NVIDIA's input to link-time optimisation.
    LtoIr,
    TileIr,
    /// A kind that the container identifies by a number unknown to fatlink.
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

pub struct DeviceImage {
    pub holder: Arc<Holder>,
    /// The index of its entry in the container.
    pub slot: usize,
    /// The inspector counts images from 1 through all its inputs, whatever the filters.
    pub number: usize,
    pub producer: Producer,
    pub kind: OffloadKind,
    pub target: Target,
    pub format: ImageFormat,
    pub method: Method,
    pub size: u64,
    /// The entries of a compressed bundle share its size in proportion to their own.
    pub stored_size: u64,
    /// It is input to a device link, and no runtime loads it as it is.
    pub is_relocatable: bool,
    expanded: OnceLock<Result<Bytes>>,
    symbols: LazySymbols,
}

/// The images of one part's containers, in order.
pub fn images_in(holders: &[Arc<Holder>]) -> Result<Vec<DeviceImage>> {
    let mut images: Vec<DeviceImage> = Vec::new();
    let mut modules: usize = 0;
    for holder in holders {
        let plain = |slot: usize, kind: OffloadKind, target: Target, data: &[u8]| {
            DeviceImage::plain(holder, slot, kind, target, data.len() as u64)
        };
        let bytes = &holder.bytes;
        match &holder.contents {
            Contents::Packages { images: packaged, is_linked } => {
                images.extend(packaged.iter().enumerate().map(|(slot, packaged)| {
                    let text = |key: &[u8]| String::from_utf8_lossy(packaged.value(key)).into_owned();
                    let target = Target { triple: text(b"triple"), arch: text(b"arch") };
                    DeviceImage {
                        producer: Producer::Clang,
                        format: ImageFormat::of_packaged(packaged.image_kind, &packaged.image),
                        is_relocatable: !is_linked,
                        ..plain(
                            slot,
                            OffloadKind::from_number(packaged.offload_kind),
                            target,
                            &packaged.image,
                        )
                    }
                }));
            }
            Contents::Fatbin(fatbin) => {
                let is_relocatable = holder.is_in_section(fatbin::RELOCATABLE_SECTION);
                images.extend(fatbin.entries.iter().enumerate().map(|(slot, entry)| DeviceImage {
                    producer: if is_relocatable {
                        Producer::Nvcc { module: modules }
                    } else {
                        Producer::Unknown
                    },
                    format: ImageFormat::of_fatbin_entry(entry.kind),
                    method: entry.payload.method,
                    size: entry.image_size(),
                    is_relocatable,
                    ..plain(slot, OffloadKind::Cuda, target(cubin::TRIPLE, entry.sm), &entry.payload.bytes)
                }));
                modules += usize::from(is_relocatable);
            }
            Contents::Bundle(bundle) => images.extend(images_in_bundle(holder, bundle)?),
            // The section for the host has no kind, and holds no image.
            Contents::BundleSection(id) => images.extend(id.kind.map(|kind| DeviceImage {
                producer: Producer::OldClang,
                format: ImageFormat::Known(Format::of(bytes)),
                is_relocatable: true,
                ..plain(0, kind, id.target.clone(), bytes)
            })),
            Contents::Bare(_) if ltoir::starts(bytes) => images.push(DeviceImage {
                format: ImageFormat::LtoIr,
                is_relocatable: true,
                ..plain(0, OffloadKind::None, target(cubin::TRIPLE, ltoir::target(bytes)?), bytes)
            }),
            Contents::Bare(format) => images.push(DeviceImage {
                format: ImageFormat::Known(*format),
                is_relocatable: format.is_elf() && !elf::is_linked(bytes),
                ..plain(0, OffloadKind::None, target_of_bare(*format, bytes)?, bytes)
            }),
        }
    }
    Ok(images)
}

fn images_in_bundle(holder: &Arc<Holder>, bundle: &Bundle) -> Result<Vec<DeviceImage>> {
    let contents = &bundle.contents;
    let mut images: Vec<DeviceImage> = Vec::new();
    for (slot, (entry, format)) in bundle.entries.iter().zip(bundle.formats()?).enumerate() {
        let Some(kind) = entry.id.kind else { continue };
        let share = u128::from(entry.size) * contents.bytes.len() as u128 / u128::from(contents.size.max(1));
        images.push(DeviceImage {
            format: ImageFormat::Known(format),
            method: contents.method,
            stored_size: share as u64,
            is_relocatable: format == Format::Bitcode && !holder.is_in_section(bundle::SECTION),
            ..DeviceImage::plain(holder, slot, kind, entry.id.target.clone(), entry.size)
        });
    }
    Ok(images)
}

impl DeviceImage {
    fn plain(holder: &Arc<Holder>, slot: usize, kind: OffloadKind, target: Target, size: u64) -> DeviceImage {
        DeviceImage {
            holder: Arc::clone(holder),
            slot,
            number: 0,
            producer: Producer::Unknown,
            kind,
            target,
            format: ImageFormat::Known(Format::Unknown),
            method: Method::Plain,
            size,
            stored_size: size,
            is_relocatable: false,
            expanded: OnceLock::new(),
            symbols: LazySymbols::default(),
        }
    }

    pub fn origin(&self) -> &Origin {
        &self.holder.part.origin
    }

    pub fn is(&self, format: Format) -> bool {
        self.format == ImageFormat::Known(format)
    }

    pub fn packaged(&self) -> Option<&PackagedImage> {
        let Contents::Packages { images, .. } = &self.holder.contents else { return None };
        Some(&images[self.slot])
    }

    pub fn fatbin_entry(&self) -> Option<&FatbinEntry> {
        let Contents::Fatbin(fatbin) = &self.holder.contents else { return None };
        Some(&fatbin.entries[self.slot])
    }

    /// Whether the container marks the image as built for the debugger.
    pub fn is_debug(&self) -> bool {
        self.fatbin_entry().is_some_and(FatbinEntry::has_debug_info)
    }

    /// Whether it is the input of a device link that the host linker copied into its output.
    pub fn is_leftover(&self) -> bool {
        self.is_relocatable
            && self.holder.section.is_some()
            && !self.holder.is_hidden
            && elf::is_linked(&self.holder.part.data)
    }

    pub fn form(&self) -> Form {
        match self.format {
            ImageFormat::LtoIr | ImageFormat::TileIr | ImageFormat::Known(Format::Ptx | Format::Spirv) => {
                Form::Portable
            }
            ImageFormat::Known(Format::Bitcode) => Form::Bitcode,
            _ => Form::Machine,
        }
    }

    /// Its distance from `gpu`, if it fits: see [`Target::fit`].
    pub fn fit(&self, gpu: &Target, consumer: Consumer) -> Option<u32> {
        self.target.fit(self.form(), gpu, consumer)
    }

    /// What the container says besides the target: a package's keys, or a fat binary's identifier.
    pub fn properties(&self) -> Vec<(&[u8], &[u8])> {
        if let Some(packaged) = self.packaged() {
            let pairs = packaged.pairs.iter().map(|(key, value)| (&key[..], &value[..]));
            return pairs.filter(|(key, _)| !matches!(*key, b"triple" | b"arch")).collect();
        }
        let Some(entry) = self.fatbin_entry() else { return Vec::new() };
        let debug: &[u8] = if entry.has_debug_info() { b"true" } else { b"" };
        let pairs = [(&b"identifier"[..], entry.identifier.trim_ascii()), (b"debug", debug)];
        pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// Decompresses the image without keeping it. An image that only its vendor can decode comes as it is
    /// stored. `bundle` keeps the expanded bundle for the next image of the same holder.
    pub fn read(&self, bundle: &mut Option<Bytes>) -> Result<Bytes> {
        match &self.holder.contents {
            Contents::Packages { images, .. } => Ok(images[self.slot].image.clone()),
            Contents::Fatbin(fatbin) if self.method == Method::Opaque => {
                Ok(fatbin.entries[self.slot].payload.bytes.clone())
            }
            Contents::Fatbin(fatbin) => fatbin.entries[self.slot].image(),
            Contents::Bundle(Bundle { contents, entries, .. }) => {
                let plain = bundle.take().map_or_else(|| contents.expand(), Ok)?;
                entries[self.slot].image(bundle.insert(plain))
            }
            Contents::BundleSection(_) | Contents::Bare(_) => Ok(self.holder.bytes.clone()),
        }
    }

    /// The decompressed image, which is kept for later calls. One that cannot be decoded is an error.
    pub fn data(&self) -> Result<&Bytes> {
        self.expanded().with_context(|| self.description())
    }

    /// The image's global symbols.
    pub fn symbols(&self) -> Result<&[Symbol<'_>]> {
        self.symbols.get(|| self.expanded().cloned()).with_context(|| self.description())
    }

    fn expanded(&self) -> Result<&Bytes> {
        let expand = || self.fatbin_entry().map_or_else(|| self.read(&mut None), FatbinEntry::image);
        self.expanded.get_or_init(expand).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Names the image in an error.
    pub fn description(&self) -> String {
        format!("{}: the image for {}", self.origin(), self.target)
    }

    /// Whether decoding this image also decodes `other`.
    pub fn shares_stream_with(&self, other: &DeviceImage) -> bool {
        Arc::ptr_eq(&self.holder, &other.holder)
            && self.method != Method::Plain
            && matches!(self.holder.contents, Contents::Bundle(_))
    }
}

impl Display for DeviceImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: image {} ({} for {}", self.origin(), self.number, self.format, self.target)?;
        match self.holder.section_name() {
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
