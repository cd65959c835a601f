//! Reads the target GPU and the kernels of a code object, AMD's ELF format for device code.

use anyhow::{Context, Result};
use object::elf::NoteType;
use rmpv::ValueRef;
use rustc_hash::FxHashMap;

use super::elf::Elf;
use super::kernel::Kernel;

pub const TRIPLE: &str = "amdgcn-amd-amdhsa";

/// `NT_AMDGPU_METADATA`, whose contents are MessagePack.
const METADATA_NOTE: NoteType = NoteType(32);
const MAX_METADATA_DEPTH: usize = 64;

#[rustfmt::skip]
const PROCESSORS: &[(u32, &str)] = &[
    (0x20, "600"), (0x21, "601"), (0x3A, "602"), (0x22, "700"), (0x23, "701"), (0x24, "702"), (0x25, "703"),
    (0x26, "704"), (0x3B, "705"), (0x28, "801"), (0x29, "802"), (0x2A, "803"), (0x3C, "805"), (0x2B, "810"),
    (0x2C, "900"), (0x2D, "902"), (0x2E, "904"), (0x2F, "906"), (0x30, "908"), (0x31, "909"), (0x3F, "90a"),
    (0x32, "90c"), (0x40, "940"), (0x4B, "941"), (0x4C, "942"), (0x4F, "950"),
    (0x33, "1010"), (0x34, "1011"), (0x35, "1012"), (0x42, "1013"), (0x36, "1030"), (0x37, "1031"),
    (0x38, "1032"), (0x39, "1033"), (0x3E, "1034"), (0x3D, "1035"), (0x45, "1036"),
    (0x41, "1100"), (0x46, "1101"), (0x47, "1102"), (0x44, "1103"), (0x43, "1150"), (0x4A, "1151"),
    (0x55, "1152"), (0x58, "1153"), (0x48, "1200"), (0x4E, "1201"), (0x49, "1250"), (0x5A, "1251"),
    (0x51, "9-generic"), (0x5F, "9-4-generic"), (0x52, "10-1-generic"), (0x53, "10-3-generic"),
    (0x54, "11-generic"), (0x59, "12-generic"),
];

/// The target ID, such as `gfx90a:sramecc+:xnack-`. An unknown processor is shown by its number.
pub fn target_id(data: &[u8]) -> Result<String> {
    let elf = Elf::parse(data)?;
    let flags = elf.flags.0;
    let mut id = match PROCESSORS.iter().find(|(number, _)| *number == flags & 0xFF) {
        Some((_, name)) => format!("gfx{name}"),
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
