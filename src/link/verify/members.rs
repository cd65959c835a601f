//! Compares a finished link with the selection that it was made from.
//!
//! Every kernel that the host can launch has an entry in the output's offload entry tables. The entry names
//! therefore show which objects the linker took, for any linker, with no need for a trace.

use std::path::Path;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use crate::format::elf::Elf;
use crate::format::entries::{self, Table};
use crate::format::hooks::{self, Hook};
use crate::format::symbols::State;
use crate::format::{Format, cuda_records};
use crate::link::args::linker::LinkLine;
use crate::link::args::request::Request;
use crate::link::objects::ObjectId;
use crate::link::selection::{Corrections, Reason, Selection};
use crate::origin::{Printable, name_some};
use crate::sys::file;

const UNREADABLE: &str = "cannot check the linker's output";

/// The offload entry names of each selected object, read while the linker runs.
pub struct Expectation<'a> {
    selection: &'a Selection<'a>,
    /// In the order of [`Selection::taken`].
    pub by_source: Vec<Vec<&'a [u8]>>,
    names: FxHashSet<&'a [u8]>,
}

pub enum Verdict {
    Agrees,
    Differs(Corrections),
    /// The output does not show enough. If the linker's own account changes nothing, the link is right, or
    /// else it fails with this message.
    AskLinker(Option<String>),
    /// The entries cannot be read, so only the linker can tell which objects it took.
    Unreadable,
}

impl Verdict {
    /// A warning if the linker has not told of an archive member that the output does not show either.
    pub fn unconfirmed(&self, selection: &Selection, untold: &[ObjectId]) -> Option<String> {
        let overriders: FxHashSet<&ObjectId> =
            selection.groups.iter().flat_map(|group| &group.silent_overriders).collect();
        let objects = &selection.inputs.objects;
        let has_entries =
            |id: ObjectId| objects[id].offload().is_ok_and(|offload| !offload.tables.is_empty());
        let matters = |id: &&ObjectId| {
            overriders.contains(id) || (matches!(self, Verdict::Unreadable) && has_entries(**id))
        };
        let origins: Vec<_> = untold.iter().filter(matters).map(|&id| &objects[id].part.origin).collect();
        (!origins.is_empty()).then(|| {
            format!(
                "the linker does not say whether it takes {}, so the device code may not match the host's; name the objects that you want on the command line, in place of their archive",
                name_some(origins)
            )
        })
    }
}

/// Whether the output of a link in which we saw no device code has some that nothing registers.
/// Other formats than ELF show none.
pub fn shows_device_code(output: &Path) -> bool {
    let look = || -> Result<bool> {
        let data = file::read(output)?;
        let elf = Elf::parse(&data)?;
        Ok(entries::tables_of(&elf)?.iter().any(|&(_, size)| size > 0) || !undefined_hooks(&elf)?.is_empty())
    };
    look().unwrap_or(false)
}

/// A shared library or a relocatable output may be left with undefined hooks.
fn undefined_hooks<'a>(elf: &Elf<'a>) -> Result<Vec<&'a [u8]>> {
    if elf.section_named(hooks::MODULE_SECTION).is_none()
        && elf.section_named(cuda_records::HIP_SECTION).is_none()
    {
        return Ok(Vec::new());
    }
    let table = if elf.is_relocatable() { elf.symbol_table()? } else { elf.dynamic_symbol_table()? };
    let undefined =
        table.iter().filter(|symbol| symbol.must_be_defined_elsewhere()).map(|symbol| table.name(&symbol));
    Ok(undefined
        .collect::<Result<Vec<&[u8]>>>()?
        .into_iter()
        .filter(|name| Hook::of(name).is_some())
        .collect())
}

/// The objects with hooks that the selection does not expect in the link.
fn unexpected_hook_users<'a>(selection: &'a Selection) -> impl Iterator<Item = (ObjectId, &'a [Vec<u8>])> {
    let is_taken: FxHashSet<ObjectId> = selection.host_objects.iter().copied().collect();
    let unused = selection
        .inputs
        .objects
        .iter()
        .enumerate()
        .filter(move |(id, object)| object.may_offload() && !is_taken.contains(id));
    let hooks = unused.filter_map(|(id, object)| Some((id, &object.offload().ok()?.hooks[..])));
    hooks.filter(|(_, hooks)| !hooks.is_empty())
}

/// Whether a wrong prediction could make the host link fail on an undefined hook.
pub fn may_lack_hooks(selection: &Selection, line: &LinkLine) -> bool {
    selection.inputs.may_be_incomplete(line) || unexpected_hook_users(selection).next().is_some()
}

/// What the messages of a failed link tell. Objects with hooks have no entries, so an undefined hook is the
/// only sign that the linker took one.
pub fn hooks_in_messages(selection: &Selection, messages: &[u8]) -> Verdict {
    let words = messages.fields_with(|character| !character.is_ascii_alphanumeric() && character != '_');
    explain_hooks(selection, &words.filter(|word| Hook::of(word).is_some()).collect::<Vec<&[u8]>>())
}

