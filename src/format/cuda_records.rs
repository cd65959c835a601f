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

#[derive(FromBytes, Immutable, Unaligned)]
#[repr(C)]
struct Record {
    magic: U32,
    version: U32,
    fatbin: U64,
    /// Null, or with [`VERSION_WITH_INPUTS`] the address of a null-terminated array of fat binaries.
    inputs: U64,
}

/// The file offsets of the fat binaries that nvcc's device link made, in a linked file.
pub fn device_linked_fatbins(data: &[u8]) -> Result<Vec<u64>> {
    const RECORD_SIZE: u64 = size_of::<Record>() as u64;
    let elf = Elf::parse(data)?;
    let (Some(section), Some(fatbins)) = (elf.section_named(SECTION), elf.section_named(fatbin::SECTION))
    else {
        return Ok(Vec::new());
    };
    let contents = elf.contents(section)?;
    let records: &[Record] = Fields(contents).records(0, contents.len() as u64 / RECORD_SIZE, SECTION)?;
    let has_inputs = |record: &Record| record.version == VERSION_WITH_INPUTS;
    // Most programs have no such record, and then their dynamic relocations need not be read.
    if !records.iter().any(has_inputs) {
        return Ok(Vec::new());
    }
    let pointers = elf.pointers_in(section.addresses())?;
    let file_offset = |(index, record): (u64, &Record)| {
        let pointer = section.address.wrapping_add(index * RECORD_SIZE + FATBIN_POINTER);
        let address = pointers.value(pointer, record.fatbin.get())?;
        Some(address.wrapping_sub(fatbins.address).wrapping_add(fatbins.offset))
    };
    Ok((0..).zip(records).filter(|(_, record)| has_inputs(record)).filter_map(file_offset).collect())
}
