//! Makes a program or a shared library smaller, while its code and data keep their addresses.
//!
//! A section's contents are packed together, the load segment is split around the addresses that this frees,
//! and their bytes are cut out of the file.

mod headroom;
mod overlay;
mod references;
mod shrink;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileHeader64, ProgramFlags, ProgramHeader64, ProgramType};
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, U32, U64};

use super::file::Elf;
use super::section::Section;
use crate::bytes::Bytes;
use crate::format::fields::Fields;
use overlay::Overlay;
pub use references::{Evidence, Reference};
pub use shrink::{Piece, Repacked};

const FILE_HEADER_SIZE: u64 = size_of::<FileHeader64<LE>>() as u64;
const PROGRAM_HEADER_SIZE: u64 = size_of::<ProgramHeader64<LE>>() as u64;
const SECTION_HEADER_SIZE: u64 = size_of::<elf::SectionHeader64<LE>>() as u64;
/// No processor has addresses beyond this, so sums of checked addresses and sizes cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 60;
/// Far more than any linker writes, and below the counts that no longer fit in the file header.
const MAX_HEADERS: usize = 4096;

#[derive(Clone, Copy)]
struct Segment {
    kind: ProgramType,
    flags: ProgramFlags,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_size: u64,
    memory_size: u64,
    alignment: u64,
}

impl Segment {
    fn read(row: &ProgramHeader64<LE>) -> Segment {
        Segment {
            kind: row.p_type.get(LE),
            flags: row.p_flags.get(LE),
            offset: row.p_offset.get(LE),
            address: row.p_vaddr.get(LE),
            physical_address: row.p_paddr.get(LE),
            file_size: row.p_filesz.get(LE),
            memory_size: row.p_memsz.get(LE),
            alignment: row.p_align.get(LE),
        }
    }

    fn row(&self) -> ProgramHeader64<LE> {
        ProgramHeader64 {
            p_type: U32::new(LE, self.kind),
            p_flags: U32::new(LE, self.flags),
            p_offset: U64::new(LE, self.offset),
            p_vaddr: U64::new(LE, self.address),
            p_paddr: U64::new(LE, self.physical_address),
            p_filesz: U64::new(LE, self.file_size),
            p_memsz: U64::new(LE, self.memory_size),
            p_align: U64::new(LE, self.alignment),
        }
    }

    fn is_load(&self) -> bool {
        self.kind == elf::PT_LOAD
    }

    fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + self.file_size
    }

    /// Whether the segment maps all of `section` at the section's own address.
    fn maps(&self, section: &Section) -> bool {
        self.is_load()
            && contains(&self.offsets(), &section.offsets())
            && section.address == self.address + (section.offset - self.offset)
    }

    fn move_to(&mut self, offset: u64, address: u64) {
        self.physical_address = self.physical_address.wrapping_add(address.wrapping_sub(self.address));
        (self.offset, self.address) = (offset, address);
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// A 64-bit little-endian program or shared library, whose sections and segments lie within the file.
pub struct Linked<'a> {
    pub elf: Elf<'a>,
    data: &'a Bytes,
    header: FileHeader64<LE>,
    segments: Vec<Segment>,
    /// The file with the edits so far. Offsets are those of the input until the cuts are made.
    edited: Overlay,
}

impl<'a> Linked<'a> {
    pub fn parse(data: &'a Bytes) -> Result<Linked<'a>> {
        let elf = Elf::parse(data)?;
        let header = FileHeader64::<LE>::parse(&**data).ok().filter(|header| header.is_little_endian());
        let header = *header.context("only 64-bit little-endian programs and libraries can be rewritten")?;
        let rows = header.program_headers(LE, &**data).context("program headers")?;
        ensure!(
            rows.len().max(elf.sections.len()) <= MAX_HEADERS,
            "it has {} segments and {} sections; the limit is {MAX_HEADERS} of each",
            rows.len(),
            elf.sections.len()
        );
        let segments = rows.iter().map(Segment::read).collect();
        let linked = Linked { elf, data, header, segments, edited: Overlay::new(data.clone()) };
        linked.check_extents()?;
        Ok(linked)
    }

    fn check_extents(&self) -> Result<()> {
        let mut end = self.section_table().end.max(self.program_table().end);
        for (index, segment) in self.segments.iter().enumerate() {
            let Segment { offset, address, file_size, memory_size, alignment, .. } = *segment;
            ensure!(
                offset.max(address).max(memory_size).max(alignment) < ADDRESS_LIMIT
                    && (!segment.is_load()
                        || (file_size <= memory_size && alignment.max(1).is_power_of_two())),
                "segment {index} has an impossible address, size or alignment"
            );
            if file_size > 0 {
                Fields(self.data).slice(offset, file_size, "a segment")?;
                end = end.max(offset + file_size);
            }
        }
        let mut read = self.elf.reader();
        for (index, section) in self.elf.sections.iter().enumerate() {
            ensure!(
                section.offset.max(section.address).max(section.size).max(section.alignment) < ADDRESS_LIMIT,
                "section {index} has an impossible address, size or alignment"
            );
            read(section)?;
            end = end.max(section.offsets().end * u64::from(section.has_data()));
        }
        // A self-extracting program may find such data by its offset, which would change.
        let rest = self.data.get(end as usize..).unwrap_or_default();
        ensure!(
            rest.iter().all(|&byte| byte == 0),
            "it ends with {} bytes that no header describes, and that may depend on its size",
            rest.len()
        );
        Ok(())
    }

    fn section_table(&self) -> Range<u64> {
        table_at(self.header.e_shoff.get(LE), self.elf.sections.len(), SECTION_HEADER_SIZE)
    }

    fn program_table(&self) -> Range<u64> {
        table_at(self.header.e_phoff.get(LE), self.segments.len(), PROGRAM_HEADER_SIZE)
    }

    /// The offset in the file of the `size` bytes at `address`.
    fn offset_of(&self, address: u64, size: u64) -> Option<u64> {
        self.segments.iter().filter(|segment| segment.is_load()).find_map(|segment| {
            let distance = address.checked_sub(segment.address)?;
            (distance.checked_add(size)? <= segment.file_size).then(|| segment.offset + distance)
        })
    }

    /// The 64 bits that the file stores for `address`.
    pub fn word_at(&self, address: u64) -> Option<u64> {
        let offset = self.offset_of(address, 8)? as usize;
        Some(u64::from_le_bytes(*self.data[offset..].first_chunk()?))
    }

    /// Changes a word that [`Linked::word_at`] has found. That goes on giving the old value.
    pub fn set_word(&mut self, address: u64, word: u64) {
        self.offset_of(address, 8).inspect(|&offset| self.edited.write_word(offset, word));
    }
}

fn table_at(offset: u64, rows: usize, row_size: u64) -> Range<u64> {
    if rows == 0 { 0..0 } else { offset..offset + rows as u64 * row_size }
}
