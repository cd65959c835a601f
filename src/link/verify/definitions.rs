//! Checks that each kernel and variable that the host code registers has its definition in every image.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use object::elf::{STB_LOCAL, STT_OBJECT};
use rustc_hash::FxHashSet;

use crate::bytes::Bytes;
use crate::format::Format;
use crate::format::bitcode::{Bitcode, Linkage};
use crate::format::demangle::demangle;
use crate::format::elf::Elf;
use crate::input::image::Producer;
use crate::jobs::Products;
use crate::link::device::LinkedImage;
use crate::link::nvcc::{self, HostNames};
use crate::link::selection::{Group, Selection, Source};
use crate::origin::{Origin, name_some};
use crate::target::{OffloadKind, Target};

/// Past this many objects, the warnings only name them.
const MAX_DETAILED: usize = 10;

/// The names that a linked image defines, each followed by NUL.
pub struct ImageNames<'a> {
    pub group: &'a Group<'a>,
    pub list: Bytes,
}

impl<'a> ImageNames<'a> {
    pub fn of(images: &[LinkedImage<'a>], products: &Products) -> Vec<ImageNames<'a>> {
        let names = |image: &LinkedImage<'a>| ImageNames {
            group: image.group,
            list: products.contents(&image.definitions).to_bytes(),
        };
        images.iter().map(names).collect()
    }
}

/// Returns a warning for each object with a name that some image lacks. `entry_names` are those of
/// [`Selection::taken`].
pub fn check_definitions(
    selection: &Selection,
    entry_names: &[Vec<&[u8]>],
    images: &[ImageNames],
) -> Result<Vec<String>> {
    let defined: Vec<FxHashSet<&[u8]>> =
        images.iter().map(|image| image.list.split_str("\0").collect()).collect();
    let has_separate_binary = images.iter().any(|image| image.group.is_separate);
    let host_names = HostNames::of(&selection.taken)?;

    let mut gaps: Vec<(&Origin, String)> = Vec::new();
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
                let mut others = entries_of_other_runtimes(source, group)?;
                if !entries.is_empty() && !kinds.contains(&OffloadKind::OpenMp) {
                    others.extend(static_variables(source).with_context(|| source.origin().to_string())?);
                }
                lacking.retain(|name| !others.contains(name) && names_device_symbol(name));
            }
            gpus.extend((!lacking.is_empty() && !gpus.contains(&&group.target)).then_some(&group.target));
            missing.extend(lacking);
        }
        if !gpus.is_empty() {
            let (gpus, missing) = (name_some(gpus), name_some(missing.into_iter().map(demangle)));
            gaps.push((
                source.origin(),
                format!("no code for {gpus} in {}; missing there: {missing}", source.origin()),
            ));
        }
    }
    Ok(shorten(gaps))
}

/// The first of these warnings, and one that names the other objects.
pub fn shorten(mut gaps: Vec<(&Origin, String)>) -> Vec<String> {
    let others = gaps.split_off(gaps.len().min(MAX_DETAILED));
    let names = (!others.is_empty()).then(|| name_some(others.into_iter().map(|(origin, _)| origin)));
    let summary = names.map(|names| format!("no code for some GPUs in {names} either"));
    gaps.into_iter().map(|(_, warning)| warning).chain(summary).collect()
}

/// Whether the entries of an object with images of these `kinds` may be for the group's runtimes.
fn may_belong(kinds: &BTreeSet<OffloadKind>, group: &Group) -> bool {
    kinds.is_empty()
        || kinds.contains(&OffloadKind::None)
        || group.kinds.iter().any(|kind| kinds.contains(kind))
}

/// OpenMP's `requires` directive leaves an entry that names no device symbol.
pub fn names_device_symbol(name: &[u8]) -> bool {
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

/// Clang registers a static CUDA or HIP variable with a constructor even if no host code uses it, and the device
/// need not keep such a one. One that the host uses has a suffix on its device name, and so is not among these.
fn static_variables<'a>(source: &Source<'a>) -> Result<Vec<&'a [u8]>> {
    let data = &source.object.part.data;
    if Format::of(data) == Format::Bitcode {
        let globals = Bitcode::parse(data)?.globals()?.into_iter();
        let private = globals.filter(|global| global.linkage == Linkage::Local && !global.is_function());
        return Ok(private.map(|global| global.name).collect());
    }
    let symbols = Elf::parse(data)?.named_symbols()?.into_iter();
    let private = symbols.filter(|(_, symbol)| symbol.binding == STB_LOCAL && symbol.kind == STT_OBJECT);
    Ok(private.map(|(name, _)| name).collect())
}
