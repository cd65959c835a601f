//! Checks that each kernel and variable that the host code registers has its definition in every image.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bytes::Bytes;
use crate::format::demangle::demangle;
use crate::format::elf::Elf;
use crate::input::image::{self, DeviceImage, Producer};
use crate::input::walk::{self, Scope};
use crate::link::nvcc::{self, HostNames};
use crate::link::selection::{Group, Selection, Source};
use crate::origin::name_some;
use crate::target::{Consumer, OffloadKind, Target};

/// Past this many objects, the warnings only name them.
const MAX_DETAILED: usize = 10;

/// The names that a linked image defines, each followed by NUL.
pub struct ImageNames<'a> {
    pub group: &'a Group<'a>,
    pub list: Bytes,
}

/// Returns a warning for each object with a name that some image lacks. `entry_names` are those of
/// [`Selection::taken`].
pub fn check_definitions(
    selection: &Selection,
    entry_names: &[Vec<&[u8]>],
    images: &[ImageNames],
) -> Result<Vec<String>> {
    refuse_private_name_clashes(&selection.taken, entry_names)?;
    let defined: Vec<FxHashSet<&[u8]>> =
        images.iter().map(|image| image.list.split_str("\0").collect()).collect();
    let has_separate_binary = images.iter().any(|image| image.group.is_separate);
    let host_names = HostNames::of(&selection.taken)?;

    let mut gaps: Vec<(&Source, String)> = Vec::new();
    for (source, entries) in selection.taken.iter().zip(entry_names) {
        if selection.warned_of.contains(&source.id) {
            continue;
        }
        let by_hooks = registered_by_hooks(source, &host_names)?;
        let kinds: BTreeSet<OffloadKind> = source.offload.images.iter().map(|image| image.kind).collect();
        let mut missing: BTreeSet<&[u8]> = BTreeSet::new();
        let mut gpus: Vec<&Target> = Vec::new();
        for (ImageNames { group, .. }, defined) in images.iter().zip(&defined) {
            let by_hooks = by_hooks.iter().filter(|(kind, _)| {
                group.kinds.contains(kind)
                    && (*kind == OffloadKind::Hip || group.is_separate == has_separate_binary)
            });
            let by_entries =
                entries.iter().copied().filter(|_| !group.is_separate && may_belong(&kinds, group));
            let mut lacking: Vec<&[u8]> = by_entries
                .chain(by_hooks.map(|&(_, name)| name))
                .filter(|name| !defined.contains(name))
                .collect();
            if !lacking.is_empty() {
                let others = entries_of_other_runtimes(source, group)?;
                lacking.retain(|name| !others.contains(name) && names_device_symbol(name));
            }
            gpus.extend((!lacking.is_empty() && !gpus.contains(&&group.target)).then_some(&group.target));
            missing.extend(lacking);
        }
        if !gpus.is_empty() {
            let (gpus, missing) = (name_some(gpus), name_some(missing.into_iter().map(demangle)));
            gaps.push((
                source,
                format!("no code for {gpus} in {}; missing there: {missing}", source.origin()),
            ));
        }
    }
    let others = gaps.split_off(gaps.len().min(MAX_DETAILED));
    let others = Source::names(others.into_iter().map(|(source, _)| source));
    let summary = others.map(|names| format!("no code for some GPUs in {names} either"));
    Ok(gaps.into_iter().map(|(_, warning)| warning).chain(summary).collect())
}

/// Whether the entries of an object with images of these `kinds` may be for the group's runtimes.
fn may_belong(kinds: &BTreeSet<OffloadKind>, group: &Group) -> bool {
    kinds.is_empty()
        || kinds.contains(&OffloadKind::None)
        || group.kinds.iter().any(|kind| kinds.contains(kind))
}

/// OpenMP's `requires` directive leaves an entry that names no device symbol.
fn names_device_symbol(name: &[u8]) -> bool {
    !name.is_empty() && name != b".requires"
}

/// An object can have entries for several runtimes, as after `ld -r`.
fn entries_of_other_runtimes<'a>(source: &Source<'a>, group: &Group) -> Result<FxHashSet<&'a [u8]>> {
    let entries = source.object.entry_kinds()?.into_iter();
    Ok(entries.filter(|(kind, _)| !group.kinds.contains(kind)).map(|(_, name)| name).collect())
}

