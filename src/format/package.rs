//! LLVM's offload container: device images, each with a kind and key-value pairs.
//!
//! Version 1 holds one image and is repeated; version 2 holds several. Both are read.
//! Version 1 is written, since every LLVM reads it.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use object::elf::SectionType;

use super::Format;
use super::budget::Budget;
use super::fields::{Fields, Put};
use super::sequence::read_each;
use crate::bytes::{Bytes, Rope};
use crate::target::{OffloadKind, Release, Target};

pub const MAGIC: [u8; 4] = [0x10, 0xFF, 0x10, 0xAD];
/// The section that holds packages in a host file. In ELF only its type identifies it.
pub const SECTION: &str = ".llvm.offloading";
pub const SECTION_TYPE: SectionType = SectionType(0x6FFF_4C0B);
pub const ALIGNMENT: u64 = 8;

const HEADER_SIZE: u64 = 32;
const ENTRY_SIZE: usize = 40;
const MAX_PAIRS: u64 = 1024;

/// What a package says that its image is. Linking goes by the content instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageKind(pub u16);

impl ImageKind {
    pub const NONE: ImageKind = ImageKind(0);
    pub const OBJECT: ImageKind = ImageKind(1);
    pub const BITCODE: ImageKind = ImageKind(2);
    pub const PTX: ImageKind = ImageKind(5);
    const EXTENSIONS: [&str; 7] = ["", "o", "bc", "cubin", "fatbin", "s", "spv"];

    pub fn from_extension(extension: &[u8]) -> ImageKind {
        match Self::EXTENSIONS.iter().position(|known| known.as_bytes() == extension) {
            Some(number) => ImageKind(number as u16),
            None if extension == b"ptx" => Self::PTX,
            None => Self::NONE,
        }
    }

    pub fn extension(self) -> &'static str {
        Self::EXTENSIONS.get(usize::from(self.0)).copied().unwrap_or_default()
    }
}

/// One image and what the package says about it.
#[derive(Clone)]
pub struct PackagedImage {
    pub image_kind: ImageKind,
    /// Kept as a number, which depends on the LLVM release.
    pub offload_kind: u16,
    pub pairs: Vec<(Bytes, Bytes)>,
    pub image: Bytes,
}

impl PackagedImage {
    /// An entry with no keys but those of its target.
    pub fn new(kind: OffloadKind, target: &Target, image: Bytes) -> PackagedImage {
        let bytes = |text: &str| Bytes::from(text.as_bytes().to_vec());
        let arch = if target.is_generic() { "" } else { &target.arch };
        PackagedImage {
            image_kind: match Format::of(&image) {
                Format::Bitcode => ImageKind::BITCODE,
                Format::Ptx => ImageKind::PTX,
                _ => ImageKind::OBJECT,
            },
            offload_kind: kind.number(Release::DEFAULT),
            pairs: vec![(bytes("triple"), bytes(&target.triple)), (bytes("arch"), bytes(arch))],
            image,
        }
    }

    /// The value of `key`; an absent key reads as empty.
    pub fn value(&self, key: &[u8]) -> &[u8] {
        self.pairs.iter().find(|(known, _)| **known == *key).map_or(&[], |(_, value)| value)
    }

    /// Writes a version 1 container, and says where the image lies in it.
    pub fn write(&self) -> (Rope, u64) {
        let pairs_offset = HEADER_SIZE + ENTRY_SIZE as u64;
        let strings_offset = pairs_offset + 16 * self.pairs.len() as u64;
        let (strings, offsets) = string_table(self.pairs.iter().flat_map(|(key, value)| [&**key, &**value]));
        let image_offset = (strings_offset + strings.len() as u64).next_multiple_of(ALIGNMENT);
        let image_size = self.image.len() as u64;

        let mut header = MAGIC.to_vec();
        header.put_u32(1);
        header.put_u64((image_offset + image_size).next_multiple_of(ALIGNMENT));
        header.put_u64(HEADER_SIZE);
        header.put_u64(ENTRY_SIZE as u64);
        header.put_u16(self.image_kind.0);
        header.put_u16(self.offload_kind);
        header.put_u32(0);
        header.put_u64(pairs_offset);
        header.put_u64(self.pairs.len() as u64);
        header.put_u64(image_offset);
        header.put_u64(image_size);
        for (key, value) in &self.pairs {
            header.put_u64(strings_offset + offsets[&**key]);
            header.put_u64(strings_offset + offsets[&**value]);
        }
        header.extend(strings);
        header.pad_to(ALIGNMENT as usize);

        let mut container = Rope::from(header);
        container.push(self.image.clone());
        container.align(ALIGNMENT);
        (container, image_offset)
    }
}

