//! LLVM's offload container: device images, each with a kind and key-value pairs.
//!
//! A version 1 container holds one image, and several are concatenated. A version 2 container holds
//! several images. We read both and write version 1, which every LLVM release reads.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use object::elf::SectionType;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::budget::Budget;
use super::fields::Fields;
use super::sequence::read_each;
use super::{Format, magic};
use crate::bytes::{Bytes, Rope};
use crate::target::{OffloadKind, Release, Target};

pub const MAGIC: [u8; 4] = magic::PACKAGE;
/// The section that holds packages in a host file. In ELF it is identified by its type, not its name.
pub const SECTION: &str = ".llvm.offloading";
pub const SECTION_TYPE: SectionType = SectionType(0x6FFF_4C0B);
pub const ALIGNMENT: u64 = 8;

const MAX_PAIRS: u64 = 1024;

/// All offsets in a container count from the start of this header.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: U32,
    total_size: U64,
    entries_offset: U64,
    /// In version 1, the size in bytes of the only entry. In version 2, the number of entries.
    entries_extent: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct EntryHeader {
    image_kind: U16,
    offload_kind: U16,
    flags: U32,
    pairs_offset: U64,
    pair_count: U64,
    image_offset: U64,
    image_size: U64,
}

/// A key and its value in version 1, where both are NUL-terminated.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Pair {
    key_offset: U64,
    value_offset: U64,
}

/// A key and its value in version 2, where the value may hold any bytes.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct SizedPair {
    offsets: Pair,
    value_size: U64,
}

const HEADER_SIZE: u64 = size_of::<Header>() as u64;
const ENTRY_SIZE: u64 = size_of::<EntryHeader>() as u64;

/// The kind of image that a package declares. Linking ignores it and looks at the image's contents.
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
    /// Kept as a raw number, because its meaning depends on the LLVM release.
    pub offload_kind: u16,
    pub pairs: Vec<(Bytes, Bytes)>,
    pub image: Bytes,
}

impl PackagedImage {
    /// An image whose only keys are `triple` and `arch`.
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

    /// Writes a version 1 container. Also returns the offset of the image in it.
    pub fn write(&self) -> (Rope, u64) {
        let pairs_offset = HEADER_SIZE + ENTRY_SIZE;
        let strings_offset = pairs_offset + (size_of::<Pair>() * self.pairs.len()) as u64;
        let (strings, offsets) = string_table(self.pairs.iter().flat_map(|(key, value)| [&**key, &**value]));
        let image_offset = (strings_offset + strings.len() as u64).next_multiple_of(ALIGNMENT);
        let image_size = self.image.len() as u64;

        let header = Header {
            magic: MAGIC,
            version: 1.into(),
            total_size: (image_offset + image_size).next_multiple_of(ALIGNMENT).into(),
            entries_offset: HEADER_SIZE.into(),
            entries_extent: ENTRY_SIZE.into(),
        };
        let entry = EntryHeader {
            image_kind: self.image_kind.0.into(),
            offload_kind: self.offload_kind.into(),
            flags: U32::ZERO,
            pairs_offset: pairs_offset.into(),
            pair_count: (self.pairs.len() as u64).into(),
            image_offset: image_offset.into(),
            image_size: image_size.into(),
        };
        let offset_of = |string: &[u8]| U64::new(strings_offset + offsets[string]);
        let pair = |(key, value): &(Bytes, Bytes)| Pair {
            key_offset: offset_of(key),
            value_offset: offset_of(value),
        };
        let pairs: Vec<Pair> = self.pairs.iter().map(pair).collect();
        let mut tables = [header.as_bytes(), entry.as_bytes(), pairs.as_bytes(), &strings].concat();
        tables.resize(image_offset as usize, 0);

        let mut container = Rope::from(tables);
        container.push(self.image.clone());
        container.align(ALIGNMENT);
        (container, image_offset)
    }
}

/// Builds a string table as LLVM does: a string that is a suffix of another shares its bytes.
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

/// The bytes of each container in `data`.
pub fn split(data: &Bytes) -> Result<Vec<Bytes>> {
    read_each(data, "package", |rest| read_container(rest).map(|(size, _)| (size, rest.share(&rest[..size]))))
}

/// The size of the container that `data` starts with, and its entries.
fn read_container(data: &Bytes) -> Result<(usize, Vec<PackagedImage>)> {
    let rest = Fields(data);
    rest.expect_magic(MAGIC)?;
    let header: &Header = rest.record(0, "header")?;
    let (version, size) = (header.version.get(), header.total_size.get());
    let count = match version {
        1 => 1,
        2 => header.entries_extent.get(),
        _ => bail!("version is {version}; fatlink reads versions 1 and 2"),
    };
    ensure!(size >= HEADER_SIZE, "total size is {size}, less than the header");
    let container = Fields(rest.slice(0, size, "total size")?);

    let mut tables = Budget::for_pieces(container.0, "the tables of strings");
    let mut shared = Budget::for_text(container.0, "the strings and images");
    let mut share = |bytes: &[u8]| shared.spend(bytes).map(|bytes| data.share(bytes));
    let mut entries: Vec<PackagedImage> = Vec::new();
    for entry in container.records::<EntryHeader>(header.entries_offset.get(), count, "entry table")? {
        let (pairs_offset, pair_count) = (entry.pairs_offset.get(), entry.pair_count.get());
        ensure!(pair_count <= MAX_PAIRS, "string count is {pair_count}; the limit is {MAX_PAIRS}");
        let mut pairs = Vec::new();
        let mut add_pair = |pair: &Pair, value_size: Option<u64>| -> Result<()> {
            let key = container.string(pair.key_offset.get(), "key")?;
            let value = match value_size {
                None => container.string(pair.value_offset.get(), "value")?,
                Some(size) => container.slice(pair.value_offset.get(), size, "value")?,
            };
            pairs.push((share(key)?, share(value)?));
            Ok(())
        };
        if version == 1 {
            let table: &[Pair] = container.records(pairs_offset, pair_count, "string table")?;
            tables.spend(table.as_bytes())?;
            table.iter().try_for_each(|pair| add_pair(pair, None))?;
        } else {
            let table: &[SizedPair] = container.records(pairs_offset, pair_count, "string table")?;
            tables.spend(table.as_bytes())?;
            table.iter().try_for_each(|pair| add_pair(&pair.offsets, Some(pair.value_size.get())))?;
        }
        entries.push(PackagedImage {
            image_kind: ImageKind(entry.image_kind.get()),
            offload_kind: entry.offload_kind.get(),
            pairs,
            image: share(container.slice(entry.image_offset.get(), entry.image_size.get(), "image")?)?,
        });
    }
    Ok((container.0.len(), entries))
}
