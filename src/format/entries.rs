//! Offload entries: the records, one per kernel or variable, that clang leaves in host objects
//! and that the linker gathers into a table for the runtime.

use std::collections::HashMap;

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, RelocationTarget};

use super::Format;
use super::bitcode::Bitcode;
use super::budget::Budget;
use super::elf::Elf;
use super::fields::Fields;
use crate::target::{OffloadKind, Release};

const SHARED_SECTION: &str = "llvm_offload_entries";
const SECTIONS_BY_KIND: [(&str, OffloadKind); 3] = [
    ("omp_offloading_entries", OffloadKind::OpenMp),
    ("cuda_offloading_entries", OffloadKind::Cuda),
    ("hip_offloading_entries", OffloadKind::Hip),
];

/// Where an entry keeps a field: its offset and its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field(pub u8, pub u8);

#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    pub stride: u8,
    pub kind: Option<Field>,
    pub address: Field,
    pub name: Field,
    pub size: Field,
    pub flags: Field,
    pub data: Field,
    pub aux: Option<Field>,
}

/// Up to LLVM 19.
pub const SHORT: Layout = Layout {
    stride: 32,
    kind: None,
    address: Field(0, 8),
    name: Field(8, 8),
    size: Field(16, 8),
    flags: Field(24, 4),
    data: Field(28, 4),
    aux: None,
};

/// From LLVM 20.
pub const LONG: Layout = Layout {
    stride: 56,
    kind: Some(Field(10, 2)),
    flags: Field(12, 4),
    address: Field(16, 8),
    name: Field(24, 8),
    size: Field(32, 8),
    data: Field(40, 4),
    aux: Some(Field(48, 8)),
};

/// What an entry with a size is, in the low three bits of its flags.
pub const VARIABLE: i32 = 0;
pub const MANAGED: i32 = 1;
pub const SURFACE: i32 = 2;
pub const TEXTURE: i32 = 3;

/// In a long entry, where a short one has the pointer to its name. It holds 1.
pub const VERSION: Field = Field(8, 2);

/// The layout of the entry that `bytes` start with.
fn layout_at(bytes: &[u8]) -> &'static Layout {
    if matches!(bytes, [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1..=4, 0, ..]) { &LONG } else { &SHORT }
}

/// Where each entry of a section starts, and its layout.
fn rows(section: &[u8]) -> impl Iterator<Item = (u64, &'static Layout)> {
    let row_at = |offset: u64| {
        ((offset as usize) < section.len()).then(|| (offset, layout_at(&section[offset as usize..])))
    };
    std::iter::successors(row_at(0), move |(offset, layout)| row_at(offset + u64::from(layout.stride)))
}

/// A section of entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table {
    pub section: &'static str,
    /// That of its first entry. Objects from clang 19 and 20 share sections but not layouts.
    pub layout: &'static Layout,
    /// The runtime that all its entries are for. From LLVM 21 runtimes share one table.
    pub owner: Option<OffloadKind>,
}

impl Table {
    pub const SHARED: Table = Table { section: SHARED_SECTION, layout: &LONG, owner: None };

    pub fn serves(&self, kind: OffloadKind) -> bool {
        self.owner.is_none_or(|owner| owner == kind)
    }

    /// The table whose section satisfies `is_named`. `is_long` is asked when that leaves it open.
    fn identify(
        is_named: impl Fn(&str) -> bool,
        is_long: impl FnOnce() -> Result<bool>,
    ) -> Result<Option<Table>> {
        if is_named(SHARED_SECTION) {
            return Ok(Some(Table::SHARED));
        }
        let Some((section, kind)) = SECTIONS_BY_KIND.into_iter().find(|(name, _)| is_named(name)) else {
            return Ok(None);
        };
        Ok(Some(Table { section, layout: if is_long()? { &LONG } else { &SHORT }, owner: Some(kind) }))
    }

    pub fn of_bitcode_section(name: &[u8], producer: Option<Release>) -> Result<Option<Table>> {
        let is_long = || Ok(producer.context("the bitcode does not say which LLVM wrote it")? >= Release(20));
        Table::identify(|known| known.as_bytes() == name, is_long)
    }
}