/// Lays strings out as LLVM does: sorted so that each can share the tail of the one before.
fn string_table<'a>(strings: impl Iterator<Item = &'a [u8]>) -> (Vec<u8>, HashMap<&'a [u8], u64>) {
    let mut strings: Vec<&[u8]> = strings.filter(|string| !string.is_empty()).collect();
    strings.sort_by(|a, b| b.iter().rev().cmp(a.iter().rev()));
    let mut table: Vec<u8> = vec![0];
    let mut offsets: HashMap<&[u8], u64> = HashMap::from([(&[][..], 0)]);
    let mut last: &[u8] = &[];
    for string in strings {
        if !last.ends_with(string) {
            table.extend(string);
            table.push(0);
            last = string;
        }
        offsets.insert(string, (table.len() - 1 - string.len()) as u64);
    }
    (table, offsets)
}

/// Reads containers that lie back to back, or with zero fill between them.
pub fn read(data: &Bytes) -> Result<Vec<PackagedImage>> {
    Ok(read_each(data, "package", read_container)?.into_iter().flatten().collect())
}

/// The size of the container that `data` starts with, and its entries.
fn read_container(data: &Bytes) -> Result<(usize, Vec<PackagedImage>)> {
    let rest = Fields(data);
    let magic = rest.slice(0, 4, "magic number")?;
    ensure!(magic == MAGIC, "magic number is {magic:02x?}, not {MAGIC:02x?}");
    let size = rest.u64(8, "total size")?;
    let (count, pair_size) = match rest.u32(4, "version")? {
        1 => (1, 16),
        2 => (rest.u64(24, "entry count")?, 24),
        version => bail!("version is {version}; fatlink reads versions 1 and 2"),
    };
    ensure!(size >= HEADER_SIZE, "total size is {size}, less than the header");
    let container = Fields(rest.slice(0, size, "total size")?);

    let mut tables = Budget::for_pieces(container.0, "the tables of strings");
    let mut shared = Budget::for_text(container.0, "the strings and images");
    let mut entries: Vec<PackagedImage> = Vec::new();
    for entry in container.records(container.u64(16, "entry offset")?, count, ENTRY_SIZE, "entry table")? {
        let pair_count = entry.u64(16, "string count")?;
        ensure!(pair_count <= MAX_PAIRS, "string count is {pair_count}; the limit is {MAX_PAIRS}");
        let mut pairs = Vec::new();
        for pair in
            container.records(entry.u64(8, "string offset")?, pair_count, pair_size, "string table")?
        {
            tables.spend(pair.0)?;
            let key = container.string(pair.u64(0, "key offset")?, "key")?;
            let value_offset = pair.u64(8, "value offset")?;
            let value = match pair_size {
                16 => container.string(value_offset, "value")?,
                _ => container.slice(value_offset, pair.u64(16, "value size")?, "value")?,
            };
            pairs.push((data.share(shared.spend(key)?), data.share(shared.spend(value)?)));
        }
        let image = container.slice(entry.u64(24, "image offset")?, entry.u64(32, "image size")?, "image")?;
        entries.push(PackagedImage {
            image_kind: ImageKind(entry.u16(0, "image kind")?),
            offload_kind: entry.u16(2, "offload kind")?,
            pairs,
            image: data.share(shared.spend(image)?),
        });
    }
    Ok((container.0.len(), entries))
}
