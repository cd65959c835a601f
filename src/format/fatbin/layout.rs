//! The records of a fat binary: a header, then entries back to back, each a header and a payload.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::format::magic;

pub const MAGIC: [u8; 4] = magic::FATBIN;
pub const ALIGNMENT: u64 = 8;
pub const VERSION: u16 = 1;
pub const ENTRY_VERSION: u16 = 0x0101;

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 4],
    pub version: U16,
    pub header_size: U16,
    pub entries_size: U64,
}

pub const HEADER_SIZE: u16 = size_of::<Header>() as u16;

impl Header {
    pub fn new(entries_size: u64) -> Header {
        Header {
            magic: MAGIC,
            version: VERSION.into(),
            header_size: HEADER_SIZE.into(),
            entries_size: entries_size.into(),
        }
    }
}

/// The fixed part of an entry's header. An identifier and options may follow. Offsets count from the
/// start of the entry, and are zero for a part that is absent.
#[derive(Default, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct EntryHeader {
    pub kind: U16,
    pub version: U16,
    /// With the identifier and options.
    pub header_size: U32,
    /// With padding.
    pub payload_size: U64,
    /// Without padding. Zero if the payload is not compressed.
    pub compressed_size: U32,
    pub options_offset: U32,
    /// The PTX version, or for a cubin 1 and its ELF ABI version.
    pub code_minor_version: U16,
    pub code_major_version: U16,
    pub sm: U32,
    pub identifier_offset: U32,
    pub identifier_size: U32,
    pub flags: U64,
    /// Zero unless the payload is scrambled.
    pub reserved: U64,
    /// Zero if the payload is not compressed.
    pub decompressed_size: U64,
}

pub const ENTRY_HEADER_SIZE: u32 = size_of::<EntryHeader>() as u32;

/// What `options_offset` points to.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct OptionsHeader {
    pub offset: U32,
    pub size: U32,
}

pub const FLAG_64_BIT: u64 = 0x1;
pub const FLAG_DEBUG: u64 = 0x2;
pub const FLAG_LINUX: u64 = 0x10;
pub const FLAG_LZ4: u64 = 0x2000;
pub const FLAG_ZSTD: u64 = 0x8000;
/// The payload is scrambled, or compressed by one of two methods that no public tool writes.
pub const FLAGS_OPAQUE: u64 = 0x1_5000;
/// The architecture has the suffix `a`.
pub const FLAG_SPECIFIC: u64 = 0x10_0000;
/// The architecture has the suffix `f`.
pub const FLAG_FAMILY: u64 = 0x20_0000;
/// The options hold the cubin's `.nv.compat` section.
pub const FLAG_COMPAT: u64 = 0x100_0000;

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u16);

impl Kind {
    pub const PTX: Kind = Kind(0x1);
    pub const CUBIN: Kind = Kind(0x2);
    pub const LTO_IR: Kind = Kind(0x8);
    pub const RELOCATABLE_PTX: Kind = Kind(0x40);
    pub const TILE_IR: Kind = Kind(0x80);

    pub fn is_ptx(self) -> bool {
        self == Kind::PTX || self == Kind::RELOCATABLE_PTX
    }
}
