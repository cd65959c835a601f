//! LLVM bitcode: its producer, symbols, embedded packages and references. Only linkage and names are ever changed.

mod edit;
mod globals;
mod instructions;
mod module;
mod references;
mod search;
mod stream;
mod values;

use anyhow::{Context, Result, ensure};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::budget::Budget;
use super::fields::Fields;
use super::linkage::{State, Symbol};
use super::magic;
use crate::target::Release;
pub use edit::{Edit, make_strong};
pub use globals::{Global, GlobalKind, Linkage, Visibility};
pub use instructions::Use;
pub use module::Module;
pub use references::{Body, References};
pub use search::{may_name_files, replace_identifier};
use stream::{Slot, Subblock};

const MODULE_BLOCK: u64 = 8;
const IDENTIFICATION_BLOCK: u64 = 13;
const STRING_TABLE_BLOCK: u64 = 23;
const SYMBOL_TABLE_BLOCK: u64 = 25;

const DAMAGED: &str = "damaged bitcode";

/// What Apple targets put in front of the bitcode.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct WrapperHeader {
    magic: [u8; 4],
    version: U32,
    bitcode: Span,
}

/// An offset, and a size in bytes or a number of rows.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct Span {
    offset: U32,
    size: U32,
}

impl Span {
    fn bytes_in<'a>(&self, data: &'a [u8], what: &str) -> Result<&'a [u8]> {
        Fields(data).slice(self.offset.get().into(), self.size.get().into(), what)
    }
}

/// LLVM's `irsymtab::storage::Header`.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct SymbolTableHeader {
    version: U32,
    producer: Span,
    modules: Span,
    comdats: Span,
    symbols: Span,
    uncommons: Span,
    target_triple: Span,
    source_file_name: Span,
    coff_linker_options: Span,
    dependent_libraries: Span,
}

/// LLVM's `irsymtab::storage::Symbol`. The names are in the string table.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct SymbolRow {
    name: Span,
    ir_name: Span,
    comdat_index: U32,
    flags: U32,
}

const FLAG_UNDEFINED: u32 = 1 << 3;
const FLAG_WEAK: u32 = 1 << 4;
const FLAG_COMMON: u32 = 1 << 5;
const FLAG_GLOBAL: u32 = 1 << 10;
/// Internal to LLVM, as an intrinsic is.
const FLAG_FORMAT_SPECIFIC: u32 = 1 << 11;
const FLAG_FUNCTION: u32 = 1 << 13;

pub struct Bitcode<'a> {
    blocks: Vec<Subblock<'a>>,
}

impl<'a> Bitcode<'a> {
    pub fn parse(mut data: &'a [u8]) -> Result<Bitcode<'a>> {
        if data.starts_with(&magic::BITCODE_WRAPPER) {
            let header: &WrapperHeader = Fields(data).record(0, "wrapper header")?;
            data = header.bitcode.bytes_in(data, "wrapped bitcode")?;
        }
        ensure!(data.starts_with(&magic::BITCODE), "{DAMAGED}: no magic number at offset 0");
        let blocks = stream::top_level(data, magic::BITCODE.len()).context(DAMAGED)?;
        ensure!(blocks.iter().any(|block| block.id == MODULE_BLOCK), "{DAMAGED}: it holds no module");
        Ok(Bitcode { blocks })
    }

    fn first_record(&self, block_id: u64) -> Result<Option<stream::Record<'a>>> {
        let block = self.blocks.iter().find(|block| block.id == block_id);
        block.map_or(Ok(None), |block| block.record(1)).context(DAMAGED)
    }

    /// The release of LLVM that wrote the file.
    pub fn producer(&self) -> Option<Release> {
        let text = self.first_record(IDENTIFICATION_BLOCK).ok()??.to_bytes();
        Release::parse(text.strip_prefix(b"LLVM")?)
    }

    /// Usually one module, but a split LTO unit has two.
    pub fn modules(&self) -> Result<Vec<Module>> {
        let modules = self.blocks.iter().filter(|block| block.id == MODULE_BLOCK);
        modules.map(module::read).collect::<Result<_>>().context(DAMAGED)
    }

    /// The contents of the variables in a section, which must be arrays of bytes.
    pub fn variables_in(&self, section: &str) -> Result<Vec<Vec<u8>>> {
        let mut found: Vec<Vec<u8>> = Vec::new();
        for block in self.blocks.iter().filter(|block| block.id == MODULE_BLOCK) {
            found.extend(module::read_section(block, section).context(DAMAGED)?.packages);
        }
        Ok(found)
    }

    /// Whether it has more debug information than bare line directives.
    pub fn has_debug_info(&self) -> Result<bool> {
        let mut modules = self.blocks.iter().filter(|block| block.id == MODULE_BLOCK);
        modules.try_fold(false, |found, block| Ok(found || module::has_debug_info(block)?))
    }

