//! Checked reads and plain writes of little-endian fields.

use anyhow::{Result, anyhow};

/// Bytes whose every read is checked, with errors that name the field and its offset.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn slice(self, offset: u64, size: u64, what: &str) -> Result<&'a [u8]> {
        let range = || Some(usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(size)?).ok()?);
        range().and_then(|range| self.0.get(range)).ok_or_else(|| {
            anyhow!("{what} ({size} bytes at offset {offset}) runs past the end ({} bytes)", self.0.len())
        })
    }

    /// A table of `count` records of `size` bytes.
    pub fn records(
        self,
        offset: u64,
        count: u64,
        size: usize,
        what: &str,
    ) -> Result<impl Iterator<Item = Fields<'a>> + use<'a>> {
        let table = self.slice(offset, count.saturating_mul(size as u64), what)?;
        Ok(table.chunks_exact(size).map(Fields))
    }

    fn array<const N: usize>(self, offset: u64, what: &str) -> Result<[u8; N]> {
        Ok(self.slice(offset, N as u64, what)?.try_into()?)
    }

    pub fn u16(self, offset: u64, what: &str) -> Result<u16> {
        self.array(offset, what).map(u16::from_le_bytes)
    }

    pub fn u32(self, offset: u64, what: &str) -> Result<u32> {
        self.array(offset, what).map(u32::from_le_bytes)
    }

    pub fn u64(self, offset: u64, what: &str) -> Result<u64> {
        self.array(offset, what).map(u64::from_le_bytes)
    }

    /// The NUL-terminated string at `offset`, without its NUL.
    pub fn string(self, offset: u64, what: &str) -> Result<&'a [u8]> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.0.get(offset..));
        rest.and_then(|rest| Some(&rest[..memchr::memchr(0, rest)?]))
            .ok_or_else(|| anyhow!("{what} at offset {offset} runs past the end ({} bytes)", self.0.len()))
    }
}

/// Appends little-endian fields to a buffer.
pub trait Put {
    fn put_u16(&mut self, value: u16);
    fn put_u32(&mut self, value: u32);
    fn put_u64(&mut self, value: u64);
    fn pad_to(&mut self, alignment: usize);
}

impl Put for Vec<u8> {
    fn put_u16(&mut self, value: u16) {
        self.extend(value.to_le_bytes());
    }

    fn put_u32(&mut self, value: u32) {
        self.extend(value.to_le_bytes());
    }

    fn put_u64(&mut self, value: u64) {
        self.extend(value.to_le_bytes());
    }

    fn pad_to(&mut self, alignment: usize) {
        self.resize(self.len().next_multiple_of(alignment), 0);
    }
}
