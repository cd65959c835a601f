//! The values of pointers in a linked file.
//!
//! In position-independent output the dynamic loader fills pointers in. The bytes of such a pointer
//! may be zero, and its value must be worked out from its dynamic relocation.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::file::Elf;
use super::relocations::Relocation;
use super::symbols::SymbolTable;

pub struct Pointers<'a> {
    by_address: FxHashMap<u64, Relocation>,
    symbols: SymbolTable<'a>,
}

impl Pointers<'_> {
    /// The link-time value of the pointer at `address`, whose bytes in the file are `stored`.
    /// `None` if it points to a symbol that another shared object defines.
    pub fn value(&self, address: u64, stored: u64) -> Option<u64> {
        let Some(relocation) = self.by_address.get(&address) else { return Some(stored) };
        let base = match relocation.symbol {
            0 => 0,
            index => self.symbols.get(index).filter(|symbol| symbol.is_defined())?.value,
        };
        Some(base.wrapping_add(relocation.addend.map_or(stored, |addend| addend as u64)))
    }
}

impl<'a> Elf<'a> {
    /// Prepares to read the pointers that are stored at these addresses.
    pub fn pointers_in(&self, addresses: Range<u64>) -> Result<Pointers<'a>> {
        let mut by_address: FxHashMap<u64, Relocation> = FxHashMap::default();
        self.for_each_dynamic_relocation(|relocation| {
            if addresses.contains(&relocation.offset) {
                by_address.insert(relocation.offset, relocation);
            }
            Ok(())
        })?;
        Ok(Pointers { by_address, symbols: self.dynamic_symbol_table()? })
    }
}
