//! A module's functions, variables and aliases, read from their records.

use anyhow::{Context, Result};

use super::stream::{BlockInfo, Item, Record, Slot, Subblock};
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
    /// With `is_odr`, all definitions are equivalent.
    Weak {
        is_odr: bool,
    },
    /// Like `Weak`, but it is dropped if nothing uses it.
    LinkOnce {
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
            1 | 16 => Linkage::Weak { is_odr: false },
            10 | 17 => Linkage::Weak { is_odr: true },
            4 | 18 => Linkage::LinkOnce { is_odr: false },
            11 | 19 => Linkage::LinkOnce { is_odr: true },
            _ => Linkage::External,
        }
    }

    pub(super) fn number(self) -> u64 {
        match self {
            Linkage::External => 0,
            Linkage::Appending => 2,
            Linkage::Local => 3,
            Linkage::ExternWeak => 7,
            Linkage::Common => 8,
            Linkage::AvailableExternally => 12,
            Linkage::Weak { is_odr } => 16 + u64::from(is_odr),
            Linkage::LinkOnce { is_odr } => 18 + u64::from(is_odr),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Default,
    Hidden,
    Protected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GlobalKind {
    Variable {
        is_constant: bool,
        address_space: u64,
    },
    Function {
        /// It has a GPU's calling convention for kernels. Up to LLVM 19, NVIDIA's are not marked so.
        is_kernel: bool,
    },
    Alias,
    IndirectFunction,
}

pub struct Global<'a> {
    pub name: &'a [u8],
    pub kind: GlobalKind,
    pub linkage: Linkage,
    pub visibility: Visibility,
    pub is_declaration: bool,
    /// No code in the whole program depends on its address, so a copy is as good as the original.
    pub has_unnamed_address: bool,
    pub(super) type_id: u64,
    /// The IDs of the values that its record names: an initializer, an aliasee, a personality function.
    pub(super) values: Vec<u64>,
    pub(super) slots: Slots,
}

/// The fields that can be changed in place. A record may end before the later ones.
#[derive(Default)]
pub(super) struct Slots {
    pub name_size: Option<Slot>,
    pub initializer: Option<Slot>,
    pub linkage: Option<Slot>,
    pub visibility: Option<Slot>,
    /// Only if it is in a COMDAT group.
    pub comdat: Option<Slot>,
    /// The code and operands of the record through which an OpenMP module's metadata names it.
    pub mention: Option<[Slot; 3]>,
}

impl<'a> Global<'a> {
    pub fn is_function(&self) -> bool {
        matches!(self.kind, GlobalKind::Function { .. } | GlobalKind::IndirectFunction)
    }

    pub fn has_visibility_field(&self) -> bool {
        self.slots.visibility.is_some()
    }

    /// `None` if the record is of another kind.
    pub(super) fn read(record: &Record, strings: &'a [u8]) -> Result<Option<Global<'a>>> {
        const PTX_KERNEL: u64 = 71;
        const AMDGPU_KERNEL: u64 = 91;
        if !matches!(record.code, VARIABLE | FUNCTION | ALIAS | IFUNC) {
            return Ok(None);
        }
        let &[offset, size, type_id, fourth, fifth, linkage] =
            record.operands.first_chunk().context("a global's record is too short")?;
        let operand = |index: usize| record.operands.get(index).copied().unwrap_or(0);
        // An optional value is stored as its ID plus one.
        let optional =
            |indices: &[usize]| indices.iter().filter_map(|&index| operand(index).checked_sub(1)).collect();
        // The positions of the visibility, `unnamed_addr` and the COMDAT group follow the kind and the values.
        let (kind, values, [visibility, unnamed_address, comdat]) = match record.code {
            VARIABLE => {
                let is_externally_initialized = operand(11) != 0;
                let is_constant = fourth & 1 == 1 && !is_externally_initialized;
                (
                    GlobalKind::Variable { is_constant, address_space: fourth >> 2 },
                    optional(&[4]),
                    [8, 10, 13],
                )
            }
            FUNCTION => {
                let is_kernel = matches!(fourth, PTX_KERNEL | AMDGPU_KERNEL);
                (GlobalKind::Function { is_kernel }, optional(&[12, 15, 16]), [9, 11, 14])
            }
            ALIAS => (GlobalKind::Alias, vec![fifth], [6, 9, usize::MAX]),
            _ => (GlobalKind::IndirectFunction, vec![fifth], [6, usize::MAX, usize::MAX]),
        };
        let slot = |index: usize| record.slots.get(index).copied();
        Ok(Some(Global {
            name: Fields(strings).slice(offset, size, "symbol name")?,
            kind,
            linkage: Linkage::from_number(linkage),
            visibility: match operand(visibility) {
                1 => Visibility::Hidden,
                2 => Visibility::Protected,
                _ => Visibility::Default,
            },
            is_declaration: matches!((record.code, fifth), (VARIABLE, 0) | (FUNCTION, 1..)),
            has_unnamed_address: operand(unnamed_address) == 1,
            type_id,
            values,
            slots: Slots {
                name_size: slot(1),
                initializer: slot(4).filter(|_| record.code == VARIABLE),
                linkage: slot(5),
                visibility: slot(visibility),
                comdat: slot(comdat).filter(|_| operand(comdat) != 0),
                mention: None,
            },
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
