//! Reads the target GPU and the kernels of a code object, AMD's ELF format for device code.

use anyhow::{Context, Result};
use object::elf::NoteType;
use rmpv::ValueRef;
use rustc_hash::FxHashMap;

use super::elf::Elf;
use super::kernel::Kernel;
use crate::target::amd;

pub const TRIPLE: &str = "amdgcn-amd-amdhsa";

/// `NT_AMDGPU_METADATA`, whose contents are MessagePack.
const METADATA_NOTE: NoteType = NoteType(32);
const MAX_METADATA_DEPTH: usize = 64;

/// The target ID, such as `gfx90a:sramecc+:xnack-`. An unknown processor is shown by its number.
pub fn target_id(data: &[u8]) -> Result<String> {
    let elf = Elf::parse(data)?;
    let flags = elf.flags.0;
    let mut id = match amd::name_of_number(flags & 0xFF) {
        Some(name) => name.to_owned(),
        None => format!("amdgpu-{:#x}", flags & 0xFF),
    };
    // From code object version 4 a feature has two bits: unsupported, any, off or on. Before that it
    // has one, which is set for "on".
    let (sramecc, xnack) = match elf.abi_version {
        0 | 1 => ((flags >> 9 & 1) * 3, (flags >> 8 & 1) * 3),
        _ => (flags >> 10 & 3, flags >> 8 & 3),
    };
    for (feature, setting) in [("sramecc", sramecc), ("xnack", xnack)] {
        if setting >= 2 {
            id += &format!(":{feature}{}", if setting == 3 { '+' } else { '-' });
        }
    }
    Ok(id)
}

pub fn kernels(data: &[u8]) -> Result<Vec<Kernel>> {
    let elf = Elf::parse(data)?;
    let sizes: FxHashMap<&[u8], u64> =
        elf.named_symbols()?.iter().map(|(name, symbol)| (*name, symbol.size)).collect();
    let mut kernels: Vec<Kernel> = Vec::new();
    // Partitioned LTO leaves one metadata note for each partition.
    for mut note in
        elf.notes()?.into_iter().filter(|note| note.owner == b"AMDGPU" && note.kind == METADATA_NOTE)
    {
        let metadata = rmpv::decode::read_value_ref_with_max_depth(&mut note.contents, MAX_METADATA_DEPTH)
            .context("damaged kernel metadata")?;
        let Some(ValueRef::Array(described)) = field(&metadata, "amdhsa.kernels") else { continue };
        for kernel in described {
            let Some(ValueRef::String(name)) = field(kernel, ".name") else { continue };
            let number = |key: &str| field(kernel, key)?.as_u64();
            kernels.push(Kernel {
                name: name.as_bytes().to_vec(),
                code_size: sizes.get(name.as_bytes()).copied(),
                registers: number(".vgpr_count"),
                scalar_registers: number(".sgpr_count"),
                shared: number(".group_segment_fixed_size"),
                stack: number(".private_segment_fixed_size"),
            });
        }
    }
    Ok(kernels)
}

fn field<'a>(map: &'a ValueRef<'a>, key: &str) -> Option<&'a ValueRef<'a>> {
    let ValueRef::Map(pairs) = map else { return None };
    let is_key = |name: &ValueRef| matches!(name, ValueRef::String(name) if name.as_str() == Some(key));
    pairs.iter().find(|(name, _)| is_key(name)).map(|(_, value)| value)
}
