//! Changes the priority of an object's constructors.

use anyhow::{Context, Result};
use object::elf::{Rela64, SHT_RELA, STT_FUNC};
use object::{LittleEndian as LE, pod};

use super::elf::{Editor, Elf};
use crate::bytes::{Bytes, Rope};

const POINTER_SIZE: usize = 8;

/// A copy of a 64-bit, little-endian object in which `count` constructors have moved from `.init_array` to a
/// new section: all that it has, or else those whose symbol `is_wanted`. `None` if they cannot be found.
pub fn move_to(
    object: &Bytes,
    section: &str,
    count: usize,
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Result<Option<Rope>> {
    let mut editor = Editor::new(object)?;
    let [array] = editor.find(|elf, section| elf.is_named(section, ".init_array"))[..] else {
        return Ok(None);
    };
    let [list] = editor.find(|_, section| section.kind == SHT_RELA && section.info as usize == array)[..]
    else {
        return Ok(None);
    };
    let elf = &editor.elf;
    let rows = pod::slice_from_all_bytes::<Rela64<LE>>(elf.contents(&elf.sections[list])?);
    let mut rows = rows.ok().context("the relocations of .init_array are damaged")?.to_vec();
    if (rows.len() * POINTER_SIZE) as u64 != elf.sections[array].size {
        return Ok(None);
    }
    rows.sort_by_key(|row| row.r_offset.get(LE));
    let moved =
        if rows.len() == count { std::mem::take(&mut rows) } else { extract(elf, &mut rows, is_wanted)? };
    if moved.len() != count {
        return Ok(None);
    }

    let new_array = editor.add_like(array, section);
    let new_list = editor.add_like(list, &format!(".rela{section}"));
    editor.elf.sections[new_list].info = new_array as u32;
    for (array, list, mut rows) in [(array, list, rows), (new_array, new_list, moved)] {
        (0..).step_by(POINTER_SIZE).zip(&mut rows).for_each(|(offset, row)| row.r_offset.set(LE, offset));
        *editor.contents_mut(array) = vec![0; rows.len() * POINTER_SIZE].into();
        *editor.contents_mut(list) = pod::bytes_of_slice(&rows).to_vec().into();
    }
    editor.finish().map(Some)
}

/// Removes and returns the relocations that point to a function whose symbol `is_wanted`.
fn extract(
    elf: &Elf,
    rows: &mut Vec<Rela64<LE>>,
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Result<Vec<Rela64<LE>>> {
    let (table, mut wanted) = (elf.symbol_table()?, elf.named_symbols()?);
    wanted.retain(|(name, symbol)| symbol.kind == STT_FUNC && is_wanted(name));
    let points_to_wanted = |row: &mut Rela64<LE>| {
        table.get(row.r_sym(LE, false) as usize).is_some_and(|base| {
            let target = (base.place, base.value.wrapping_add_signed(row.r_addend.get(LE)));
            wanted.iter().any(|(_, symbol)| (symbol.place, symbol.value) == target)
        })
    };
    Ok(rows.extract_if(.., points_to_wanted).collect())
}
