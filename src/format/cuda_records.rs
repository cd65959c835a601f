//! The records through which a linked CUDA program hands its fat binaries to the runtime.

use anyhow::Result;
use object::{Object, ObjectSection};

use super::fatbin;
use super::fields::Fields;

const SECTION: &str = ".nvFatBinSegment";
const RECORD_SIZE: usize = 24;
/// The record also lists the inputs of the device link, which the driver can link again.
const VERSION_WITH_INPUTS: u32 = 2;

/// The fat binaries that nvcc's device link made, by offset in the file.
pub fn device_linked_fatbins(data: &[u8]) -> Result<Vec<u64>> {
    let file = object::File::parse(data)?;
    let (Some(records), Some(fatbins)) =
        (file.section_by_name(SECTION), file.section_by_name(fatbin::SECTION))
    else {
        return Ok(Vec::new());
    };
    let start = fatbins.file_range().map_or(0, |(offset, _)| offset);
    let mut offsets: Vec<u64> = Vec::new();
    for (index, record) in records.data()?.chunks_exact(RECORD_SIZE).map(Fields).enumerate() {
        if record.u32(4, "version")? == VERSION_WITH_INPUTS {
            // The loader may fill in the pointer; then the file has it only as an addend.
            let pointer = records.address().wrapping_add((index * RECORD_SIZE + 8) as u64);
            let address =
                match file.dynamic_relocations().into_iter().flatten().find(|(at, _)| *at == pointer) {
                    Some((_, relocation)) if !relocation.has_implicit_addend() => relocation.addend() as u64,
                    _ => record.u64(8, "pointer")?,
                };
            offsets.push(address.wrapping_sub(fatbins.address()).wrapping_add(start));
        }
    }
    Ok(offsets)
}
