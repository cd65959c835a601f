//! Clang's offload bundle: the container from which the HIP runtime picks a code object.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use md5::{Digest, Md5};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};
use zstd::zstd_safe::CParameter;

use super::fields::Fields;
use super::sequence::read_each;
use super::stored::{Method, Stored};
use super::{Format, amdgpu};
use crate::bytes::{Bytes, Rope};
use crate::target::{Family, OffloadKind, Target};

pub const MAGIC: &[u8] = &PLAIN_MAGIC;
const PLAIN_MAGIC: [u8; 24] = *b"__CLANG_OFFLOAD_BUNDLE__";
pub(super) const COMPRESSED_MAGIC: [u8; 4] = *b"CCOB";
/// The host section for bundles that the runtime loads.
pub const SECTION: &str = ".hip_fatbin";
/// The HIP runtime loads code objects in place, so each must start on a page boundary.
pub const ALIGNMENT: u64 = 4096;
pub const DEFAULT_LEVEL: i32 = 3;

/// The format requires a host entry. The runtime skips it, so this ID serves for every host.
const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";
const METHOD_ZLIB: u16 = 0;
const METHOD_ZSTD: u16 = 1;
const MAX_ENTRIES: u64 = 4096;
const MAX_ID_SIZE: u64 = 4096;

/// The start of a plain bundle. An [`EntryHeader`] and an ID follow for each entry, and then the images.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 24],
    entry_count: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct EntryHeader {
    /// From the start of the bundle.
    offset: U64,
    size: U64,
    id_size: U64,
}

/// The start of a compressed bundle. The version decides what `Sizes` is. One compressed stream
/// follows, which holds a whole plain bundle.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct CompressedHeader<Sizes> {
    prefix: CompressedPrefix,
    sizes: Sizes,
    /// The first bytes of the MD5 digest of the plain bundle.
    hash: [u8; 8],
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct CompressedPrefix {
    magic: [u8; 4],
    version: U16,
    method: U16,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Sizes<Word> {
    /// With the header.
    total: Word,
    decompressed: Word,
}

/// Version 1 records only the decompressed size.
type CompressedHeaderV1 = CompressedHeader<U32>;
type CompressedHeaderV2 = CompressedHeader<Sizes<U32>>;
type CompressedHeaderV3 = CompressedHeader<Sizes<U64>>;

/// The offload kind and target of an entry, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Id {
    pub text: Vec<u8>,
    /// `None` for the host's entry.
    pub kind: Option<OffloadKind>,
    pub target: Target,
}

impl Id {
    pub fn parse(text: &[u8]) -> Id {
        let readable = String::from_utf8_lossy(text);
        let (kind, rest) = readable.split_once('-').unwrap_or((&readable, ""));
        // A target ID can contain dashes too, and older compilers omit the triple's empty fourth part.
        let mut parts: Vec<&str> = rest.split('-').collect();
        let names_gpu = |part: &&str| part.starts_with("gfx") || part.starts_with("sm_");
        let triple_length = if parts.get(3).is_some_and(names_gpu) { 3 } else { parts.len().min(4) };
        let arch = parts.split_off(triple_length).join("-");
        let kind = match kind {
            "host" => None,
            "hipv4" => Some(OffloadKind::Hip),
            name => Some(OffloadKind::from_name(name.as_bytes()).unwrap_or(OffloadKind::None)),
        };
        let triple = parts.join("-").trim_end_matches('-').to_owned();
        Id { text: text.to_vec(), kind, target: Target { triple, arch } }
    }

    /// Relocatable objects of clang's old driver keep each entry in a section named after it.
    pub fn of_section(name: &[u8]) -> Option<Id> {
        name.strip_prefix(MAGIC).map(Id::parse)
    }
}

#[derive(Clone)]
pub struct Bundle {
    /// The whole bundle as the file stores it, compressed or not.
    pub bytes: Bytes,
    /// Expands to the plain bundle, which the entries' offsets refer to.
    pub contents: Stored,
    pub entries: Vec<BundleEntry>,
}

#[derive(Clone)]
pub struct BundleEntry {
    pub id: Id,
    pub offset: u64,
    pub size: u64,
}

impl BundleEntry {
    /// `plain` is the bundle's expanded contents.
    pub fn image(&self, plain: &Bytes) -> Result<Bytes> {
        Ok(plain.share(Fields(plain).slice(self.offset, self.size, "bundle entry")?))
    }
}

