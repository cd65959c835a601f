//! Replaces the contents of a section, and updates the symbols and relocations that point into it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf::{self, Rela64, Sym64};
use object::read::elf::{Rela, Sym};
use object::{Endianness, pod};

use super::edit::Editor;
use super::symbols::Place;
use super::table;
use crate::bytes::Rope;

/// The old and new offsets of a piece of a section.
pub struct Move {
    pub from: Range<u64>,
    pub to: Range<u64>,
}

impl Editor<'_> {
    /// Gives a section new contents. A symbol or relocation that pointed to the start or end of a
    /// piece is moved with it; one that points anywhere else in the section is an error. `moves` must
    /// be sorted by offset.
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
        let endian = self.elf.headers.encoding.endian;
        // No edit moves a symbol to another section, so the original table still says where each is.
        let original = self.elf.symbol_table()?;
        let mut symbols: Vec<Sym64<Endianness>> = self.rows(table)?;
        let mut is_section_symbol: Vec<bool> = vec![false; symbols.len()];
        for (number, symbol) in symbols.iter_mut().enumerate() {
            if original.get(number).is_none_or(|symbol| symbol.place != Place::Section(index)) {
                continue;
            }
            is_section_symbol[number] = symbol.st_type() == elf::STT_SECTION;
            let (old, size) = (symbol.st_value(endian), symbol.st_size(endian));
            if !is_section_symbol[number] {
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
                if is_section_symbol.get(relocation.r_sym(endian, false) as usize) == Some(&true) {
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
        ensure!(self.elf.headers.encoding.is_64, "the symbols of 32-bit files are not supported");
        Ok(table::rows(&self.contents_mut(index).to_vec())?.to_vec())
    }
}
