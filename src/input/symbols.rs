//! Symbol tables that are read once, on demand. A failure is kept, and reported to every caller.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};

use crate::bytes::Bytes;
use crate::format::symbols::{self, Symbol};

type Symbols<'a> = Vec<Symbol<'a>>;

self_cell::self_cell! {
    struct SymbolTable {
        owner: Bytes,
        #[covariant]
        dependent: Symbols,
    }
}

#[derive(Default)]
pub struct LazySymbols(OnceLock<Result<SymbolTable>>);

impl LazySymbols {
    /// The global symbols of `data`, which is asked for only on the first call.
    pub fn get(&self, data: impl FnOnce() -> Result<Bytes>) -> Result<&[Symbol<'_>]> {
        match self.0.get_or_init(|| SymbolTable::try_new(data()?, |data| symbols::read(data))) {
            Ok(table) => Ok(table.borrow_dependent()),
            Err(error) => Err(anyhow!("{error:#}")),
        }
    }
}
