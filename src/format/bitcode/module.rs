//! Reads the parts of a module that offloading needs: its section names and embedded packages.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::globals::{ALIAS, FUNCTION, IFUNC, VARIABLE};
use super::stream::{Block, BlockInfo, Item, Subblock};
use crate::format::budget::Budget;
use crate::format::package;

pub(super) const CONSTANTS_BLOCK: u64 = 11;

const SECTION_NAME: u64 = 5;

const SET_TYPE: u64 = 1;
const STRING: u64 = 8;
const C_STRING: u64 = 9;

#[derive(Default)]
pub struct Module {
    pub section_names: Vec<Vec<u8>>,
    /// The contents of the variables in the package section.
    pub packages: Vec<Vec<u8>>,
}

impl Module {
    pub fn has_section(&self, name: &str) -> bool {
        self.section_names.iter().any(|known| known == name.as_bytes())
    }
}

pub(super) fn read(module: &Subblock) -> Result<Module> {
    read_section(module, package::SECTION)
}

/// Like [`read`], with the variables of another section as the packages.
pub(super) fn read_section(module: &Subblock, wanted: &str) -> Result<Module> {
    let mut info = BlockInfo::default();
    let mut block = module.enter(&info);
    let mut found = Module::default();
    let mut budget = Budget::for_pieces(module.body, "the section names");
    let mut package_section: Option<u64> = None;
    // Values are numbered in order, globals first and then constants. A variable refers to its
    // initializer by that number plus one.
    let mut next_value: u64 = 0;
    let mut initializers: BTreeSet<u64> = BTreeSet::new();
    while let Some(item) = block.next()? {
        match item {
            Item::Record(record) if record.code == SECTION_NAME => {
                let name = record.to_bytes();
                if name == wanted.as_bytes() {
                    package_section = Some(found.section_names.len() as u64 + 1);
                }
                budget.spend(&name)?;
                found.section_names.push(name);
            }
            Item::Record(record) if matches!(record.code, VARIABLE | FUNCTION | ALIAS | IFUNC) => {
                // Section names all come before the first global.
                let Some(package_section) = package_section else { break };
                if let (VARIABLE, &[_, _, _, _, initializer @ 1..=u64::MAX, _, _, section, ..]) =
                    (record.code, &record.operands[..])
                    && section == package_section
                {
                    initializers.insert(initializer - 1);
                }
                next_value += 1;
            }
            Item::Block(inner) if inner.is_block_info() => info = inner.read_block_info()?,
            Item::Block(inner) if inner.id == CONSTANTS_BLOCK => {
                read_constants(inner.enter(&info), next_value, &initializers, &mut found.packages)?;
                break;
            }
            _ => {}
        }
    }
    ensure!(found.packages.len() == initializers.len(), "embedded device code is not an array of bytes");
    Ok(found)
}

pub(super) fn has_debug_info(module: &Subblock) -> Result<bool> {
    const METADATA_BLOCK: u64 = 15;
    const COMPILE_UNIT: u64 = 20;
    const EMISSION_KIND: usize = 8;
    const FULL_OR_LINE_TABLES: [u64; 2] = [1, 2];
    let mut block = module.enter(&BlockInfo::default());
    while let Some(item) = block.next()? {
        if let Item::Block(inner) = item
            && inner.id == METADATA_BLOCK
        {
            let kind = inner.record(COMPILE_UNIT)?.and_then(|unit| unit.operands.get(EMISSION_KIND).copied());
            return Ok(kind.is_some_and(|kind| FULL_OR_LINE_TABLES.contains(&kind)));
        }
    }
    Ok(false)
}

fn read_constants(
    mut block: Block,
    mut value: u64,
    wanted: &BTreeSet<u64>,
    packages: &mut Vec<Vec<u8>>,
) -> Result<()> {
    while let Some(item) = block.next()? {
        let Item::Record(record) = item else { continue };
        if record.code == SET_TYPE {
            continue;
        }
        if wanted.contains(&value) && matches!(record.code, STRING | C_STRING) {
            let mut bytes = record.to_bytes();
            bytes.extend((record.code == C_STRING).then_some(0));
            packages.push(bytes);
        }
        value += 1;
    }
    Ok(())
}
