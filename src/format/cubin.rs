//! What a cubin, NVIDIA's ELF, says about the GPU that it is for.

use anyhow::Result;

use super::elf::Elf;

pub struct Cubin<'a> {
    pub sm: u32,
    pub abi_version: u8,
    /// The attributes that a fat binary repeats in front of cubins for sm_100 and later.
    pub compat: &'a [u8],
}

impl<'a> Cubin<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Cubin<'a>> {
        let elf = Elf::parse(data)?;
        let sm_shift = if elf.abi_version >= 8 { 8 } else { 0 };
        Ok(Cubin {
            sm: (elf.flags.0 >> sm_shift) & 0xFF,
            abi_version: elf.abi_version,
            compat: elf.section_named(".nv.compat").map_or(Ok(&[][..]), |section| elf.contents(section))?,
        })
    }
}
