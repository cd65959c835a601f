//! A module's functions, variables and aliases, read from their records.

use anyhow::{Context, Result};

use super::stream::{BlockInfo, Item, Record, Subblock};
use crate::format::fields::Fields;

pub(super) const VARIABLE: u64 = 7;
pub(super) const FUNCTION: u64 = 8;
pub(super) const ALIAS: u64 = 14;
pub(super) const IFUNC: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    External,
    /// The arrays of all modules are joined, as for `llvm.global_ctors`.
    Appending,
    /// Internal or private.
    Local,
    ExternWeak,
    Common,
    /// A copy for inlining. The symbol's definition is elsewhere.
    AvailableExternally,
    /// Weak or link-once. With `is_odr`, all definitions are equivalent.
    Weak {
        is_odr: bool,
    },
}

impl Linkage {
    fn from_number(number: u64) -> Linkage {
        match number {
            2 => Linkage::Appending,
            3 | 9 | 13 | 14 => Linkage::Local,
            7 => Linkage::ExternWeak,
            8 => Linkage::Common,
            12 => Linkage::AvailableExternally,
            1 | 4 | 16 | 18 => Linkage::Weak { is_odr: false },
            10 | 11 | 17 | 19 => Linkage::Weak { is_odr: true },
            _ => Linkage::External,
        }
    }
}

pub struct Global<'a> {
    pub name: &'a [u8],
    pub linkage: Linkage,
    pub is_function: bool,
    pub is_declaration: bool,
}

impl<'a> Global<'a> {
    /// `None` if the record is of another kind.
    fn read(record: &Record, strings: &'a [u8]) -> Result<Option<Global<'a>>> {
        if !matches!(record.code, VARIABLE | FUNCTION | ALIAS | IFUNC) {
            return Ok(None);
        }
        // The fifth operand is a variable's initializer, or tells that a function has no body.
        let &[offset, size, _, _, fifth, linkage] =
            record.operands.first_chunk().context("a global's record is too short")?;
        Ok(Some(Global {
            name: Fields(strings).slice(offset, size, "symbol name")?,
            linkage: Linkage::from_number(linkage),
            is_function: matches!(record.code, FUNCTION | IFUNC),
            is_declaration: matches!((record.code, fifth), (VARIABLE, 0) | (FUNCTION, 1..)),
        }))
    }
}

pub(super) fn read<'a>(module: &Subblock<'a>, strings: &'a [u8]) -> Result<Vec<Global<'a>>> {
    let mut block = module.enter(&BlockInfo::default());
    let mut globals: Vec<Global> = Vec::new();
    while let Some(item) = block.next()? {
        if let Item::Record(record) = item {
            globals.extend(Global::read(&record, strings)?);
        }
    }
    Ok(globals)
}
