//! The tables of source files in DWARF's `.debug_line`, up to version 4. ptxas writes version 2.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::elf::Elf;

/// The path of each source file, for a little-endian ELF file.
pub fn source_files(object: &[u8]) -> Result<BTreeSet<Vec<u8>>> {
    let mut rest = Elf::parse(object)?.contents_named(".debug_line")?;
    let mut paths: BTreeSet<Vec<u8>> = BTreeSet::new();
    while let Some((&size, after)) = rest.split_first_chunk() {
        rest = after;
        let unit = rest.split_off(..u32::from_le_bytes(size) as usize);
        unit.and_then(|unit| read_unit(unit, &mut paths)).context("cannot read .debug_line")?;
    }
    Ok(paths)
}

fn read_unit(unit: &[u8], paths: &mut BTreeSet<Vec<u8>>) -> Option<()> {
    let opcode_base_offset = match unit {
        [2 | 3, 0, ..] => 10,
        [4, 0, ..] => 11,
        _ => return None,
    };
    // The opcode base is one more than the number of opcode lengths that follow it.
    let mut rest = unit.get(opcode_base_offset + usize::from(*unit.get(opcode_base_offset)?)..)?;
    let mut folders: Vec<&[u8]> = Vec::new();
    while let folder @ [_, ..] = take_string(&mut rest)? {
        folders.push(folder);
    }
    while let name @ [_, ..] = take_string(&mut rest)? {
        let (folder, _time, _size) =
            (take_number(&mut rest)?, take_number(&mut rest)?, take_number(&mut rest)?);
        paths.insert(match folder.checked_sub(1).filter(|_| !name.starts_with(b"/")) {
            Some(index) => [folders.get(index)?, &b"/"[..], name].concat(),
            None => name.to_vec(),
        });
    }
    Some(())
}

fn take_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (text, after) = rest.split_once_str("\0")?;
    *rest = after;
    Some(text)
}

/// An unsigned LEB128 number.
fn take_number(rest: &mut &[u8]) -> Option<usize> {
    let bytes = rest.split_off(..=rest.iter().position(|byte| byte & 0x80 == 0)?)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}
