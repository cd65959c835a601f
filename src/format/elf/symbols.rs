//! Symbols with their sizes and flags, and keeping them true when a section's contents move.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use object::elf::{self, Rela64, Sym64};
use object::read::elf::{Rela, Sym};
use object::{Endianness, pod};

use super::{Editor, Elf, Section};
use crate::bytes::Rope;
use crate::format::budget::Budget;
use crate::format::fields::Fields;

type RawSymbol = Sym64<Endianness>;

pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub size: u64,
    pub is_defined_function: bool,
    /// `st_other`, in which GPU vendors keep flags of their own.
    pub other: u8,
}

impl<'a> Elf<'a> {
    /// The full table of a 64-bit file, or the dynamic one if it has been stripped.
    pub fn symbols(&self) -> Result<Vec<Symbol<'a>>> {
        let of_kind = |kind| self.sections.iter().find(|section| section.kind == kind);
        let Some(table) = of_kind(elf::SHT_SYMTAB).or_else(|| of_kind(elf::SHT_DYNSYM)) else {
            return Ok(Vec::new());
        };
        let names = self.sections.get(table.link as usize).context("the symbols' names are missing")?;
        let names = Fields(self.contents(names)?);
        let mut budget = Budget::for_text(self.data, "the symbol names");
        let widen = |symbol: &RawSymbol| {
            Ok(Symbol {
                name: budget.spend(names.string(symbol.st_name(self.endian).into(), "symbol name")?)?,
                size: symbol.st_size(self.endian),
                is_defined_function: symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(self.endian),
                other: symbol.st_other().0,
            })
        };
        self.table(table)?.iter().map(widen).collect()
    }

    fn table<Row: pod::Pod>(&self, section: &Section) -> Result<&'a [Row]> {
        self.rows(self.contents(section)?)
    }

    fn rows<'b, Row: pod::Pod>(&self, table: &'b [u8]) -> Result<&'b [Row]> {
        ensure!(self.is_64, "the symbols of 32-bit files are not supported");
        if table.is_empty() {
            return Ok(&[]);
        }
        pod::slice_from_all_bytes(table).map_err(|()| anyhow!("a table ends within a row"))
    }
}

/// Where a piece of a section was, and where it is now.
pub struct Move {
    pub from: Range<u64>,
    pub to: Range<u64>,
}

impl Editor<'_> {
    /// Gives a section new contents. What pointed to either end of a piece follows it, and
    /// anything else that points into the section is an error. `moves` are in order.
    pub fn rearrange(&mut self, index: usize, contents: Rope, moves: &[Move]) -> Result<()> {
        let (old_size, new_size) = (self.elf.sections[index].size, contents.len());
        *self.contents_mut(index) = contents;
        let first_from = |old: u64| moves.partition_point(|piece| piece.from.start < old);
        let last_before = |old: u64| moves[..first_from(old)].last();
        let start_of = |old: u64| {
            moves.get(first_from(old)).filter(|piece| piece.from.start == old).map(|piece| piece.to.start)
        };
        let end_of =
            |old: u64| last_before(old).filter(|piece| piece.from.end == old).map(|piece| piece.to.end);
        let moved = |old: u64, found: Option<u64>| {
            let at_edge = [(0, 0), (old_size, new_size)].into_iter().find(|&(edge, _)| edge == old);
            found
                .or(at_edge.map(|(_, new)| new))
                .with_context(|| format!("the host code refers to offset {old}, inside a container"))
        };

        let Some(&table) = self.find(|_, section| section.kind == elf::SHT_SYMTAB).first() else {
            return Ok(());
        };
        let endian = self.elf.endian;
        let long_indices = self.find(|_, section| section.kind == elf::SHT_SYMTAB_SHNDX);
        let long_indices: &[object::U32<Endianness>] =
            long_indices.first().map_or(Ok(&[][..]), |&found| self.elf.table(&self.elf.sections[found]))?;

        let mut symbols: Vec<RawSymbol> = self.rows(table)?;
        let mut stands_for_section: Vec<bool> = vec![false; symbols.len()];
        for (number, symbol) in symbols.iter_mut().enumerate() {
            let section: Option<u32> = match symbol.st_shndx(endian) {
                elf::SHN_XINDEX => long_indices.get(number).map(|long| long.get(endian)),
                short => (short.0 < elf::SHN_LORESERVE).then_some(short.0.into()),
            };
            if section != Some(index as u32) {
                continue;
            }
            stands_for_section[number] = symbol.st_type() == elf::STT_SECTION;
            let (old, size) = (symbol.st_value(endian), symbol.st_size(endian));
            if !stands_for_section[number] {
                let start = moved(old, start_of(old).or(end_of(old)))?;
                let end = old.saturating_add(size);
                symbol.st_value.set(endian, start);
                if size > 0 {
                    // Some compilers count a final NUL, or padding, as part of the container.
                    let last = last_before(end);
                    symbol.st_size.set(endian, last.map_or(0, |piece| piece.to.end.saturating_sub(start)));
                }
            }
        }
        *self.contents_mut(table) = pod::bytes_of_slice(&symbols).to_vec().into();

        for list in self.find(|_, section| section.kind == elf::SHT_RELA) {
            ensure!(self.elf.sections[list].info as usize != index, "the section has relocations of its own");
            let mut relocations: Vec<Rela64<Endianness>> = self.rows(list)?;
            for relocation in &mut relocations {
                if stands_for_section.get(relocation.r_sym(endian, false) as usize) == Some(&true) {
                    let old = relocation.r_addend(endian) as u64;
                    relocation.r_addend.set(endian, moved(old, start_of(old).or(end_of(old)))? as i64);
                }
            }
            *self.contents_mut(list) = pod::bytes_of_slice(&relocations).to_vec().into();
        }
        Ok(())
    }

    /// The rows of a table as earlier edits have left it.
    fn rows<Row: pod::Pod>(&mut self, index: usize) -> Result<Vec<Row>> {
        let bytes = self.contents_mut(index).to_vec();
        Ok(self.elf.rows(&bytes)?.to_vec())
    }
}
