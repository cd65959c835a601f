//! The records that a CUDA program passes to `__cudaRegisterFatBinary`. Each points to a fat binary.

use std::mem::offset_of;

use anyhow::Result;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::elf::Elf;
use super::fatbin;
use super::fields::Fields;

pub const SECTION: &str = ".nvFatBinSegment";
pub const MAGIC: u32 = 0x4662_43B1;
pub const VERSION_PLAIN: u32 = 1;
/// The record also lists the inputs of the device link, so that the driver can link them again.
pub const VERSION_WITH_INPUTS: u32 = 2;
/// The offset of a record's pointer to its fat binary.
pub const FATBIN_POINTER: u64 = offset_of!(Record, fatbin) as u64;

/// HIP's records have the same layout.
pub const HIP_SECTION: &str = ".hipFatBinSegment";
pub const HIP_MAGIC: u32 = 0x4849_5046;

#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct Record {
    magic: U32,
    version: U32,
    fatbin: U64,
    /// Null, or with [`VERSION_WITH_INPUTS`] the address of a null-terminated array of fat binaries.
    inputs: U64,
}

/// A record of either runtime in a linked file.
pub struct Wrapper {
    /// The address of its pointer to the container, and the bytes that the file has there.
    pub pointer: u64,
    stored: u64,
    /// It comes from nvcc's device link.
    pub has_inputs: bool,
}

pub fn wrappers(elf: &Elf) -> Result<Vec<Wrapper>> {
    let mut wrappers: Vec<Wrapper> = Vec::new();
    for (name, magic) in [(SECTION, MAGIC), (HIP_SECTION, HIP_MAGIC)] {
        let Some(section) = elf.section_named(name) else { continue };
        let contents = elf.contents(section)?;
        let mut offset: u64 = 0;
        while let Ok(record) = Fields(contents).record::<Record>(offset, name) {
            if record.magic != magic {
                // Padding, from a compiler that aligns its records further.
                offset += 8;
                continue;
            }
            wrappers.push(Wrapper {
                pointer: section.address.wrapping_add(offset + FATBIN_POINTER),
                stored: record.fatbin.get(),
                has_inputs: magic == MAGIC && record.version == VERSION_WITH_INPUTS,
            });
            offset += size_of::<Record>() as u64;
        }
    }
    Ok(wrappers)
}

/// The file offsets of the fat binaries that nvcc's device link made, in a linked file.
pub fn device_linked_fatbins(data: &[u8]) -> Result<Vec<u64>> {
    let elf = Elf::parse(data)?;
    let mut wrappers = wrappers(&elf)?;
    wrappers.retain(|wrapper| wrapper.has_inputs);
    // Most programs have no such record, and then their dynamic relocations need not be read.
    let (Some(first), Some(last)) = (wrappers.first(), wrappers.last()) else { return Ok(Vec::new()) };
    let pointers = elf.pointers_in(first.pointer..last.pointer.saturating_add(1))?;
    let file_offset = |wrapper: &Wrapper| {
        let (fatbins, address) =
            (elf.section_named(fatbin::SECTION)?, pointers.value(wrapper.pointer, wrapper.stored)?);
        Some(address.wrapping_sub(fatbins.address).wrapping_add(fatbins.offset))
    };
    Ok(wrappers.iter().filter_map(file_offset).collect())
}