/// What an object without entries registers by calling the runtime. It passes each name as a string.
fn registered_by_hooks<'a>(
    source: &Source<'a>,
    host_names: &HostNames<'a>,
) -> Result<Vec<(OffloadKind, &'a [u8])>> {
    let mut names: Vec<(OffloadKind, &[u8])> = Vec::new();
    let images = &source.offload.images;
    if images.iter().any(nvcc::is_from_nvcc) {
        names.extend(host_names.registered_by(source)?.into_iter().map(|name| (OffloadKind::Cuda, name)));
        names.extend(kernels_with_stubs(source)?.into_iter().map(|name| (OffloadKind::Cuda, name)));
    }
    let Some(image) =
        images.iter().find(|image| image.producer == Producer::OldClang && source.offload.calls_runtime)
    else {
        return Ok(names);
    };
    // A HIP kernel or variable has a host variable of the same name. A plain C name might match by chance,
    // so it counts only if the object's device code has it too.
    let variables =
        source.object.symbols()?.iter().filter(|symbol| symbol.is_definition() && !symbol.is_function);
    let variables: FxHashSet<&[u8]> = variables.map(|symbol| symbol.name).collect();
    let on_device: FxHashSet<&[u8]> =
        image.symbols()?.iter().filter(|symbol| symbol.is_definition()).map(|symbol| symbol.name).collect();
    let strings = Elf::parse(&source.object.part.data).and_then(|elf| elf.constant_strings());
    let strings = strings.with_context(|| source.origin().to_string())?.into_iter();
    let registered = strings
        .filter(|name| variables.contains(name) && (name.starts_with(b"_Z") || on_device.contains(name)));
    names.extend(registered.map(|name| (OffloadKind::Hip, name)));
    Ok(names)
}

/// The kernels that clang's old driver registers for CUDA. It names each one's stub after it.
fn kernels_with_stubs<'a>(source: &Source<'a>) -> Result<Vec<&'a [u8]>> {
    const STUB: &str = "__device_stub__";
    let elf = Elf::parse(&source.object.part.data).with_context(|| source.origin().to_string())?;
    if elf.section_named(".nvHRKE").is_some() {
        return Ok(Vec::new());
    }
    let stubs = source
        .object
        .symbols()?
        .iter()
        .filter(|symbol| symbol.is_definition() && symbol.name.contains_str(STUB));
    let kernels: FxHashSet<String> = stubs.map(|stub| demangle(stub.name).replacen(STUB, "", 1)).collect();
    let mut names = elf.constant_strings().with_context(|| source.origin().to_string())?;
    names.retain(|name| kernels.contains(&demangle(name)));
    Ok(names)
}

/// Warnings for the outputs of `-r`, which register images of their own, if these lack one of the link's GPUs.
pub fn check_partial_links(selection: &Selection) -> Result<Vec<String>> {
    let mut warnings: Vec<String> = Vec::new();
    for object in selection.host_objects.iter().map(|&id| &selection.inputs.objects[id]) {
        if !object.offload.as_ref().is_ok_and(|offload| offload.has_renamed_table) {
            continue;
        }
        let images = image::images_in(&walk::holders(&object.part, Scope::All)?)?;
        let is_missing = |group: &&Group| {
            let is_alike = |image: &&DeviceImage| {
                image.target.processor() == group.target.processor() && group.kinds.contains(&image.kind)
            };
            let mut alike = images.iter().filter(is_alike).peekable();
            alike.peek().is_some() && alike.all(|image| image.fit(&group.target, Consumer::Gpu).is_none())
        };
        let gpus: Vec<&Target> =
            selection.groups.iter().filter(is_missing).map(|group| &group.target).collect();
        if !gpus.is_empty() {
            warnings.push(format!(
                "no code for {} in {}, which is linked already",
                name_some(gpus),
                object.part.origin
            ));
        }
    }
    Ok(warnings)
}

/// Clang makes the device name of a static kernel or variable unique with a hash of the compiler's command
/// line. Files of one name that are compiled in their own folders get the same hash, and one kernel would
/// run in place of the other.
fn refuse_private_name_clashes(taken: &[Source], entry_names: &[Vec<&[u8]>]) -> Result<()> {
    const MARKS: [&str; 4] = ["__intern__", "__static__", ".intern.", ".static."];
    let images = |source: &Source| -> Result<Vec<Bytes>> {
        source.offload.images.iter().map(|image| image.data().cloned()).collect()
    };
    let marks = MARKS.map(memchr::memmem::Finder::new);
    let mut owners: FxHashMap<&[u8], &Source> = FxHashMap::default();
    for (source, names) in taken.iter().zip(entry_names) {
        for &name in names.iter().filter(|name| marks.iter().any(|mark| mark.find(name).is_some())) {
            let Some(first) = owners.insert(name, source) else { continue };
            // The same code twice is harmless.
            if first.id == source.id
                || !images(first)?
                    .iter()
                    .map(|data| &data[..])
                    .eq(images(source)?.iter().map(|data| &data[..]))
            {
                bail!(
                    "{} and {} give one device name to two private definitions of {}, so one would be used in place of the other; compile them with different -cuid=ID, or name their sources by different paths",
                    first.origin(),
                    source.origin(),
                    demangle(name)
                );
            }
        }
    }
    Ok(())
}
