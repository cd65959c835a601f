//! Compares a finished link with the selection that it was made from.
//!
//! Every kernel that the host can launch has an entry in the output's offload entry tables. The entry names
//! therefore show which objects the linker took, for any linker, with no need for a trace.

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashSet;

use super::selection::{Corrections, Reason, Selection};
use crate::format::Format;
use crate::format::elf::Elf;
use crate::format::entries::{self, Table};
use crate::origin::{Printable, name_some};

/// The offload entry names of each selected object, read while the linker runs.
pub struct Expectation<'a> {
    selection: &'a Selection<'a>,
    by_source: Vec<Vec<&'a [u8]>>,
    names: FxHashSet<&'a [u8]>,
}

impl<'a> Expectation<'a> {
    pub fn new(selection: &'a Selection<'a>) -> Result<Expectation<'a>> {
        let by_source: Vec<Vec<&[u8]>> =
            selection.taken.iter().map(|source| source.object.entry_names()).collect::<Result<_>>()?;
        Ok(Expectation { selection, names: by_source.iter().flatten().copied().collect(), by_source })
    }

    /// The corrections that make the selection agree with `output`. Empty if it already agrees.
    pub fn compare(&self, output: &[u8]) -> Result<Corrections> {
        let mut corrections = Corrections::new();
        let Some(found) = self.entries_in(output)? else {
            return Ok(corrections);
        };

        for (source, names) in self.selection.taken.iter().zip(&self.by_source) {
            match (names.iter().find(|name| !found.contains(*name)), source.reason) {
                (None, _) => {}
                (Some(_), Reason::HostNeeds { .. }) => drop(corrections.insert(source.id, false)),
                (Some(name), _) => bail!(
                    "{}: the linker dropped the entry that registers '{}'",
                    source.origin(),
                    Printable(name)
                ),
            }
        }

        let mut unexpected: FxHashSet<&[u8]> = found.difference(&self.names).copied().collect();
        if unexpected.is_empty() {
            return Ok(corrections);
        }
        for (id, object) in self.selection.inputs.objects.iter().enumerate() {
            // If an unreadable object is the cause, the error below lists it.
            let Ok(names) = object.entry_names() else { continue };
            if names.iter().any(|name| unexpected.contains(name))
                && names.iter().all(|name| found.contains(name))
            {
                unexpected.retain(|name| !names.contains(name));
                corrections.insert(id, true);
            }
        }
        match unexpected.into_iter().min() {
            Some(name) => bail!(
                "the linker took '{}' from an input that fatlink could not find or read, so its device code is missing; {}",
                Printable(name),
                match &self.selection.inputs.unread()[..] {
                    [] => "name that input by its path".to_owned(),
                    unread =>
                        format!("name that input by its path, or repair it; not read: {}", name_some(unread)),
                }
            ),
            None => Ok(corrections),
        }
    }

    /// The names of the offload entries in `output`. `None` if they cannot be read: the output has no section
    /// table, a linker script has moved the entries into another section, or the relocations for the name
    /// pointers use Android's packed format.
    fn entries_in<'b>(&self, output: &'b [u8]) -> Result<Option<FxHashSet<&'b [u8]>>> {
        const ANDROID_RELOCATIONS: u32 = 0x6000_0002;
        const UNREADABLE: &str = "cannot check the linker's output";
        if Format::of(output) != Format::Elf {
            return Ok(None);
        }
        let elf = Elf::parse(output).context(UNREADABLE)?;
        let tables = self.selection.taken.iter().flat_map(|source| &source.offload.tables);
        let sections: FxHashSet<&str> = tables.map(|table| table.section).collect();
        if elf.sections.is_empty()
            || elf.sections.iter().any(|section| section.kind.0 == ANDROID_RELOCATIONS)
            || sections.iter().any(|name| elf.section_named(name).is_none())
        {
            return Ok(None);
        }
        let mut found: FxHashSet<&[u8]> = FxHashSet::default();
        let mut seen: Vec<Table> = Vec::new();
        for (table, _) in entries::tables_of(&elf).context(UNREADABLE)? {
            if !seen.iter().any(|known| known.section == table.section) {
                found.extend(entries::names(output, &table).context(UNREADABLE)?);
                seen.push(table);
            } else if !elf.is_relocatable() {
                bail!(self.split_table(&table));
            }
        }
        Ok(Some(found))
    }

    /// The error message for an entry table split into several sections, of which only one would be
    /// registered.
    fn split_table(&self, table: &Table) -> String {
        let is_read_only = |data: &[u8]| {
            Elf::parse(data).is_ok_and(|elf| {
                elf.section_named(table.section).is_some_and(|section| !section.is_writable())
            })
        };
        let parts = self.selection.taken.iter().map(|source| &source.object.part);
        let origins = name_some(parts.filter(|part| is_read_only(&part.data)).map(|part| &part.origin));
        let remedy = match origins.as_str() {
            "" => "leave out --unique, or have the linker script gather it".to_owned(),
            _ => format!(
                "it is read-only in only some objects, so compile these with -fPIC, or use another linker: {origins}"
            ),
        };
        format!("the linker split {} into several sections; {remedy}", table.section)
    }
}
