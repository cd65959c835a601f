//! Offload entries: the records, one per kernel or variable, that clang leaves in host objects
//! and that the linker gathers into a table for the runtime.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use zerocopy::little_endian::{I32, U16, U64};
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::Format;
use super::bitcode::Bitcode;
use super::budget::Budget;
use super::elf::{Elf, Place, Section};
use super::fields::Fields;
use crate::target::{OffloadKind, Release};

const SHARED_SECTION: &str = "llvm_offload_entries";
const SECTIONS_BY_KIND: [(&str, OffloadKind); 3] = [
    ("omp_offloading_entries", OffloadKind::OpenMp),
    ("cuda_offloading_entries", OffloadKind::Cuda),
    ("hip_offloading_entries", OffloadKind::Hip),
];

/// An entry up to LLVM 19.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct ShortEntry {
    address: U64,
    name: U64,
    size: U64,
    flags: I32,
    data: I32,
}

/// An entry from LLVM 20 on.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct LongEntry {
    /// Zero, which tells a long entry from a short one.
    reserved: U64,
    version: U16,
    kind: U16,
    flags: I32,
    address: U64,
    name: U64,
    size: U64,
    /// The field has 64 bits, but the runtimes take only the low 32.
    data: I32,
    data_high: I32,
    aux: U64,
}

/// The offset and the size in bytes of a field of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field(pub u8, pub u8);

macro_rules! field {
    ($entry:ty, $name:ident) => {
        Field(offset_of!($entry, $name) as u8, size_of_field(|entry: &$entry| &entry.$name))
    };
}

const fn size_of_field<Record, Type>(_: fn(&Record) -> &Type) -> u8 {
    size_of::<Type>() as u8
}

/// The positions of an entry's fields, for generating code that reads entries at run time.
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
    stride: size_of::<ShortEntry>() as u8,
    kind: None,
    address: field!(ShortEntry, address),
    name: field!(ShortEntry, name),
    size: field!(ShortEntry, size),
    flags: field!(ShortEntry, flags),
    data: field!(ShortEntry, data),
    aux: None,
};

/// From LLVM 20 on.
pub const LONG: Layout = Layout {
    stride: size_of::<LongEntry>() as u8,
    kind: Some(field!(LongEntry, kind)),
    address: field!(LongEntry, address),
    name: field!(LongEntry, name),
    size: field!(LongEntry, size),
    flags: field!(LongEntry, flags),
    data: field!(LongEntry, data),
    aux: Some(field!(LongEntry, aux)),
};

/// Zero in a long entry. A short entry has its host address here.
pub const RESERVED: Field = field!(LongEntry, reserved);
/// 1 in a long entry. A short entry has the pointer to its name here.
pub const VERSION: Field = field!(LongEntry, version);

/// The kinds of variable. An entry whose size is not zero has one in the low three bits of its flags.
pub const VARIABLE: i32 = 0;
pub const MANAGED: i32 = 1;
pub const SURFACE: i32 = 2;
pub const TEXTURE: i32 = 3;
const VARIABLE_KIND_MASK: i32 = 7;

fn starts_with_long_entry(bytes: &[u8]) -> bool {
    LongEntry::read_from_prefix(bytes).is_ok_and(|(entry, _)| {
        entry.reserved == 0 && entry.version == 1 && matches!(entry.kind.get(), 1..=4)
    })
}

/// An entry of either layout as the file stores it, before its pointers are relocated.
struct Row {
    /// From the start of its section.
    offset: u64,
    layout: &'static Layout,
    kind: OffloadKind,
    address: u64,
    name: u64,
    size: u64,
    flags: i32,
}

impl Row {
    #[inline]
    fn read(section: &[u8], offset: u64, table: &Table) -> Result<Row> {
        macro_rules! row {
            ($entry:ident, $layout:expr, $kind:expr) => {
                Row {
                    offset,
                    layout: $layout,
                    kind: $kind,
                    address: $entry.address.get(),
                    name: $entry.name.get(),
                    size: $entry.size.get(),
                    flags: $entry.flags.get(),
                }
            };
        }
        match table.owner {
            Some(owner) if !starts_with_long_entry(&section[offset as usize..]) => {
                let entry: &ShortEntry = Fields(section).record(offset, "entry")?;
                Ok(row!(entry, &SHORT, owner))
            }
            owner => {
                let entry: &LongEntry = Fields(section).record(offset, "entry")?;
                Ok(row!(entry, &LONG, owner.unwrap_or(OffloadKind::from_number(entry.kind.get()))))
            }
        }
    }

