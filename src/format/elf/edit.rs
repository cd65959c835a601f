//! Adds, replaces, renames and removes sections of a relocatable ELF file.
//!
//! No section ever changes its index. So symbols, groups, relocations and section types that we
//! have never heard of stay valid, byte for byte, without being decoded.

use anyhow::{Result, ensure};
use object::Endian;
use object::elf::{self, SectionFlags, SectionType};

use super::{Elf, Section};
use crate::bytes::{Bytes, Rope};

/// File offsets of a relocatable object need no more than this, whatever a section asks of memory.
const MAX_FILE_ALIGNMENT: u64 = 4096;
const OS_ABI_FIELD: usize = 7;

pub struct Editor<'a> {
    pub elf: Elf<'a>,
    contents: Vec<Rope>,
    uses_gnu_extensions: bool,
}

impl<'a> Editor<'a> {
    pub fn new(data: &'a Bytes) -> Result<Editor<'a>> {
        let elf = Elf::parse(data)?;
        ensure!(elf.is_relocatable(), "not a relocatable object: it has already been linked");
        ensure!(!elf.names.is_empty(), "the object has no section name table");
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

    pub fn rename(&mut self, index: usize, name: &str) {
        self.elf.sections[index].name = self.intern(name);
    }

    /// Keeps the section from a later link's `--gc-sections`.
    pub fn retain(&mut self, index: usize) {
        self.elf.sections[index].flags.0 |= elf::SHF_GNU_RETAIN.0;
        self.uses_gnu_extensions = true;
    }

    /// Drops the contents, leaving the inactive header that ELF provides for the purpose.
    pub fn remove(&mut self, index: usize) {
        self.elf.sections[index] = Section::default();
        self.contents[index] = Rope::default();
    }

    fn intern(&mut self, name: &str) -> u32 {
        let terminated = [name.as_bytes(), &[0]].concat();
        if let Some(offset) = memchr::memmem::find(self.elf.names, &terminated) {
            return offset as u32;
        }
        let names = &mut self.contents[self.elf.names_index];
        let offset = names.len() as u32;
        names.push(terminated);
        offset
    }

    pub fn finish(mut self) -> Result<Rope> {
        let (header_size, word_size) = if self.elf.is_64 { (64, 8) } else { (52, 4) };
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
        let table_offset = pad(&mut body, word_size);
        ensure!(self.elf.is_64 || u32::try_from(table_offset).is_ok(), "a 32-bit object cannot exceed 4 GiB");

        // A count too large for the file header moves into the first section header.
        let count = self.elf.sections.len();
        let short_count = u16::try_from(count).ok().filter(|&count| count < elf::SHN_LORESERVE);
        self.elf.sections[0].size = if short_count.is_some() { 0 } else { count as u64 };

        let mut header = self.elf.data[..header_size as usize].to_vec();
        if self.uses_gnu_extensions && header[OS_ABI_FIELD] == 0 {
            header[OS_ABI_FIELD] = elf::ELFOSABI_GNU.0;
        }
        let (offset_field, count_field) = if self.elf.is_64 { (40, 60) } else { (32, 48) };
        let mut encoded = Vec::new();
        self.put_word(&mut encoded, table_offset);
        header[offset_field..][..encoded.len()].copy_from_slice(&encoded);
        header[count_field..][..2].copy_from_slice(&self.elf.endian.write_u16(short_count.unwrap_or(0)));

        let mut file = Rope::from(header);
        file.append(body);
        file.push(self.section_table());
        Ok(file)
    }

    fn section_table(&self) -> Vec<u8> {
        let mut table = Vec::new();
        for section in &self.elf.sections {
            table.extend(
                [section.name, section.kind.0].map(|field| self.elf.endian.write_u32(field)).as_flattened(),
            );
            for word in [section.flags.0, section.address, section.offset, section.size] {
                self.put_word(&mut table, word);
            }
            table.extend(
                [section.link, section.info].map(|field| self.elf.endian.write_u32(field)).as_flattened(),
            );
            self.put_word(&mut table, section.alignment);
            self.put_word(&mut table, section.entry_size);
        }
        table
    }

    fn put_word(&self, out: &mut Vec<u8>, word: u64) {
        if self.elf.is_64 {
            out.extend(self.elf.endian.write_u64(word));
        } else {
            out.extend(self.elf.endian.write_u32(word as u32));
        }
    }
}