/// Each entry is also a weak symbol, named after it.
pub fn name_of_symbol(symbol: &[u8]) -> Option<&[u8]> {
    symbol.strip_prefix(b".offloading.entry.").or_else(|| symbol.strip_prefix(b".omp_offloading.entry."))
}

/// The tables of a file, each with its size in bytes.
pub fn tables_of(elf: &Elf) -> Result<Vec<(Table, u64)>> {
    let mut tables = Vec::new();
    for section in elf.sections.iter().filter(|section| section.is_allocated()) {
        let is_long = || Ok(*layout_at(elf.contents(section)?) == LONG);
        if let Some(table) = Table::identify(|name| elf.is_named(section, name), is_long)? {
            tables.push((table, section.size));
        }
    }
    Ok(tables)
}

/// Whether a host object has a managed variable whose entry is too short to hold its pointer.
pub fn has_short_managed_entry(object: &[u8], table: &Table) -> Result<bool> {
    if Format::of(object) == Format::Bitcode {
        let symbols = Bitcode::parse(object)?.symbols()?;
        return Ok(*table.layout == SHORT && symbols.iter().any(|symbol| symbol.name.ends_with(b".managed")));
    }
    let section = Elf::parse(object)?.contents_named(table.section)?;
    let sort = |offset: u64| {
        section.get(offset as usize + usize::from(SHORT.flags.0)).map(|flags| i32::from(flags & 7))
    };
    Ok(rows(section).any(|(offset, layout)| *layout == SHORT && sort(offset) == Some(MANAGED)))
}

/// The names of the entries in `table` of a little-endian ELF file, linked or not.
pub fn names<'a>(data: &'a [u8], table: &Table) -> Result<Vec<&'a [u8]>> {
    let file = object::File::parse(data)?;
    let mut tables = Budget::for_pieces(data, "the tables of entries");
    let mut text = Budget::for_text(data, "the names of entries");
    let mut names = Vec::new();
    for section in file.sections().filter(|section| section.name() == Ok(table.section)) {
        let contents = Fields(tables.spend(section.data()?)?);
        let name_fields: Vec<u64> =
            rows(contents.0).map(|(offset, layout)| offset + u64::from(layout.name.0)).collect();
        if file.kind() == object::ObjectKind::Relocatable {
            for (field, relocation) in
                section.relocations().filter(|(offset, _)| name_fields.binary_search(offset).is_ok())
            {
                let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
                let name = || -> Result<&'a [u8]> {
                    let symbol = file.symbol_by_index(symbol)?;
                    let strings =
                        file.section_by_index(symbol.section_index().context("it is undefined")?)?;
                    Fields(strings.data()?)
                        .string(symbol.address().wrapping_add_signed(relocation.addend()), "name")
                };
                names.push(
                    text.spend(name().with_context(|| format!("the name pointer at offset {field}"))?)?,
                );
            }
            continue;
        }
        // The loader may fill in the pointers; then the file has them only as addends.
        let extent = section.address()..section.address().saturating_add(section.size());
        let relocations = file.dynamic_relocations().into_iter().flatten();
        let addends: HashMap<u64, i64> = relocations
            .filter(|(address, relocation)| extent.contains(address) && !relocation.has_implicit_addend())
            .map(|(address, relocation)| (address, relocation.addend()))
            .collect();
        let segments: Vec<(u64, &[u8])> =
            file.segments().map(|segment| Ok((segment.address(), segment.data()?))).collect::<Result<_>>()?;
        for offset in name_fields {
            let address = match addends.get(&section.address().wrapping_add(offset)) {
                Some(&addend) => addend as u64,
                None => contents.u64(offset, "entry name pointer")?,
            };
            let holder =
                segments.iter().find(|(start, bytes)| address.wrapping_sub(*start) < bytes.len() as u64);
            let (start, bytes) = holder
                .with_context(|| format!("the name pointer at offset {offset} leads outside the file"))?;
            names.push(text.spend(Fields(bytes).string(address.wrapping_sub(*start), "entry name")?)?);
        }
    }
    Ok(names)
}
