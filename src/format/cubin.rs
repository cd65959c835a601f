//! What a cubin, NVIDIA's ELF, says about the GPU that it is for and about its kernels.

use anyhow::{Context, Result};
use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::elf::{Elf, Section};
use super::fields::Fields;
use super::kernel::Kernel;
use crate::target::{Sm, SmVariant};

pub const TRIPLE: &str = "nvptx64-nvidia-cuda";

const TOOL_NOTE: &str = ".note.nv.tkinfo";
const SYMBOL_IS_KERNEL: u8 = 0x10;
const COMPAT_IS_SPECIFIC: u8 = 0x09;
const INFO_STACK: u8 = 0x12;
const INFO_REGISTERS: u8 = 0x2F;
/// Recursion leaves the size of the stack open.
const UNKNOWN_STACK: u64 = u32::MAX as u64;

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
            compat: elf.contents_named(".nv.compat")?,
        })
    }
}

/// The CUDA driver supplies these symbols when it loads an image.
pub fn comes_from_driver(name: &[u8]) -> bool {
    matches!(name, b"vprintf" | b"malloc" | b"free" | b"__assertfail") || name.starts_with(b"__cuda_syscall_")
}

/// The architecture with its suffix, which each generation of tools records in another place.
pub fn arch(data: &[u8]) -> Result<Sm> {
    let (cubin, elf) = (Cubin::parse(data)?, Elf::parse(data)?);
    let specific_flag: u32 = if cubin.abi_version >= 8 { 0x8 } else { 0x800 };
    let is_specific = elf.flags.0 & specific_flag != 0
        || attributes(cubin.compat)
            .context(".nv.compat")?
            .iter()
            .any(|&(name, value)| name == COMPAT_IS_SPECIFIC && value[..] == [1, 0]);
    let options = elf.contents_named(TOOL_NOTE)?;
    let variant = match is_specific {
        true => SmVariant::Specific,
        false if options.contains_str(format!("-arch sm_{}f", cubin.sm)) => SmVariant::Family,
        false => SmVariant::Plain,
    };
    Ok(Sm { number: cubin.sm, variant })
}

pub fn kernels(data: &[u8]) -> Result<Vec<Kernel>> {
    let elf = Elf::parse(data)?;
    let mut figures: FxHashMap<(u8, usize), u64> = FxHashMap::default();
    for (name, value) in attributes(elf.contents_named(".nv.info")?).context(".nv.info")? {
        if name == INFO_STACK || name == INFO_REGISTERS {
            let (symbol, figure) = (Fields(value).u32(0, "symbol index")?, Fields(value).u32(4, "figure")?);
            figures.insert((name, symbol as usize), figure.into());
        }
    }
    let named = elf.named_sections()?;
    let by_function = |prefix: &[u8]| -> FxHashMap<&[u8], &Section> {
        named.iter().filter_map(|&(name, section)| Some((name.strip_prefix(prefix)?, section))).collect()
    };
    let (code, shared) = (by_function(b".text."), by_function(b".nv.shared."));

    let mut kernels: Vec<Kernel> = Vec::new();
    for (index, symbol) in elf.symbols()?.into_iter().enumerate() {
        if symbol.is_defined_function && symbol.other & SYMBOL_IS_KERNEL != 0 {
            let code = code.get(symbol.name);
            let figure = |name: u8| figures.get(&(name, index)).copied();
            kernels.push(Kernel {
                name: symbol.name.to_vec(),
                code_size: Some(code.map_or(symbol.size, |code| code.size)),
                registers: figure(INFO_REGISTERS).or(code.map(|code| (code.info >> 24).into())),
                scalar_registers: None,
                shared: Some(shared.get(symbol.name).map_or(0, |section| section.size)),
                stack: Some(figure(INFO_STACK).unwrap_or(0)).filter(|&size| size != UNKNOWN_STACK),
            });
        }
    }
    Ok(kernels)
}

/// Clang gives the files that it hands to ptxas and nvlink random names, as in `k-dd0d46.cubin`, and
/// those tools note their command lines in the image. Returns it with zeros for the random digits.
pub fn without_random_names(data: &[u8]) -> Result<Vec<u8>> {
    const DIGITS: usize = 6;
    let note = Elf::parse(data)?.contents_named(TOOL_NOTE)?;
    let mut image = data.to_vec();
    for end in note.find_iter(".cubin").chain(note.find_iter(".s ")) {
        if let Some([b'-', digits @ ..]) = note[..end].last_chunk::<{ DIGITS + 1 }>()
            && digits.iter().all(u8::is_ascii_hexdigit)
        {
            image[digits.as_ptr().addr() - data.as_ptr().addr()..][..DIGITS].fill(b'0');
        }
    }
    Ok(image)
}

/// Each record is a form, a name and 16 bits, which are the value or else its length.
fn attributes(section: &[u8]) -> Result<Vec<(u8, &[u8])>> {
    const FORM_WITH_LENGTH: u8 = 4;
    let mut found: Vec<(u8, &[u8])> = Vec::new();
    let mut offset: u64 = 0;
    while let [form, name, ..] = section[offset as usize..] {
        let (start, size) = match form {
            FORM_WITH_LENGTH => (offset + 4, Fields(section).u16(offset + 2, "attribute length")?),
            _ => (offset + 2, 2),
        };
        found.push((name, Fields(section).slice(start, size.into(), "attribute")?));
        offset = start + u64::from(size);
    }
    Ok(found)
}
