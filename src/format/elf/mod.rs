//! The section table of an ELF file of any class and byte order.

mod edit;
mod symbols;

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileFlags, FileType, Machine, SectionFlags, SectionType};
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, FileKind};

use super::budget::Budget;
use super::fields::Fields;
pub use edit::Editor;
pub use symbols::Move;

#[derive(Clone, Copy, Debug, Default)]
pub struct Section {
    name: u32,
    pub kind: SectionType,
    pub flags: SectionFlags,
    pub address: u64,
    offset: u64,
    pub size: u64,
    link: u32,
    pub info: u32,
    alignment: u64,
    entry_size: u64,
}

impl Section {
    pub fn is_allocated(&self) -> bool {
        self.flags.0 & elf::SHF_ALLOC.0 != 0
    }

    pub fn is_writable(&self) -> bool {
        self.flags.0 & elf::SHF_WRITE.0 != 0
    }

    fn has_data(&self) -> bool {
        self.kind != elf::SHT_NOBITS && self.kind != elf::SHT_NULL
    }
}

pub struct Elf<'a> {
    data: &'a [u8],
    is_64: bool,
    endian: Endianness,
    pub file_type: FileType,
    pub flags: FileFlags,
    pub abi_version: u8,
    pub sections: Vec<Section>,
    names_index: usize,
    names: &'a [u8],
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Elf<'a>> {
        match FileKind::parse(data) {
            Ok(FileKind::Elf32) => Self::parse_class::<elf::FileHeader32<Endianness>>(data),
            _ => Self::parse_class::<elf::FileHeader64<Endianness>>(data),
        }
        .context("damaged ELF file")
    }

    fn parse_class<Header: FileHeader<Endian = Endianness>>(data: &'a [u8]) -> Result<Elf<'a>> {
        Fields(data).slice(0, size_of::<Header>() as u64, "file header")?;
        let header = Header::parse(data).context("identification at offset 0")?;
        let endian = header.endian()?;
        let table_offset: u64 = header.e_shoff(endian).into();
        let table = header.section_headers(endian, data).with_context(|| {
            let (rows, size) = (header.e_shnum(endian), header.e_shentsize(endian));
            format!(
                "section table ({rows} rows of {size} bytes at offset {table_offset}) in {} bytes",
                data.len()
            )
        })?;
        let widen = |section: &Header::SectionHeader| Section {
            name: section.sh_name(endian),
            kind: section.sh_type(endian),
            flags: section.sh_flags(endian),
            address: section.sh_addr(endian).into(),
            offset: section.sh_offset(endian).into(),
            size: section.sh_size(endian).into(),
            link: section.sh_link(endian),
            info: section.sh_info(endian),
            alignment: section.sh_addralign(endian).into(),
            entry_size: section.sh_entsize(endian).into(),
        };
        let mut file = Elf {
            data,
            is_64: header.is_type_64(),
            endian,
            file_type: header.e_type(endian),
            flags: header.e_flags(endian),
            abi_version: header.e_ident().abi_version,
            sections: table.iter().map(widen).collect(),
            names_index: 0,
            names: &[],
        };
        if !file.sections.is_empty() {
            file.names_index = header.shstrndx(endian, data).map_or(usize::MAX, |index| index as usize);
            ensure!(
                file.names_index < table.len(),
                "the section table at offset {table_offset} has no row {} for the section names",
                header.e_shstrndx(endian).0
            );
            file.names = file.contents(&file.sections[file.names_index]).context("section names")?;
        }
        Ok(file)
    }

    pub fn is_relocatable(&self) -> bool {
        self.file_type == elf::ET_REL
    }

    pub fn is_named(&self, section: &Section, name: &str) -> bool {
        let stored = self.names.get(section.name as usize..).unwrap_or_default();
        stored.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
    }

    pub fn name_starts_with(&self, section: &Section, prefix: &[u8]) -> bool {
        self.names.get(section.name as usize..).is_some_and(|name| name.starts_with(prefix))
    }

    /// Every section with its name, which is empty if it is damaged.
    pub fn named_sections(&self) -> Result<Vec<(&'a [u8], &Section)>> {
        let mut budget = Budget::for_text(self.data, "the section names");
        let name_of = |section: &Section| {
            let rest = self.names.get(section.name as usize..).unwrap_or_default();
            &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
        };
        self.sections.iter().map(|section| Ok((budget.spend(name_of(section))?, section))).collect()
    }

    pub fn name_reader(&self) -> impl FnMut(&Section) -> Result<&'a [u8]> {
        let mut budget = Budget::for_text(self.data, "the section names");
        move |section| {
            let rest = self.names.get(section.name as usize..).unwrap_or_default();
            budget.spend(&rest[..memchr::memchr(0, rest).unwrap_or(rest.len())])
        }
    }

    /// Reads sections one after another, and refuses them once they must overlap.
    pub fn reader(&self) -> impl FnMut(&Section) -> Result<&'a [u8]> {
        let mut budget = Budget::for_pieces(self.data, "the sections");
        move |section| budget.spend(self.contents(section)?)
    }

    pub fn section_named(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| self.is_named(section, name))
    }

    /// Empty if there is no such section.
    pub fn contents_named(&self, name: &str) -> Result<&'a [u8]> {
        self.section_named(name)
            .map_or(Ok(&[]), |section| self.contents(section).with_context(|| name.to_owned()))
    }

    pub fn contents(&self, section: &Section) -> Result<&'a [u8]> {
        if !section.has_data() {
            return Ok(&[]);
        }
        Fields(self.data).slice(section.offset, section.size, "section")
    }
}

/// A 16-bit field of the file header, read without parsing the rest.
fn header_field(data: &[u8], offset: usize) -> Option<u16> {
    let bytes: [u8; 2] = *data.get(offset..).filter(|_| data.starts_with(&elf::ELFMAG))?.first_chunk()?;
    let is_big_endian = data[5] == 2;
    Some(if is_big_endian { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) })
}

pub fn file_type(data: &[u8]) -> Option<FileType> {
    header_field(data, 16).map(FileType)
}

pub fn machine(data: &[u8]) -> Option<Machine> {
    header_field(data, 18).map(Machine)
}

/// Where the later of the section table and the segment table ends, in a 64-bit file of either GPU vendor.
pub fn end_of_tables(data: &[u8]) -> Option<usize> {
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let end = |offset: u64, count: u16, size: u16| offset.checked_add(u64::from(count) * u64::from(size));
    let sections = end(header.e_shoff(endian), header.e_shnum(endian), header.e_shentsize(endian))?;
    let segments = end(header.e_phoff(endian), header.e_phnum(endian), header.e_phentsize(endian))?;
    usize::try_from(sections.max(segments)).ok()
}

pub fn is_shared(data: &[u8]) -> bool {
    file_type(data) == Some(elf::ET_DYN)
}

/// Whether this is the output of a link: a program, a shared library or a loadable GPU image.
pub fn is_linked(data: &[u8]) -> bool {
    file_type(data).is_some_and(|file_type| file_type != elf::ET_REL)
}
