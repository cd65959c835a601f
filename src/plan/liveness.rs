//! Decides whether nvlink may drop the kernels that nvcc's host code never names.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::args::linker::LinkLine;
use crate::format::{Format, elf, host_references, symbols};
use crate::input::inputs::ObjectId;
use crate::select::{Group, Selection};
use crate::sys::parallel;

/// nvlink matches every name against every pattern. From this many on, that takes longer than
/// finding out whether there is anything to drop.
const MANY_PATTERNS: usize = 300;

/// `group` is any one GPU's; the kernels are the same for all.
pub fn keeps_all_kernels(line: &LinkLine, selection: &Selection, group: &Group) -> bool {
    // Code that is linked against our output later may name any of them.
    line.shared
        || line.relocatable
        || plain_code_may_name_kernels(selection, group)
        || has_nothing_to_drop(group).unwrap_or(false)
}

/// Only relocatable CUDA code records what it names. Any other code, in a shared library too,
/// reaches a kernel or variable through the host symbol of the same name.
fn plain_code_may_name_kernels(selection: &Selection, group: &Group) -> bool {
    let is_in_group: FxHashSet<ObjectId> = group.members.iter().map(|(source, _)| source.id).collect();
    let objects = &selection.inputs.objects;
    let shared = (0..objects.len()).filter(|&id| elf::is_shared(&objects[id].part.data));
    let others = selection.host_objects.iter().copied().filter(|id| !is_in_group.contains(id)).chain(shared);
    let symbols = others.flat_map(|id| symbols::read(&objects[id].part.data).unwrap_or_default());
    let wanted: FxHashSet<&[u8]> = symbols
        .filter(|symbol| !symbol.is_definition() && symbol.name != b"main")
        .map(|symbol| symbol.name)
        .collect();

    let is_named = parallel::map(
        &group.members,
        |(source, _)| source.part.data.len() / 4,
        |(source, _)| {
            let host = symbols::read(&source.part.data).unwrap_or_default();
            let reached: FxHashSet<&[u8]> = host
                .iter()
                .filter(|symbol| symbol.is_definition() && wanted.contains(symbol.name))
                .map(|symbol| symbol.name)
                .collect();
            // LTO code alone does not tell a kernel from any other function.
            let device = || {
                symbols::read(source.offload.images.iter().find(|image| !image.is_lto_ir())?.data().ok()?)
                    .ok()
            };
            !reached.is_empty()
                && device().is_none_or(|device| {
                    device.iter().any(|symbol| symbol.is_definition() && reached.contains(symbol.name))
                })
        },
    );
    is_named.contains(&true)
}

fn has_nothing_to_drop(group: &Group) -> Result<bool> {
    let patterns: Vec<Vec<&[u8]>> = group
        .members
        .iter()
        .map(|(source, _)| host_references::patterns(&source.part.data))
        .collect::<Result<_>>()?;
    if patterns.iter().map(Vec::len).sum::<usize>() < MANY_PATTERNS
        || group.members.iter().any(|(_, image)| image.format() != Format::Cubin)
    {
        return Ok(false);
    }
    let members: Vec<_> = group.members.iter().zip(&patterns).collect();
    let all_named = parallel::map(
        &members,
        |((source, _), _)| source.part.data.len(),
        |((_, image), own)| {
            let is_named = |name: &Vec<u8>| {
                own.iter()
                    .chain(patterns.iter().flatten())
                    .any(|pattern| host_references::matches(pattern, name))
            };
            image
                .data()
                .and_then(|cubin| host_references::droppable(cubin))
                .is_ok_and(|names| names.iter().all(is_named))
        },
    );
    Ok(all_named.into_iter().all(|named| named))
}
