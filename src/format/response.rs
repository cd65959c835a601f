//! Response files: command-line arguments in a file, quoted as GNU tools and clang quote them.

use anyhow::{Result, bail};

/// Editors on Windows start UTF-8 text with this.
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub const GNU_QUOTES: &[u8] = b"\"'";
pub const NVCC_QUOTES: &[u8] = b"\"";

pub fn split(text: &[u8], quotes: &[u8]) -> Result<impl Iterator<Item = Vec<u8>>> {
    if let Some(offset) = memchr::memchr(0, text) {
        bail!("it holds NUL bytes, from offset {offset} on; if it is UTF-16, save it as UTF-8");
    }
    let mut bytes = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).iter().copied();
    Ok(std::iter::from_fn(move || {
        let mut word: Option<Vec<u8>> = None;
        let mut quote: Option<u8> = None;
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => word.get_or_insert_default().extend(bytes.next()),
                _ if quote == Some(byte) => quote = None,
                _ if quote.is_some() => word.get_or_insert_default().push(byte),
                _ if quotes.contains(&byte) => {
                    quote = Some(byte);
                    word.get_or_insert_default();
                }
                _ if byte.is_ascii_whitespace() && word.is_some() => break,
                _ if byte.is_ascii_whitespace() => {}
                _ => word.get_or_insert_default().push(byte),
            }
        }
        word
    }))
}

pub fn join<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        for &byte in word {
            text.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            text.push(byte);
        }
        text.extend(b"\"\n");
    }
    text
}
