//! Chooses the device code to link: that of the objects the host linker takes, plus the archive
//! members that undefined device symbols need, and no other.

mod best_fit;
mod device;
mod explain;
mod gaps;
mod gpus;
mod host;
mod registers;
mod runtimes;
#[cfg(test)]
mod tests;
mod weak;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::args::request::Request;
use super::nvcc::{self, SharedModules};
use super::objects::{Inputs, ObjectId, Offload};
use super::selection::{Corrections, Group, Member, Reason, Selection, Source};
use super::stand_in::{self, StandIn};
use crate::format::Format;
use crate::format::bitcode::Bitcode;
use crate::format::elf::Elf;
use crate::format::hooks::CUDA_ENTRIES;
use crate::format::symbols::State;
use crate::target::OffloadKind;
use host::Prediction;

pub fn select<'a>(
    inputs: &'a Inputs,
    request: &'a Request,
    corrections: &Corrections,
) -> Result<Selection<'a>> {
    // Some device code works only if its host code is linked too. A member that the device needs is then
    // taken for the host as well, which may take further members, so repeat until nothing is added.
    let mut for_device: BTreeMap<ObjectId, Source> = BTreeMap::new();
    let for_nvcc = request.options.for_nvcc.as_ref();
    let shared = SharedModules::of(inputs, &request.line)?;
    let mut taken_over: BTreeSet<ObjectId> = shared.unlinked_libraries().collect();
    loop {
        let forced: Corrections =
            for_device.keys().map(|&id| (id, true)).chain(corrections.clone()).collect();
        let own_hooks = for_device.values().flat_map(|source| &source.offload.hooks).map(Vec::as_slice);
        let host = host::predict(inputs, &request.line, request.flavor(), &forced, own_hooks)?;
        let Sources { mut taken, mut unused, linked_elsewhere } = sort_objects(inputs, &host, &for_device)?;
        let twins = shared.twins(&unused);
        let is_taken_over =
            |source: &mut Source| twins.get(&source.id).is_some_and(|id| taken_over.contains(id));
        let in_library =
            |source: Source<'a>| Source { reason: Reason::InSharedLibrary(twins[&source.id]), ..source };
        taken.extend(unused.extract_if(.., is_taken_over).map(in_library));

        let optional_runtime = for_nvcc.and_then(|_| nvcc::leave_runtime_to_nvlink(&taken, &mut unused));
        let (targets, gpus_without_code) = match for_nvcc {
            Some(link) => nvcc::gpus_with_code(&taken, link)?,
            None => (gpus::choose(&taken, &request.options.gpus)?, None),
        };
        let groups = device::groups(inputs, &taken, &unused, &targets, &request.options.gpus, &host)?;

        let (known_members, known_libraries) = (for_device.len(), taken_over.len());
        let members = || groups.iter().flat_map(|group| &group.members);
        taken_over.extend(members().filter_map(|member| twins.get(&member.source.id)));
        if taken_over.len() > known_libraries {
            continue;
        }
        for member in members() {
            let source = member.source;
            if source.reason.is_for_device()
                && !for_device.contains_key(&source.id)
                && needs_host_code(member, &host)?
            {
                for_device.insert(source.id, source);
            }
        }
        if for_device.len() > known_members {
            continue;
        }

        let (mut warnings, warned_of) = gaps::warnings(inputs, &taken, &groups);
        warnings.extend(gpus_without_code);
        warnings.extend(shared.second_copies(inputs, &groups, for_nvcc.is_some())?);
        warnings.extend(runtimes::check(inputs, &taken)?);
        let host_objects: Vec<ObjectId> = host.taken.iter().map(|&(id, _)| id).collect();
        let mut groups: Vec<Group> =
            if request.options.emit_fatbin_only { groups } else { nvcc::separate_from_clang(groups)? };
        warnings.extend(weak::resolve(inputs, &request.line, &host_objects, &taken, &mut groups)?);
        // The registration object already refers to each of nvcc's modules.
        let others = for_device.values().filter(|source| nvcc::module_count(source.offload).is_none());
        let host_roots: Vec<&[u8]> = others.map(symbol_to_take).collect::<Result<_>>()?;
        let mut stand_ins: Vec<StandIn> = Vec::new();
        if for_nvcc.is_none() && !request.options.emit_fatbin_only {
            let (mut edited, warning) =
                nvcc::register_early(inputs, &host_objects, request.line.relocatable)?;
            warnings.extend(warning);
            nvcc::hide_host_lto(inputs, &mut edited)?;
            stand_ins = stand_in::make(inputs, &edited)?;
        }
        return Ok(Selection {
            inputs,
            host_objects,
            taken,
            groups,
            linked_elsewhere,
            optional_runtime,
            hooks_of_shared: shared.hooks(),
            host_roots,
            stand_ins,
            warnings,
            warned_of,
        });
    }
}

