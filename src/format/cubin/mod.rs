//! Reads the target GPU and the kernels of a cubin, NVIDIA's ELF format for device code.

mod calls;
mod definitions;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use object::elf::STT_FUNC;
use rustc_hash::FxHashMap;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::elf::{Elf, Section};
use super::fields::Fields;
use super::kernel::Kernel;
use crate::target::{CudaVersion, Sm, SmVariant};
pub use calls::{Function, functions};
pub use definitions::{Definition, definitions, rebind};

pub const TRIPLE: &str = "nvptx64-nvidia-cuda";

const TOOL_NOTE: &str = ".note.nv.tkinfo";
/// A flag in `st_other`.
const SYMBOL_IS_KERNEL: u8 = 0x10;
const COMPAT_IS_SPECIFIC: u8 = 0x09;
const INFO_STACK: u8 = 0x12;
const INFO_REGISTERS: u8 = 0x2F;
/// The stack size recorded for a kernel whose recursion makes it unknown.
const UNKNOWN_STACK: u64 = u32::MAX as u64;

/// The start of each record in `.nv.info` and `.nv.compat`.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct AttributeHeader {
    form: u8,
    name: u8,
    /// With [`FORM_WITH_LENGTH`], the length of the value that follows. Otherwise the value itself.
    value: U16,
}

const FORM_WITH_LENGTH: u8 = 4;

/// The value of an [`INFO_STACK`] or [`INFO_REGISTERS`] attribute.
#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct FunctionUsage {
    symbol_index: U32,
    amount: U32,
}

pub struct Cubin<'a> {
    pub sm: u32,
    pub abi_version: u8,
    /// The `.nv.compat` section, which a fat binary copies into the entry header from sm_100 on.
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

/// The major and minor version of the CUDA toolkit that wrote the cubin, if the cubin says.
pub fn toolkit_version(data: &[u8]) -> Option<CudaVersion> {
    const E_VERSION: u64 = 20;
    let elf = Elf::parse(data).ok()?;
    if elf.abi_version >= 8 {
        return CudaVersion::of_banner(elf.contents_named(TOOL_NOTE).ok()?);
    }
    // The field holds 129 for CUDA 12.9.
    let number = Fields(data).record::<U32>(E_VERSION, "version").ok()?.get();
    (number >= 10).then_some(CudaVersion { major: number / 10, minor: number % 10 })
}

/// The CUDA driver supplies these symbols when it loads an image.
pub fn comes_from_driver(name: &[u8]) -> bool {
    matches!(name, b"vprintf" | b"malloc" | b"free" | b"__assertfail") || name.starts_with(b"__cuda_syscall_")
}

/// The architecture with its `a` or `f` suffix. Where the suffix is recorded depends on the CUDA release.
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
    let mut amounts: FxHashMap<(u8, usize), u64> = FxHashMap::default();
    for (name, value) in attributes(elf.contents_named(".nv.info")?).context(".nv.info")? {
        if name == INFO_STACK || name == INFO_REGISTERS {
            let usage: &FunctionUsage = Fields(value).record(0, "symbol index and amount")?;
            amounts.insert((name, usage.symbol_index.get() as usize), usage.amount.get().into());
        }
    }
    let mut name_of = elf.name_reader();
    let named: Vec<(&[u8], &Section)> =
        elf.sections.iter().map(|section| Ok((name_of(section)?, section))).collect::<Result<_>>()?;
    let by_function = |prefix: &[u8]| -> FxHashMap<&[u8], &Section> {
        named.iter().filter_map(|&(name, section)| Some((name.strip_prefix(prefix)?, section))).collect()
    };
    let (code, shared) = (by_function(b".text."), by_function(b".nv.shared."));

    let mut kernels: Vec<Kernel> = Vec::new();
    for (name, symbol) in elf.named_symbols()? {
        if symbol.kind == STT_FUNC && symbol.is_defined() && symbol.other.0 & SYMBOL_IS_KERNEL != 0 {
            let code = code.get(name);
            let amount = |attribute: u8| amounts.get(&(attribute, symbol.index)).copied();
            kernels.push(Kernel {
                name: name.to_vec(),
                code_size: Some(code.map_or(symbol.size, |code| code.size)),
                registers: amount(INFO_REGISTERS).or(code.map(|code| (code.info >> 24).into())),
                scalar_registers: None,
                shared: Some(shared.get(name).map_or(0, |section| section.size)),
                stack: Some(amount(INFO_STACK).unwrap_or(0)).filter(|&size| size != UNKNOWN_STACK),
            });
        }
    }
    Ok(kernels)
}

/// Clang gives the files that it hands to ptxas and nvlink random names, as in `k-dd0d46.cubin`, and
/// those tools record their command lines in the cubin. Returns a copy of the cubin with the random
/// digits replaced by zeros, so that builds are reproducible.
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

/// The name and value of each attribute in `.nv.info` or `.nv.compat`.
fn attributes(section: &[u8]) -> Result<Vec<(u8, &[u8])>> {
    let mut found: Vec<(u8, &[u8])> = Vec::new();
    let mut offset: u64 = 0;
    while offset + 1 < section.len() as u64 {
        let header: &AttributeHeader = Fields(section).record(offset, "attribute")?;
        offset += size_of::<AttributeHeader>() as u64;
        let mut value = header.value.as_bytes();
        if header.form == FORM_WITH_LENGTH {
            value = Fields(section).slice(offset, header.value.get().into(), "attribute")?;
            offset += value.len() as u64;
        }
        found.push((header.name, value));
    }
    Ok(found)
}
