//! The magic numbers by which `Format::of` tells containers apart.

pub const PACKAGE: [u8; 4] = [0x10, 0xFF, 0x10, 0xAD];
pub const ARCHIVE: &[u8] = b"!<arch>\n";
pub const THIN_ARCHIVE: &[u8] = b"!<thin>\n";
pub const BITCODE: [u8; 4] = *b"BC\xC0\xDE";
/// Apple targets put a wrapper header in front of bitcode.
pub const BITCODE_WRAPPER: [u8; 4] = 0x0B17_C0DE_u32.to_le_bytes();
pub const FATBIN: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
pub const SPIRV: [u8; 4] = 0x0723_0203_u32.to_le_bytes();
