//! Looks for device code that a link has lost: whatever the host registers must have a definition of its own
//! in the image for each GPU.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::definitions::{self, Definitions};
use super::findings::{Fault, Findings, Unchecked};
use super::gpu::Choice;
use super::host_entries;
use super::inventory::{Inventory, Member};
use super::{emptied, hidden, self_registered};
use crate::format::elf::Elf;
use crate::format::entries::Entry;
use crate::format::hooks::Hook;
use crate::format::{Format, demangle};
use crate::origin::Origin;
use crate::sys::parallel::JobLimit;
use crate::target::OffloadKind;

pub fn find(inventory: &Inventory, jobs: JobLimit) -> Result<Findings<'_>> {
    let mut findings = Findings::default();
    for member in inventory.members() {
        let origin = &member.part.origin;
        if member.images.iter().any(|image| image.is_relocatable && !image.is_leftover()) {
            findings.cannot_check(origin, Unchecked::AwaitsLink);
        }
        if !emptied::containers(member)?.is_empty() {
            findings.cannot_check(origin, Unchecked::EmptiedContainers);
        }
        if Format::of(&member.part.data) == Format::Elf {
            check_host_file(member, jobs, &mut findings)?;
        } else if member.images.iter().any(|image| !image.is_relocatable) {
            findings.cannot_check(origin, Unchecked::NoEntries);
        }
    }
    for file in &inventory.files {
        let origin = &file.part.origin;
        let is_noted =
            findings.unchecked.get(&Unchecked::HiddenImages).is_some_and(|noted| noted.contains(&origin));
        if !is_noted && hidden::size_if_only_code(file) > 0 {
            findings.cannot_check(origin, Unchecked::HiddenImages);
        }
    }
    Ok(findings)
}

fn check_host_file<'a>(member: &'a Member, jobs: JobLimit, findings: &mut Findings<'a>) -> Result<()> {
    let origin = &member.part.origin;
    let place = || origin.to_string();
    let elf = Elf::parse(&member.part.data).with_context(place)?;
    let choices = Choice::all_in(member);
    let mut registrations = host_entries::registrations(&elf).with_context(place)?;
    if registrations.extract_if(.., |registration| registration.awaits_link).count() > 0 {
        findings.cannot_check(origin, Unchecked::AwaitsLink);
    }
    registrations.iter_mut().for_each(|table| table.entries.retain(|entry| !is_unused_static(entry)));
    registrations.retain(|table| !table.entries.is_empty());
    let kinds: BTreeSet<OffloadKind> = registrations.iter().map(|table| table.entries[0].kind).collect();
    let (candidates, mut others): (Vec<&Choice>, Vec<&Choice>) = (choices.iter())
        .filter(|choice| !choice.first().is_relocatable)
        .partition(|choice| kinds.contains(&choice.first().kind));
    let containers = definitions::read(&candidates, jobs)?;

    let mut registered: BTreeSet<usize> = BTreeSet::new();
    for entries in registrations.iter().map(|registration| &registration.entries) {
        check_shared_names(origin, &elf, entries, findings);
        let kind = entries[0].kind;
        let names: BTreeSet<&[u8]> = entries.iter().map(|entry| entry.name).collect();
        let of_kind =
            || containers.iter().enumerate().filter(|(index, _)| candidates[*index].first().kind == kind);
        if let Some(index) = container_of(&names, of_kind(), origin, findings) {
            registered.insert(index);
            check_names(origin, kind, names, &containers[index], findings);
        } else if of_kind().any(|(_, container)| container.has_unreadable) {
            findings.cannot_check(origin, Unchecked::UnreadableImage);
        } else if !emptied::containers(member)?.is_empty() {
            findings.cannot_check(origin, Unchecked::EmptiedContainers);
        } else if may_hide_images(member, &elf) {
            findings.cannot_check(origin, Unchecked::HiddenImages);
        } else {
            findings.add_loss(origin, kind, Fault::NoImage, names);
        }
    }

    if elf.is_relocatable() || check_hooks(origin, &elf, findings).with_context(place)? {
        self_registered::check(member, &elf, &choices, jobs, findings)?;
    }
    others.extend(
        (0..candidates.len()).filter(|index| !registered.contains(index)).map(|index| candidates[index]),
    );
    let device_linked = self_registered::device_linked(&elf).with_context(place)?;
    if others.iter().any(|choice| !choice.is_at(&device_linked) && !choice.holds_nothing()) {
        findings.cannot_check(origin, Unchecked::NoEntries);
    }
    Ok(())
}

