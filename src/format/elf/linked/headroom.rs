//! Makes room for more program headers, which must follow the file header.
//!
//! Kernels before 5.18 and GNU `strip` both go wrong if the program headers are anywhere else. So the sections
//! behind them give way. Those are notes and the dynamic loader's tables, which only headers point to.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self, Dyn64};

use super::{FILE_HEADER_SIZE, Linked, PROGRAM_HEADER_SIZE, Segment, contains, overlap};
use crate::format::elf::section::Section;
use crate::format::elf::table;

/// A block keeps its address modulo this, which is enough for each section that may move.
pub const BLOCK_ALIGNMENT: u64 = 16;

/// The blocks of the file that have to move, by offset. Either may be empty.
#[derive(Default)]
pub struct Headroom {
    /// Moves up by `distance`. A core dump has only the first page of a file, so the build ID should stay there.
    pub slid: Range<u64>,
    pub distance: u64,
    /// Moves to freed space.
    pub evicted: Range<u64>,
}

/// Moves the bytes at the offsets `from` to `offset` and `address`.
pub struct Block {
    pub from: Range<u64>,
    pub offset: u64,
    pub address: u64,
}

fn is_loader_table(section: &Section) -> bool {
    use elf::{
        SHT_DYNSYM, SHT_GNU_HASH, SHT_GNU_VERDEF, SHT_GNU_VERNEED, SHT_GNU_VERSYM, SHT_HASH, SHT_STRTAB,
    };
    [SHT_DYNSYM, SHT_STRTAB, SHT_HASH, SHT_GNU_HASH, SHT_GNU_VERSYM, SHT_GNU_VERNEED, SHT_GNU_VERDEF]
        .contains(&section.kind)
}

impl Linked<'_> {
    /// The load segment that starts with the file header.
    pub(super) fn first_segment(&self) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.is_load() && segment.offset == 0 && segment.file_size > 0)
    }

    /// The sections at the start of the file that could move, in order, and the offset of what follows them.
    fn front(&self) -> (Vec<Section>, u64) {
        let Some(first) = self.first_segment() else { return (Vec::new(), 0) };
        let mut sections = self.elf.sections.clone();
        sections.retain(|section| !section.offsets().is_empty());
        sections.sort_by_key(|section| section.offset);
        let can_move = |section: &&Section| {
            (is_loader_table(section)
                || section.kind == elf::SHT_NOTE
                || self.elf.is_named(section, ".interp"))
                && first.maps(section)
                && section.alignment <= BLOCK_ALIGNMENT
        };
        let rest = sections.split_off(sections.iter().take_while(can_move).count());
        (sections, rest.first().map_or(first.file_size, |next| next.offset.min(first.file_size)))
    }

    /// The addresses of the notes that [`Linked::shrink`] may move, unless told that something refers to them.
    pub fn movable_notes(&self) -> Range<u64> {
        let (front, _) = self.front();
        let mut notes = front.iter().filter(|section| !is_loader_table(section)).map(Section::addresses);
        let first = notes.next().unwrap_or_default();
        first.start..notes.next_back().unwrap_or(first).end
    }

    /// What has to move for `count` program headers to fit. `None` if they cannot. The `vacant` ranges are
    /// free to use.
    pub(super) fn headroom(
        &self,
        count: usize,
        vacant: &[Range<u64>],
        may_move_notes: bool,
    ) -> Option<Headroom> {
        let (front, limit) = self.front();
        let limit = vacant.iter().find(|range| range.start == limit).map_or(limit, |range| range.end);
        let end = FILE_HEADER_SIZE + count as u64 * PROGRAM_HEADER_SIZE;
        let span = |sections: &[Section]| match sections {
            [] => 0..0,
            [first, ..] => {
                first.offset..sections.iter().fold(0, |end, section| section.offsets().end.max(end))
            }
        };
        let before =
            |sections: &[Section], end: u64| sections.partition_point(|section| section.offset < end);
        if before(&front, end) == 0 {
            return (end <= limit).then(Headroom::default);
        }
        let (notes, tables) =
            front.split_at(front.iter().take_while(|section| !is_loader_table(section)).count());
        let (slid, distance) = (span(notes), (end - front[0].offset).next_multiple_of(BLOCK_ALIGNMENT));
        let slid_end = end.max(slid.end + distance);
        let sliding =
            (slid_end, Headroom { slid, distance, evicted: span(&tables[..before(tables, slid_end)]) });
        let evicting = (before(&front, end)..=front.len())
            .map(|count| (end, Headroom { evicted: span(&front[..count]), ..Headroom::default() }));
        let is_sound = |(end, room): &(u64, Headroom)| {
            let can_move = |block: &Range<u64>| {
                let is_whole = |part: Range<u64>| !overlap(block, &part) || contains(block, &part);
                self.described_parts().all(|segment| is_whole(segment.offsets()))
                    && self.elf.sections.iter().all(|section| is_whole(section.offsets()))
                    && front.iter().all(|section| {
                        may_move_notes || is_loader_table(section) || !overlap(block, &section.offsets())
                    })
            };
            *end <= limit && can_move(&room.slid) && can_move(&room.evicted)
        };
        [sliding].into_iter().chain(evicting).find(is_sound).map(|(_, room)| room)
    }

    /// The segments that describe a part of a load segment, other than the program headers.
    pub(super) fn described_parts(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| !segment.is_load() && segment.kind != elf::PT_PHDR)
    }

    /// Moves the blocks, with the headers and dynamic tags that point to them. Symbols are left to the caller.
    pub(super) fn move_blocks(&mut self, blocks: &[Block], sections: &mut [Section]) -> Result<()> {
        let contents: Vec<_> = blocks.iter().map(|block| self.edited.read(block.from.clone())).collect();
        blocks.iter().for_each(|block| self.edited.zero(block.from.clone()));
        blocks.iter().zip(contents).for_each(|(block, contents)| self.edited.write(block.offset, contents));

        let base = self.first_segment().map_or(0, |first| first.address);
        for list in self.elf.sections.iter().filter(|section| section.kind == elf::SHT_DYNAMIC) {
            let rows: &[Dyn64<LE>] = table::rows(self.elf.contents(list)?)?;
            for (row, offset) in rows.iter().zip((list.offset..).step_by(size_of::<Dyn64<LE>>())) {
                use elf::{DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_VERDEF, DT_VERNEED, DT_VERSYM};
                if [DT_SYMTAB, DT_STRTAB, DT_HASH, DT_GNU_HASH, DT_VERSYM, DT_VERNEED, DT_VERDEF]
                    .contains(&row.d_tag.get(LE))
                    && let Some((_, address)) = destination(blocks, row.d_val.get(LE).wrapping_sub(base))
                {
                    self.edited.write_word(offset + offset_of!(Dyn64<LE>, d_val) as u64, address);
                }
            }
        }
        for segment in &mut self.segments {
            if !segment.is_load()
                && segment.file_size > 0
                && let Some((offset, address)) = destination(blocks, segment.offset)
            {
                segment.move_to(offset, address);
            }
        }
        for section in sections.iter_mut().filter(|section| section.has_data()) {
            if let Some(place) = destination(blocks, section.offset) {
                (section.offset, section.address) = place;
            }
        }
        Ok(())
    }
}

/// The new offset and address of the byte at `offset`, if it moves.
pub fn destination(blocks: &[Block], offset: u64) -> Option<(u64, u64)> {
    let block = blocks.iter().find(|block| block.from.contains(&offset))?;
    let distance = offset - block.from.start;
    Some((block.offset + distance, block.address + distance))
}
