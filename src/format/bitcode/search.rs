//! Finds and replaces text in bitcode without decoding the records, which would take far longer.

use memchr::memmem;

use super::stream::CHAR6;

/// The ways in which a record stores a character.
#[derive(Clone, Copy)]
enum Encoding {
    Fixed(u32),
    Char6,
    /// Without an abbreviation: two chunks, each with 5 bits of the character and whether more follow.
    Chunks,
}

impl Encoding {
    /// One byte for each bit. `None` if the text has no such form.
    fn bits(self, text: &[u8]) -> Option<Vec<u8>> {
        let mut bits: Vec<u8> = Vec::new();
        for &byte in text {
            let (value, width) = match self {
                Encoding::Fixed(width) => (u32::from(byte), width),
                Encoding::Char6 => (CHAR6.iter().position(|&known| known == byte)? as u32, 6),
                Encoding::Chunks => (u32::from(byte & 31 | 32) | u32::from(byte >> 5) << 6, 12),
            };
            bits.extend((0..width).map(|bit| (value >> bit & 1) as u8));
        }
        Some(bits)
    }

    /// The bits of `data` at which `text` starts.
    fn find(self, data: &[u8], text: &[u8]) -> Vec<usize> {
        let Some(bits) = self.bits(text) else { return Vec::new() };
        let bit_at = |position: usize| data.get(position / 8).map(|byte| byte >> (position % 8) & 1);
        let mut starts: Vec<usize> = Vec::new();
        // Search for the bytes that the text fills completely, and then compare the rest.
        for skipped in 0..8 {
            let pack = |byte: &[u8; 8]| byte.iter().rev().fold(0, |packed, bit| packed << 1 | bit);
            let whole: Vec<u8> = bits[skipped..].as_chunks::<8>().0.iter().map(pack).collect();
            let found = memmem::find_iter(data, &whole).filter_map(|at| (8 * at).checked_sub(skipped));
            starts.extend(
                found.filter(|&start| (start..).zip(&bits).all(|(at, &bit)| bit_at(at) == Some(bit))),
            );
        }
        starts
    }
}

/// Whether the bitcode may lead a linker to other files: through `#pragma comment(lib, ...)`, or through
/// `.incbin` or `.include` in inline assembly. A yes can be wrong, though rarely.
pub fn may_name_files(bitcode: &[u8]) -> bool {
    !Encoding::Fixed(8).find(bitcode, b"llvm.dependent-libraries").is_empty()
        || !Encoding::Chunks.find(bitcode, b".inc").is_empty()
}

/// Replaces an identifier by another of the same length, wherever it is: as plain bytes, or in any bitcode
/// within `data`. It must be too long to occur by chance.
pub fn replace_identifier(data: &mut [u8], old: &[u8], new: &[u8]) {
    for encoding in [Encoding::Fixed(8), Encoding::Fixed(7), Encoding::Char6, Encoding::Chunks] {
        let Some(bits) = encoding.bits(new) else { continue };
        for start in encoding.find(data, old) {
            for (at, bit) in (start..).zip(&bits) {
                data[at / 8] = data[at / 8] & !(1 << (at % 8)) | bit << (at % 8);
            }
        }
    }
}
