//! One member header at a time, for a reader that does not hold the whole archive.

use std::ops::Range;

use bstr::ByteSlice;
use object::archive::Header;
use object::pod;

pub const SIZE: usize = size_of::<Header>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A symbol index in GNU's format. BSD's counts as a member.
    Index,
    LongNames,
    Member,
}

/// Parses the header that `bytes` start with, which is at `offset` in its archive. Also returns where the
/// contents lie.
pub fn parse(bytes: &[u8], offset: u64) -> Option<(Role, Range<u64>)> {
    let (header, _) = pod::from_bytes::<Header>(bytes).ok()?;
    let role = match header.name.trim_ascii_end() {
        b"/" | b"/SYM64/" => Role::Index,
        b"//" => Role::LongNames,
        _ => Role::Member,
    };
    let size: u64 = header.size.trim_ascii().to_str().ok()?.parse().ok()?;
    let start = offset + SIZE as u64;
    Some((role, start..start + size))
}
