//! Finds device code among other data, where a program that loads it by itself keeps it.

use memchr::memmem;
use object::elf::ELFMAG;

use super::bundle::{self, Bundle};
use super::elf::{self, Elf};
use super::fatbin::{self, Fatbin};
use super::{Format, amdgpu, cubin, ptx};
use crate::bytes::Bytes;

/// A false header of a bundle can cost much to rule out, so the search for bundles ends after this many.
const MAX_FALSE_BUNDLES: usize = 64;

pub enum Embedded {
    Fatbin(Fatbin),
    Bundle(Bundle),
    Bare(Format),
}

type Found = Vec<(Bytes, Embedded)>;

/// Each container or bare image in `data` with its bytes, in order.
pub fn search(data: &Bytes) -> Found {
    // Containers hold images, and debug images hold PTX, so each search gets only what the earlier ones left.
    let searches: [fn(&Bytes) -> Found; 4] = [fatbins, bundles, elf_images, ptx_strings];
    let mut found: Found = Vec::new();
    for search in searches {
        let mut merged: Found = Vec::new();
        let mut start: usize = 0;
        for (bytes, embedded) in found {
            let offset = bytes.as_ptr().addr() - data.as_ptr().addr();
            merged.extend(search(&data.share(&data[start.min(offset)..offset])));
            start = offset + bytes.len();
            merged.push((bytes, embedded));
        }
        merged.extend(search(&data.share(&data[start..])));
        found = merged;
    }
    found
}

fn fatbins(data: &Bytes) -> Found {
    fatbin::search(data).into_iter().map(|fatbin| (fatbin.bytes.clone(), Embedded::Fatbin(fatbin))).collect()
}

fn bundles(data: &Bytes) -> Found {
    let plain = memmem::find_iter(data, bundle::MAGIC);
    let mut offsets: Vec<usize> = plain.chain(memmem::find_iter(data, &bundle::COMPRESSED_MAGIC)).collect();
    offsets.sort_unstable();
    let (mut found, mut end, mut failures): (Found, usize, usize) = Default::default();
    for offset in offsets {
        if offset < end || failures == MAX_FALSE_BUNDLES {
            continue;
        }
        match bundle::read_one(&data.share(&data[offset..])) {
            Ok(bundle) if !bundle.entries.is_empty() && bundle.formats().is_ok() => {
                end = offset + bundle.bytes.len();
                found.push((bundle.bytes.clone(), Embedded::Bundle(bundle)));
            }
            _ => failures += 1,
        }
    }
    found
}

fn elf_images(data: &Bytes) -> Found {
    let (mut found, mut end): (Found, usize) = Default::default();
    for offset in memmem::find_iter(data, &ELFMAG) {
        let (rest, format) = (&data[offset..], Format::of(&data[offset..]));
        if offset < end || format == Format::Elf {
            continue;
        }
        let Some(image) = elf::end_of_tables(rest).and_then(|size| rest.get(..size)) else { continue };
        // Skip a damaged image too, so that no byte is parsed twice.
        end = offset + image.len();
        let is_whole = Elf::parse(image).is_ok_and(|elf| !elf.sections.is_empty());
        let has_target = if format == Format::Cubin {
            cubin::arch(image).is_ok()
        } else {
            amdgpu::target_id(image).is_ok()
        };
        if is_whole && has_target {
            found.push((data.share(image), Embedded::Bare(format)));
        }
    }
    found
}

/// PTX as the driver takes it: a string that ends in NUL.
fn ptx_strings(data: &Bytes) -> Found {
    let (mut found, mut end): (Found, usize) = Default::default();
    for offset in memmem::find_iter(data, b"\n.target sm_") {
        if offset < end {
            continue;
        }
        let start = memchr::memrchr(0, &data[..offset]).map_or(0, |nul| nul + 1);
        end = memchr::memchr(0, &data[offset..]).map_or(data.len(), |length| offset + length);
        let text = &data[start..end];
        if Format::of(text) == Format::Ptx && ptx::target(text).is_some() {
            found.push((data.share(text), Embedded::Bare(Format::Ptx)));
        }
    }
    found
}
