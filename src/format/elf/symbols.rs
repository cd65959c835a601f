//! Symbol tables.

use anyhow::{Context, Result};
use object::elf::{
    self, SectionType, Sym32, Sym64, SymbolBind, SymbolOther, SymbolSection, SymbolType, Versym,
};
use object::read::elf::Sym;
use object::{Endianness, U32};

use super::file::Elf;
use super::header::Headers;
use super::section::Section;
use super::table::{self, FromRow, Table};
use crate::format::budget::Budget;
use crate::format::fields::Fields;

/// Where a symbol is defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Undefined,
    Common,
    /// An index into [`Elf::sections`]. It has not been checked against their number.
    Section(usize),
    /// Absolute, or with a section index that only its processor or system gives a meaning.
    Other,
}

/// A symbol without its name, which most callers need for few symbols: see [`SymbolTable::name`].
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub index: usize,
    name: u32,
    pub binding: SymbolBind,
    pub kind: SymbolType,
    /// `st_other`: the visibility, and flags that GPU vendors define.
    pub other: SymbolOther,
    pub place: Place,
    pub value: u64,
    pub size: u64,
}

impl Symbol {
    pub fn is_defined(&self) -> bool {
        self.place != Place::Undefined
    }

    pub fn must_be_defined_elsewhere(&self) -> bool {
        !self.is_defined() && self.binding != elf::STB_WEAK
    }
}

/// A symbol with what its own row says, and its `st_shndx`. The table supplies the index and the place.
impl<Row: Sym<Endian = Endianness>> FromRow<Row> for (Symbol, SymbolSection) {
    #[inline]
    fn from_row(row: &Row, endian: Endianness) -> Self {
        let symbol = Symbol {
            index: 0,
            name: row.st_name(endian),
            binding: row.st_bind(),
            kind: row.st_type(),
            other: row.st_other(),
            place: Place::Other,
            value: row.st_value(endian).into(),
            size: row.st_size(endian).into(),
        };
        (symbol, row.st_shndx(endian))
    }
}

pub struct SymbolTable<'a> {
    endian: Endianness,
    rows: Table<'a, Sym32<Endianness>, Sym64<Endianness>>,
    names: Fields<'a>,
    sections: Table<'a, elf::SectionHeader32<Endianness>, elf::SectionHeader64<Endianness>>,
    /// `SHT_SYMTAB_SHNDX`: the section indices that are too large for a symbol's own field.
    extended_indices: &'a [U32<Endianness>],
    /// `SHT_GNU_VERSYM`, which only the dynamic table has.
    versions: &'a [Versym<Endianness>],
}

