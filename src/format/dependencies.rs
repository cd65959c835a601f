//! The libraries that a shared library needs, from its dynamic section.

use anyhow::Result;
use object::Endianness;
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, FileHeader64};
use object::read::elf::{Dyn, FileHeader};

#[derive(Default)]
pub struct Dependencies<'a> {
    pub libraries: Vec<&'a [u8]>,
    /// Where to look for them, as folders with colons between.
    pub run_path: &'a [u8],
}

pub fn read(data: &[u8]) -> Result<Dependencies<'_>> {
    let header = FileHeader64::<Endianness>::parse(data)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, data)?;
    let mut found = Dependencies::default();
    let Some((entries, strings)) = sections.dynamic(endian, data)? else { return Ok(found) };
    let strings = sections.strings(endian, data, strings)?;
    for entry in entries {
        match entry.d_tag(endian) {
            DT_NEEDED => found.libraries.push(entry.string(endian, strings)?),
            DT_RUNPATH => found.run_path = entry.string(endian, strings)?,
            DT_RPATH if found.run_path.is_empty() => found.run_path = entry.string(endian, strings)?,
            _ => {}
        }
    }
    Ok(found)
}
