//! The kernels and variables that host code expects to find on the device.

use anyhow::{Context, Result};

use crate::format::Format;
use crate::format::elf::Elf;
use crate::format::entries;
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
    // One read covers every section of a name.
    tables.sort_by_key(|(table, _)| table.section);
    tables.dedup_by_key(|(table, _)| table.section);
    for (table, _) in tables {
        for entry in entries::read(&elf, &table).context(table.section)? {
            // OpenMP's `requires` directive leaves an entry that names no device symbol.
            if !entry.name.is_empty() && entry.name != b".requires" {
                found.push(HostEntry { name: entry.name, kind: entry.kind, is_kernel: entry.size == 0 });
            }
        }
    }
    Ok(found)
}
