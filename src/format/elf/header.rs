//! The file header, and the section table that it points to.

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileFlags, FileHeader32, FileHeader64, FileType, Machine};
use object::read::elf::FileHeader;
use object::{Endian, Endianness, pod};
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::section::Section;
use super::table::{Encoding, Table};
use crate::format::fields::Fields;

/// The checked headers of a file. Parsing them allocates nothing, however many sections there are.
pub struct Headers<'a> {
    pub data: &'a [u8],
    pub encoding: Encoding,
    pub file_type: FileType,
    pub flags: FileFlags,
    pub abi_version: u8,
    pub sections: Table<'a, elf::SectionHeader32<Endianness>, elf::SectionHeader64<Endianness>>,
    /// The index and the contents of the section name table.
    pub names_index: usize,
    pub names: &'a [u8],
}

impl<'a> Headers<'a> {
    #[inline]
    pub fn parse(data: &'a [u8]) -> Result<Headers<'a>> {
        match HeaderStart::of(data) {
            Some(start) if start.class == elf::ELFCLASS32.0 => Self::parse_class::<FileHeader32<_>>(data),
            _ => Self::parse_class::<FileHeader64<_>>(data),
        }
        .context("damaged ELF file")
    }

    fn parse_class<Header: FileHeader<Endian = Endianness>>(data: &'a [u8]) -> Result<Headers<'a>> {
        Fields(data).slice(0, size_of::<Header>() as u64, "file header")?;
        let header = Header::parse(data).context("identification at offset 0")?;
        let endian = header.endian()?;
        let table_offset: u64 = header.e_shoff(endian).into();
        let rows = header.section_headers(endian, data).with_context(|| {
            let (rows, size) = (header.e_shnum(endian), header.e_shentsize(endian));
            format!(
                "section table ({rows} rows of {size} bytes at offset {table_offset}) in {} bytes",
                data.len()
            )
        })?;
        let encoding = Encoding { is_64: header.is_type_64(), endian };
        let mut headers = Headers {
            data,
            encoding,
            file_type: header.e_type(endian),
            flags: header.e_flags(endian),
            abi_version: header.e_ident().abi_version,
            sections: Table::new(pod::bytes_of_slice(rows), encoding)?,
            names_index: 0,
            names: &[],
        };
        if !rows.is_empty() {
            headers.names_index = header.shstrndx(endian, data).map_or(usize::MAX, |index| index as usize);
            ensure!(
                headers.names_index < rows.len(),
                "the section table at offset {table_offset} has no row {} for the section names",
                header.e_shstrndx(endian).0
            );
            headers.names = headers.contents_at(headers.names_index).context("section names")?;
        }
        Ok(headers)
    }

    /// The first section that satisfies `wanted`, with its index.
    #[inline]
    pub fn find(&self, wanted: impl Fn(&Section) -> bool) -> Option<(usize, Section)> {
        let index = self.sections.position(|section| wanted(&section))?;
        Some((index, self.sections.get(index)?))
    }

    #[inline]
    pub fn contents_at(&self, index: usize) -> Result<&'a [u8]> {
        let section: Section =
            self.sections.get(index).with_context(|| format!("there is no section {index}"))?;
        section.contents_in(self.data)
    }
}

/// The first fields of the file header, which both classes share. They identify even a file whose
/// header is truncated or invalid.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct HeaderStart {
    magic: [u8; 4],
    class: u8,
    byte_order: u8,
    rest_of_ident: [u8; 10],
    file_type: [u8; 2],
    machine: [u8; 2],
}

impl HeaderStart {
    fn of(data: &[u8]) -> Option<HeaderStart> {
        let (start, _) = HeaderStart::read_from_prefix(data).ok()?;
        (start.magic == elf::ELFMAG).then_some(start)
    }

    fn endian(&self) -> Endianness {
        if self.byte_order == elf::ELFDATA2MSB.0 { Endianness::Big } else { Endianness::Little }
    }
}

fn file_type(data: &[u8]) -> Option<FileType> {
    HeaderStart::of(data).map(|start| FileType(start.endian().read_u16(start.file_type)))
}

/// `None` if `data` is not ELF.
pub fn machine(data: &[u8]) -> Option<Machine> {
    HeaderStart::of(data).map(|start| Machine(start.endian().read_u16(start.machine)))
}

pub fn is_shared(data: &[u8]) -> bool {
    file_type(data) == Some(elf::ET_DYN)
}

/// Whether this is the output of a link: a program, a shared library or a loadable GPU image.
pub fn is_linked(data: &[u8]) -> bool {
    file_type(data).is_some_and(|file_type| file_type != elf::ET_REL)
}

/// The offset at which the section table or the program header table ends, whichever is later, in a
/// 64-bit file. Both GPU vendors put one of them last, so this is the size of a complete image.
pub fn end_of_tables(data: &[u8]) -> Option<usize> {
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let end = |offset: u64, count: u16, size: u16| offset.checked_add(u64::from(count) * u64::from(size));
    let sections = end(header.e_shoff(endian), header.e_shnum(endian), header.e_shentsize(endian))?;
    let segments = end(header.e_phoff(endian), header.e_phnum(endian), header.e_phentsize(endian))?;
    usize::try_from(sections.max(segments)).ok()
}
