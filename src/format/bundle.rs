//! Clang's offload bundle: the container from which the HIP runtime picks a code object.

use std::collections::HashMap;
use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use md5::{Digest, Md5};
use zstd::zstd_safe::CParameter;

use super::Format;
use super::fields::{Fields, Put};
use super::sequence::read_each;
use super::stored::{Method, Stored};
use crate::bytes::{Bytes, Rope};
use crate::target::{OffloadKind, Target};

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// The host section of bundles that the runtime loads.
pub const SECTION: &str = ".hip_fatbin";
/// The HIP runtime loads code objects in place, from whole pages.
pub const ALIGNMENT: u64 = 4096;
pub const DEFAULT_LEVEL: i32 = 3;

/// The runtime skips this entry, but the format requires it, whatever the real host is.
const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";
const METHOD_ZLIB: u16 = 0;
const METHOD_ZSTD: u16 = 1;
const MAX_ENTRIES: u64 = 4096;
const MAX_ID_SIZE: u64 = 4096;

/// What an entry is for, as in `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`.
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
        // Target IDs hold dashes too. Older compilers leave out an empty environment.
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
    /// All of it, as the file has it.
    pub bytes: Bytes,
    /// Expands to the plain bundle, in which the entries lie.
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
    /// What each entry holds. The bundler takes one type of file at a time, so a compressed bundle
    /// is decoded only as far as the first image for each triple.
    pub fn formats(&self) -> Result<Vec<Format>> {
        const ENOUGH_TO_TELL: u64 = 1024;
        if self.contents.method == Method::Plain {
            return self.entries.iter().map(|entry| Ok(Format::of(&entry.image(&self.bytes)?))).collect();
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
                    let start = take(stream, ENOUGH_TO_TELL.min(*size), "an image")?;
                    by_triple.insert(&id.target.triple, Format::of(&start));
                    position = offset + start.len() as u64;
                }
            }
            Ok(())
        })?;
        let format_of = |entry: &BundleEntry| by_triple.get(&*entry.id.target.triple).copied();
        Ok(self.entries.iter().map(|entry| format_of(entry).unwrap_or(Format::Unknown)).collect())
    }

    /// The bundle with only the entries whose index satisfies `keep`, compressed if it was.
    pub fn retain(&self, keep: impl Fn(usize) -> bool) -> Result<Rope> {
        let plain = self.contents.expand()?;
        let kept = self.entries.iter().enumerate().filter(|&(index, _)| keep(index));
        let kept: Vec<(Vec<u8>, Bytes)> = kept
            .map(|(_, entry)| Ok((entry.id.text.clone(), entry.image(&plain)?)))
            .collect::<Result<_>>()?;
        let offsets = self.entries.iter().fold(ALIGNMENT, |all, entry| all | entry.offset);
        let bundle = write_entries(kept, 1 << offsets.trailing_zeros());
        if self.contents.method == Method::Plain { Ok(bundle) } else { compress(&bundle, DEFAULT_LEVEL) }
    }
}

/// Whether `data` starts like a bundle, plain or compressed.
pub fn starts(data: &[u8]) -> bool {
    data.starts_with(MAGIC) || data.starts_with(COMPRESSED_MAGIC)
}

/// Reads plain and compressed bundles that lie back to back, or with zero fill between them.
/// Of a compressed one, only the table of entries is decoded.
pub fn read(data: &Bytes) -> Result<Vec<Bundle>> {
    read_each(data, "bundle", |rest| {
        let bundle =
            if rest.starts_with(COMPRESSED_MAGIC) { read_compressed(rest) } else { read_plain(rest) }?;
        Ok((bundle.bytes.len(), bundle))
    })
}

fn read_plain(data: &Bytes) -> Result<Bundle> {
    let mut rest: &[u8] = data;
    let entries = read_table(&mut rest, data.len() as u64)?;
    let ends = entries.iter().map(|entry| (entry.offset + entry.size) as usize);
    let bytes = data.share(&data[..ends.fold(data.len() - rest.len(), usize::max)]);
    Ok(Bundle { contents: Stored::plain(bytes.clone()), bytes, entries })
}