/// Clang registers a static CUDA or HIP variable with a constructor even if no host code uses it, and the device
/// need not keep such a one. One that the host uses has a suffix on its device name.
fn is_unused_static(entry: &Entry) -> bool {
    entry.kind != OffloadKind::OpenMp
        && entry.size > 0
        && demangle::is_static_variable(entry.name)
        && !["__static__", ".static."].iter().any(|suffix| entry.name.contains_str(suffix))
}

/// The index of the container that a table is registered with. Only the constructor's machine code says so,
/// so this takes the one that defines most of the names, and of those the one with the fewest gaps.
fn container_of<'a: 'b, 'b>(
    names: &BTreeSet<&[u8]>,
    containers: impl Iterator<Item = (usize, &'b Definitions<'a>)>,
    origin: &'a Origin,
    findings: &mut Findings<'a>,
) -> Option<usize> {
    let rank = |(index, container): (usize, &Definitions)| {
        let defined = names.iter().filter(|name| container.defines(name));
        let gaps: usize = defined.clone().map(|name| container.images_without(name).count()).sum();
        (Reverse(defined.count()), gaps, index)
    };
    let mut ranked: Vec<_> = containers.map(rank).filter(|(Reverse(defined), ..)| *defined > 0).collect();
    ranked.sort();
    let &(defined, gaps, index) = ranked.first()?;
    if ranked.iter().any(|other| other.0 == defined && other.1 > gaps) {
        findings.cannot_check(origin, Unchecked::AmbiguousContainer);
    }
    Some(index)
}

fn check_names<'a>(
    origin: &'a Origin,
    kind: OffloadKind,
    names: BTreeSet<&'a [u8]>,
    container: &Definitions<'a>,
    findings: &mut Findings<'a>,
) {
    if container.has_unreadable {
        findings.cannot_check(origin, Unchecked::UnreadableImage);
    }
    let (defined, undefined): (BTreeSet<&[u8]>, BTreeSet<&[u8]>) =
        names.into_iter().partition(|name| container.defines(name));
    defined.into_iter().for_each(|name| findings.require(container, name));
    findings.add_loss(origin, kind, Fault::NoDefinition, undefined);
}

/// The entries of a template or a weak symbol repeat, but the host linker has given them one address.
fn check_shared_names<'a>(origin: &'a Origin, elf: &Elf, entries: &[Entry<'a>], findings: &mut Findings<'a>) {
    let mut addresses: FxHashMap<&[u8], Option<u64>> = FxHashMap::default();
    let mut shared: BTreeSet<&[u8]> = BTreeSet::new();
    for entry in entries {
        match addresses.insert(entry.name, entry.address) {
            Some(_) if elf.is_relocatable() => findings.cannot_check(origin, Unchecked::NoHostAddresses),
            Some(earlier) if earlier != entry.address => drop(shared.insert(entry.name)),
            _ => {}
        }
    }
    findings.add_loss(origin, entries[0].kind, Fault::SharedName, shared);
}

/// Returns whether all the hooks of a linked file are defined.
fn check_hooks<'a>(origin: &'a Origin, elf: &Elf<'a>, findings: &mut Findings<'a>) -> Result<bool> {
    let mut hooks: Vec<(&[u8], Hook)> = Vec::new();
    for (name, symbol) in elf.named_symbols()? {
        hooks.extend(Hook::of(name).filter(|_| symbol.must_be_defined_elsewhere()).map(|hook| (name, hook)));
    }
    for kind in [OffloadKind::Cuda, OffloadKind::Hip] {
        let of_kind = hooks.iter().filter(|(_, hook)| (*hook == Hook::Cuda) == (kind == OffloadKind::Cuda));
        findings.add_loss(origin, kind, Fault::UndefinedHook, of_kind.map(|(name, _)| *name).collect());
    }
    Ok(hooks.is_empty())
}

/// fatlink's linker puts images past 1 GiB into `.lrodata`, where only a search finds them.
fn may_hide_images(member: &Member, elf: &Elf) -> bool {
    elf.section_named(".lrodata").is_some_and(|section| section.size > 1 << 30)
        && !member.holders.iter().any(|holder| holder.is_hidden)
}
