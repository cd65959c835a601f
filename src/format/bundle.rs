//! Clang's offload bundle: the container from which the HIP runtime picks a code object.

use anyhow::Result;
use md5::{Digest, Md5};
use zstd::zstd_safe::CParameter;

use super::fields::Put;
use crate::bytes::{Bytes, Rope};
use crate::target::Target;

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// The HIP runtime loads code objects in place, from whole pages.
pub const ALIGNMENT: u64 = 4096;
pub const DEFAULT_LEVEL: i32 = 3;

/// The runtime skips this entry, but the format requires it, whatever the real host is.
const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";
const METHOD_ZSTD: u16 = 1;

pub fn write(images: &[(&Target, Bytes)]) -> Rope {
    let mut entries: Vec<(String, Bytes)> = vec![(HOST_ID.to_owned(), Vec::new().into())];
    entries.extend(images.iter().map(|(target, image)| (device_id(target), image.clone())));

    let table_size: usize = entries.iter().map(|(id, _)| 24 + id.len()).sum();
    let mut end = (MAGIC.len() + 8 + table_size) as u64;
    let mut header = MAGIC.to_vec();
    header.put_u64(entries.len() as u64);
    for (id, image) in &entries {
        let offset = end.next_multiple_of(ALIGNMENT);
        end = offset + image.len() as u64;
        header.put_u64(offset);
        header.put_u64(image.len() as u64);
        header.put_u64(id.len() as u64);
        header.extend(id.bytes());
    }

    let mut bundle = Rope::from(header);
    for (_, image) in entries {
        bundle.align(ALIGNMENT);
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
