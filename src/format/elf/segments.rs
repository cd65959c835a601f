//! Loadable segments, for reading a linked file by address.

use anyhow::{Context, Result};
use object::Endianness;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use super::file::Elf;
use crate::format::fields::Fields;

/// The address and the file contents of each `PT_LOAD` segment.
pub struct Segments<'a>(Vec<(u64, &'a [u8])>);

impl<'a> Segments<'a> {
    fn read<Header: FileHeader<Endian = Endianness>>(data: &'a [u8]) -> Result<Segments<'a>> {
        let header = Header::parse(data)?;
        let endian = header.endian()?;
        let rows = header
            .program_headers(endian, data)
            .with_context(|| format!("program headers at offset {}", header.e_phoff(endian).into()))?;
        let segments = rows.iter().filter(|row| row.p_type(endian) == elf::PT_LOAD).map(|row| {
            let (offset, size) = row.file_range(endian);
            // An empty segment's offset is meaningless, and may be past the end of the file.
            let contents = if size == 0 { &[] } else { Fields(data).slice(offset, size, "segment")? };
            Ok((row.p_vaddr(endian).into(), contents))
        });
        segments.collect::<Result<_>>().map(Segments)
    }

    /// The bytes from `address` to the end of its segment. `None` if the file stores nothing for it.
    pub fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        self.0.iter().find_map(|&(start, contents)| {
            let offset = usize::try_from(address.checked_sub(start)?).ok()?;
            contents.get(offset..).filter(|rest| !rest.is_empty())
        })
    }
}

impl<'a> Elf<'a> {
    pub fn segments(&self) -> Result<Segments<'a>> {
        if self.headers.encoding.is_64 {
            Segments::read::<FileHeader64<_>>(self.data())
        } else {
            Segments::read::<FileHeader32<_>>(self.data())
        }
    }
}
