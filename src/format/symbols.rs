//! Reads the global symbols of any linker input into one form.

use anyhow::{Context, Result, bail};
use object::elf::{STB_LOCAL, STB_WEAK, STT_FUNC};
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
        Format::Bitcode => Bitcode::parse(data)?.symbols(),
        format if format.is_elf() => read_elf(data).context("damaged ELF symbol table"),
        Format::Ptx => Ok(ptx::symbols(data)),
        format => bail!("cannot read the symbols of {format} data"),
    }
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
        let state = State::new(
            symbol.place == Place::Undefined,
            symbol.binding == STB_WEAK,
            symbol.place == Place::Common,
        );
        let is_comdat = state == State::WeakDefined && table.is_in_group(&symbol);
        symbols.push(Symbol { name, state, is_function: symbol.kind == STT_FUNC, is_comdat });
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
            let group = table.string(offset, "LTO group name")?;
            offset += group.len() as u64 + 1;
            let state = match table.record::<GccLtoSymbol>(offset, "LTO symbol")?.kind {
                0 => State::Defined,
                1 => State::WeakDefined,
                2 => State::Undefined,
                3 => State::WeakUndefined,
                4 => State::Common,
                kind => bail!("unknown kind {kind} of LTO symbol"),
            };
            offset += size_of::<GccLtoSymbol>() as u64;
            symbols.push(Symbol { name, state, is_function: false, is_comdat: !group.is_empty() });
        }
    }
    Ok(symbols)
}