    fn offset_of(&self, Field(offset, _): Field) -> u64 {
        self.offset + u64::from(offset)
    }

    fn into_entry(self, name: &[u8], address: Option<u64>) -> Entry<'_> {
        Entry { name, kind: self.kind, size: self.size, flags: self.flags, address }
    }
}

/// The rows of one section. The last item is an error if the section ends within a row.
fn rows(section: &[u8], table: &Table) -> impl Iterator<Item = Result<Row>> {
    let row_at =
        move |offset: u64| (offset < section.len() as u64).then(|| Row::read(section, offset, table));
    std::iter::successors(row_at(0), move |row| {
        row.as_ref().ok().and_then(|row| row_at(row.offset + u64::from(row.layout.stride)))
    })
}

/// A kernel or variable that host code expects to find on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The name of the device symbol.
    pub name: &'a [u8],
    pub kind: OffloadKind,
    /// Zero for a kernel.
    pub size: u64,
    pub flags: i32,
    /// The link-time address of the host variable, or of the symbol that stands for the kernel. `None`
    /// in a relocatable object, and if another shared object defines the symbol.
    pub address: Option<u64>,
}

/// A section of entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table {
    pub section: &'static str,
    /// The layout of its first entry. Later entries may differ, because clang 19 and 20 use the same
    /// section names with different layouts.
    pub layout: &'static Layout,
    /// The runtime that all its entries are for. `None` for the table that runtimes share from LLVM 21 on.
    pub owner: Option<OffloadKind>,
}

impl Table {
    pub const SHARED: Table = Table { section: SHARED_SECTION, layout: &LONG, owner: None };

    pub fn serves(&self, kind: OffloadKind) -> bool {
        self.owner.is_none_or(|owner| owner == kind)
    }

    /// The table whose section satisfies `is_named`. `is_long` is called only if the name does not
    /// settle the layout.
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

/// Clang defines a weak symbol for each entry. Returns the entry's name if `symbol` is one of those.
pub fn name_of_symbol(symbol: &[u8]) -> Option<&[u8]> {
    symbol.strip_prefix(b".offloading.entry.").or_else(|| symbol.strip_prefix(b".omp_offloading.entry."))
}

/// The tables of a file, each with its size in bytes.
pub fn tables_of(elf: &Elf) -> Result<Vec<(Table, u64)>> {
    let mut tables = Vec::new();
    for section in elf.sections.iter().filter(|section| section.is_allocated()) {
        let is_long = || Ok(starts_with_long_entry(elf.contents(section)?));
        if let Some(table) = Table::identify(|name| elf.is_named(section, name), is_long)? {
            tables.push((table, section.size));
        }
    }
    Ok(tables)
}

/// The tables that an offload linker's `-r` has renamed to `SECTION_<hash>`, as the entries of each. The
/// constructor that the same link added registers them.
pub fn read_renamed<'a>(elf: &Elf<'a>) -> Result<Vec<Vec<Entry<'a>>>> {
    let mut tables: BTreeMap<&[u8], (Table, Vec<TablePart>)> = BTreeMap::new();
    let (mut name_of, mut contents_of) = (elf.name_reader(), elf.reader());
    for (index, section) in elf.sections.iter().enumerate().filter(|(_, section)| section.is_allocated()) {
        let has_prefix = |known: &str| elf.name_starts_with(section, known.as_bytes());
        let is_long = || Ok(starts_with_long_entry(elf.contents(section)?));
        let Some(table) = Table::identify(has_prefix, is_long)? else { continue };
        let name = name_of(section)?;
        if let [b'_', hash @ ..] = &name[table.section.len()..]
            && hash.iter().all(u8::is_ascii_hexdigit)
        {
            let part = TablePart { index, section, contents: contents_of(section)? };
            tables.entry(name).or_insert((table, Vec::new())).1.push(part);
        }
    }
    let read = if elf.is_relocatable() { read_relocatable } else { read_linked };
    let mut total = Budget::for_text(elf.data(), "the names of entries");
    let mut found = Vec::new();
    for (table, parts) in tables.into_values() {
        let entries = read(elf, &table, &parts, Budget::for_text(elf.data(), "the names of entries"))?;
        entries.iter().try_for_each(|entry| total.spend(entry.name).map(drop))?;
        found.push(entries);
    }
    Ok(found)
}

