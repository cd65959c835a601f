//! Relocations, in the REL, RELA and CREL encodings.

use anyhow::{Context, Result};
use object::Endianness;
use object::elf::{self, Rel32, Rel64, Rela32, Rela64, SectionType};
use object::read::elf::{Crel, CrelIterator, Rel, Rela};

use super::file::Elf;
use super::section::Section;
use super::table::{FromRow, Table};

#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    /// An offset into the target section in a relocatable object, and an address in a linked file.
    pub offset: u64,
    /// An index into the symbol table, or 0 for no symbol.
    pub symbol: usize,
    /// `None` if the addend is stored in the bytes that are relocated.
    pub addend: Option<i64>,
}

impl Relocation {
    fn new(row: Crel, has_addend: bool) -> Relocation {
        Relocation {
            offset: row.r_offset,
            symbol: row.r_sym as usize,
            addend: has_addend.then_some(row.r_addend),
        }
    }
}

struct FromRel(Relocation);

impl<Row: Rel<Endian = Endianness>> FromRow<Row> for FromRel {
    fn from_row(row: &Row, endian: Endianness) -> FromRel {
        FromRel(Relocation::new(Crel::from_rel(row, endian), false))
    }
}

struct FromRela(Relocation);

impl<Row: Rela<Endian = Endianness>> FromRow<Row> for FromRela {
    fn from_row(row: &Row, endian: Endianness) -> FromRela {
        const IS_MIPS64EL: bool = false;
        FromRela(Relocation::new(Crel::from_rela(row, endian, IS_MIPS64EL), true))
    }
}

impl Elf<'_> {
    /// Calls `visit` with each link-time relocation of the sections that satisfy `is_target`, and the
    /// index of the section that it applies to. Its symbol is in [`Elf::symbol_table`].
    pub fn for_each_relocation(
        &self,
        is_target: impl Fn(&Section) -> bool,
        mut visit: impl FnMut(usize, Relocation) -> Result<()>,
    ) -> Result<()> {
        let mut read = self.reader();
        for list in self.relocation_sections(elf::SHT_SYMTAB) {
            let target = list.info as usize;
            if self.sections.get(target).is_some_and(&is_target) {
                self.decode_relocations(list, read(list)?, |relocation| visit(target, relocation))?;
            }
        }
        Ok(())
    }

    /// Calls `visit` with each relocation that the dynamic loader applies. Its symbol is in
    /// [`Elf::dynamic_symbol_table`]. RELR relocations are left out: they have neither a symbol nor
    /// an addend, so the relocated bytes already hold the link-time address.
    pub fn for_each_dynamic_relocation(&self, mut visit: impl FnMut(Relocation) -> Result<()>) -> Result<()> {
        let mut read = self.reader();
        self.relocation_sections(elf::SHT_DYNSYM)
            .try_for_each(|list| self.decode_relocations(list, read(list)?, &mut visit))
    }

    /// The relocation sections that use the symbol table of this kind. If the file has no such table,
    /// those that use no symbol table.
    fn relocation_sections(&self, symbols: SectionType) -> impl Iterator<Item = &Section> {
        let link = self.sections.iter().position(|section| section.kind == symbols).unwrap_or(0);
        self.sections.iter().filter(move |section| {
            matches!(section.kind, elf::SHT_REL | elf::SHT_RELA | elf::SHT_CREL)
                && section.link as usize == link
        })
    }

    fn decode_relocations(
        &self,
        list: &Section,
        contents: &[u8],
        mut visit: impl FnMut(Relocation) -> Result<()>,
    ) -> Result<()> {
        let encoding = self.headers.encoding;
        let place = || format!("relocations at offset {}", list.offset);
        match list.kind {
            elf::SHT_REL => {
                let table = Table::<Rel32<_>, Rel64<_>>::new(contents, encoding).with_context(place)?;
                table.iter().try_for_each(|FromRel(relocation)| visit(relocation))
            }
            elf::SHT_RELA => {
                let table = Table::<Rela32<_>, Rela64<_>>::new(contents, encoding).with_context(place)?;
                table.iter().try_for_each(|FromRela(relocation)| visit(relocation))
            }
            _ => {
                let mut rows = CrelIterator::new(contents).with_context(place)?;
                let has_addends = rows.is_rela();
                rows.try_for_each(|row| visit(Relocation::new(row.with_context(place)?, has_addends)))
            }
        }
    }
}
