//! The `.ltoir` files of `nvcc -ltoir`: NVIDIA's input to link-time optimisation. The code is scrambled, so
//! only the header is read.

use anyhow::{Context, Result};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::fields::Fields;
use crate::target::{Sm, SmVariant};

const MAGIC: [u8; 4] = 0x7F4E_43ED_u32.to_le_bytes();

#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    /// Four pairs of a major and a minor number.
    versions: [u8; 8],
    options_start: U16,
    level: U16,
    options_end: U32,
    code_start: U32,
}

#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct CompileOption {
    tag: U16,
    value: U16,
}

/// Its value is 800 for `sm_80`.
const TAG_ARCH: u16 = 0x01;
/// Its value is 1 if the architecture has the suffix `a`. Nothing records the suffix `f`.
const TAG_SPECIFIC: u16 = 0x20;

pub fn starts(data: &[u8]) -> bool {
    data.starts_with(&MAGIC)
}

pub fn target(data: &[u8]) -> Result<Sm> {
    let header: &Header = Fields(data).record(0, "LTO IR header")?;
    Fields(data).slice(0, header.code_start.get().into(), "LTO IR header")?;
    let (start, end) = (u64::from(header.options_start.get()), u64::from(header.options_end.get()));
    let count = end.saturating_sub(start) / size_of::<CompileOption>() as u64;
    let options: &[CompileOption] = Fields(data).records(start, count, "LTO IR options")?;
    let value = |tag: u16| options.iter().find(|option| option.tag == tag).map(|option| option.value.get());
    Ok(Sm {
        number: u32::from(value(TAG_ARCH).context("the LTO IR names no target")?) / 10,
        variant: if value(TAG_SPECIFIC) == Some(1) { SmVariant::Specific } else { SmVariant::Plain },
    })
}
