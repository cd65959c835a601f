//! What a relocatable cubin records of its functions' calls and registers.

use anyhow::{Context, Result};
use object::elf::{STB_LOCAL, STB_WEAK, STT_FUNC};
use rustc_hash::FxHashMap;
use zerocopy::little_endian::{I32, U32};
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::{FunctionUsage, INFO_REGISTERS, attributes};
use crate::format::elf::Elf;
use crate::format::fields::Fields;

#[derive(Default)]
pub struct Function<'a> {
    pub name: &'a [u8],
    pub is_local: bool,
    pub is_weak: bool,
    /// Those of its own code. `None` if it is only declared.
    pub registers: Option<u32>,
    /// The most registers that a kernel and all that it calls may use, by `-maxrregcount` or launch bounds.
    pub register_limit: Option<u32>,
    /// Symbol indices.
    pub callees: Vec<usize>,
    pub calls_indirectly: bool,
    pub is_address_taken: bool,
}

/// A row of `.nv.callgraph`. One without a function starts a list, and says which.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct CallRow {
    function: U32,
    value: I32,
}

const DIRECT_CALLS: i32 = -1;
const ADDRESSES_TAKEN: i32 = -2;
const INDIRECT_CALLERS: i32 = -3;

/// The functions by symbol index.
pub fn functions(data: &[u8]) -> Result<FxHashMap<usize, Function<'_>>> {
    let elf = Elf::parse(data)?;
    let limits = register_limits(&elf)?;
    let mut functions: FxHashMap<usize, Function> = FxHashMap::default();
    for (name, symbol) in elf.named_symbols()?.into_iter().filter(|(_, symbol)| symbol.kind == STT_FUNC) {
        let (is_local, is_weak) = (symbol.binding == STB_LOCAL, symbol.binding == STB_WEAK);
        let register_limit = limits.get(name).copied();
        functions.insert(
            symbol.index,
            Function { name, is_local, is_weak, register_limit, ..Function::default() },
        );
    }
    let all = attributes(elf.contents_named(".nv.info")?).context(".nv.info")?;
    for (_, value) in all.into_iter().filter(|&(name, _)| name == INFO_REGISTERS) {
        let usage: &FunctionUsage = Fields(value).record(0, "symbol index and amount")?;
        if let Some(function) = functions.get_mut(&(usage.symbol_index.get() as usize)) {
            function.registers = Some(usage.amount.get());
        }
    }

    let graph = elf.contents_named(".nv.callgraph")?;
    let mut list: i32 = 0;
    for row in
        Fields(graph).records::<CallRow>(0, (graph.len() / size_of::<CallRow>()) as u64, "call graph")?
    {
        match (functions.get_mut(&(row.function.get() as usize)), list) {
            _ if row.function == 0 => list = row.value.get(),
            (Some(function), DIRECT_CALLS) => function.callees.push(row.value.get() as usize),
            (Some(function), ADDRESSES_TAKEN) => function.is_address_taken = true,
            (Some(function), INDIRECT_CALLERS) => function.calls_indirectly = true,
            _ => {}
        }
    }
    Ok(functions)
}

fn register_limits<'a>(elf: &Elf<'a>) -> Result<FxHashMap<&'a [u8], u32>> {
    const REGISTER_LIMIT: u8 = 0x1B;
    let (mut name_of, mut read) = (elf.name_reader(), elf.reader());
    let mut limits: FxHashMap<&[u8], u32> = FxHashMap::default();
    for section in &elf.sections {
        let Some(kernel) = name_of(section)?.strip_prefix(b".nv.info.") else { continue };
        for attribute in attributes(read(section)?)? {
            // 255 stands for no limit.
            if let (REGISTER_LIMIT, &[limit @ ..=254, 0]) = attribute {
                limits.insert(kernel, limit.into());
            }
        }
    }
    Ok(limits)
}
