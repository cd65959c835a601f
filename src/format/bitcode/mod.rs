//! LLVM bitcode, read only as far as its producer, symbol table and embedded packages.

mod module;
mod stream;

use anyhow::{Context, Result, ensure};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::budget::Budget;
use super::fields::Fields;
use super::magic;
use crate::target::Release;
pub use module::Module;
use stream::Subblock;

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

/// The first fields of LLVM's `irsymtab::storage::Header`.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct SymbolTableHeader {
    version: U32,
    producer: Span,
    modules: Span,
    comdats: Span,
    symbols: Span,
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
const FLAG_FORMAT_SPECIFIC: u32 = 1 << 11;

pub struct Bitcode<'a> {
    blocks: Vec<Subblock<'a>>,
}

/// A row of the symbol table that compilers write for linkers.
pub struct Symbol<'a> {
    pub name: &'a [u8],
    flags: u32,
}

impl Symbol<'_> {
    pub fn is_undefined(&self) -> bool {
        self.flags & FLAG_UNDEFINED != 0
    }

    pub fn is_weak(&self) -> bool {
        self.flags & FLAG_WEAK != 0
    }

    pub fn is_common(&self) -> bool {
        self.flags & FLAG_COMMON != 0
    }

    /// Whether the symbol is global and not internal to LLVM, as an intrinsic is.
    pub fn is_linkable(&self) -> bool {
        self.flags & FLAG_GLOBAL != 0 && self.flags & FLAG_FORMAT_SPECIFIC == 0
    }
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

    /// Whether it has more debug information than bare line directives.
    pub fn has_debug_info(&self) -> Result<bool> {
        let mut modules = self.blocks.iter().filter(|block| block.id == MODULE_BLOCK);
        modules.try_fold(false, |found, block| Ok(found || module::has_debug_info(block)?))
    }

    pub fn symbols(&self) -> Result<Vec<Symbol<'a>>> {
        let (Some(table), Some(strings)) =
            (self.first_record(SYMBOL_TABLE_BLOCK)?, self.first_record(STRING_TABLE_BLOCK)?)
        else {
            anyhow::bail!(
                "the bitcode has no symbol table; clang writes one, as does llvm-as given a data layout"
            );
        };
        let (table, strings) = (Fields(table.blob()), strings.blob());
        let mut budget = Budget::for_text(strings, "the symbol names");
        let Span { offset, size } = table.record::<SymbolTableHeader>(0, "symbol table header")?.symbols;
        let rows: &[SymbolRow] =
            table.records(offset.get().into(), size.get().into(), "bitcode symbol table")?;
        rows.iter()
            .map(|row| {
                let name = budget.spend(row.name.bytes_in(strings, "symbol name")?)?;
                Ok(Symbol { name, flags: row.flags.get() })
            })
            .collect()
    }
}
