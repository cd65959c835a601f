//! Writes fat binaries, with the same bytes as NVIDIA's `fatbinary`.

use anyhow::{Context, Result, bail, ensure};
use zerocopy::IntoBytes;

use super::layout::{
    ALIGNMENT, ENTRY_HEADER_SIZE, ENTRY_VERSION, EntryHeader, FLAG_64_BIT, FLAG_COMPAT, FLAG_DEBUG,
    FLAG_FAMILY, FLAG_LINUX, FLAG_LZ4, FLAG_SPECIFIC, FLAG_ZSTD, Header, Kind, OptionsHeader,
};
use super::read::FatbinEntry;
use crate::bytes::{Bytes, Rope};
use crate::format::cubin::{self, Cubin};
use crate::format::demangle::demangle;
use crate::format::fields::Fields;
use crate::format::linkage::Symbol;
use crate::format::stored::Method;
use crate::format::{Format, elf, ptx};
use crate::target::{Sm, SmVariant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// In LZ4's high-compression mode.
    Lz4 {
        level: i32,
    },
    Zstd {
        level: i32,
    },
}

/// Which cubins to compress, and how.
#[derive(Clone, Copy, Debug)]
pub struct Compression {
    pub codec: Codec,
    pub above_size: usize,
    /// Cubins with debug information are flagged as such, and compressed whatever their size.
    pub is_debug: bool,
}

impl Compression {
    /// The default of CUDA 12.
    pub const FOR_ANY_DRIVER: Compression = Compression::toolkit_default(12);

    /// The default of `fatbinary` in this major version of CUDA.
    pub const fn toolkit_default(cuda_major: u32) -> Compression {
        let codec = if cuda_major >= 13 { Codec::Zstd { level: 5 } } else { Codec::Lz4 { level: 2 } };
        Compression { codec, above_size: 10_000_000, is_debug: false }
    }
}

impl Codec {
    /// LZ4 has a limit of about 2 GB.
    fn takes(self, size: usize) -> bool {
        matches!(self, Codec::Zstd { .. }) || lz4::block::compress_bound(size).is_ok()
    }

    /// The compressed bytes, and the entry flag for this codec.
    fn compress(self, data: &[u8]) -> Result<(Vec<u8>, u64)> {
        Ok(match self {
            Codec::Lz4 { level } => {
                let mode = lz4::block::CompressionMode::HIGHCOMPRESSION(level);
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
    let sm = ptx::target(text).context("the PTX has no .target")?;
    let version = ptx::version(text).context("the PTX has no .version")?;
    let description = Description { kind: Kind::PTX, sm, version, flags: 0, options: Some((vec![0], 0)) };
    entry(description, &[text, &[0]].concat().into(), Compression { codec, above_size: 0, is_debug: false })
}

/// Makes the entry for a cubin or PTX that the driver will load without a further link. Also returns
/// its architecture.
pub fn finished_entry(image: &Bytes, compression: Compression) -> Result<(Sm, Rope)> {
    match Format::of(image) {
        Format::Cubin => {
            let sm = cubin::arch(image)?;
            ensure!(elf::is_linked(image), "the cubin for {sm} is relocatable; link it first, with nvlink");
            Ok((sm, cubin_entry(image, sm, compression)?))
        }
        Format::Ptx => {
            let sm = ptx::target(image).context("the PTX has no .target")?;
            let is_missing =
                |symbol: &Symbol| !symbol.is_definition() && !cubin::comes_from_driver(symbol.name);
            if let Some(symbol) = ptx::symbols(image).into_iter().find(is_missing) {
                bail!("the PTX for {sm} needs {} from another module; link it first", demangle(symbol.name));
            }
            Ok((sm, ptx_entry(image, compression.codec)?))
        }
        format => bail!("CUDA loads only cubins and PTX, and an image is {format} data"),
    }
}

struct Description {
    kind: Kind,
    sm: Sm,
    /// Major and minor.
    version: (u16, u16),
    flags: u64,
    /// The bytes to store, and the size to declare for them, which leaves out one zero byte.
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
        let offset = ENTRY_HEADER_SIZE + size_of::<OptionsHeader>() as u32;
        options.extend(OptionsHeader { offset: offset.into(), size: (length as u32).into() }.as_bytes());
        options.extend(stored);
        options.resize(options.len().next_multiple_of(ALIGNMENT as usize), 0);
    }

    let is_compressible = compression.codec.takes(image.len());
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

    let header = EntryHeader {
        kind: kind.0.into(),
        version: ENTRY_VERSION.into(),
        header_size: (ENTRY_HEADER_SIZE + options.len() as u32).into(),
        payload_size: (payload.len() as u64).next_multiple_of(ALIGNMENT).into(),
        compressed_size: compressed_size.into(),
        options_offset: if options.is_empty() { 0 } else { ENTRY_HEADER_SIZE }.into(),
        code_major_version: version.0.into(),
        code_minor_version: version.1.into(),
        sm: sm.number.into(),
        flags: flags.into(),
        decompressed_size: plain_size.into(),
        ..EntryHeader::default()
    };
    let mut entry = Rope::from([header.as_bytes(), &options].concat());
    entry.push(payload);
    entry.align(ALIGNMENT);
    Ok(entry)
}

/// The entry with its cubin or PTX compressed by `codec`, if that makes it smaller. Only the fields that say how
/// the image is stored change.
pub fn recompressed(old: &FatbinEntry, codec: Codec) -> Result<Option<Rope>> {
    if !matches!(old.kind, Kind::CUBIN | Kind::PTX) || old.payload.method == Method::Opaque {
        return Ok(None);
    }
    let image = match old.payload.method {
        // Without the padding, but with the NUL that ends PTX.
        Method::Plain => {
            let padded = &old.payload.bytes;
            let size = old.image_size() as usize + usize::from(old.kind.is_ptx());
            padded.share(&padded[..size.min(padded.len())])
        }
        _ => old.payload.expand()?,
    };
    if !codec.takes(image.len()) {
        return Ok(None);
    }
    let (compressed, flag) = codec.compress(&image).context("cannot compress the image")?;
    let header: &EntryHeader = Fields(&old.bytes).record(0, "header")?;
    let padded_size = (compressed.len() as u64).next_multiple_of(ALIGNMENT);
    let size = u32::try_from(compressed.len()).ok().filter(|_| padded_size < header.payload_size.get());
    let Some(size) = size else { return Ok(None) };
    let new_header = EntryHeader {
        payload_size: padded_size.into(),
        compressed_size: size.into(),
        flags: (old.flags & !(FLAG_LZ4 | FLAG_ZSTD) | flag).into(),
        decompressed_size: (image.len() as u64).into(),
        ..*header
    };
    let options = &old.bytes[ENTRY_HEADER_SIZE as usize..header.header_size.get() as usize];
    let mut entry = Rope::from([new_header.as_bytes(), options].concat());
    entry.push(compressed);
    entry.push(vec![0; (padded_size - u64::from(size)) as usize]);
    old.bytes.release();
    Ok(Some(entry))
}

pub fn container(entries: Vec<Rope>) -> Rope {
    let mut container = Rope::from(Header::new(entries.iter().map(Rope::len).sum()).as_bytes().to_vec());
    entries.into_iter().for_each(|entry| container.append(entry));
    container
}
