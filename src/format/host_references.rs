//! The `.nvHR*` sections, in which nvcc lists the kernels and device variables that an object's host
//! code refers to.

use std::collections::BTreeSet;

use anyhow::Result;
use bstr::ByteSlice;
use object::elf::{STB_LOCAL, SymbolType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cubin;
use super::elf::Elf;

/// The listed names. They are mangled, and `*` in them matches any text.
pub fn patterns(object: &[u8]) -> Result<Vec<&[u8]>> {
    let elf = Elf::parse(object)?;
    let mut patterns: Vec<&[u8]> = Vec::new();
    let mut read = elf.reader();
    for section in elf.sections.iter().filter(|section| elf.name_starts_with(section, b".nvHR")) {
        patterns.extend(read(section)?.split(|&byte| byte == 0).filter(|pattern| !pattern.is_empty()));
    }
    Ok(patterns)
}

/// Many patterns, indexed so that matching a name does not try them all.
#[derive(Default)]
pub struct PatternSet<'a> {
    /// By the text in front of the first `*`.
    by_prefix: FxHashMap<&'a [u8], FxHashSet<&'a [u8]>>,
    prefix_lengths: BTreeSet<usize>,
}

impl<'a> PatternSet<'a> {
    pub fn add(&mut self, pattern: &'a [u8]) {
        let prefix = &pattern[..pattern.find_byte(b'*').unwrap_or(pattern.len())];
        self.by_prefix.entry(prefix).or_default().insert(pattern);
        self.prefix_lengths.insert(prefix.len());
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let prefixes = self.prefix_lengths.range(..=name.len()).map(|&length| &name[..length]);
        prefixes
            .filter_map(|prefix| self.by_prefix.get(prefix))
            .flatten()
            .any(|pattern| matches(pattern, name))
    }
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let rest = name.strip_prefix(parts.next().unwrap_or_default());
    let rest = rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once_str(part)?.1)));
    rest.is_some_and(|rest| rest.is_empty() || pattern.ends_with(b"*"))
}

/// The symbols that nvlink drops from a relocatable cubin unless host code refers to them: its
/// kernels, and the variables that none of its device code uses.
pub fn droppable(cubin: &[u8]) -> Result<Vec<Vec<u8>>> {
    /// NVIDIA's symbol type for variables in relocatable cubins.
    const VARIABLE: SymbolType = SymbolType(13);
    let elf = Elf::parse(cubin)?;
    let mut used: FxHashSet<usize> = FxHashSet::default();
    elf.for_each_relocation(
        |section| elf.name_starts_with(section, b".text."),
        |_, relocation| {
            used.insert(relocation.symbol);
            Ok(())
        },
    )?;
    let mut names: Vec<Vec<u8>> = cubin::kernels(cubin)?.into_iter().map(|kernel| kernel.name).collect();
    let symbols = elf.symbol_table()?;
    for symbol in symbols.iter().filter(|symbol| symbol.is_defined() && symbol.binding != STB_LOCAL) {
        if symbol.kind == VARIABLE && !used.contains(&symbol.index) {
            names.push(symbols.name(&symbol)?.to_vec());
        }
    }
    Ok(names)
}
