//! NVIDIA's fat binary: the container from which the CUDA runtime picks an image for the GPU.

use anyhow::{Context, Result, ensure};

use super::cubin::Cubin;
use super::fields::{Fields, Put};
use super::sequence::read_each;
use super::stored::{Method, Stored};
use crate::bytes::{Bytes, Rope};
use crate::target::{Sm, SmVariant};

pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
/// The host section of containers that the runtime loads.
pub const SECTION: &str = ".nv_fatbin";
/// The host section of containers that are input to a device link.
pub const RELOCATABLE_SECTION: &str = "__nv_relfatbin";
pub const ALIGNMENT: u64 = 8;

const VERSION: u16 = 1;
const HEADER_SIZE: u16 = 16;
const ENTRY_HEADER_SIZE: usize = 64;

const FLAG_64_BIT: u64 = 0x1;
const FLAG_DEBUG: u64 = 0x2;
const FLAG_LINUX: u64 = 0x10;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// Scrambling, and two methods of compression that no public tool writes.
const FLAGS_OPAQUE: u64 = 0x1_5000;
const FLAG_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;
const FLAG_COMPAT: u64 = 0x100_0000;

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u16);

impl Kind {
    pub const PTX: Kind = Kind(0x1);
    pub const CUBIN: Kind = Kind(0x2);
    pub const LTO_IR: Kind = Kind(0x8);
    pub const RELOCATABLE_PTX: Kind = Kind(0x40);
    pub const TILE_IR: Kind = Kind(0x80);

    pub fn is_ptx(self) -> bool {
        self == Kind::PTX || self == Kind::RELOCATABLE_PTX
    }
}

/// The images of one translation unit, or of one device link.
#[derive(Clone)]
pub struct Container {
    /// All of it, from the magic number on.
    pub bytes: Bytes,
    pub entries: Vec<Entry>,
}

#[derive(Clone)]
pub struct Entry {
    /// Header and payload, as [`container`] takes them.
    pub bytes: Bytes,
    pub kind: Kind,
    pub sm: Sm,
    pub flags: u64,
    /// Often the name of the source file; empty if there is none.
    pub identifier: Bytes,
    pub payload: Stored,
}

impl Entry {
    pub fn has_debug_info(&self) -> bool {
        self.flags & FLAG_DEBUG != 0
    }

    /// The image: decompressed, up to [`super::stored::MAX_EXPANDED_SIZE`], and without padding.
    pub fn image(&self) -> Result<Bytes> {
        let padded = self.payload.expand()?;
        Ok(padded.share(self.unpadded(&padded)))
    }

    /// The size of [`Entry::image`], without decompressing it.
    pub fn image_size(&self) -> u64 {
        match self.payload.method {
            Method::Plain => self.unpadded(&self.payload.bytes).len() as u64,
            _ => self.payload.size.saturating_sub(self.kind.is_ptx().into()),
        }
    }

    fn unpadded<'a>(&self, payload: &'a [u8]) -> &'a [u8] {
        let end = if self.kind.is_ptx() {
            payload.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
        } else {
            let is_padding = |&end: &usize| end.next_multiple_of(ALIGNMENT as usize) == payload.len();
            let end = super::elf::end_of_tables(payload).filter(|&end| end <= payload.len());
            end.filter(is_padding).unwrap_or(payload.len())
        };
        &payload[..end]
    }
}

/// Reads containers that lie back to back, or with zero fill between them. Nothing is decompressed.
pub fn read(data: &Bytes) -> Result<Vec<Container>> {
    read_each(data, "fat binary", |rest| {
        let container = read_container(rest)?;
        Ok((container.bytes.len(), container))
    })
}

/// Finds the containers among other data, by their header and by entries that add up.
pub fn search(data: &Bytes) -> Vec<Container> {
    let header = [&MAGIC[..], &VERSION.to_le_bytes(), &HEADER_SIZE.to_le_bytes()].concat();
    let mut found: Vec<Container> = Vec::new();
    let mut end: usize = 0;
    for offset in memchr::memmem::find_iter(data, &header) {
        if offset >= end
            && let Ok(container) = read_container(&data.share(&data[offset..]))
            && !container.entries.is_empty()
        {
            end = offset + container.bytes.len();
            found.push(container);
        }
    }
    found
}

