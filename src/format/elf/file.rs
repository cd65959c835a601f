//! A parsed file, and access to its sections by name.

use anyhow::{Context, Result};
use object::elf::{self, FileFlags, FileType};

use super::header::Headers;
use super::section::Section;
use crate::format::budget::Budget;

pub struct Elf<'a> {
    pub(super) headers: Headers<'a>,
    pub file_type: FileType,
    pub flags: FileFlags,
    pub abi_version: u8,
    pub sections: Vec<Section>,
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Elf<'a>> {
        let headers = Headers::parse(data)?;
        let Headers { file_type, flags, abi_version, sections, .. } = headers;
        Ok(Elf { headers, file_type, flags, abi_version, sections: sections.to_vec() })
    }

    /// The whole file.
    pub fn data(&self) -> &'a [u8] {
        self.headers.data
    }

    pub fn is_relocatable(&self) -> bool {
        self.file_type == elf::ET_REL
    }

    /// The section name table from this section's name on. Comparing with its start avoids a search
    /// for the end of every name.
    fn names_from(&self, section: &Section) -> &'a [u8] {
        self.headers.names.get(section.name as usize..).unwrap_or_default()
    }

    pub fn is_named(&self, section: &Section, name: &str) -> bool {
        self.names_from(section).strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
    }

    pub fn name_starts_with(&self, section: &Section, prefix: &[u8]) -> bool {
        self.names_from(section).starts_with(prefix)
    }

    /// Reads section names, within a limit on their total length. A name is empty if its offset is outside
    /// the name table.
    pub fn name_reader(&self) -> impl FnMut(&Section) -> Result<&'a [u8]> {
        let mut budget = Budget::for_text(self.data(), "the section names");
        move |section| {
            let rest = self.names_from(section);
            budget.spend(&rest[..memchr::memchr(0, rest).unwrap_or(rest.len())])
        }
    }

    /// The NUL-terminated strings in `.rodata` and its subsections that start like an identifier.
    pub fn constant_strings(&self) -> Result<Vec<&'a [u8]>> {
        let mut read = self.reader();
        let mut strings: Vec<&[u8]> = Vec::new();
        for section in self.sections.iter().filter(|section| self.name_starts_with(section, b".rodata")) {
            let is_name = |text: &&[u8]| {
                text.first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_')
            };
            strings.extend(read(section)?.split(|&byte| byte == 0).filter(is_name));
        }
        Ok(strings)
    }

    pub fn section_named(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| self.is_named(section, name))
    }

    pub fn contents(&self, section: &Section) -> Result<&'a [u8]> {
        section.contents_in(self.data())
    }

    /// Empty if there is no such section.
    pub fn contents_named(&self, name: &str) -> Result<&'a [u8]> {
        self.section_named(name)
            .map_or(Ok(&[]), |section| self.contents(section).with_context(|| name.to_owned()))
    }

    /// [`Elf::contents`] for loops over many sections. It fails once it has returned more bytes than
    /// the file has, which can happen only if the sections overlap.
    pub fn reader(&self) -> impl FnMut(&Section) -> Result<&'a [u8]> {
        let mut budget = Budget::for_pieces(self.data(), "the sections");
        move |section| budget.spend(self.contents(section)?)
    }
}
