//! Keeps nvcc's objects out of GCC's host LTO.
//!
//! nvcc embeds each fat binary with top-level assembly, always under the label `fatbinData`. GCC's LTO puts all such
//! assembly into one file, where the labels clash. A fat LTO object has machine code too, which is used instead.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::bytes::{Bytes, Rope};
use crate::format::elf::{Editor, Elf, Section};
use crate::link::objects::{Inputs, ObjectId};

pub fn is_host_lto(elf: &Elf, section: &Section) -> bool {
    elf.name_starts_with(section, b".gnu.lto_")
}

/// Adds copies of the objects to `edited`, in which GCC's linker plugin finds no IR. One such object alone is fine,
/// unless its machine code has been edited.
pub fn hide_host_lto(inputs: &Inputs, edited: &mut BTreeMap<ObjectId, Rope>) -> Result<()> {
    if inputs.with_host_lto().count() < 2 && !inputs.with_host_lto().any(|id| edited.contains_key(&id)) {
        return Ok(());
    }
    for id in inputs.with_host_lto().filter(|&id| inputs.can_replace(id)) {
        let part = &inputs.objects[id].part;
        let hide = |data: &Bytes| -> Result<Rope> {
            let mut editor = Editor::new(data)?;
            // The sections are marked to be excluded from the output, so a new name is all it takes.
            editor.find(is_host_lto).into_iter().for_each(|index| editor.rename(index, ".unused_lto"));
            editor.finish()
        };
        let data = edited.get(&id).map_or_else(|| part.data.clone(), Rope::to_bytes);
        let hidden = hide(&data).with_context(|| part.origin.to_string())?;
        edited.insert(id, hidden);
    }
    Ok(())
}
