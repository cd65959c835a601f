//! The functions and variables of a cubin, with their contents.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result};
use object::Endianness;
use object::elf::{STB_GLOBAL, STB_LOCAL, STB_WEAK, STT_FUNC, STT_OBJECT, Sym64, SymbolBind, SymbolType};
use rustc_hash::FxHashMap;

use crate::format::elf::{Elf, Place};
use crate::format::fields::Fields;
use crate::format::linkage::State;

/// NVIDIA's symbol type for variables in relocatable cubins.
const VARIABLE: SymbolType = SymbolType(13);
const INSTRUCTION_SIZE: u64 = 16;
const POINTER_SIZE: u64 = 8;

pub struct Definition<'a> {
    pub name: &'a [u8],
    pub binding: SymbolBind,
    /// The code, or the initial value.
    pub contents: &'a [u8],
    size: u64,
    /// The parts of `contents` that a link fills in.
    relocated: Vec<Range<usize>>,
}

impl Definition<'_> {
    /// Whether `linked` is what a link makes of this definition.
    pub fn became(&self, linked: &Definition) -> bool {
        if (self.size, self.contents.len()) != (linked.size, linked.contents.len()) {
            return false;
        }
        let mut expected = self.contents.to_vec();
        for range in &self.relocated {
            let range = range.start..range.end.min(expected.len());
            expected[range.clone()].copy_from_slice(&linked.contents[range]);
        }
        expected == linked.contents
    }
}

/// The functions, and the variables in global and constant memory.
pub fn definitions(data: &[u8]) -> Result<Vec<Definition<'_>>> {
    let elf = Elf::parse(data)?;
    let mut relocations: FxHashMap<usize, Vec<u64>> = FxHashMap::default();
    elf.for_each_relocation(
        |section| section.is_allocated(),
        |section, relocation| {
            relocations.entry(section).or_default().push(relocation.offset);
            Ok(())
        },
    )?;
    relocations.values_mut().for_each(|offsets| offsets.sort_unstable());

    let mut found: Vec<Definition> = Vec::new();
    for (name, symbol) in elf.named_symbols()? {
        let Place::Section(index) = symbol.place else { continue };
        let section = elf.sections.get(index).with_context(|| format!("there is no section {index}"))?;
        let unit = match symbol.kind {
            STT_FUNC => INSTRUCTION_SIZE,
            STT_OBJECT | VARIABLE
                if elf.is_named(section, ".nv.global.init") || elf.is_named(section, ".nv.constant3") =>
            {
                POINTER_SIZE
            }
            STT_OBJECT | VARIABLE if elf.is_named(section, ".nv.global") => {
                let (binding, size) = (symbol.binding, symbol.size);
                found.push(Definition { name, binding, contents: &[], size, relocated: Vec::new() });
                continue;
            }
            _ => continue,
        };
        let contents = Fields(elf.contents(section)?).slice(symbol.value, symbol.size, "symbol")?;
        let offsets = relocations.get(&index).map_or(&[][..], Vec::as_slice);
        let inside = offsets[offsets.partition_point(|&offset| offset < symbol.value)..].iter();
        let inside = inside.map(|offset| offset - symbol.value).take_while(|&offset| offset < symbol.size);
        let range = |offset: u64| {
            let start = if unit == INSTRUCTION_SIZE { offset - offset % unit } else { offset };
            start as usize..(start + unit) as usize
        };
        found.push(Definition {
            name,
            binding: symbol.binding,
            contents,
            size: symbol.size,
            relocated: inside.map(range).collect(),
        });
    }
    Ok(found)
}

/// A copy of a relocatable cubin in which each of the given definitions is strong or weak, as stated.
pub fn rebind(data: &[u8], states: &BTreeMap<&[u8], State>) -> Result<Vec<u8>> {
    type Row = Sym64<Endianness>;
    let elf = Elf::parse(data)?;
    let mut copy = data.to_vec();
    // From sm_100 on there is a second symbol table, for the second copy of the code.
    for table in [".symtab", ".nv.merc.symtab"].into_iter().filter_map(|name| elf.section_named(name)) {
        let strings = Fields(elf.contents_named(".strtab")?);
        let rows: &[Row] =
            object::pod::slice_from_all_bytes(elf.contents(table)?).ok().context("damaged symbol table")?;
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.st_bind() != STB_LOCAL) {
            if let Some(state) =
                states.get(strings.string(row.st_name.get(Endianness::Little).into(), "symbol name")?)
            {
                let binding = if *state == State::Defined { STB_GLOBAL } else { STB_WEAK };
                let info = table.offset as usize + index * size_of::<Row>() + offset_of!(Row, st_info);
                copy[info] = binding.0 << 4 | row.st_type().0;
            }
        }
    }
    Ok(copy)
}
