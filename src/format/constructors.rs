//! Tells an object's static initializers from the constructors that register device code, and changes the
//! priority of the latter.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use object::elf::{Rela64, SHF_GROUP, SHT_RELA, STT_FUNC};
use object::{LittleEndian as LE, pod};

use super::elf::{Editor, Elf, Place, Section, Symbol};
use super::hooks::Hook;
use crate::bytes::{Bytes, Rope};

const POINTER_SIZE: usize = 8;
/// That of a constructor without a priority. Lower numbers run first.
pub const DEFAULT_PRIORITY: u32 = 65536;

/// A section's index, and an offset in it.
type Location = (usize, u64);

struct Constructor {
    /// Where the pointer to it is.
    slot: Location,
    code: Option<Location>,
    priority: u32,
}

/// The priorities of the constructors that may run the program's own code. So those that register device code
/// do not count, nor does one that only sets up `<iostream>`.
pub fn initializer_priorities(elf: &Elf) -> Result<BTreeSet<u32>> {
    let mut all = constructors(elf)?;
    if all.is_empty() {
        return Ok(BTreeSet::new());
    }
    let registers = |name: &[u8]| Hook::of(name) == Some(Hook::Cuda) || name.ends_with(b"RegisterFatBinary");
    let registering = callers(elf, &all, registers)?;
    all.retain(|constructor| constructor.code.is_none_or(|code| !registering.contains(&code)));
    if let [Constructor { code: Some(code), .. }] = all[..]
        && only_sets_up_iostream(elf, code, &registering)?
    {
        all.clear();
    }
    Ok(all.iter().map(|constructor| constructor.priority).collect())
}

/// A copy of a 64-bit, little-endian object in which the constructors of its `count` CUDA modules have this
/// priority. `None` if they cannot be found.
pub fn prioritize_modules(object: &Bytes, count: usize, priority: u32) -> Result<Option<Rope>> {
    let mut editor = Editor::new(object)?;
    let mut wanted = constructors(&editor.elf)?;
    let code = callers(&editor.elf, &wanted, |name| Hook::of(name) == Some(Hook::Cuda))?;
    wanted.retain(|constructor| constructor.code.is_some_and(|start| code.contains(&start)));
    let Some(&Constructor { slot: (array, _), .. }) = wanted.first() else { return Ok(None) };
    let [list] = editor.find(|_, section| section.kind == SHT_RELA && section.info as usize == array)[..]
    else {
        return Ok(None);
    };
    let (elf, header) = (&editor.elf, &editor.elf.sections[array]);
    let rows = pod::slice_from_all_bytes::<Rela64<LE>>(elf.contents(&elf.sections[list])?);
    let mut rows = rows.ok().context("the relocations of .init_array are damaged")?.to_vec();
    if (rows.len() * POINTER_SIZE) as u64 != header.size
        || header.flags.0 & SHF_GROUP.0 != 0
        || !elf.name_starts_with(header, b".init_array")
    {
        return Ok(None);
    }
    rows.sort_by_key(|row| row.r_offset.get(LE));
    let slots: BTreeSet<Location> = wanted.iter().map(|constructor| constructor.slot).collect();
    let moved: Vec<Rela64<LE>> =
        rows.extract_if(.., |row| slots.contains(&(array, row.r_offset.get(LE)))).collect();
    if moved.len() != count {
        return Ok(None);
    }

    let new_array = editor.add_like(array, &format!(".init_array.{priority:05}"));
    let new_list = editor.add_like(list, &format!(".rela.init_array.{priority:05}"));
    editor.elf.sections[new_list].info = new_array as u32;
    for (array, list, mut rows) in [(array, list, rows), (new_array, new_list, moved)] {
        (0..).step_by(POINTER_SIZE).zip(&mut rows).for_each(|(offset, row)| row.r_offset.set(LE, offset));
        *editor.contents_mut(array) = vec![0; rows.len() * POINTER_SIZE].into();
        *editor.contents_mut(list) = pod::bytes_of_slice(&rows).to_vec().into();
    }
    editor.finish().map(Some)
}

