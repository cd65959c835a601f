//! Reads the global symbols of any linker input into one form.

use anyhow::{Context, Result, bail};
use object::elf::{STB_LOCAL, STB_WEAK};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::bitcode::Bitcode;
use super::budget::Budget;
use super::elf::{Elf, Place, SymbolTable};
use super::fields::Fields;
pub use super::linkage::{State, Symbol};
use super::{Format, ptx};

/// Reads ELF objects, shared libraries, cubins, PTX, LLVM bitcode and GCC's LTO objects.
pub fn read(data: &[u8]) -> Result<Vec<Symbol<'_>>> {
    match Format::of(data) {
        Format::Bitcode => read_bitcode(data),
        format if format.is_elf() => read_elf(data).context("damaged ELF symbol table"),
        Format::Ptx => Ok(ptx::symbols(data)),
        format => bail!("cannot read the symbols of {format} data"),
    }
}

fn state(undefined: bool, weak: bool, common: bool) -> State {
    match (undefined, weak) {
        _ if common => State::Common,
        (true, true) => State::WeakUndefined,
        (true, false) => State::Undefined,
        (false, true) => State::WeakDefined,
        (false, false) => State::Defined,
    }
}

fn read_bitcode(data: &[u8]) -> Result<Vec<Symbol<'_>>> {
    let symbols = Bitcode::parse(data)?.symbols()?;
    let linkable = symbols.iter().filter(|symbol| symbol.is_linkable());
    Ok(linkable
        .map(|symbol| Symbol {
            name: symbol.name,
            state: state(symbol.is_undefined(), symbol.is_weak(), symbol.is_common()),
        })
        .collect())
}

fn read_elf(data: &[u8]) -> Result<Vec<Symbol<'_>>> {
    let table = SymbolTable::for_linking(data)?;
    let mut budget = Budget::for_text(data, "the symbol names");
    let mut symbols = Vec::with_capacity(table.len());
    for symbol in table.iter() {
        // A hidden version (`name@VERSION`) exists for programs that are already linked. The linker
        // never resolves a new reference to it.
        if symbol.binding == STB_LOCAL || table.has_hidden_version(&symbol) {
            continue;
        }
        let name = table.name_for_resolution(&symbol, &mut budget)?;
        // GCC's slim LTO objects keep their symbols in a table of their own, and have this marker here.
        if name == b"__gnu_lto_slim" {
            return read_gcc_lto(&Elf::parse(data)?);
        }
        let state = state(
            symbol.place == Place::Undefined,
            symbol.binding == STB_WEAK,
            symbol.place == Place::Common,
        );
        symbols.push(Symbol { name, state });
    }
    Ok(symbols)
}

/// In GCC's LTO symbol table, this follows each symbol's name and the name of its COMDAT group.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct GccLtoSymbol {
    kind: u8,
    visibility: u8,
    size: U64,
    slot: U32,
}

fn read_gcc_lto<'a>(elf: &Elf<'a>) -> Result<Vec<Symbol<'a>>> {
    let mut symbols: Vec<Symbol> = Vec::new();
    let mut read = elf.reader();
    for section in elf.sections.iter().filter(|section| elf.name_starts_with(section, b".gnu.lto_.symtab")) {
        let table = Fields(read(section)?);
        let mut offset: u64 = 0;
        while offset < table.0.len() as u64 {
            let name = table.string(offset, "LTO symbol name")?;
            offset += name.len() as u64 + 1;
            offset += table.string(offset, "LTO group name")?.len() as u64 + 1;
            let state = match table.record::<GccLtoSymbol>(offset, "LTO symbol")?.kind {
                0 => State::Defined,
                1 => State::WeakDefined,
                2 => State::Undefined,
                3 => State::WeakUndefined,
                4 => State::Common,
                kind => bail!("unknown kind {kind} of LTO symbol"),
            };
            offset += size_of::<GccLtoSymbol>() as u64;
            symbols.push(Symbol { name, state });
        }
    }
    Ok(symbols)
}