fn explain_hooks(selection: &Selection, undefined: &[&[u8]]) -> Verdict {
    let Some(first) = undefined.first() else { return Verdict::Agrees };
    let undefined: FxHashSet<&[u8]> = undefined.iter().copied().collect();
    let users = unexpected_hook_users(selection)
        .filter(|(_, hooks)| hooks.iter().any(|hook| undefined.contains(&hook[..])));
    match users.map(|(id, _)| (id, true)).collect::<Corrections>() {
        corrections if corrections.is_empty() => Verdict::AskLinker(Some(unknown_input(selection, first))),
        corrections => Verdict::Differs(corrections),
    }
}

fn unknown_input(selection: &Selection, name: &[u8]) -> String {
    let remedy = match &selection.inputs.unread()[..] {
        [] => "name that input by its path".to_owned(),
        unread => format!("name that input by its path, or repair it; not read: {}", name_some(unread)),
    };
    format!(
        "the linker took '{}' from an input that fatlink could not find or read, so its device code is missing; {remedy}",
        Printable(name)
    )
}

impl<'a> Expectation<'a> {
    pub fn new(selection: &'a Selection<'a>) -> Result<Expectation<'a>> {
        let by_source: Vec<Vec<&[u8]>> =
            selection.taken.iter().map(|source| source.object.entry_names()).collect::<Result<_>>()?;
        let mut names: FxHashSet<&[u8]> = by_source.iter().flatten().copied().collect();
        for (source, _) in &selection.linked_elsewhere {
            names.extend(source.object.entry_names()?);
        }
        Ok(Expectation { selection, names, by_source })
    }

    pub fn compare(&self, output: &[u8], request: &Request) -> Result<Verdict> {
        let selection = self.selection;
        let elf = (Format::of(output) == Format::Elf)
            .then(|| Elf::parse(output))
            .transpose()
            .context(UNREADABLE)?;
        let found = elf.as_ref().map(|elf| self.entries_in(elf, output)).transpose()?.flatten();
        let (Some(elf), Some(found)) = (elf, found) else { return Ok(Verdict::Unreadable) };

        let mut corrections = Corrections::new();
        for (source, names) in selection.taken.iter().zip(&self.by_source) {
            match (names.iter().find(|name| !found.contains(*name)), source.reason) {
                (None, _) => {}
                (Some(_), Reason::HostNeeds { .. }) => drop(corrections.insert(source.id, false)),
                (Some(name), _) => {
                    bail!(
                        "{}: the linker dropped the entry that registers '{}'",
                        source.origin(),
                        Printable(name)
                    )
                }
            }
        }

        let mut unexpected: FxHashSet<&[u8]> = found.difference(&self.names).copied().collect();
        for (id, object) in selection.inputs.objects.iter().enumerate() {
            if unexpected.is_empty() {
                break;
            }
            // If an unreadable object is the cause, the error lists it.
            let Ok(names) = object.entry_names() else { continue };
            if names.iter().any(|name| unexpected.contains(name))
                && names.iter().all(|name| found.contains(name))
            {
                names.iter().for_each(|name| _ = unexpected.remove(name));
                corrections.insert(id, true);
            }
        }
        if let Some(name) = unexpected.into_iter().min() {
            return Ok(Verdict::AskLinker(Some(unknown_input(selection, name))));
        }
        if !corrections.is_empty() {
            return Ok(Verdict::Differs(corrections));
        }
        let hooks = undefined_hooks(&elf).context(UNREADABLE)?;
        Ok(match explain_hooks(selection, &hooks) {
            Verdict::Agrees if self.depends_on_silent_objects(request)? => Verdict::AskLinker(None),
            verdict => verdict,
        })
    }

    /// An object with only device functions leaves no trace in the output. It matters only if it overrides a
    /// weak definition, since the device link would fail for want of any other.
    fn depends_on_silent_objects(&self, request: &Request) -> Result<bool> {
        let groups = &self.selection.groups;
        let is_script = request.linker()?.is_script();
        // Nothing keeps the entries of an input that the script adds, so that one may be silent too.
        if is_script && request.line.gc_sections {
            return Ok(true);
        }
        if is_script || self.selection.inputs.may_be_incomplete(&request.line) {
            for member in groups.iter().flat_map(|group| &group.members) {
                if member.known_symbols()?.iter().any(|symbol| symbol.state == State::WeakDefined) {
                    return Ok(true);
                }
            }
        }
        Ok(groups.iter().any(|group| !group.silent_overriders.is_empty()))
    }

    /// The names of the offload entries in `output`. `None` if they cannot be read: the output has no section
    /// table, a linker script has moved the entries into another section, or the relocations for the name
    /// pointers use Android's packed format.
    fn entries_in<'b>(&self, elf: &Elf<'b>, output: &'b [u8]) -> Result<Option<FxHashSet<&'b [u8]>>> {
        const ANDROID_RELOCATIONS: u32 = 0x6000_0002;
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
        for (table, _) in entries::tables_of(elf).context(UNREADABLE)? {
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
