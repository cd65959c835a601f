//! Compares a finished link with the selection that it was made from.
//!
//! Every kernel that the host can launch has an entry in the output's tables. So the names there
//! show what the linker took, whichever linker it was, without asking it for a trace.

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashSet;

use super::{Corrections, Reason, Selection};
use crate::format::Format;
use crate::format::elf::Elf;
use crate::format::entries::{self, Table};
use crate::input::load::ObjectId;
use crate::origin::{Printable, name_some};

/// Which objects have entries for which names, read while the linker runs.
pub struct Expectation<'a> {
    selection: &'a Selection<'a>,
    by_source: Vec<Vec<&'a [u8]>>,
    names: FxHashSet<&'a [u8]>,
}

impl<'a> Expectation<'a> {
    pub fn new(selection: &'a Selection<'a>) -> Result<Expectation<'a>> {
        let by_source: Vec<Vec<&[u8]>> = (selection.taken.iter())
            .map(|source| {
                source.offload.entry_names(&source.part.data).with_context(|| source.part.origin.to_string())
            })
            .collect::<Result<_>>()?;
        Ok(Expectation { selection, names: by_source.iter().flatten().copied().collect(), by_source })
    }

    /// What must change for the selection to agree with `output`; nothing, if it does.
    pub fn compare(&self, output: &[u8]) -> Result<Corrections> {
        let mut corrections = Corrections::new();
        let Some(found) = Self::entries_in(output).context("cannot check the linker's output")? else {
            return Ok(corrections);
        };

        for (source, names) in self.selection.taken.iter().zip(&self.by_source) {
            match (names.iter().find(|name| !found.contains(*name)), source.reason) {
                (None, _) => {}
                (Some(_), Reason::HostNeeds { .. }) => drop(corrections.insert(source.id, false)),
                (Some(name), _) => bail!(
                    "{}: the linker dropped the entry that registers '{}'",
                    source.part.origin,
                    Printable(name)
                ),
            }
        }

        let mut unexpected: FxHashSet<&[u8]> = found.difference(&self.names).copied().collect();
        if unexpected.is_empty() {
            return Ok(corrections);
        }
        for (id, object) in self.selection.inputs.objects.iter().enumerate() {
            let names = object
                .offload()
                .and_then(|offload| offload.entry_names(&object.part.data))
                .unwrap_or_default();
            if names.iter().any(|name| unexpected.contains(name))
                && names.iter().all(|name| found.contains(name))
            {
                unexpected.retain(|name| !names.contains(name));
                corrections.insert(id, true);
            }
        }
        match unexpected.into_iter().min() {
            Some(name) => bail!(
                "the linker took '{}' from an input that fatlink could not find or read, so its device code is missing; name that input by its path",
                Printable(name)
            ),
            None => Ok(corrections),
        }
    }

    /// None if the output has no section table to go by.
    fn entries_in(output: &[u8]) -> Result<Option<FxHashSet<&[u8]>>> {
        if Format::of(output) != Format::Elf {
            return Ok(None);
        }
        let elf = Elf::parse(output)?;
        let mut tables: Vec<Table> = entries::tables_of(&elf)?.into_iter().map(|(table, _)| table).collect();
        tables.dedup();
        let mut found: FxHashSet<&[u8]> = FxHashSet::default();
        for table in tables {
            found.extend(entries::names(output, &table)?);
        }
        Ok((!elf.sections.is_empty()).then_some(found))
    }

    /// Names the objects in `corrections`, for a link that cannot be put right.
    pub fn disputed(&self, corrections: &Corrections) -> String {
        let origin = |id: &ObjectId| &self.selection.inputs.objects[*id].part.origin;
        name_some(corrections.keys().map(origin))
    }
}
