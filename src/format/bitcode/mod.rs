//! LLVM bitcode, read only as far as its producer, symbol table and embedded packages.

mod module;
mod stream;

use anyhow::{Context, Result, ensure};

use super::budget::Budget;
use super::fields::Fields;
use crate::target::Release;
pub use module::Module;
use stream::Subblock;

pub const MAGIC: [u8; 4] = *b"BC\xC0\xDE";
/// Apple targets put a header in front.
pub const WRAPPER_MAGIC: [u8; 4] = [0xDE, 0xC0, 0x17, 0x0B];

const MODULE_BLOCK: u64 = 8;
const IDENTIFICATION_BLOCK: u64 = 13;
const STRING_TABLE_BLOCK: u64 = 23;
const SYMBOL_TABLE_BLOCK: u64 = 25;

const DAMAGED: &str = "damaged bitcode";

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
        self.flags & (1 << 3) != 0
    }

    pub fn is_weak(&self) -> bool {
        self.flags & (1 << 4) != 0
    }

    pub fn is_common(&self) -> bool {
        self.flags & (1 << 5) != 0
    }

    /// Global, and not one of the compiler's own, such as an intrinsic.
    pub fn is_linkable(&self) -> bool {
        self.flags & (1 << 10) != 0 && self.flags & (1 << 11) == 0
    }
}

impl<'a> Bitcode<'a> {
    pub fn parse(mut data: &'a [u8]) -> Result<Bitcode<'a>> {
        if data.starts_with(&WRAPPER_MAGIC) {
            let header = Fields(data);
            let (offset, size) = (header.u32(8, "bitcode offset")?, header.u32(12, "bitcode size")?);
            data = header.slice(offset.into(), size.into(), "wrapped bitcode")?;
        }
        ensure!(data.starts_with(&MAGIC), "{DAMAGED}: no magic number at offset 0");
        let blocks = stream::top_level(data, MAGIC.len()).context(DAMAGED)?;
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

    /// Split LTO units hold two modules.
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
        let (table, strings) = (Fields(table.blob()), Fields(strings.blob()));
        let mut budget = Budget::for_text(strings.0, "the symbol names");
        let (offset, count) = (table.u32(28, "symbol offset")?, table.u32(32, "symbol count")?);
        table
            .records(offset.into(), count.into(), 24, "bitcode symbol table")?
            .map(|row| {
                let (offset, size) = (row.u32(0, "name offset")?, row.u32(4, "name size")?);
                let name = budget.spend(strings.slice(offset.into(), size.into(), "symbol name")?)?;
                Ok(Symbol { name, flags: row.u32(20, "symbol flags")? })
            })
            .collect()
    }
}
