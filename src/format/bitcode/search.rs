//! Looks for text in bitcode without decoding the records, which would take far longer.

use memchr::memmem;

/// Whether the bitcode may lead a linker to other files: through `#pragma comment(lib, ...)`, or through
/// `.incbin` or `.include` in inline assembly. A yes can be wrong, though rarely.
pub fn may_name_files(bitcode: &[u8]) -> bool {
    // The name of a metadata node has 8 bits to a character.
    let node = b"llvm.dependent-libraries".map(u32::from);
    // Assembly has two chunks of 6 bits to a character. Each holds 5 of its bits, and whether more follow.
    let directive = b".inc".map(|byte| u32::from(byte & 31 | 32) | u32::from(byte >> 5) << 6);
    contains_fields(bitcode, &node, 8) || contains_fields(bitcode, &directive, 12)
}

/// The fields may start at any bit. Only the bytes that they fill completely are compared.
fn contains_fields(data: &[u8], fields: &[u32], width: u32) -> bool {
    let bits: Vec<u8> =
        fields.iter().flat_map(|field| (0..width).map(move |bit| (field >> bit & 1) as u8)).collect();
    (0..8).any(|skipped| {
        let (bytes, _) = bits[skipped..].as_chunks::<8>();
        let pack = |byte: &[u8; 8]| byte.iter().rev().fold(0, |packed, bit| packed << 1 | bit);
        memmem::find(data, &bytes.iter().map(pack).collect::<Vec<u8>>()).is_some()
    })
}
