//! Gives sections smaller contents, and cuts what that frees out of the file.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf::{self, Sym64};
use object::{LittleEndian as LE, pod};

use super::headroom::{self, BLOCK_ALIGNMENT, Block, Headroom};
use super::{FILE_HEADER_SIZE, Linked, PROGRAM_HEADER_SIZE, Segment, overlap};
use crate::bytes::Rope;
use crate::format::elf::section::{self, Section};
use crate::format::elf::table;

const PAGE_SIZE: u64 = 4096;

/// A part of a section: the addresses that it had, and its new address and contents.
pub struct Piece {
    pub from: Range<u64>,
    pub to: u64,
    pub contents: Rope,
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.to + self.contents.len()
    }
}

/// The new contents of a section. The pieces keep their order, and lie within the section's old addresses.
pub struct Repacked {
    pub section: usize,
    pub pieces: Vec<Piece>,
}

/// A range in front of a section's pieces, or behind them, that no longer holds anything.
///
/// Zeros between pieces stay. Cutting those would take a second section of the same name, and tools such as
/// `cuobjdump` read only the first.
#[derive(Clone)]
struct Gap {
    section: usize,
    offsets: Range<u64>,
    /// The offset at which the load segment goes on. `None` if it ends here.
    resume: Option<u64>,
}

#[derive(Default)]
struct Plan {
    /// The gaps to cut, in order. Each loses the largest multiple of the segments' alignment, from its end.
    gaps: Vec<Gap>,
    blocks: Vec<Block>,
}

