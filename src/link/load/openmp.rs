//! Gives each object's private OpenMP target regions and variables names of their own.
//!
//! Clang names a region after its source file, function and line, and makes its symbols weak. So all objects
//! that compile one `static` function would run the same kernel, whatever their macros and static variables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

use super::scan::scan;
use crate::format::bitcode::replace_identifier;
use crate::format::elf::{self, Elf};
use crate::format::openmp_names::{PrivateName, Stem};
use crate::input::part::Part;
use crate::link::objects::{Inputs, Object, ObjectId};
use crate::sys::parallel;
use crate::target::OffloadKind;

/// The old and the new stems of one object's names.
type Renaming = BTreeMap<Vec<u8>, Vec<u8>>;

/// Replaces the objects that have a private name of an earlier object's by edited ones.
pub fn rename_private(inputs: &mut Inputs) -> Result<()> {
    let renamings: Vec<(ObjectId, Renaming)> = choose_names(inputs);
    let edited = parallel::map(
        &renamings,
        |(id, _)| 8 * inputs.objects[*id].part.data.len(),
        |(id, renaming)| rename(&inputs.objects[*id], renaming),
    );
    for (&(id, _), object) in renamings.iter().zip(edited) {
        inputs.objects[id] = object.with_context(|| inputs.objects[id].part.origin.to_string())?;
        inputs.edited.insert(id);
    }
    Ok(())
}

fn choose_names(inputs: &Inputs) -> Vec<(ObjectId, Renaming)> {
    let objects = &inputs.objects;
    // An object whose symbols cannot be read fails the link later, if it is needed.
    let names_in = |id: ObjectId| PrivateName::all_in(objects[id].symbols().unwrap_or_default());
    let ids: Vec<ObjectId> = (0..objects.len()).filter(|&id| has_openmp_code(&objects[id])).collect();
    let mut holders = parallel::map(&ids, |&id| objects[id].part.data.len() / 8, |&id| (id, names_in(id)));
    holders.retain(|(_, names)| !names.is_empty());
    if holders.is_empty() {
        return Vec::new();
    }
    // The dynamic loader would give a shared library's symbols the addresses of ours.
    let shared = (0..objects.len()).filter(|&id| elf::is_shared(&objects[id].part.data));
    holders.extend(shared.map(|id| (id, names_in(id))));
    // Those that cannot be replaced come first, and so keep their names.
    holders.sort_by_key(|&(id, _)| inputs.can_replace(id));

    let all_names = holders.iter().flat_map(|(_, names)| names);
    let mut stems: FxHashSet<Vec<u8>> = all_names.map(|name| name.stem.text.to_vec()).collect();
    let mut seen: FxHashSet<&[u8]> = FxHashSet::default();
    let mut seeds: BTreeMap<Stem, usize> = BTreeMap::new();
    let mut renamings: Vec<(ObjectId, Renaming)> = Vec::new();
    for (id, names) in &holders {
        let clashing: BTreeSet<Stem> =
            names.iter().filter(|name| !seen.insert(name.name)).map(|name| name.stem).collect();
        let mut renaming = Renaming::new();
        for stem in clashing.into_iter().filter(|_| inputs.can_replace(*id)) {
            let seed = seeds.entry(stem).or_default();
            // A very short ID may run out of variants, and then the check of the link reports the clash.
            let mut variants = (*seed..*seed + 64).map(|seed| stem.variant(seed));
            renaming
                .extend(variants.find(|new| stems.insert(new.clone())).map(|new| (stem.text.to_vec(), new)));
            *seed += 1;
        }
        renamings.extend((!renaming.is_empty()).then_some((*id, renaming)));
    }
    renamings
}

/// An object that merges linked regions with unlinked ones is left as it is.
fn has_openmp_code(object: &Object) -> bool {
    object.offload.as_ref().is_ok_and(|offload| {
        offload.has_renamed_table != offload.images.iter().any(|image| image.kind == OffloadKind::OpenMp)
    })
}

fn rename(object: &Object, renaming: &Renaming) -> Result<Object> {
    let original = &object.part.data;
    let mut data = original.to_vec();
    let mut range = 0..data.len();
    // The output of `-r` looks the names up in linked images of its own, so only its host symbols change.
    if object.offload()?.has_renamed_table {
        let names = Elf::parse(original)?.contents_named(".strtab")?;
        let start = names.as_ptr().addr().checked_sub(original.as_ptr().addr()).filter(|_| !names.is_empty());
        let start = start.context("it has no .strtab")?;
        range = start..start + names.len();
    }
    renaming.iter().for_each(|(old, new)| replace_identifier(&mut data[range.clone()], old, new));
    Ok(scan(&Arc::new(Part { data: data.into(), ..Part::clone(&object.part) })))
}
