//! NVIDIA's fat binary: the container from which the CUDA runtime picks an image for the GPU.

use anyhow::{Context, Result};

use super::cubin::Cubin;
use super::fields::Put;
use crate::bytes::{Bytes, Rope};
use crate::target::{Sm, SmVariant};

pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

const KIND_CUBIN: u16 = 2;
const ENTRY_HEADER_SIZE: usize = 64;

const FLAG_64_BIT: u64 = 0x1;
const FLAG_LINUX: u64 = 0x10;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;
const FLAG_COMPAT: u64 = 0x100_0000;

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
}

impl Compression {
    /// What `fatbinary` does unasked in this major version of CUDA.
    pub fn toolkit_default(cuda_major: u32) -> Compression {
        let codec = if cuda_major >= 13 { Codec::Zstd { level: 5 } } else { Codec::Lz4 };
        Compression { codec, above_size: 10_000_000 }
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
    let mut flags = FLAG_64_BIT | FLAG_LINUX;
    flags |= match sm.variant {
        SmVariant::Plain => 0,
        SmVariant::Family => FLAG_FAMILY,
        SmVariant::Specific => FLAG_SPECIFIC,
    };

    let mut options: Vec<u8> = Vec::new();
    if sm.number >= 100 {
        flags |= FLAG_COMPAT;
        options.put_u32(ENTRY_HEADER_SIZE as u32 + 8);
        options.put_u32(cubin.compat.len() as u32);
        options.push(0);
        options.extend(cubin.compat);
        options.pad_to(8);
    }

    let (payload, compressed_size, plain_size) = if image.len() > compression.above_size {
        let (compressed, flag) = compression.codec.compress(image).context("cannot compress the image")?;
        let size = u32::try_from(compressed.len()).context("the compressed image exceeds 4 GiB")?;
        flags |= flag;
        (Bytes::from(compressed), size, image.len() as u64)
    } else {
        (image.clone(), 0, 0)
    };

    let mut header: Vec<u8> = Vec::new();
    header.put_u16(KIND_CUBIN);
    header.put_u16(0x0101);
    header.put_u32((ENTRY_HEADER_SIZE + options.len()) as u32);
    header.put_u64(payload.len().next_multiple_of(8) as u64);
    header.put_u32(compressed_size);
    header.put_u32(if options.is_empty() { 0 } else { ENTRY_HEADER_SIZE as u32 });
    header.put_u16(cubin.abi_version.into());
    header.put_u16(1);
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
    header.put_u16(1);
    header.put_u16(16);
    header.put_u64(entries.iter().map(Rope::len).sum());
    let mut container = Rope::from(header);
    entries.into_iter().for_each(|entry| container.append(entry));
    container
}
