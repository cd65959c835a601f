//! Notes: typed records, each with the name of the vendor that defines its type.

use anyhow::{Context, Result};
use object::Endianness;
use object::elf::{self, FileHeader64, NoteType};
use object::read::elf::NoteIterator;

use super::file::Elf;

pub struct Note<'a> {
    /// Without its NUL.
    pub owner: &'a [u8],
    pub kind: NoteType,
    pub contents: &'a [u8],
}

impl<'a> Elf<'a> {
    /// The notes of all `SHT_NOTE` sections.
    pub fn notes(&self) -> Result<Vec<Note<'a>>> {
        let endian = self.headers.encoding.endian;
        let mut notes: Vec<Note> = Vec::new();
        let mut read = self.reader();
        for section in self.sections.iter().filter(|section| section.kind == elf::SHT_NOTE) {
            let alignment: u64 = if section.alignment == 8 { 8 } else { 4 };
            let contents = read(section)?;
            let mut offset: u64 = 0;
            // Note headers have the same layout in both classes.
            for note in NoteIterator::<FileHeader64<Endianness>>::new(endian, alignment, contents)? {
                let note = note.with_context(|| format!("note at offset {}", section.offset + offset))?;
                let end = note.desc().as_ptr_range().end.addr() - contents.as_ptr().addr();
                offset = (end as u64).next_multiple_of(alignment);
                notes.push(Note { owner: note.name(), kind: note.n_type(endian), contents: note.desc() });
            }
        }
        Ok(notes)
    }
}
