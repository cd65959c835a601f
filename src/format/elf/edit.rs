//! Adds, replaces, renames and removes sections of a relocatable ELF file.
//!
//! No section ever changes its index. So symbols, groups, relocations and sections of unknown types
//! stay valid, byte for byte, without being decoded.

use anyhow::{Result, ensure};
use object::elf::{self, FileHeader32, FileHeader64, SectionFlags, SectionType};
use object::{Endianness, pod};

use super::file::Elf;
use super::section::{self, Section};
use super::table::Encoding;
use crate::bytes::{Bytes, Rope};

/// A section's alignment applies to its address. Its offset in a relocatable object needs no more than this.
const MAX_FILE_ALIGNMENT: u64 = 4096;

pub struct Editor<'a> {
    pub elf: Elf<'a>,
    contents: Vec<Rope>,
    uses_gnu_extensions: bool,
}

impl<'a> Editor<'a> {
    pub fn new(data: &'a Bytes) -> Result<Editor<'a>> {
        let elf = Elf::parse(data)?;
        ensure!(elf.is_relocatable(), "not a relocatable object: it has already been linked");
        ensure!(!elf.headers.names.is_empty(), "the object has no section name table");
        ensure!(elf.sections[0].kind == elf::SHT_NULL, "damaged ELF file: the type of section 0 is not NULL");
        let contents: Vec<Rope> = {
            let mut read = elf.reader();
            elf.sections.iter().map(|section| Ok(data.share(read(section)?).into())).collect::<Result<_>>()?
        };
        Ok(Editor { elf, contents, uses_gnu_extensions: false })
    }

    /// The indices of the sections that satisfy `wanted`.
    pub fn find(&self, wanted: impl Fn(&Elf, &Section) -> bool) -> Vec<usize> {
        (0..self.contents.len()).filter(|&index| wanted(&self.elf, &self.elf.sections[index])).collect()
    }

    pub fn contents_mut(&mut self, index: usize) -> &mut Rope {
        &mut self.contents[index]
    }

    /// Adds an empty section and returns its index.
    pub fn add(&mut self, name: &str, kind: SectionType, flags: SectionFlags, alignment: u64) -> usize {
        let section = Section {
            name: self.intern(name),
            kind,
            flags,
            alignment,
            offset: u64::MAX,
            ..Section::default()
        };
        self.elf.sections.push(section);
        self.contents.push(Rope::default());
        self.contents.len() - 1
    }

    /// Adds an empty section with the header of the one at `model`, and returns its index.
    pub fn add_like(&mut self, model: usize, name: &str) -> usize {
        let section = Section { name: self.intern(name), offset: u64::MAX, ..self.elf.sections[model] };
        self.elf.sections.push(section);
        self.contents.push(Rope::default());
        self.contents.len() - 1
    }

    pub fn rename(&mut self, index: usize, name: &str) {
        self.elf.sections[index].name = self.intern(name);
    }

    /// Marks the section so that `--gc-sections` in a later link keeps it.
    pub fn retain(&mut self, index: usize) {
        self.elf.sections[index].flags.0 |= elf::SHF_GNU_RETAIN.0;
        self.uses_gnu_extensions = true;
    }

    /// Drops the contents and leaves an `SHT_NULL` header, so that later sections keep their indices.
    pub fn remove(&mut self, index: usize) {
        self.elf.sections[index] = Section::default();
        self.contents[index] = Rope::default();
    }

    /// The offset of `name` in the section name table, to which it is added if it is not there yet.
    fn intern(&mut self, name: &str) -> u32 {
        let terminated = [name.as_bytes(), &[0]].concat();
        if let Some(offset) = memchr::memmem::find(self.elf.headers.names, &terminated) {
            return offset as u32;
        }
        let names = &mut self.contents[self.elf.headers.names_index];
        let offset = names.len() as u32;
        names.push(terminated);
        offset
    }

    pub fn finish(mut self) -> Result<Rope> {
        let is_64 = self.elf.headers.encoding.is_64;
        let header_size = self.elf.headers.encoding.encoder().file_header_size();
        let mut order: Vec<usize> = (1..self.contents.len()).collect();
        order.sort_by_key(|&index| self.elf.sections[index].offset);

        let mut body = Rope::default();
        let pad = |body: &mut Rope, alignment: u64| {
            let end = header_size + body.len();
            let start = end.next_multiple_of(alignment.clamp(1, MAX_FILE_ALIGNMENT));
            body.push(vec![0; (start - end) as usize]);
            start
        };
        for index in order {
            let section = &mut self.elf.sections[index];
            if section.kind == elf::SHT_NULL {
                continue;
            }
            section.offset = pad(&mut body, section.alignment);
            if section.has_data() {
                section.size = self.contents[index].len();
                body.append(std::mem::take(&mut self.contents[index]));
            }
        }
        let table_offset = pad(&mut body, if is_64 { 8 } else { 4 });
        ensure!(is_64 || u32::try_from(table_offset).is_ok(), "a 32-bit object cannot exceed 4 GiB");

        // A count too large for the file header moves into the first section header.
        let count = self.elf.sections.len();
        let short_count = u16::try_from(count).ok().filter(|&count| count < elf::SHN_LORESERVE);
        self.elf.sections[0].size = if short_count.is_some() { 0 } else { count as u64 };

        let mut file = Rope::from(self.file_header(table_offset, short_count.unwrap_or(0)));
        file.append(body);
        file.push(section::table(&self.elf.sections, self.elf.headers.encoding));
        Ok(file)
    }

    /// The original file header, updated to describe the new section table.
    fn file_header(&self, table_offset: u64, section_count: u16) -> Vec<u8> {
        const PARSED: &str = "the file header has been parsed";
        let Encoding { is_64, endian } = self.elf.headers.encoding;
        let mut bytes =
            self.elf.data()[..self.elf.headers.encoding.encoder().file_header_size() as usize].to_vec();
        let (ident, count) = if is_64 {
            let (header, _) = pod::from_bytes_mut::<FileHeader64<Endianness>>(&mut bytes).expect(PARSED);
            header.e_shoff.set(endian, table_offset);
            (&mut header.e_ident, &mut header.e_shnum)
        } else {
            let (header, _) = pod::from_bytes_mut::<FileHeader32<Endianness>>(&mut bytes).expect(PARSED);
            header.e_shoff.set(endian, table_offset as u32);
            (&mut header.e_ident, &mut header.e_shnum)
        };
        count.set(endian, section_count);
        if self.uses_gnu_extensions && ident.os_abi == elf::ELFOSABI_NONE {
            ident.os_abi = elf::ELFOSABI_GNU;
        }
        bytes
    }
}
