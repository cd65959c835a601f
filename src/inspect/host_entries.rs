//! The kernels and variables that host code expects to find on the device.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use crate::format::Format;
use crate::format::elf::Elf;
use crate::format::entries::{self, Entry};

/// The entries of one table that are for one runtime. They are all registered with one container.
pub struct Registration<'a> {
    /// Never empty.
    pub entries: Vec<Entry<'a>>,
    /// The table is in an object, and a later link will register it.
    pub awaits_link: bool,
}

/// The entries of all tables. Empty for anything but ELF.
pub fn read(host: &[u8]) -> Result<Vec<Entry<'_>>> {
    if Format::of(host) != Format::Elf {
        return Ok(Vec::new());
    }
    Ok(registrations(&Elf::parse(host)?)?.into_iter().flat_map(|registration| registration.entries).collect())
}

pub fn registrations<'a>(elf: &Elf<'a>) -> Result<Vec<Registration<'a>>> {
    let mut found: Vec<Registration> = Vec::new();
    let mut add = |mut entries: Vec<Entry<'a>>, awaits_link: bool| {
        // OpenMP's `requires` directive leaves an entry that names no device symbol.
        entries.retain(|entry| !entry.name.is_empty() && entry.name != b".requires");
        entries.sort_by_key(|entry| entry.kind);
        let by_kind = entries.chunk_by(|a, b| a.kind == b.kind);
        found.extend(by_kind.map(|entries| Registration { entries: entries.to_vec(), awaits_link }));
    };
    let mut tables = entries::tables_of(elf)?;
    // One read covers every section of a name.
    tables.sort_by_key(|(table, _)| table.section);
    tables.dedup_by_key(|(table, _)| table.section);
    for (table, _) in tables {
        add(entries::read(elf, &table).context(table.section)?, elf.is_relocatable());
    }
    for entries in entries::read_renamed(elf).context("the entries of a partial link")? {
        add(entries, false);
    }
    Ok(found)
}

/// The strings in read-only data that could be the names of symbols. Code without entries registers by these.
pub fn strings<'a>(elf: &Elf<'a>) -> Result<BTreeSet<&'a [u8]>> {
    let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$.".contains(byte);
    let name_in = |piece: &'a [u8]| {
        let tail = piece.rsplit(|byte| !is_name_byte(byte)).next()?;
        // Other data may lie right in front of a string. Only a mangled name shows where it starts.
        if tail.len() == piece.len() { Some(piece) } else { tail.find("_Z").map(|start| &tail[start..]) }
    };
    let mut strings: BTreeSet<&[u8]> = BTreeSet::new();
    let mut read = elf.reader();
    for section in elf.sections.iter().filter(|section| elf.name_starts_with(section, b".rodata")) {
        let pieces = read(section)?.split(|&byte| byte == 0);
        strings.extend(pieces.filter(|piece| !piece.is_empty()).filter_map(name_in));
    }
    Ok(strings)
}