impl Linked<'_> {
    /// Returns the new file, and how many free bytes stayed in it for want of room for program headers.
    pub fn shrink(mut self, repacked: &[Repacked], may_move_notes: bool) -> Result<(Rope, u64)> {
        let mut sections = self.elf.sections.clone();
        let mut gaps: Vec<Gap> = Vec::new();
        for Repacked { section, pieces } in repacked {
            gaps.extend(self.fill(*section, pieces)?);
            if let (Some(first), Some(last), header) =
                (pieces.first(), pieces.last(), &mut sections[*section])
            {
                header.offset += first.to - header.address;
                (header.address, header.size) = (first.to, last.end() - first.to);
            }
        }
        let too_small = gaps.extract_if(.., |gap| self.cut_from(gap).is_empty());
        let vacant: Vec<Range<u64>> = too_small.map(|gap| gap.offsets).collect();
        gaps.sort_by_key(|gap| Reverse(gap.offsets.end - gap.offsets.start));
        let plan =
            (1..=gaps.len()).rev().find_map(|count| self.plan(&gaps[..count], &vacant, may_move_notes));
        let Plan { gaps: cut_gaps, blocks } = plan.unwrap_or_default();
        let stranded = gaps[cut_gaps.len()..].iter().map(|gap| gap.offsets.end - gap.offsets.start).sum();

        self.update_symbols(repacked, &blocks)?;
        self.move_blocks(&blocks, &mut sections)?;
        let cuts: Vec<Range<u64>> = cut_gaps.iter().map(|gap| self.cut_from(gap)).collect();
        cut_gaps.iter().try_for_each(|gap| self.split_segment(gap))?;
        if cuts.is_empty() {
            self.edited
                .write(self.section_table().start, section::table(&sections, self.elf.headers.encoding));
            return Ok((self.edited.read(0..self.data.len() as u64), stranded));
        }
        Ok((self.write(sections, &cuts), stranded))
    }

    /// Writes the pieces of a section, with zeros between them, and returns the gaps that could be cut.
    fn fill(&mut self, index: usize, pieces: &[Piece]) -> Result<Vec<Gap>> {
        let section = self.elf.sections[index];
        let (offsets, others) = (section.offsets(), self.elf.sections.iter().map(Section::offsets));
        let loads = self.segments.iter().filter(|segment| segment.is_load());
        let tables = [0..FILE_HEADER_SIZE, self.program_table(), self.section_table()];
        let users = others.chain(loads.map(Segment::offsets)).chain(tables);
        let segment = *self.segments.iter().find(|segment| segment.maps(&section)).with_context(|| {
            format!("section {index} holds device code, but no segment loads it at its address")
        })?;
        ensure!(
            users.filter(|user| overlap(user, &offsets)).count() == 2,
            "section {index} holds device code, and shares its bytes with something else"
        );

        let offset_of = |address: u64| section.offset + (address - section.address);
        self.edited.zero(offsets.clone());
        pieces.iter().for_each(|piece| self.edited.write(offset_of(piece.to), piece.contents.clone()));

        let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else { return Ok(Vec::new()) };
        let later = self.elf.sections.iter().filter(|other| other.has_data() && segment.maps(other));
        let next = later.map(|other| other.offset).filter(|&offset| offset >= offsets.end).min();
        let is_last = offsets.end - segment.offset == segment.memory_size;
        let gap = |offsets: Range<u64>, resume: Option<u64>| Gap { section: index, offsets, resume };
        let mut gaps = vec![
            gap(offsets.start..offset_of(first.to), Some(offset_of(first.to))),
            gap(offset_of(last.end())..offsets.end, (!is_last).then(|| next.unwrap_or(offsets.end))),
        ];
        gaps.retain(|gap| !self.described_parts().any(|part| overlap(&part.offsets(), &gap.offsets)));
        Ok(gaps)
    }

    /// A segment's offset and address must stay equal modulo its alignment, so only multiples of that can go.
    fn cut_from(&self, gap: &Gap) -> Range<u64> {
        let loads = self.segments.iter().filter(|segment| segment.is_load());
        let unit = loads.map(|segment| segment.alignment).fold(PAGE_SIZE, u64::max);
        let size = gap.offsets.end.saturating_sub(gap.offsets.start);
        gap.offsets.end - size / unit * unit..gap.offsets.end
    }

    /// Finds room for the program headers that cutting `gaps` takes. The first gap is the largest.
    fn plan(&self, gaps: &[Gap], vacant: &[Range<u64>], may_move_notes: bool) -> Option<Plan> {
        let mut plan = Plan { gaps: gaps.to_vec(), blocks: Vec::new() };
        let added = gaps.iter().filter(|gap| gap.resume.is_some()).count();
        if added > 0 {
            let Headroom { slid, distance, evicted } =
                self.headroom(self.segments.len() + added, vacant, may_move_notes)?;
            let offset = slid.start + distance;
            plan.blocks.push(Block { from: slid, offset, address: self.first_segment()?.address + offset });
            if !evicted.is_empty() {
                let (gap, host) = (&mut plan.gaps[0], &self.elf.sections[gaps[0].section]);
                let offset =
                    gap.offsets.start.next_multiple_of(BLOCK_ALIGNMENT) + evicted.start % BLOCK_ALIGNMENT;
                gap.offsets.start = offset + (evicted.end - evicted.start);
                if self.cut_from(gap).is_empty() {
                    return None;
                }
                plan.blocks.push(Block {
                    from: evicted,
                    offset,
                    address: host.address + (offset - host.offset),
                });
            }
        }
        plan.gaps.sort_by_key(|gap| gap.offsets.start);
        Some(plan)
    }

    fn update_symbols(&mut self, repacked: &[Repacked], blocks: &[Block]) -> Result<()> {
        let is_table = |section: &&Section| matches!(section.kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM);
        for list in self.elf.sections.iter().filter(is_table) {
            let rows: &[Sym64<LE>] = table::rows(self.elf.contents(list)?)?;
            for (row, offset) in rows.iter().zip((list.offset..).step_by(size_of::<Sym64<LE>>())) {
                let index = usize::from(row.st_shndx.get(LE).0);
                let Some(old) = self.elf.sections.get(index).filter(|old| old.has_data()) else { continue };
                let (mut new, value) = (*row, row.st_value.get(LE));
                // Linkers give symbols such as `__ehdr_start` a section that they do not lie in. Dynamic
                // relocations may count from a section's symbol, to a container that keeps its address.
                let is_base = list.kind == elf::SHT_DYNSYM && row.st_type() == elf::STT_SECTION;
                if is_base || !(old.address..=old.addresses().end).contains(&value) {
                    continue;
                }
                if let Some(Repacked { pieces, .. }) = repacked.iter().find(|other| other.section == index) {
                    let Some(addresses) = follow(pieces, value, row.st_size.get(LE)) else { continue };
                    new.st_value.set(LE, addresses.start);
                    new.st_size.set(LE, addresses.end - addresses.start);
                } else if let Some((_, address)) = headroom::destination(blocks, old.offset) {
                    new.st_value.set(LE, address + (value - old.address));
                }
                if pod::bytes_of(&new) != pod::bytes_of(row) {
                    self.edited.write(offset, pod::bytes_of(&new).to_vec());
                }
            }
        }
        Ok(())
    }

    fn split_segment(&mut self, gap: &Gap) -> Result<()> {
        let holds_gap = |segment: &Segment| segment.is_load() && overlap(&segment.offsets(), &gap.offsets);
        let index = self.segments.iter().position(holds_gap).context("no segment holds the freed range")?;
        let whole = self.segments[index];
        let size = gap.offsets.start - whole.offset;
        self.segments[index] = Segment { file_size: size, memory_size: size, ..whole };
        if let Some(offset) = gap.resume {
            let skipped = offset - whole.offset;
            let mut rest = Segment {
                file_size: whole.file_size - skipped,
                memory_size: whole.memory_size - skipped,
                ..whole
            };
            rest.move_to(offset, whole.address + skipped);
            self.segments.insert(index + 1, rest);
        }
        if size == 0 {
            self.segments.remove(index);
        }
        Ok(())
    }

    /// Makes the cuts, and writes the headers. The section table goes to the end.
    fn write(mut self, mut sections: Vec<Section>, cuts: &[Range<u64>]) -> Rope {
        let shift = |offset: u64| {
            offset - cuts.iter().map(|cut| offset.clamp(cut.start, cut.end) - cut.start).sum::<u64>()
        };
        let has_more_segments = self.segments.len() > self.header.e_phnum.get(LE).into();
        let table_offset = if has_more_segments { FILE_HEADER_SIZE } else { self.header.e_phoff.get(LE) };
        let table_size = self.segments.len() as u64 * PROGRAM_HEADER_SIZE;
        let base = self.first_segment().map_or(0, |first| first.address);
        let contents =
            sections.iter().map(Section::offsets).chain(self.segments.iter().map(Segment::offsets));
        let contents_end = (contents.filter(|range| !range.is_empty()))
            .fold(table_offset + table_size, |end, range| end.max(range.end));

        for segment in &mut self.segments {
            if segment.kind == elf::PT_PHDR {
                if has_more_segments {
                    segment.move_to(table_offset, base + table_offset);
                }
                (segment.file_size, segment.memory_size) = (table_size, table_size);
            }
            segment.offset = shift(segment.offset);
        }
        sections.iter_mut().for_each(|section| section.offset = shift(section.offset));
        let section_table_offset = shift(contents_end).next_multiple_of(8);
        self.header.e_phoff.set(LE, shift(table_offset));
        self.header.e_phnum.set(LE, self.segments.len() as u16);
        self.header.e_shoff.set(LE, section_table_offset);
        let rows: Vec<_> = self.segments.iter().map(Segment::row).collect();
        self.edited.write(table_offset, pod::bytes_of_slice(&rows).to_vec());
        self.edited.write(0, pod::bytes_of(&self.header).to_vec());

        let mut file = Rope::default();
        let mut start: u64 = 0;
        for cut in cuts.iter().chain([&(contents_end..contents_end)]) {
            file.append(self.edited.read(start.min(contents_end)..cut.start.min(contents_end)));
            start = cut.end;
        }
        file.align(8);
        file.push(section::table(&sections, self.elf.headers.encoding));
        file
    }
}

/// The new addresses of a symbol. One that lay behind a piece stays at its end.
fn follow(pieces: &[Piece], address: u64, size: u64) -> Option<Range<u64>> {
    let last_from =
        |address: u64| pieces[..pieces.partition_point(|piece| piece.from.start <= address)].last();
    let moved =
        |piece: &Piece, address: u64| piece.end().min(piece.to.saturating_add(address - piece.from.start));
    let start = moved(last_from(address)?, address);
    let end = address.saturating_add(size);
    Some(start..if size == 0 { start } else { moved(last_from(end - 1)?, end) })
}