/// Whether `section` is a table that a device link under `-r` has renamed, and that `--gc-sections` may drop. gold
/// clears the flag that prevents this, and LLVM's wrapper never sets it.
pub fn is_unretained_renamed_table(elf: &Elf, section: &Section) -> bool {
    section.flags.0 & object::elf::SHF_GNU_RETAIN.0 == 0 && is_renamed_table(elf, section)
}

pub fn is_renamed_table(elf: &Elf, section: &Section) -> bool {
    let mut tables = SECTIONS_BY_KIND.into_iter().map(|(name, _)| name).chain([SHARED_SECTION]);
    section.is_allocated()
        && tables.any(|name| elf.name_starts_with(section, name.as_bytes()) && !elf.is_named(section, name))
}

/// Whether a host object has a managed variable with a short entry, which has no field for the
/// variable's host pointer.
pub fn has_short_managed_entry(object: &[u8], table: &Table) -> Result<bool> {
    if Format::of(object) == Format::Bitcode {
        let symbols = Bitcode::parse(object)?.globals()?;
        return Ok(*table.layout == SHORT && symbols.iter().any(|symbol| symbol.name.ends_with(b".managed")));
    }
    let section = Elf::parse(object)?.contents_named(table.section)?;
    let mut rows = rows(section, table).map_while(Result::ok);
    Ok(rows.any(|row| *row.layout == SHORT && row.flags & VARIABLE_KIND_MASK == MANAGED))
}

/// The names of the entries in `table` of a little-endian ELF file, linked or not.
pub fn names<'a>(data: &'a [u8], table: &Table) -> Result<Vec<&'a [u8]>> {
    Ok(read(&Elf::parse(data)?, table)?.iter().map(|entry| entry.name).collect())
}

/// The entries in `table` of a little-endian ELF file, linked or not, from every section of that name.
pub fn read<'a>(elf: &Elf<'a>, table: &Table) -> Result<Vec<Entry<'a>>> {
    let mut budget = Budget::for_pieces(elf.data(), "the tables of entries");
    let mut parts: Vec<TablePart> = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if elf.is_named(section, table.section) {
            parts.push(TablePart { index, section, contents: budget.spend(elf.contents(section)?)? });
        }
    }
    if parts.is_empty() {
        return Ok(Vec::new());
    }
    let names = Budget::for_text(elf.data(), "the names of entries");
    let read = if elf.is_relocatable() { read_relocatable } else { read_linked };
    read(elf, table, &parts, names)
}

/// One of the sections that make up a table.
struct TablePart<'a> {
    index: usize,
    section: &'a Section,
    contents: &'a [u8],
}

/// In an object, each name is found through the relocation of the entry's name pointer. An entry
/// without that relocation names nothing, and is left out.
fn read_relocatable<'a>(
    elf: &Elf<'a>,
    table: &Table,
    parts: &[TablePart],
    mut budget: Budget,
) -> Result<Vec<Entry<'a>>> {
    let most_rows = parts.iter().map(|part| part.contents.len()).sum::<usize>() / size_of::<ShortEntry>();
    let mut found: Vec<(Row, Option<&'a [u8]>)> = Vec::with_capacity(most_rows);
    // Which of `found` belong to each part.
    let mut ranges: Vec<Range<usize>> = Vec::with_capacity(parts.len());
    for part in parts {
        let start = found.len();
        found.extend(rows(part.contents, table).map_while(Result::ok).map(|row| (row, None)));
        ranges.push(start..found.len());
    }

    let symbols = elf.symbol_table()?;
    let string_at = |symbol: usize, addend: i64| -> Result<&'a [u8]> {
        let symbol = symbols.get(symbol).with_context(|| format!("there is no symbol {symbol}"))?;
        let Place::Section(index) = symbol.place else { bail!("it is undefined") };
        let strings = elf.sections.get(index).with_context(|| format!("there is no section {index}"))?;
        Fields(elf.contents(strings)?).string(symbol.value.wrapping_add_signed(addend), "name")
    };
    elf.for_each_relocation(
        |section| elf.name_starts_with(section, table.section.as_bytes()),
        |section, relocation| {
            let Ok(part) = parts.binary_search_by_key(&section, |part| part.index) else { return Ok(()) };
            if let Some((row, name)) = row_at(&mut found[ranges[part].clone()], relocation.offset)
                && relocation.offset == row.offset_of(row.layout.name)
                && relocation.symbol != 0
            {
                let string = string_at(relocation.symbol, relocation.addend.unwrap_or(row.name as i64))
                    .with_context(|| format!("the name pointer at offset {}", relocation.offset))?;
                *name = Some(budget.spend(string)?);
            }
            Ok(())
        },
    )?;
    Ok(found.into_iter().filter_map(|(row, name)| Some(row.into_entry(name?, None))).collect())
}