impl<'a> SymbolTable<'a> {
    /// The table that a linker resolves against: `.dynsym` in a shared library, otherwise `.symtab`.
    /// This runs for every input of a link, so it skips building the section list of [`Elf::parse`].
    pub fn for_linking(data: &'a [u8]) -> Result<SymbolTable<'a>> {
        let headers = Headers::parse(data)?;
        let is_shared = headers.file_type == elf::ET_DYN;
        SymbolTable::read(&headers, if is_shared { elf::SHT_DYNSYM } else { elf::SHT_SYMTAB })
    }

    /// Empty if the file has no table of this kind.
    #[inline]
    fn read(headers: &Headers<'a>, kind: SectionType) -> Result<SymbolTable<'a>> {
        let mut symbols = SymbolTable {
            endian: headers.encoding.endian,
            rows: Table::new(&[], headers.encoding)?,
            names: Fields(&[]),
            sections: headers.sections,
            extended_indices: &[],
            versions: &[],
        };
        let Some((index, section)) = headers.find(|section| section.kind == kind) else { return Ok(symbols) };
        let contents = |section: Section| section.contents_in(headers.data);
        symbols.rows = Table::new(contents(section)?, headers.encoding)?;
        symbols.names = Fields(headers.contents_at(section.link as usize).context("the symbols' names")?);
        let companion = |kind: SectionType| {
            let found = headers.find(|section| section.kind == kind && section.link as usize == index);
            found.map_or(Ok(&[][..]), |(_, section)| contents(section))
        };
        if kind == elf::SHT_DYNSYM {
            symbols.versions =
                companion(elf::SHT_GNU_VERSYM).and_then(table::rows).context("symbol versions")?;
        }
        symbols.extended_indices =
            companion(elf::SHT_SYMTAB_SHNDX).and_then(table::rows).context("extended section indices")?;
        Ok(symbols)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Symbol> {
        let (symbol, section): (Symbol, SymbolSection) = self.rows.get(index)?;
        let place = match section {
            elf::SHN_UNDEF => Place::Undefined,
            elf::SHN_COMMON => Place::Common,
            elf::SHN_XINDEX => {
                let extended = self.extended_indices.get(index);
                extended.map_or(Place::Other, |section| Place::Section(section.get(self.endian) as usize))
            }
            _ => section.index().map_or(Place::Other, |section| Place::Section(section.into())),
        };
        Some(Symbol { index, place, ..symbol })
    }

    /// Every symbol, starting with the null symbol.
    pub fn iter(&self) -> impl Iterator<Item = Symbol> {
        (0..self.len()).map_while(|index| self.get(index))
    }

    /// Symbols can share one long name, so a loop over a whole table should spend a `Budget` on these.
    #[inline]
    pub fn name(&self, symbol: &Symbol) -> Result<&'a [u8]> {
        let index = symbol.index;
        self.names.string(symbol.name.into(), "name").with_context(move || format!("symbol {index}"))
    }

    /// The name without a default version, since `name@@VERSION` resolves references to plain `name`.
    #[inline]
    pub fn name_for_resolution(&self, symbol: &Symbol, budget: &mut Budget) -> Result<&'a [u8]> {
        // Nearly all names have no version, and for those one search is enough.
        let rest = self.names.0.get(symbol.name as usize..).unwrap_or_default();
        match memchr::memchr2(0, b'@', rest) {
            Some(end) if rest[end] == 0 => budget.spend(&rest[..end]),
            Some(at) if rest[at..].starts_with(b"@@") => Ok(&budget.spend(self.name(symbol)?)?[..at]),
            _ => budget.spend(self.name(symbol)?),
        }
    }

    /// Whether the symbol's section is in a section group.
    pub fn is_in_group(&self, symbol: &Symbol) -> bool {
        let Place::Section(index) = symbol.place else { return false };
        self.sections.get(index).is_some_and(|section: Section| section.flags.0 & elf::SHF_GROUP.0 != 0)
    }

    /// Whether this is `name@VERSION` in a shared library, as opposed to the default `name@@VERSION`.
    #[inline]
    pub fn has_hidden_version(&self, symbol: &Symbol) -> bool {
        self.versions.get(symbol.index).is_some_and(|version| version.0.get(self.endian).is_hidden())
    }
}

impl<'a> Elf<'a> {
    /// `.symtab`, which is empty in a stripped file.
    pub fn symbol_table(&self) -> Result<SymbolTable<'a>> {
        SymbolTable::read(&self.headers, elf::SHT_SYMTAB)
    }

    /// `.dynsym`, which is empty in a file that is not dynamically linked.
    pub fn dynamic_symbol_table(&self) -> Result<SymbolTable<'a>> {
        SymbolTable::read(&self.headers, elf::SHT_DYNSYM)
    }

    /// Every symbol of `.symtab` with its name, or of `.dynsym` if the file has been stripped.
    pub fn named_symbols(&self) -> Result<Vec<(&'a [u8], Symbol)>> {
        let table = self.symbol_table()?;
        let table = if table.len() == 0 { self.dynamic_symbol_table()? } else { table };
        let mut budget = Budget::for_text(self.data(), "the symbol names");
        table.iter().map(|symbol| Ok((budget.spend(table.name(&symbol)?)?, symbol))).collect()
    }
}