fn read_compressed(data: &Bytes) -> Result<Bundle> {
    let header = Fields(data);
    let method = match header.u16(6, "compression method")? {
        METHOD_ZLIB => Method::Zlib,
        METHOD_ZSTD => Method::Zstd,
        other => bail!("compression method is {other}; fatlink reads 0 (zlib) and 1 (zstd)"),
    };
    let (header_size, total, size): (u64, Option<u64>, u64) = match header.u16(4, "version")? {
        1 => (20, None, header.u32(8, "decompressed size")?.into()),
        2 => (24, Some(header.u32(8, "total size")?.into()), header.u32(12, "decompressed size")?.into()),
        3 => (32, Some(header.u64(8, "total size")?), header.u64(16, "decompressed size")?),
        version => bail!("version is {version}; fatlink reads compressed bundles of versions 1 to 3"),
    };
    let whole = header.slice(0, total.unwrap_or(data.len() as u64), "total size")?;
    let stream = whole.get(header_size as usize..).context("total size is less than the header")?;
    let mut contents = Stored { method, bytes: data.share(stream), size };
    if total.is_none() {
        contents.bytes = data.share(&stream[..contents.stream_length()?]);
    }
    let entries = contents.read_start(|stream| read_table(stream, size))?;
    Ok(Bundle { bytes: data.share(&data[..header_size as usize + contents.bytes.len()]), contents, entries })
}

/// Every entry must end within `limit` bytes.
fn read_table(stream: &mut dyn Read, limit: u64) -> Result<Vec<BundleEntry>> {
    let header = take(stream, MAGIC.len() as u64 + 8, "the header")?;
    ensure!(header.starts_with(MAGIC), "it does not start with {}", MAGIC.escape_ascii());
    let count = Fields(&header).u64(MAGIC.len() as u64, "entry count")?;
    ensure!(count <= MAX_ENTRIES, "entry count is {count}; the limit is {MAX_ENTRIES}");
    let read_entry = |number: u64| -> Result<BundleEntry> {
        let row = take(stream, 24, "the table of entries")?;
        let row = Fields(&row);
        let (offset, size, id_size) = (row.u64(0, "offset")?, row.u64(8, "size")?, row.u64(16, "ID size")?);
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
    let table_size: usize = entries.iter().map(|(id, _)| 24 + id.len()).sum();
    let mut end = (MAGIC.len() + 8 + table_size) as u64;
    let mut header = MAGIC.to_vec();
    header.put_u64(entries.len() as u64);
    for (id, image) in &entries {
        let offset = end.next_multiple_of(alignment);
        end = offset + image.len() as u64;
        header.put_u64(offset);
        header.put_u64(image.len() as u64);
        header.put_u64(id.len() as u64);
        header.extend(id);
    }

    let mut bundle = Rope::from(header);
    for (_, image) in entries {
        bundle.align(alignment);
        bundle.push(image);
    }
    bundle
}

/// An ID always spells out all four parts of the triple.
fn device_id(target: &Target) -> String {
    let mut parts: Vec<&str> = target.triple.splitn(4, '-').collect();
    parts.resize(4, "");
    format!("hip-{}-{}", parts.join("-"), target.arch)
}

/// Uses version 2 of the header, which more runtimes read, unless the sizes need version 3.
pub fn compress(bundle: &Rope, level: i32) -> Result<Rope> {
    let plain = bundle.to_vec();
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    // Code objects for different GPUs repeat one another, far apart.
    compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    let (stream, hash) = rayon::join(|| compressor.compress(&plain), || Md5::digest(&plain));
    let stream = stream?;

    let mut header = COMPRESSED_MAGIC.to_vec();
    if let (Ok(total), Ok(plain_size)) = (u32::try_from(24 + stream.len()), u32::try_from(plain.len())) {
        header.put_u16(2);
        header.put_u16(METHOD_ZSTD);
        header.put_u32(total);
        header.put_u32(plain_size);
    } else {
        header.put_u16(3);
        header.put_u16(METHOD_ZSTD);
        header.put_u64(32 + stream.len() as u64);
        header.put_u64(plain.len() as u64);
    }
    header.extend(&hash[..8]);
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
