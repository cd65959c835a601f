//! The kernels and variables that host code expects to find on the device.

use anyhow::{Context, Result};

use crate::format::Format;
use crate::format::elf::Elf;
use crate::format::entries::{self, Field};
use crate::target::OffloadKind;

pub struct HostEntry<'a> {
    pub name: &'a [u8],
    pub kind: OffloadKind,
    pub is_kernel: bool,
}

/// Empty for anything but ELF.
pub fn read(host: &[u8]) -> Result<Vec<HostEntry<'_>>> {
    if Format::of(host) != Format::Elf {
        return Ok(Vec::new());
    }
    let elf = Elf::parse(host)?;
    let mut found: Vec<HostEntry> = Vec::new();
    let mut tables = entries::tables_of(&elf)?;
    tables.dedup_by_key(|(table, _)| table.section);
    for (table, _) in tables {
        let mut rows: Vec<&[u8]> = Vec::new();
        for section in elf.sections.iter().filter(|section| elf.is_named(section, table.section)) {
            rows.extend(elf.contents(section)?.chunks_exact(table.layout.stride.into()));
        }
        for (name, row) in entries::names(host, &table).context(table.section)?.into_iter().zip(rows) {
            let field = |Field(offset, size): Field| &row[offset.into()..][..size.into()];
            let in_row = table.layout.kind.map(|kind| OffloadKind::from_number(field(kind)[0].into()));
            let kind = table.owner.or(in_row).unwrap_or(OffloadKind::None);
            // OpenMP's `requires` directive leaves an entry that names no device symbol.
            if !name.is_empty() && name != b".requires" {
                found.push(HostEntry { name, kind, is_kernel: field(table.layout.size) == [0; 8] });
            }
        }
    }
    Ok(found)
}
