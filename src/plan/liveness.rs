//! Decides whether nvlink may drop the kernels that nvcc's host code never names.

use anyhow::Result;
use bstr::ByteSlice;

use crate::args::linker::LinkLine;
use crate::format::{Format, elf, host_references, symbols};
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
        || plain_code_may_name_kernels(selection)
        || has_nothing_to_drop(group).unwrap_or(false)
}

/// Code that no CUDA compiler saw has no record of what it names.
fn plain_code_may_name_kernels(selection: &Selection) -> bool {
    let takes_device_symbol = |name: &[u8]| {
        name.starts_with(b"cuda")
            && ["Launch", "Kernel", "Func", "Symbol"].iter().any(|part| name.contains_str(part))
    };
    let objects = selection.host_objects.iter().map(|&id| &selection.inputs.objects[id]);
    objects.filter(|object| !object.may_offload() && !elf::is_shared(&object.part.data)).any(|object| {
        let symbols = symbols::read(&object.part.data).unwrap_or_default();
        let mut undefined = symbols.iter().filter(|symbol| !symbol.is_definition());
        undefined.clone().any(|symbol| takes_device_symbol(symbol.name))
            && !undefined.any(|symbol| symbol.name.starts_with(b"__cudaRegister"))
    })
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