/// The row of one section that `offset` lies in. Unless the section mixes layouts, a division finds it.
fn row_at<T>(rows: &mut [(Row, T)], offset: u64) -> Option<&mut (Row, T)> {
    let guess = (offset / u64::from(rows.first()?.0.layout.stride)) as usize;
    let holds_offset = |(row, _): &(Row, T)| offset.wrapping_sub(row.offset) < row.layout.stride.into();
    if rows.get(guess).is_some_and(holds_offset) {
        return rows.get_mut(guess);
    }
    let after = rows.partition_point(|(row, _)| row.offset <= offset);
    rows[..after].last_mut()
}

fn read_linked<'a>(
    elf: &Elf<'a>,
    table: &Table,
    parts: &[TablePart],
    mut budget: Budget,
) -> Result<Vec<Entry<'a>>> {
    let extents = parts.iter().map(|part| part.section.addresses());
    let extent = extents.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
    let (pointers, segments) = (elf.pointers_in(extent)?, elf.segments()?);
    let mut entries: Vec<Entry> = Vec::new();
    for part in parts {
        let pointer =
            |offset: u64, stored: u64| pointers.value(part.section.address.wrapping_add(offset), stored);
        for row in rows(part.contents, table) {
            let row = row?;
            let offset = row.offset_of(row.layout.name);
            let place = || format!("the name pointer at offset {offset}");
            let text = pointer(offset, row.name)
                .and_then(|address| segments.bytes_at(address))
                .with_context(|| format!("{} leads outside the file", place()))?;
            let name = budget.spend(Fields(text).string(0, "entry name").with_context(place)?)?;
            let address = pointer(row.offset_of(row.layout.address), row.address);
            entries.push(row.into_entry(name, address));
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use object::write::{Object, Relocation};
    use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, elf};

    use super::*;

    #[test]
    fn a_table_may_mix_short_and_long_entries() {
        let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        let strings = object.add_section(Vec::new(), b".rodata".into(), SectionKind::ReadOnlyData);
        let section = object.add_section(Vec::new(), b"hip_offloading_entries".into(), SectionKind::Data);
        let symbol = object.section_symbol(strings);
        let rows: [(&[u8], u64, &[u64]); 3] = [
            (b"short\0", 8, &[0, 0, 4, 1]),
            (b"long\0", 24, &[0, 0x10_0003_0001, 0, 0, 16, 0, 0]),
            (b"kernel\0", 8, &[0, 0, 0, 0]),
        ];
        for (name, name_field, words) in rows {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            let offset = object.append_section_data(section, &bytes, 8) + name_field;
            let addend = object.append_section_data(strings, name, 1) as i64;
            let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_64 };
            object.add_relocation(section, Relocation { offset, symbol, addend, flags }).unwrap();
        }
        let data = object.write().unwrap();
        let elf = Elf::parse(&data).unwrap();
        let (table, _) = tables_of(&elf).unwrap()[0];

        let entry = |name: &'static [u8], size: u64, flags: i32| Entry {
            name,
            kind: OffloadKind::Hip,
            size,
            flags,
            address: None,
        };
        assert_eq!(
            read(&elf, &table).unwrap(),
            [entry(b"short", 4, MANAGED), entry(b"long", 16, 0x10), entry(b"kernel", 0, 0)]
        );
        assert!(has_short_managed_entry(&data, &table).unwrap());
    }
}
