//! Decides whether nvlink may drop the kernels that nvcc's host code never names.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::host_names::HostNames;
use crate::format::symbols::Symbol;
use crate::format::{Format, elf, host_references};
use crate::link::args::request::Request;
use crate::link::objects::ObjectId;
use crate::link::selection::{Group, Member, Selection};
use crate::sys::parallel;

/// nvlink matches every name against every pattern. With this many patterns, that takes longer than it
/// takes us to find out whether there is anything to drop.
const MANY_PATTERNS: usize = 300;

/// `group` may be any GPU's that has all of nvcc's objects, since the kernels are the same for all.
pub fn keeps_all_kernels(request: &Request, selection: &Selection, group: &Group) -> bool {
    let line = &request.line;
    // Code that is linked against our output later may name any kernel.
    line.shared
        || line.relocatable
        || (request.options.for_nvcc.is_some() && has_plain_object(selection))
        // Keeping a kernel is always safe, so that is the answer for symbols that cannot be read.
        || plain_code_may_name_kernels(selection, group).unwrap_or(true)
        // This only saves time. If it fails, nvlink decides.
        || has_nothing_to_drop(group).unwrap_or(false)
}

/// Under nvcc, nvlink keeps every kernel if it is given any object or archive member without relocatable code.
fn has_plain_object(selection: &Selection) -> bool {
    selection.inputs.objects.iter().any(|object| !object.may_offload() && !elf::is_shared(&object.part.data))
}

/// Only relocatable CUDA code records which kernels and variables it names. Any other code, in a shared
/// library too, reaches them through the host symbol of the same name.
fn plain_code_may_name_kernels(selection: &Selection, group: &Group) -> Result<bool> {
    let is_in_group: FxHashSet<ObjectId> = group.members.iter().map(|member| member.source.id).collect();
    let objects = &selection.inputs.objects;
    let shared = (0..objects.len()).filter(|&id| elf::is_shared(&objects[id].part.data));
    let mut wanted: FxHashSet<&[u8]> = FxHashSet::default();
    for id in selection.host_objects.iter().copied().filter(|id| !is_in_group.contains(id)).chain(shared) {
        let undefined = objects[id].symbols()?.iter().filter(|symbol| !symbol.is_definition());
        wanted.extend(undefined.map(|symbol| symbol.name).filter(|&name| name != b"main"));
    }

    let is_named = |member: &Member| -> Result<bool> {
        let defined = member.source.object.symbols()?.iter().filter(|symbol| symbol.is_definition());
        let reached: FxHashSet<&[u8]> =
            defined.map(|symbol| symbol.name).filter(|name| wanted.contains(name)).collect();
        if reached.is_empty() {
            return Ok(false);
        }
        // With LTO IR alone we cannot tell a kernel from any other host function.
        let is_reached = |symbol: &Symbol| symbol.is_definition() && reached.contains(symbol.name);
        Ok(member.symbols()?.is_none_or(|symbols| symbols.iter().any(is_reached)))
    };
    let cost = |member: &Member| member.source.object.part.data.len() / 4;
    let answers: Vec<bool> =
        parallel::map(&group.members, cost, is_named).into_iter().collect::<Result<_>>()?;
    Ok(answers.contains(&true))
}

fn has_nothing_to_drop(group: &Group) -> Result<bool> {
    let names = HostNames::of(group.members.iter().map(|member| &member.source))?;
    if names.count < MANY_PATTERNS || group.images().any(|image| !image.is(Format::Cubin)) {
        return Ok(false);
    }
    let is_all_named = |member: &Member| -> Result<bool> {
        Ok(host_references::droppable(member.image.data()?)?.iter().all(|name| names.patterns.matches(name)))
    };
    let answers = parallel::map(&group.members, |member| member.source.object.part.data.len(), is_all_named);
    answers.into_iter().try_fold(true, |all, named| Ok(all && named?))
}
