//! NVIDIA's fat binary: the container from which the CUDA runtime picks an image for the GPU.

mod write;

use anyhow::{Context, Result, ensure};

use super::fields::Fields;
use super::sequence::read_each;
use super::stored::{Method, Stored};
use crate::bytes::Bytes;
use crate::target::{Sm, SmVariant};
pub use write::{Codec, Compression, container, cubin_entry, finished_entry, ptx_entry};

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
pub struct Fatbin {
    /// All of it, from the magic number on.
    pub bytes: Bytes,
    pub entries: Vec<FatbinEntry>,
}

#[derive(Clone)]
pub struct FatbinEntry {
    /// Header and payload, as [`container`] takes them.
    pub bytes: Bytes,
    pub kind: Kind,
    pub sm: Sm,
    pub flags: u64,
    /// Often the name of the source file; empty if there is none.
    pub identifier: Bytes,
    pub payload: Stored,
}

impl FatbinEntry {
    pub fn has_debug_info(&self) -> bool {
        self.flags & FLAG_DEBUG != 0
    }

    /// The image: decompressed, up to [`super::stored::MAX_EXPANDED_SIZE`], and without padding.
    pub fn image(&self) -> Result<Bytes> {
        let padded = self.payload.expand()?;
        Ok(padded.share(self.unpadded(&padded)))
    }

    /// The size of [`FatbinEntry::image`], without decompressing it.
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
pub fn read(data: &Bytes) -> Result<Vec<Fatbin>> {
    read_each(data, "fat binary", |rest| {
        let mut entries: Vec<FatbinEntry> = Vec::new();
        let bytes = read_entries(rest, &mut entries)?;
        Ok((bytes.len(), Fatbin { bytes, entries }))
    })
}

/// Finds the containers among other data, by their header and by entries that add up.
pub fn search(data: &Bytes) -> Vec<Fatbin> {
    let header = [&MAGIC[..], &VERSION.to_le_bytes(), &HEADER_SIZE.to_le_bytes()].concat();
    let mut found: Vec<Fatbin> = Vec::new();
    let mut end: usize = 0;
    for offset in memchr::memmem::find_iter(data, &header) {
        if offset < end {
            continue;
        }
        let mut entries: Vec<FatbinEntry> = Vec::new();
        let read = read_entries(&data.share(&data[offset..]), &mut entries);
        // Even after a failure, or false headers could have us walk the same entries over and over.
        end = offset + entries.iter().map(|entry| entry.bytes.len()).sum::<usize>();
        found.extend(read.ok().filter(|_| !entries.is_empty()).map(|bytes| Fatbin { bytes, entries }));
    }
    found
}

/// Adds the entries of the container that `data` starts with, and returns all its bytes.
fn read_entries(data: &Bytes, entries: &mut Vec<FatbinEntry>) -> Result<Bytes> {
    let header = Fields(data);
    let magic = header.slice(0, 4, "magic number")?;
    ensure!(magic == MAGIC, "magic number is {magic:02x?}, not {MAGIC:02x?}");
    let version = header.u16(4, "version")?;
    ensure!(version == VERSION, "version is {version}; fatlink reads version {VERSION}");
    let header_size = header.u16(6, "header size")?;
    ensure!(header_size >= HEADER_SIZE, "header size is {header_size}, less than {HEADER_SIZE}");
    let mut rest = header.slice(header_size.into(), header.u64(8, "size")?, "the list of entries")?;
    let bytes = data.share(&data[..usize::from(header_size) + rest.len()]);
    while !rest.is_empty() {
        let entry = read_entry(data, Fields(rest))
            .with_context(|| format!("entry {} at offset {}", entries.len() + 1, bytes.len() - rest.len()))?;
        rest = &rest[entry.bytes.len()..];
        entries.push(entry);
    }
    Ok(bytes)
}

fn read_entry(data: &Bytes, rest: Fields) -> Result<FatbinEntry> {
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
    let whole = &rest.0[..header.0.len() + padded.len()];
    let (name_offset, name_size) = (header.u32(32, "identifier offset")?, header.u32(36, "identifier size")?);
    Ok(FatbinEntry {
        bytes: data.share(whole),
        kind: Kind(header.u16(0, "kind")?),
        sm: Sm { number: header.u32(28, "architecture")?, variant },
        flags,
        identifier: data.share(Fields(whole).slice(name_offset.into(), name_size.into(), "identifier")?),
        payload,
    })
}
