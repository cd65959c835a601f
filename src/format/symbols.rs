//! The global symbols of anything that a linker takes, in one form.

use anyhow::{Context, Result, bail};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, Sym};
use object::{Endianness, FileKind};

use super::Format;
use super::bitcode::Bitcode;
use super::budget::Budget;
use super::elf::Elf;
use super::fields::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Defined,
    WeakDefined,
    Common,
    Undefined,
    WeakUndefined,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub state: State,
}

impl Symbol<'_> {
    pub fn is_definition(&self) -> bool {
        matches!(self.state, State::Defined | State::WeakDefined | State::Common)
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

/// Reads ELF objects, shared libraries, cubins, PTX, LLVM bitcode and GCC's LTO objects.
pub fn read(data: &[u8]) -> Result<Vec<Symbol<'_>>> {
    match Format::of(data) {
        Format::Bitcode => {
            let symbols = Bitcode::parse(data)?.symbols()?;
            let linkable = symbols.iter().filter(|symbol| symbol.is_linkable());
            Ok(linkable
                .map(|symbol| Symbol {
                    name: symbol.name,
                    state: state(symbol.is_undefined(), symbol.is_weak(), symbol.is_common()),
                })
                .collect())
        }
        format if format.is_elf() => match FileKind::parse(data) {
            Ok(FileKind::Elf32) => read_elf::<FileHeader32<Endianness>>(data),
            _ => read_elf::<FileHeader64<Endianness>>(data),
        }
        .context("damaged ELF symbol table"),
        Format::Ptx => Ok(super::ptx::symbols(data)),
        format => bail!("cannot read the symbols of {format} data"),
    }
}

fn read_elf<Header: FileHeader<Endian = Endianness>>(data: &[u8]) -> Result<Vec<Symbol<'_>>> {
    let header = Header::parse(data)?;
    let endian = header.endian()?;
    // Our own reader says better what is wrong with a section table.
    let sections =
        header.sections(endian, data).map_err(|error| Elf::parse(data).err().unwrap_or(error.into()))?;
    let is_shared = header.e_type(endian) == elf::ET_DYN;
    let table = sections.symbols(endian, data, if is_shared { elf::SHT_DYNSYM } else { elf::SHT_SYMTAB })?;
    let versions = if is_shared { sections.gnu_versym(endian, data)? } else { None };

    let mut budget = Budget::for_text(data, "the symbol names");
    let mut symbols = Vec::with_capacity(table.len());
    for (index, symbol) in table.enumerate().filter(|(_, symbol)| !symbol.is_local()) {
        // An old version of a library's symbol satisfies no new reference.
        let version = versions.and_then(|(versions, _)| versions.get(index.0));
        if version.is_some_and(|version| version.0.get(endian).is_hidden()) {
            continue;
        }
        let place = || format!("symbol {}: name at offset {}", index.0, symbol.st_name(endian));
        let mut name = budget.spend(table.symbol_name(endian, symbol).with_context(place)?)?;
        if let Some(at) = memchr::memchr(b'@', name)
            && name[at..].starts_with(b"@@")
        {
            name = &name[..at];
        }
        let state = state(symbol.is_undefined(endian), symbol.is_weak(), symbol.is_common(endian));
        symbols.push(Symbol { name, state });
    }

    if symbols.iter().any(|symbol| symbol.name == b"__gnu_lto_slim") {
        symbols.clear();
        let elf = Elf::parse(data)?;
        let mut read = elf.reader();
        for section in
            elf.sections.iter().filter(|section| elf.name_starts_with(section, b".gnu.lto_.symtab"))
        {
            read_gcc_lto(read(section)?, &mut symbols)?;
        }
    }
    Ok(symbols)
}

/// Each row is a name, a group name, a kind, a visibility, a size and a slot.
fn read_gcc_lto<'a>(table: &'a [u8], symbols: &mut Vec<Symbol<'a>>) -> Result<()> {
    const FIXED_PART: u64 = 14;
    let mut offset: u64 = 0;
    while offset < table.len() as u64 {
        let name = Fields(table).string(offset, "LTO symbol name")?;
        offset += name.len() as u64 + 1;
        offset += Fields(table).string(offset, "LTO group name")?.len() as u64 + 1;
        let state = match Fields(table).slice(offset, FIXED_PART, "LTO symbol")?[0] {
            0 => State::Defined,
            1 => State::WeakDefined,
            2 => State::Undefined,
            3 => State::WeakUndefined,
            4 => State::Common,
            kind => bail!("unknown kind {kind} of LTO symbol"),
        };
        offset += FIXED_PART;
        symbols.push(Symbol { name, state });
    }
    Ok(())
}
