//! Writes GNU archives.

use std::io::{self, Seek, SeekFrom, Write};

use anyhow::{Context, Result};
use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, ObjectReader};

use crate::bytes::{Bytes, Rope};
use crate::format::Format;
use crate::format::symbols::{self, Symbol};
use crate::origin::{Origin, Printable};

pub struct NewMember<'a> {
    /// Names the member in an error.
    pub origin: &'a Origin,
    pub name: &'a [u8],
    pub data: Bytes,
}

/// The index lists the symbols of bitcode, PTX and cubins too. Dates and owners are zero, so the output is
/// reproducible. Control codes and bytes that are not UTF-8 are escaped in the members' names.
pub fn write(members: &[NewMember]) -> Result<Rope> {
    const READER: ObjectReader = ObjectReader { get_symbols: list_definitions, ..DEFAULT_OBJECT_READER };
    let mut described: Vec<NewArchiveMember> = Vec::new();
    for NewMember { origin, name, data } in members {
        symbols_of(data).with_context(|| origin.to_string())?;
        described.push(NewArchiveMember::new(&**data, &READER, Printable(name).to_string()));
    }
    let mut sink = SharingSink { members, rope: Rope::default() };
    ar_archive_writer::write_archive_to_stream(&mut sink, &described, ArchiveKind::Gnu, false, None)?;
    Ok(sink.rope)
}

/// `None` for a format that no linker reads, such as SPIR-V.
fn symbols_of(data: &[u8]) -> Result<Option<Vec<Symbol<'_>>>> {
    let format = Format::of(data);
    (format.is_elf() || matches!(format, Format::Bitcode | Format::Ptx))
        .then(|| symbols::read(data))
        .transpose()
}

fn list_definitions(data: &[u8], add: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Result<bool> {
    let Some(symbols) = symbols_of(data).map_err(io::Error::other)? else { return Ok(false) };
    symbols.iter().filter(|symbol| symbol.is_definition()).try_for_each(|symbol| add(symbol.name))?;
    Ok(true)
}

/// Shares the members' bytes instead of copying them, since archives can be gigabytes.
struct SharingSink<'a> {
    /// The members that are still to be written.
    members: &'a [NewMember<'a>],
    rope: Rope,
}

impl Write for SharingSink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while self.members.split_first().is_some_and(|(next, _)| next.data.is_empty()) {
            self.members = &self.members[1..];
        }
        match self.members.split_first() {
            Some((next, rest)) if std::ptr::eq(&*next.data, bytes) => {
                self.rope.push(next.data.clone());
                self.members = rest;
            }
            _ => self.rope.push(bytes.to_vec()),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The writer seeks only to ask for its position.
impl Seek for SharingSink<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        if to == SeekFrom::Current(0) { Ok(self.rope.len()) } else { Err(io::ErrorKind::Unsupported.into()) }
    }
}