    fn strings(&self) -> Result<&'a [u8]> {
        Ok(self.first_record(STRING_TABLE_BLOCK)?.context("the bitcode has no string table")?.blob())
    }

    /// The functions, variables and aliases of all modules, including private ones.
    pub fn globals(&self) -> Result<Vec<Global<'a>>> {
        let strings = self.strings()?;
        let mut all: Vec<Global> = Vec::new();
        for module in self.blocks.iter().filter(|block| block.id == MODULE_BLOCK) {
            all.extend(globals::read(module, strings).context(DAMAGED)?);
        }
        let mut budget = Budget::for_text(strings, "the symbol names");
        all.iter().try_for_each(|global| budget.spend(global.name).map(drop))?;
        Ok(all)
    }

    /// The names in its `#pragma comment(lib, ...)` lines, from the table that compilers write for linkers.
    pub fn dependent_libraries(&self) -> Result<Vec<&'a [u8]>> {
        let Some(table) = self.first_record(SYMBOL_TABLE_BLOCK)? else { return Ok(Vec::new()) };
        let (table, strings) = (Fields(table.blob()), self.strings()?);
        let Span { offset, size } =
            table.record::<SymbolTableHeader>(0, "symbol table header")?.dependent_libraries;
        let names = table.records::<Span>(offset.get().into(), size.get().into(), "dependent libraries")?;
        let mut budget = Budget::for_text(strings, "the libraries' names");
        names.iter().map(|name| budget.spend(name.bytes_in(strings, "library name")?)).collect()
    }

    /// The global symbols, from the table that compilers write for linkers. Like LLVM, this falls back on
    /// the module's own records if there is no such table.
    pub fn symbols(&self) -> Result<Vec<Symbol<'a>>> {
        let Some(table) = self.first_record(SYMBOL_TABLE_BLOCK)? else {
            return Ok(self.globals()?.iter().filter_map(symbol_of).collect());
        };
        let strings = self.strings()?;
        let mut budget = Budget::for_text(strings, "the symbol names");
        let mut symbols: Vec<Symbol> = Vec::new();
        let table = Fields(table.blob());
        let Span { offset, size } = table.record::<SymbolTableHeader>(0, "symbol table header")?.symbols;
        for row in
            table.records::<SymbolRow>(offset.get().into(), size.get().into(), "bitcode symbol table")?
        {
            let has = |flag: u32| row.flags.get() & flag != 0;
            if has(FLAG_GLOBAL) && !has(FLAG_FORMAT_SPECIFIC) {
                symbols.push(Symbol {
                    name: budget.spend(row.name.bytes_in(strings, "symbol name")?)?,
                    state: State::new(has(FLAG_UNDEFINED), has(FLAG_WEAK), has(FLAG_COMMON)),
                    is_function: has(FLAG_FUNCTION),
                    is_comdat: row.comdat_index.get() != u32::MAX,
                });
            }
        }
        Ok(symbols)
    }
}

fn symbol_of<'a>(global: &Global<'a>) -> Option<Symbol<'a>> {
    let Global { name, linkage, is_declaration, .. } = *global;
    let state = match linkage {
        _ if name.starts_with(b"llvm.") => return None,
        Linkage::Local | Linkage::Appending => return None,
        Linkage::ExternWeak => State::WeakUndefined,
        Linkage::AvailableExternally => State::Undefined,
        _ if is_declaration => State::Undefined,
        Linkage::Common => State::Common,
        Linkage::Weak { .. } | Linkage::LinkOnce { .. } => State::WeakDefined,
        Linkage::External => State::Defined,
    };
    let is_comdat = matches!(linkage, Linkage::Weak { is_odr: true } | Linkage::LinkOnce { is_odr: true });
    Some(Symbol { name, state, is_function: global.is_function(), is_comdat })
}

/// Reads the references of a bare module, as compilers write it for a device.
pub fn references(data: &[u8]) -> Result<References<'_>> {
    ensure!(data.starts_with(&magic::BITCODE), "it has a wrapper header");
    let bitcode = Bitcode::parse(data)?;
    let modules: Vec<&Subblock> = bitcode.blocks.iter().filter(|block| block.id == MODULE_BLOCK).collect();
    ensure!(modules.len() == 1, "it holds several modules");
    let strings = bitcode.strings()?;
    let found = references::read(modules[0], strings)?;
    let mut budget = Budget::for_text(strings, "the symbol names");
    found.globals.iter().try_for_each(|global| budget.spend(global.name).map(drop))?;
    // The table starts with its version.
    let table =
        bitcode.first_record(SYMBOL_TABLE_BLOCK)?.map(|table| table.blob()).filter(|table| table.len() >= 4);
    let version = table.map(|table| Slot::fixed(8 * (table.as_ptr().addr() - data.as_ptr().addr()), 32));
    Ok(References { symbol_table: version, ..found })
}
