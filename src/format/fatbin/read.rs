//! Reads fat binaries, without decompressing their images.

use std::mem::offset_of;

use anyhow::{Context, Result, ensure};
use zerocopy::IntoBytes;

use super::layout::{
    ALIGNMENT, ENTRY_HEADER_SIZE, EntryHeader, FLAG_DEBUG, FLAG_FAMILY, FLAG_LZ4, FLAG_SPECIFIC, FLAG_ZSTD,
    FLAGS_OPAQUE, HEADER_SIZE, Header, Kind, MAGIC, VERSION,
};
use crate::bytes::Bytes;
use crate::format::elf;
use crate::format::fields::Fields;
use crate::format::sequence::read_each;
use crate::format::stored::{Method, Stored};
use crate::target::{Sm, SmVariant};

/// The images of one translation unit, or of one device link.
#[derive(Clone)]
pub struct Fatbin {
    /// The whole container, from the magic number on.
    pub bytes: Bytes,
    pub entries: Vec<FatbinEntry>,
}

#[derive(Clone)]
pub struct FatbinEntry {
    /// Header and payload, as [`super::container`] takes them.
    pub bytes: Bytes,
    pub kind: Kind,
    pub sm: Sm,
    pub flags: u64,
    /// For a cubin, the version of its ELF ABI.
    code_minor_version: u16,
    /// Often the name of the source file; empty if there is none.
    pub identifier: Bytes,
    pub payload: Stored,
    image_size: u64,
}

impl FatbinEntry {
    pub fn has_debug_info(&self) -> bool {
        self.flags & FLAG_DEBUG != 0
    }

    /// Whether every driver that can load this image also reads zstd. Cubins of ABI version 8 came with CUDA 12.8.
    pub fn is_newer_than_zstd(&self) -> bool {
        self.kind == Kind::CUBIN && self.code_minor_version >= 8
    }

    /// The image: decompressed, up to [`crate::format::stored::MAX_EXPANDED_SIZE`], and without padding.
    pub fn image(&self) -> Result<Bytes> {
        let padded = self.payload.expand()?;
        Ok(padded.share(unpadded(self.kind, &padded)))
    }

    /// The size of [`FatbinEntry::image`], without decompressing it.
    pub fn image_size(&self) -> u64 {
        self.image_size
    }
}

fn unpadded(kind: Kind, payload: &[u8]) -> &[u8] {
    let end = if kind.is_ptx() {
        payload.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
    } else {
        let is_padding = |&end: &usize| end.next_multiple_of(ALIGNMENT as usize) == payload.len();
        let end = elf::end_of_tables(payload).filter(|&end| end <= payload.len());
        end.filter(is_padding).unwrap_or(payload.len())
    };
    &payload[..end]
}

/// Reads containers that lie back to back, or with zero fill between them. Nothing is decompressed.
pub fn read(data: &Bytes) -> Result<Vec<Fatbin>> {
    read_each(data, "fat binary", |rest| {
        let mut entries: Vec<FatbinEntry> = Vec::new();
        let bytes = read_entries(rest, &mut entries)?;
        Ok((bytes.len(), Fatbin { bytes, entries }))
    })
}

/// Finds containers among other data. A match needs a valid header, and entries whose sizes add up to
/// the size in that header.
pub fn search(data: &Bytes) -> Vec<Fatbin> {
    let header = Header::new(0);
    let constant_part = &header.as_bytes()[..offset_of!(Header, entries_size)];
    let mut found: Vec<Fatbin> = Vec::new();
    let mut end: usize = 0;
    for offset in memchr::memmem::find_iter(data, constant_part) {
        if offset < end {
            continue;
        }
        let mut entries: Vec<FatbinEntry> = Vec::new();
        let read = read_entries(&data.share(&data[offset..]), &mut entries);
        // Skip the entries that were read even if the container turned out invalid. Otherwise false
        // headers could make us read the same entries again and again, in quadratic time.
        end = offset + entries.iter().map(|entry| entry.bytes.len()).sum::<usize>();
        found.extend(read.ok().filter(|_| !entries.is_empty()).map(|bytes| Fatbin { bytes, entries }));
    }
    found
}

/// Adds the entries of the container that `data` starts with, and returns all its bytes.
fn read_entries(data: &Bytes, entries: &mut Vec<FatbinEntry>) -> Result<Bytes> {
    Fields(data).expect_magic(MAGIC)?;
    let header: &Header = Fields(data).record(0, "header")?;
    let (version, header_size) = (header.version.get(), header.header_size.get());
    ensure!(version == VERSION, "version is {version}; fatlink reads version {VERSION}");
    ensure!(header_size >= HEADER_SIZE, "header size is {header_size}, less than {HEADER_SIZE}");
    let mut rest =
        Fields(data).slice(header_size.into(), header.entries_size.get(), "the list of entries")?;
    let bytes = data.share(&data[..usize::from(header_size) + rest.len()]);
    while !rest.is_empty() {
        let entry = read_entry(data, Fields(rest))
            .with_context(|| format!("entry {} at offset {}", entries.len() + 1, bytes.len() - rest.len()))?;
        rest = &rest[entry.bytes.len()..];
        entry.bytes.leave_behind();
        entries.push(entry);
    }
    Ok(bytes)
}

fn read_entry(data: &Bytes, rest: Fields) -> Result<FatbinEntry> {
    let header: &EntryHeader = rest.record(0, "header")?;
    let (header_size, flags) = (header.header_size.get(), header.flags.get());
    ensure!(header_size >= ENTRY_HEADER_SIZE, "header size is {header_size}, less than {ENTRY_HEADER_SIZE}");
    rest.slice(0, header_size.into(), "header")?;
    let padded = rest.slice(header_size.into(), header.payload_size.get(), "payload")?;
    let compressed = |method: Method| -> Result<Stored> {
        let bytes = Fields(padded).slice(0, header.compressed_size.get().into(), "compressed payload")?;
        Ok(Stored { method, bytes: data.share(bytes), size: header.decompressed_size.get() })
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
    let whole = &rest.0[..header_size as usize + padded.len()];
    let (name_offset, name_size) = (header.identifier_offset.get(), header.identifier_size.get());
    let kind = Kind(header.kind.get());
    let image_size = match payload.method {
        Method::Plain => unpadded(kind, padded).len() as u64,
        _ => payload.size.saturating_sub(kind.is_ptx().into()),
    };
    Ok(FatbinEntry {
        bytes: data.share(whole),
        kind,
        image_size,
        sm: Sm { number: header.sm.get(), variant },
        flags,
        code_minor_version: header.code_minor_version.get(),
        identifier: data.share(Fields(whole).slice(name_offset.into(), name_size.into(), "identifier")?),
        payload,
    })
}