fn constructors(elf: &Elf) -> Result<Vec<Constructor>> {
    let is_array = |section: &Section| {
        elf.name_starts_with(section, b".init_array") || elf.name_starts_with(section, b".ctors")
    };
    let (symbols, mut name_of) = (elf.symbol_table()?, elf.name_reader());
    let mut found: Vec<Constructor> = Vec::new();
    elf.for_each_relocation(is_array, |array, relocation| {
        let start = symbols.get(relocation.symbol).as_ref().and_then(location_of);
        found.push(Constructor {
            slot: (array, relocation.offset),
            code: start
                .zip(relocation.addend)
                .map(|((section, offset), addend)| (section, offset.wrapping_add_signed(addend))),
            priority: priority_of(name_of(&elf.sections[array])?).unwrap_or(DEFAULT_PRIORITY),
        });
        Ok(())
    })?;
    Ok(found)
}

fn priority_of(section: &[u8]) -> Option<u32> {
    let (kind, number) = section.rsplit_once_str(".")?;
    let number: u16 = number.to_str().ok()?.parse().ok()?;
    Some(u32::from(if kind == b".ctors" { u16::MAX - number } else { number }))
}

fn location_of(symbol: &Symbol) -> Option<Location> {
    if let Place::Section(section) = symbol.place { Some((section, symbol.value)) } else { None }
}

fn is_code(elf: &Elf, section: &Section) -> bool {
    elf.name_starts_with(section, b".text") || elf.name_starts_with(section, b".ltext")
}

/// The code of the constructors that call such a function, which nothing else calls. Local symbols may have been
/// stripped, so a call belongs to the last constructor that starts before it.
fn callers(elf: &Elf, all: &[Constructor], is_callee: impl Fn(&[u8]) -> bool) -> Result<BTreeSet<Location>> {
    let symbols = elf.named_symbols()?.into_iter();
    let callees: BTreeSet<usize> = symbols
        .filter(|(name, symbol)| !symbol.is_defined() && is_callee(name))
        .map(|(_, symbol)| symbol.index)
        .collect();
    let starts: BTreeSet<Location> = all.iter().filter_map(|constructor| constructor.code).collect();
    let mut found: BTreeSet<Location> = BTreeSet::new();
    elf.for_each_relocation(
        |section| !callees.is_empty() && is_code(elf, section),
        |section, relocation| {
            if callees.contains(&relocation.symbol) {
                found.extend(starts.range((section, 0)..=(section, relocation.offset)).next_back());
            }
            Ok(())
        },
    )?;
    Ok(found)
}

/// Before GCC 13, `<iostream>` has a static variable. Calls within a section need no relocation, so this looks
/// at all start-up code, which must refer to nothing but that variable and what constructs and destroys it.
fn only_sets_up_iostream(elf: &Elf, constructor: Location, registering: &BTreeSet<Location>) -> Result<bool> {
    const INIT: &[u8] = b"_ZNSt8ios_base4Init";
    const HELPERS: [&[u8]; 4] = [INIT, b"__cxa_atexit", b"__dso_handle", b".TOC."];
    let symbols = elf.named_symbols()?;
    let is_generated = |(name, symbol): &(&[u8], Symbol)| {
        name.starts_with(b"_GLOBAL__sub_I") && location_of(symbol) == Some(constructor)
    };
    if !symbols.iter().any(is_generated) || !symbols.iter().any(|(name, _)| name.starts_with(INIT)) {
        return Ok(false);
    }
    let mut functions: Vec<(Location, u64)> = Vec::new();
    for (name, symbol) in symbols.iter().filter(|(name, symbol)| symbol.kind == STT_FUNC && *name != b"main")
    {
        let Some(start) = location_of(symbol).filter(|start| !registering.contains(start)) else { continue };
        let section = elf.sections.get(start.0);
        if start == constructor
            || name.contains_str("__static_initialization_and_destruction")
            || section.is_some_and(|section| elf.name_starts_with(section, b".text.startup"))
        {
            functions.push((start, symbol.size));
        }
    }
    functions.sort_unstable();
    let mut others: BTreeSet<(usize, Option<i64>)> = BTreeSet::new();
    elf.for_each_relocation(
        |section| is_code(elf, section),
        |section, relocation| {
            let before =
                &functions[..functions.partition_point(|(at, _)| *at <= (section, relocation.offset))];
            let is_inside =
                before.last().is_some_and(|(at, size)| at.0 == section && relocation.offset - at.1 < *size);
            let name = symbols.get(relocation.symbol).map_or(&[][..], |(name, _)| name);
            if is_inside && !HELPERS.iter().any(|helper| name.starts_with(helper)) {
                others.insert((relocation.symbol, relocation.addend));
            }
            Ok(())
        },
    )?;
    Ok(others.len() == 1)
}
