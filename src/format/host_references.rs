//! nvcc's record, in a host object, of the kernels and variables that its host code names.

use anyhow::Result;
use bstr::ByteSlice;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolFlags};
use rustc_hash::FxHashSet;

use super::cubin;
use super::elf::Elf;

/// Mangled names in which `*` stands for any text.
pub fn patterns(object: &[u8]) -> Result<Vec<&[u8]>> {
    let elf = Elf::parse(object)?;
    let mut patterns: Vec<&[u8]> = Vec::new();
    let mut read = elf.reader();
    for section in elf.sections.iter().filter(|section| elf.name_starts_with(section, b".nvHR")) {
        patterns.extend(read(section)?.split(|&byte| byte == 0).filter(|pattern| !pattern.is_empty()));
    }
    Ok(patterns)
}

pub fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let rest = name.strip_prefix(parts.next().unwrap_or_default());
    let rest = rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once_str(part)?.1)));
    rest.is_some_and(|rest| rest.is_empty() || pattern.ends_with(b"*"))
}

/// What nvlink drops from a relocatable cubin unless the host names it: its kernels, and the
/// variables that none of its code uses.
pub fn droppable(cubin: &[u8]) -> Result<Vec<Vec<u8>>> {
    const VARIABLE_TYPE: u8 = 13;
    let file = object::File::parse(cubin)?;
    let code =
        file.sections().filter(|section| section.name_bytes().is_ok_and(|name| name.starts_with(b".text.")));
    let used: FxHashSet<RelocationTarget> =
        code.flat_map(|section| section.relocations()).map(|(_, relocation)| relocation.target()).collect();
    let mut names: Vec<Vec<u8>> = cubin::kernels(cubin)?.into_iter().map(|kernel| kernel.name).collect();
    for symbol in file.symbols().filter(|symbol| !symbol.is_undefined() && symbol.is_global()) {
        let is_variable = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type().0 == VARIABLE_TYPE);
        if is_variable && !used.contains(&RelocationTarget::Symbol(symbol.index())) {
            names.push(symbol.name_bytes()?.to_vec());
        }
    }
    Ok(names)
}
