//! A section header, in one form for both classes.

use std::ops::Range;

use anyhow::Result;
use object::Endianness;
use object::elf::{self, SectionFlags, SectionType};
use object::read::elf::SectionHeader;

use super::table::FromRow;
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
    pub(super) alignment: u64,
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