impl Bundle {
    /// The format of each entry. The bundler takes one type of file at a time, so images for the same
    /// triple share a format, and a compressed bundle is decoded only up to each triple's first image.
    pub fn formats(&self) -> Result<Vec<Format>> {
        const BYTES_TO_IDENTIFY: u64 = 1024;
        if self.contents.method == Method::Plain {
            let format_of = |entry: &BundleEntry| {
                let image = entry.image(&self.bytes)?;
                let format = Format::of(&image);
                image.leave_behind();
                Ok(format)
            };
            return self.entries.iter().map(format_of).collect();
        }
        let is_image = |entry: &&BundleEntry| entry.id.kind.is_some() && entry.size > 0;
        let mut images: Vec<&BundleEntry> = self.entries.iter().filter(is_image).collect();
        images.sort_by_key(|entry| entry.offset);
        let mut by_triple: HashMap<&str, Format> = HashMap::new();
        self.contents.read_start(|stream| {
            let mut position: u64 = 0;
            for BundleEntry { id, offset, size } in images {
                if *offset >= position && !by_triple.contains_key(&*id.target.triple) {
                    io::copy(&mut stream.take(offset - position), &mut io::sink())
                        .with_context(|| format!("cannot decompress as far as offset {offset}"))?;
                    let start = take(stream, BYTES_TO_IDENTIFY.min(*size), "an image")?;
                    by_triple.insert(&id.target.triple, Format::of(&start));
                    position = offset + start.len() as u64;
                }
            }
            Ok(())
        })?;
        let format_of = |entry: &BundleEntry| by_triple.get(&*entry.id.target.triple).copied();
        Ok(self.entries.iter().map(|entry| format_of(entry).unwrap_or(Format::Unknown)).collect())
    }

    /// The plain bundle with only the entries whose index satisfies `keep`.
    pub fn retain(&self, keep: impl Fn(usize) -> bool) -> Result<Rope> {
        let plain = self.contents.expand()?;
        let kept = self.entries.iter().enumerate().filter(|&(index, _)| keep(index));
        let kept: Vec<(Vec<u8>, Bytes)> = kept
            .map(|(_, entry)| Ok((entry.id.text.clone(), entry.image(&plain)?)))
            .collect::<Result<_>>()?;
        // Keep the largest alignment, up to a page, that all the original images had.
        let offsets = self.entries.iter().fold(ALIGNMENT, |all, entry| all | entry.offset);
        Ok(write_entries(kept, 1 << offsets.trailing_zeros()))
    }

    /// Stores a plain bundle with this one's method and header version, so that the same runtimes read it.
    pub fn stored_alike(&self, plain: &Rope, level: i32) -> Result<Rope> {
        if self.contents.method == Method::Plain {
            return Ok(plain.clone());
        }
        let prefix: &CompressedPrefix = Fields(&self.bytes).record(0, "header")?;
        compress_as(plain, self.contents.method, prefix.version.get(), level)
    }
}

/// Whether `data` starts like a bundle, plain or compressed.
pub fn starts(data: &[u8]) -> bool {
    data.starts_with(MAGIC) || data.starts_with(&COMPRESSED_MAGIC)
}

/// Reads plain and compressed bundles that lie back to back, or with zero fill between them.
/// A compressed bundle is decoded only as far as its table of entries.
pub fn read(data: &Bytes) -> Result<Vec<Bundle>> {
    read_each(data, "bundle", |rest| {
        read_one(rest)
            .inspect(|bundle| bundle.bytes.leave_behind())
            .map(|bundle| (bundle.bytes.len(), bundle))
    })
}

/// The bundle that `data` starts with.
pub(super) fn read_one(data: &Bytes) -> Result<Bundle> {
    if data.starts_with(&COMPRESSED_MAGIC) { read_compressed(data) } else { read_plain(data) }
}

fn read_plain(data: &Bytes) -> Result<Bundle> {
    let mut rest: &[u8] = data;
    let entries = read_table(&mut rest, data.len() as u64)?;
    let ends = entries.iter().map(|entry| (entry.offset + entry.size) as usize);
    let bytes = data.share(&data[..ends.fold(data.len() - rest.len(), usize::max)]);
    Ok(Bundle { contents: Stored::plain(bytes.clone()), bytes, entries })
}

