//! A section header, in one form for both classes.

use std::ops::Range;

use anyhow::Result;
use object::Endianness;
use object::elf::{self, SectionFlags, SectionType};
use object::read::elf::SectionHeader;

use super::table::{Encoding, FromRow};
use crate::format::fields::Fields;

#[derive(Clone, Copy, Debug, Default)]
pub struct Section {
    /// An offset into the section name table.
    pub(super) name: u32,
    pub kind: SectionType,
    pub flags: SectionFlags,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub(super) link: u32,
    pub info: u32,
    pub alignment: u64,
    pub(super) entry_size: u64,
}

impl Section {
    pub fn is_allocated(&self) -> bool {
        self.flags.0 & elf::SHF_ALLOC.0 != 0
    }

    pub fn is_writable(&self) -> bool {
        self.flags.0 & elf::SHF_WRITE.0 != 0
    }

    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    /// Where its contents lie in the file. Empty if it has none.
    pub(super) fn offsets(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(if self.has_data() { self.size } else { 0 })
    }

    pub(super) fn has_data(&self) -> bool {
        self.kind != elf::SHT_NOBITS && self.kind != elf::SHT_NULL
    }

    #[inline]
    pub(super) fn contents_in<'a>(&self, file: &'a [u8]) -> Result<&'a [u8]> {
        if self.has_data() { Fields(file).slice(self.offset, self.size, "section") } else { Ok(&[]) }
    }
}

impl<Row: SectionHeader<Endian = Endianness>> FromRow<Row> for Section {
    #[inline]
    fn from_row(row: &Row, endian: Endianness) -> Section {
        Section {
            name: row.sh_name(endian),
            kind: row.sh_type(endian),
            flags: row.sh_flags(endian),
            address: row.sh_addr(endian).into(),
            offset: row.sh_offset(endian).into(),
            size: row.sh_size(endian).into(),
            link: row.sh_link(endian),
            info: row.sh_info(endian),
            alignment: row.sh_addralign(endian).into(),
            entry_size: row.sh_entsize(endian).into(),
        }
    }
}

/// Writes a section table.
pub(super) fn table(sections: &[Section], encoding: Encoding) -> Vec<u8> {
    let mut table: Vec<u8> = Vec::new();
    for section in sections {
        let header = object::write::elf::SectionHeader {
            sh_name: section.name,
            sh_type: section.kind,
            sh_flags: section.flags,
            sh_addr: section.address,
            sh_offset: section.offset,
            sh_size: section.size,
            sh_link: section.link,
            sh_info: section.info,
            sh_addralign: section.alignment,
            sh_entsize: section.entry_size,
        };
        encoding.encoder().section_header(&mut table, &header);
    }
    table
}