/// The objects with device code or entries.
#[derive(Default)]
struct Sources<'a> {
    taken: Vec<Source<'a>>,
    /// The archive members that the host does not take.
    unused: Vec<Source<'a>>,
    linked_elsewhere: Vec<(Source<'a>, ObjectId)>,
}

fn sort_objects<'a>(
    inputs: &'a Inputs,
    host: &Prediction<'a>,
    for_device: &BTreeMap<ObjectId, Source<'a>>,
) -> Result<Sources<'a>> {
    // Another tool's device link counts only if the host linker takes its object.
    let mut suppliers: FxHashMap<&[u8], ObjectId> = FxHashMap::default();
    let mut is_taken = vec![false; inputs.objects.len()];
    for &(id, _) in &host.taken {
        suppliers.extend(inputs.objects[id].offload()?.supplied_hooks.iter().map(|hook| (&hook[..], id)));
        is_taken[id] = true;
    }
    let supplier = |source: &Source| {
        let Offload { hooks, images, .. } = source.offload;
        let is_clang_cuda = hooks.is_empty()
            && !images.is_empty()
            && images.iter().all(|image| image.kind == OffloadKind::Cuda);
        let mut needed = hooks.iter().map(Vec::as_slice).chain(is_clang_cuda.then_some(CUDA_ENTRIES));
        needed.find_map(|hook| suppliers.get(hook).copied())
    };

    let mut sources = Sources::default();
    for &(id, reason) in &host.taken {
        let object = &inputs.objects[id];
        let source =
            for_device.get(&id).copied().unwrap_or(Source { id, object, offload: object.offload()?, reason });
        match supplier(&source) {
            Some(link) => sources.linked_elsewhere.push((source, link)),
            None => sources.taken.extend((!source.offload.is_empty()).then_some(source)),
        }
    }
    for (id, object) in
        inputs.objects.iter().enumerate().filter(|&(id, object)| !is_taken[id] && object.may_offload())
    {
        // `Inputs::unread` reports the members that are too damaged to scan.
        let source =
            object.offload().ok().map(|offload| Source { id, object, offload, reason: Reason::Named });
        sources.unused.extend(source.filter(|source| supplier(source).is_none()));
    }
    Ok(sources)
}

/// Whether the member's device code works only if its host code registers it. That is so for all of nvcc's,
/// and for a variable that the device reaches through a pointer which the runtime must set.
fn needs_host_code(member: &Member, host: &Prediction) -> Result<bool> {
    let Source { id, object, offload, .. } = member.source;
    if nvcc::is_from_nvcc(member.image) || !offload.registers_something() {
        return Ok(nvcc::is_from_nvcc(member.image));
    }
    // Private variables count too.
    let data = &object.part.data;
    let names: Result<Vec<&[u8]>> = match Format::of(data) {
        Format::Bitcode => Bitcode::parse(data)
            .and_then(|bitcode| Ok(bitcode.globals()?.iter().map(|global| global.name).collect())),
        _ => {
            Elf::parse(data).and_then(|elf| Ok(elf.named_symbols()?.iter().map(|(name, _)| *name).collect()))
        }
    };
    let needs_pointer = |name: &&[u8]| name.ends_with(b".managed") || name.ends_with(b"_decl_tgt_ref_ptr");
    let names = names.with_context(|| member.source.origin().to_string())?;
    Ok(names.into_iter().filter(needs_pointer).any(|name| host.definition(name, id).is_none()))
}

/// A symbol by which the host linker can be made to take an archive member.
fn symbol_to_take<'a>(source: &Source<'a>) -> Result<&'a [u8]> {
    let defined = source.object.symbols()?.iter().filter(|symbol| symbol.is_definition());
    // Another object is least likely to have a strong one too.
    let symbol = defined.min_by_key(|symbol| (symbol.state != State::Defined, symbol.is_comdat));
    Ok(symbol
        .with_context(|| {
            format!("{}: the device needs its host code, which defines no symbol", source.origin())
        })?
        .name)
}