fn read_compressed(data: &Bytes) -> Result<Bundle> {
    let fields = Fields(data);
    let prefix: &CompressedPrefix = fields.record(0, "header")?;
    let method = match prefix.method.get() {
        METHOD_ZLIB => Method::Zlib,
        METHOD_ZSTD => Method::Zstd,
        other => bail!("compression method is {other}; fatlink reads 0 (zlib) and 1 (zstd)"),
    };
    let (header_size, total, size): (usize, Option<u64>, u64) = match prefix.version.get() {
        1 => {
            let header: &CompressedHeaderV1 = fields.record(0, "header")?;
            (size_of_val(header), None, header.sizes.get().into())
        }
        2 => {
            let header: &CompressedHeaderV2 = fields.record(0, "header")?;
            (
                size_of_val(header),
                Some(header.sizes.total.get().into()),
                header.sizes.decompressed.get().into(),
            )
        }
        3 => {
            let header: &CompressedHeaderV3 = fields.record(0, "header")?;
            (size_of_val(header), Some(header.sizes.total.get()), header.sizes.decompressed.get())
        }
        version => bail!("version is {version}; fatlink reads compressed bundles of versions 1 to 3"),
    };
    let whole = fields.slice(0, total.unwrap_or(data.len() as u64), "total size")?;
    let stream = whole.get(header_size..).context("total size is less than the header")?;
    let mut contents = Stored { method, bytes: data.share(stream), size };
    if total.is_none() {
        contents.bytes = data.share(&stream[..contents.stream_length()?]);
    }
    let entries = contents.read_start(|stream| read_table(stream, size))?;
    Ok(Bundle { bytes: data.share(&data[..header_size + contents.bytes.len()]), contents, entries })
}

/// Every entry must end within `limit` bytes.
fn read_table(stream: &mut dyn Read, limit: u64) -> Result<Vec<BundleEntry>> {
    let header: Header = take_record(stream, "the header")?;
    ensure!(header.magic == PLAIN_MAGIC, "it does not start with {}", MAGIC.escape_ascii());
    let count = header.entry_count.get();
    ensure!(count <= MAX_ENTRIES, "entry count is {count}; the limit is {MAX_ENTRIES}");
    let read_entry = |number: u64| -> Result<BundleEntry> {
        let row: EntryHeader = take_record(stream, "the table of entries")?;
        let (offset, size, id_size) = (row.offset.get(), row.size.get(), row.id_size.get());
        ensure!(id_size <= MAX_ID_SIZE, "entry {number}: ID size is {id_size}; the limit is {MAX_ID_SIZE}");
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= limit),
            "entry {number} ({size} bytes at offset {offset}) runs past the end ({limit} bytes)"
        );
        Ok(BundleEntry { id: Id::parse(&take(stream, id_size, "an entry's ID")?), offset, size })
    };
    let entries: Vec<BundleEntry> = (1..=count).map(read_entry).collect::<Result<_>>()?;
    let total = entries.iter().map(|entry| entry.size).fold(0, u64::saturating_add);
    ensure!(total <= limit, "the entries overlap: they add up to {total} of {limit} bytes");
    Ok(entries)
}

fn take_record<T: FromBytes>(stream: &mut dyn Read, what: &str) -> Result<T> {
    let bytes = take(stream, size_of::<T>() as u64, what)?;
    Ok(T::read_from_bytes(&bytes).expect("`take` returns exactly the size that was asked for"))
}

fn take(stream: &mut dyn Read, size: u64, what: &str) -> Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::new();
    stream.take(size).read_to_end(&mut bytes).with_context(|| format!("cannot decompress {what}"))?;
    ensure!(bytes.len() as u64 == size, "{what} runs past the end");
    Ok(bytes)
}

pub fn write(images: &[(&Target, Bytes)]) -> Rope {
    let mut entries: Vec<(Vec<u8>, Bytes)> = vec![(HOST_ID.into(), Vec::new().into())];
    entries.extend(images.iter().map(|(target, image)| (device_id(target).into(), image.clone())));
    write_entries(entries, ALIGNMENT)
}