fn read_container(data: &Bytes) -> Result<Container> {
    let header = Fields(data);
    let magic = header.slice(0, 4, "magic number")?;
    ensure!(magic == MAGIC, "magic number is {magic:02x?}, not {MAGIC:02x?}");
    let version = header.u16(4, "version")?;
    ensure!(version == VERSION, "version is {version}; fatlink reads version {VERSION}");
    let header_size = header.u16(6, "header size")?;
    ensure!(header_size >= HEADER_SIZE, "header size is {header_size}, less than {HEADER_SIZE}");
    let mut rest = header.slice(header_size.into(), header.u64(8, "size")?, "the list of entries")?;
    let bytes = data.share(&data[..usize::from(header_size) + rest.len()]);
    let mut entries: Vec<Entry> = Vec::new();
    while !rest.is_empty() {
        let entry = read_entry(data, Fields(rest)).with_context(|| format!("entry {}", entries.len() + 1))?;
        rest = &rest[entry.bytes.len()..];
        entries.push(entry);
    }
    Ok(Container { bytes, entries })
}

fn read_entry(data: &Bytes, rest: Fields) -> Result<Entry> {
    let header_size = u64::from(rest.u32(4, "header size")?);
    ensure!(
        header_size >= ENTRY_HEADER_SIZE as u64,
        "header size is {header_size}, less than {ENTRY_HEADER_SIZE}"
    );
    let header = Fields(rest.slice(0, header_size, "header")?);
    let padded = rest.slice(header_size, header.u64(8, "payload size")?, "payload")?;
    let flags = header.u64(40, "flags")?;
    let compressed = |method: Method| -> Result<Stored> {
        let bytes =
            Fields(padded).slice(0, header.u32(16, "compressed size")?.into(), "compressed payload")?;
        Ok(Stored { method, bytes: data.share(bytes), size: header.u64(56, "decompressed size")? })
    };
    let payload = match flags {
        _ if flags & FLAGS_OPAQUE != 0 => {
            Stored { method: Method::Opaque, ..Stored::plain(data.share(padded)) }
        }
        _ if flags & FLAG_LZ4 != 0 => compressed(Method::Lz4)?,
        _ if flags & FLAG_ZSTD != 0 => compressed(Method::Zstd)?,
        _ => Stored::plain(data.share(padded)),
    };
    let variant = match flags {
        _ if flags & FLAG_SPECIFIC != 0 => SmVariant::Specific,
        _ if flags & FLAG_FAMILY != 0 => SmVariant::Family,
        _ => SmVariant::Plain,
    };
    let (name_offset, name_size) = (header.u32(32, "identifier offset")?, header.u32(36, "identifier size")?);
    Ok(Entry {
        bytes: data.share(&rest.0[..header.0.len() + padded.len()]),
        kind: Kind(header.u16(0, "kind")?),
        sm: Sm { number: header.u32(28, "architecture")?, variant },
        flags,
        identifier: data.share(rest.slice(name_offset.into(), name_size.into(), "identifier")?),
        payload,
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Lz4,
    Zstd { level: i32 },
}

/// Which cubins to compress, and how.
#[derive(Clone, Copy, Debug)]
pub struct Compression {
    pub codec: Codec,
    pub above_size: usize,
    /// Cubins for the debugger are marked, and compressed whatever their size.
    pub is_debug: bool,
}

impl Compression {
    /// What `fatbinary` does unasked in this major version of CUDA.
    pub fn toolkit_default(cuda_major: u32) -> Compression {
        let codec = if cuda_major >= 13 { Codec::Zstd { level: 5 } } else { Codec::Lz4 };
        Compression { codec, above_size: 10_000_000, is_debug: false }
    }
}

impl Codec {
    /// The compressed bytes, and the flag that announces them.
    fn compress(self, data: &[u8]) -> Result<(Vec<u8>, u64)> {
        Ok(match self {
            Codec::Lz4 => {
                let mode = lz4::block::CompressionMode::HIGHCOMPRESSION(2);
                (lz4::block::compress(data, Some(mode), false)?, FLAG_LZ4)
            }
            Codec::Zstd { level } => (zstd::bulk::compress(data, level)?, FLAG_ZSTD),
        })
    }
}

/// Makes the entry for one linked cubin.
pub fn cubin_entry(image: &Bytes, sm: Sm, compression: Compression) -> Result<Rope> {
    let cubin = Cubin::parse(image)?;
    let version = (1, cubin.abi_version.into());
    if sm.number < 100 {
        return entry(
            Description { kind: Kind::CUBIN, sm, version, flags: 0, options: None },
            image,
            compression,
        );
    }
    let options = Some(([&[0], cubin.compat].concat(), cubin.compat.len()));
    entry(Description { kind: Kind::CUBIN, sm, version, flags: FLAG_COMPAT, options }, image, compression)
}

/// Makes the entry for PTX that needs no further link. It is always compressed.
pub fn ptx_entry(text: &[u8], codec: Codec) -> Result<Rope> {
    let sm = super::ptx::target(text).context("the PTX has no .target")?;
    let version = super::ptx::version(text).context("the PTX has no .version")?;
    let description = Description { kind: Kind::PTX, sm, version, flags: 0, options: Some((vec![0], 0)) };
    entry(description, &[text, &[0]].concat().into(), Compression { codec, above_size: 0, is_debug: false })
}

struct Description {
    kind: Kind,
    sm: Sm,
    /// Major and minor.
    version: (u16, u16),
    flags: u64,
    /// As stored, and the length to declare.
    options: Option<(Vec<u8>, usize)>,
}

fn entry(description: Description, image: &Bytes, compression: Compression) -> Result<Rope> {
    let Description { kind, sm, version, mut flags, .. } = description;
    flags |= FLAG_64_BIT | FLAG_LINUX | if compression.is_debug { FLAG_DEBUG } else { 0 };
    flags |= match sm.variant {
        SmVariant::Plain => 0,
        SmVariant::Family => FLAG_FAMILY,
        SmVariant::Specific => FLAG_SPECIFIC,
    };

    let mut options: Vec<u8> = Vec::new();
    if let Some((stored, length)) = description.options {
        options.put_u32(ENTRY_HEADER_SIZE as u32 + 8);
        options.put_u32(length as u32);
        options.extend(stored);
        options.pad_to(8);
    }

    let is_compressible = compression.codec != Codec::Lz4 || lz4::block::compress_bound(image.len()).is_ok();
    let (payload, compressed_size, plain_size) =
        if (compression.is_debug || image.len() > compression.above_size) && is_compressible {
            let (compressed, flag) =
                compression.codec.compress(image).context("cannot compress the image")?;
            let size = u32::try_from(compressed.len()).context("the compressed image exceeds 4 GiB")?;
            flags |= flag;
            (Bytes::from(compressed), size, image.len() as u64)
        } else {
            (image.clone(), 0, 0)
        };

    let mut header: Vec<u8> = Vec::new();
    header.put_u16(kind.0);
    header.put_u16(0x0101);
    header.put_u32((ENTRY_HEADER_SIZE + options.len()) as u32);
    header.put_u64(payload.len().next_multiple_of(8) as u64);
    header.put_u32(compressed_size);
    header.put_u32(if options.is_empty() { 0 } else { ENTRY_HEADER_SIZE as u32 });
    header.put_u16(version.1);
    header.put_u16(version.0);
    header.put_u32(sm.number);
    header.put_u64(0); // No identifier.
    header.put_u64(flags);
    header.put_u64(0);
    header.put_u64(plain_size);
    header.extend(options);

    let mut entry = Rope::from(header);
    entry.push(payload);
    entry.align(8);
    Ok(entry)
}

pub fn container(entries: Vec<Rope>) -> Rope {
    let mut header = MAGIC.to_vec();
    header.put_u16(VERSION);
    header.put_u16(HEADER_SIZE);
    header.put_u64(entries.iter().map(Rope::len).sum());
    let mut container = Rope::from(header);
    entries.into_iter().for_each(|entry| container.append(entry));
    container
}
