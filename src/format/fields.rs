//! Bounds-checked reads of records, tables and strings.
//!
//! Each format declares its records as `#[repr(C)]` structs of byte-order-aware fields. Its reader
//! borrows them from the input through [`Fields`], and its writer fills in the same structs.

use anyhow::{Result, anyhow, ensure};
use zerocopy::{FromBytes, Immutable, Unaligned};

/// Bytes whose every read is checked. An error names what was being read (`what`) and its offset.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn slice(self, offset: u64, size: u64, what: &str) -> Result<&'a [u8]> {
        let range = || Some(usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(size)?).ok()?);
        range().and_then(|range| self.0.get(range)).ok_or_else(|| {
            anyhow!("{what} ({size} bytes at offset {offset}) runs past the end ({} bytes)", self.0.len())
        })
    }

    pub fn record<T: FromBytes + Immutable + Unaligned>(self, offset: u64, what: &str) -> Result<&'a T> {
        Ok(&self.records(offset, 1, what)?[0])
    }

    pub fn records<T: FromBytes + Immutable + Unaligned>(
        self,
        offset: u64,
        count: u64,
        what: &str,
    ) -> Result<&'a [T]> {
        let table = self.slice(offset, count.saturating_mul(size_of::<T>() as u64), what)?;
        Ok(<[T]>::ref_from_bytes(table).expect("the slice holds a whole number of unaligned records"))
    }

    /// The NUL-terminated string at `offset`, without its NUL.
    #[inline]
    pub fn string(self, offset: u64, what: &str) -> Result<&'a [u8]> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.0.get(offset..));
        rest.and_then(|rest| Some(&rest[..memchr::memchr(0, rest)?]))
            .ok_or_else(|| anyhow!("{what} at offset {offset} runs past the end ({} bytes)", self.0.len()))
    }

    /// Checked before a header is read, so that short input of another format is not reported as truncated.
    pub fn expect_magic(self, expected: [u8; 4]) -> Result<()> {
        let magic = self.slice(0, 4, "magic number")?;
        ensure!(magic == expected, "magic number is {magic:02x?}, not {expected:02x?}");
        Ok(())
    }
}