fn write_entries(entries: Vec<(Vec<u8>, Bytes)>, alignment: u64) -> Rope {
    let table_size: usize = entries.iter().map(|(id, _)| size_of::<EntryHeader>() + id.len()).sum();
    let mut end = (size_of::<Header>() + table_size) as u64;
    let header = Header { magic: PLAIN_MAGIC, entry_count: (entries.len() as u64).into() };
    let mut table = header.as_bytes().to_vec();
    for (id, image) in &entries {
        let (offset, size) = (end.next_multiple_of(alignment), image.len() as u64);
        end = offset + size;
        let row = EntryHeader { offset: offset.into(), size: size.into(), id_size: (id.len() as u64).into() };
        table.extend(row.as_bytes());
        table.extend(id);
    }

    let mut bundle = Rope::from(table);
    for (_, image) in entries {
        bundle.align(alignment);
        bundle.push(image);
    }
    bundle
}

/// An ID always spells out all four parts of the triple. ROCm finds an AMD code object under one spelling of
/// the triple only.
fn device_id(target: &Target) -> String {
    let triple = if target.family() == Some(Family::Amd) { amdgpu::TRIPLE } else { &target.triple };
    let mut parts: Vec<&str> = triple.splitn(4, '-').collect();
    parts.resize(4, "");
    format!("hip-{}-{}", parts.join("-"), target.arch)
}

/// Uses version 2 of the header, which more runtimes read, unless the sizes need version 3.
pub fn compress(bundle: &Rope, level: i32) -> Result<Rope> {
    compress_as(bundle, Method::Zstd, 2, level)
}

fn compress_as(bundle: &Rope, method: Method, version: u16, level: i32) -> Result<Rope> {
    let plain = bundle.to_vec();
    let encode = || -> io::Result<Vec<u8>> {
        if method == Method::Zlib {
            let mut encoder = flate2::write::ZlibEncoder::new(
                Vec::new(),
                flate2::Compression::new(level.clamp(6, 9) as u32),
            );
            return encoder.write_all(&plain).and_then(|()| encoder.finish());
        }
        let mut compressor = zstd::bulk::Compressor::new(level)?;
        // Code objects for different GPUs have much in common, but the matching bytes are far apart.
        compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
        compressor.compress(&plain)
    };
    let (stream, hash) = rayon::join(encode, || Md5::digest(&plain));
    let stream = stream?;

    let hash: [u8; 8] = std::array::from_fn(|index| hash[index]);
    let prefix = |version: u16| CompressedPrefix {
        magic: COMPRESSED_MAGIC,
        version: version.into(),
        method: if method == Method::Zlib { METHOD_ZLIB } else { METHOD_ZSTD }.into(),
    };
    let short_total = u32::try_from(size_of::<CompressedHeaderV2>() + stream.len());
    let header = match (version, short_total, u32::try_from(plain.len())) {
        (1, _, Ok(size)) => {
            CompressedHeaderV1 { prefix: prefix(1), sizes: size.into(), hash }.as_bytes().to_vec()
        }
        (2, Ok(total), Ok(decompressed)) => {
            let sizes = Sizes { total: total.into(), decompressed: decompressed.into() };
            CompressedHeaderV2 { prefix: prefix(2), sizes, hash }.as_bytes().to_vec()
        }
        _ => {
            let total = (size_of::<CompressedHeaderV3>() + stream.len()) as u64;
            let sizes = Sizes { total: total.into(), decompressed: (plain.len() as u64).into() };
            CompressedHeaderV3 { prefix: prefix(3), sizes, hash }.as_bytes().to_vec()
        }
    };
    let mut compressed = Rope::from(header);
    compressed.push(stream);
    Ok(compressed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_split_into_kind_triple_and_target_id() {
        let hip = Some(OffloadKind::Hip);
        for (text, kind, triple, arch) in [
            ("hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-", hip, "amdgcn-amd-amdhsa", "gfx90a:xnack-"),
            ("hip-amdgcn-amd-amdhsa--gfx10-3-generic", hip, "amdgcn-amd-amdhsa", "gfx10-3-generic"),
            ("hip-amdgcn-amd-amdhsa-gfx9-generic", hip, "amdgcn-amd-amdhsa", "gfx9-generic"),
            ("openmp-x86_64-pc-linux-gnu", Some(OffloadKind::OpenMp), "x86_64-pc-linux-gnu", ""),
            ("host-x86_64-unknown-linux--", None, "x86_64-unknown-linux", ""),
            ("host-x86_64-unknown-linux", None, "x86_64-unknown-linux", ""),
        ] {
            let id = Id::parse(text.as_bytes());
            assert_eq!((id.kind, &*id.target.triple, &*id.target.arch), (kind, triple, arch), "{text}");
        }
    }
}
