//! Prunes the OpenMP images of a linked file.
//!
//! Each lies in a package of its own. The descriptor that the program registers has their number, and points to
//! an array of records, each with the start and the end of an image. Dropping an image shortens that array.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use crate::bytes::{Bytes, Rope};
use crate::format::elf::linked::{Evidence, Linked, Piece, Reference, Repacked};
use crate::format::elf::{Place, Section};
use crate::format::package;
use crate::input::image::DeviceImage;

/// A record has the bounds of its image, and then those of the entries, which all the records share.
const RECORD_SIZE: u64 = 32;
const WORD: u64 = 8;
const FIRST_PAGE: u64 = 4096;
const MARGIN: u64 = 512;

/// The pointers to the start and the end of an image.
type Record = [Reference; 2];

/// `images` are all those of one section. Returns `None`, and changes nothing, unless one descriptor accounts for
/// every reference to them.
pub fn prune(
    linked: &mut Linked,
    images: &[&DeviceImage],
    is_kept: impl Fn(&DeviceImage) -> bool,
) -> Result<Option<Repacked>> {
    let holder = &images[0].holder;
    let Some((_, Some(index))) = holder.section else { return Ok(None) };
    let section = linked.elf.sections[index];
    let packages = package::split(&holder.bytes)?;
    let addresses_of = |package: &Bytes| {
        let start = section.address + (package.as_ptr().addr() - holder.bytes.as_ptr().addr()) as u64;
        start..start + package.len() as u64
    };
    let old: Vec<Range<u64>> = packages.iter().map(addresses_of).collect();
    let is_exported =
        linked.elf.dynamic_symbol_table()?.iter().any(|symbol| symbol.place == Place::Section(index));
    if packages.len() != images.len() || is_exported || !linked.shows_references() {
        return Ok(None);
    }
    let Some(records) = records(linked, &section, &old)? else { return Ok(None) };
    let Some(count_address) = count_address(linked, &section, &records)? else { return Ok(None) };

    let alignment = section.alignment.max(package::ALIGNMENT);
    let freed = images
        .iter()
        .zip(&packages)
        .filter(|(image, _)| !is_kept(image))
        .map(|(_, package)| package.len() as u64);
    // lld puts the section right behind the program headers and notes, which need room to grow.
    let margin =
        if section.offset < FIRST_PAGE { freed.sum::<u64>().min(MARGIN) / alignment * alignment } else { 0 };
    let mut pieces: Vec<Piece> = Vec::new();
    let mut kept: Vec<[u64; 2]> = Vec::new();
    for (((image, package), from), record) in images.iter().zip(packages).zip(old).zip(&records) {
        let mut to = pieces.last().map_or(from.start + margin, Piece::end);
        let mut contents = Rope::default();
        if is_kept(image) {
            // The image keeps its alignment, whatever the runtime needs.
            to += from.start.wrapping_sub(to) % alignment;
            kept.push(record.map(|pointer| pointer.target - from.start + to));
            contents.push(package);
        }
        pieces.push(Piece { from, to, contents });
    }
    if pieces.last().is_some_and(|last| last.end() > section.addresses().end) {
        return Ok(None);
    }
    let Some(last) = kept.last() else { return Ok(None) };
    // The records past the new count are never read, but must not point into the freed range.
    for (record, targets) in records.iter().zip(kept.iter().chain(std::iter::repeat(last))) {
        record.iter().zip(targets).for_each(|(pointer, &target)| linked.redirect(pointer, target));
    }
    linked.set_word(count_address, kept.len() as u64);
    Ok(Some(Repacked { section: index, pieces }))
}

/// The array of records, if there is one with a record for each package in order, and no other reference.
fn records(linked: &Linked, section: &Section, packages: &[Range<u64>]) -> Result<Option<Vec<Record>>> {
    let span = section.address..=section.addresses().end;
    let mut pointers: BTreeMap<u64, Reference> = BTreeMap::new();
    let mut has_other = false;
    linked.for_each_reference(
        |other| other.offset != section.offset,
        |reference| match reference.evidence {
            _ if !span.contains(&reference.target) => {}
            _ if linked.is_pointer(&reference) => pointers.extend([(reference.place, reference)]),
            // The end of the section is also the start of the next.
            Evidence::Address => has_other |= reference.target != *span.end(),
            _ => {}
        },
    )?;
    let array_at = |&start: &u64| -> Option<Vec<Record>> {
        let record = |(package, place): (&Range<u64>, u64)| {
            let (start, end) = (*pointers.get(&place)?, *pointers.get(&(place + WORD))?);
            let is_inside =
                package.start <= start.target && start.target < end.target && end.target <= package.end;
            is_inside.then_some([start, end])
        };
        packages.iter().zip((start..).step_by(RECORD_SIZE as usize)).map(record).collect()
    };
    let Some(records) = pointers.keys().find_map(array_at) else { return Ok(None) };
    for pointer in records.iter().flatten() {
        pointers.remove(&pointer.place);
    }
    let is_chance = |pointer: &Reference| {
        pointer.target == *span.end()
            || (pointer.evidence == Evidence::Guess
                && records.iter().all(|[start, _]| start.target != pointer.target))
    };
    Ok((!has_other && pointers.values().all(is_chance)).then_some(records))
}

/// The descriptor starts with the number of images, and goes on with the only pointer to the records.
fn count_address(linked: &Linked, section: &Section, records: &[Record]) -> Result<Option<u64>> {
    let mut counts: Vec<u64> = Vec::new();
    linked.for_each_reference(
        |other| other.offset != section.offset,
        |reference| {
            if reference.target == records[0][0].place && linked.is_pointer(&reference) {
                counts.push(reference.place.wrapping_sub(WORD));
            }
        },
    )?;
    Ok(counts.pop().filter(|&count| counts.is_empty() && linked.word_at(count) == Some(records.len() as u64)))
}
