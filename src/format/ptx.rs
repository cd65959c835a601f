//! PTX, NVIDIA's portable assembly, read only for its target, its symbols and its kernels.

use std::collections::BTreeMap;

use super::kernel::Kernel;
use super::linkage::{State, Symbol};
use crate::target::Sm;

/// The length of the comment or string that `text` starts with.
fn comment_or_string_length(text: &[u8]) -> Option<usize> {
    let (skip, end): (usize, &[u8]) = match text {
        [b'/', b'/', ..] => (2, b"\n"),
        [b'/', b'*', ..] => (2, b"*/"),
        [b'"', ..] => (1, b"\""),
        _ => return None,
    };
    Some(memchr::memmem::find(&text[skip..], end).map_or(text.len(), |at| skip + at + end.len()))
}

/// The length of the `{ ... }` block that `text` starts with. Nearly all PTX text is inside blocks, so
/// this skips ahead with `memchr` instead of reading tokens.
fn block_length(text: &[u8]) -> usize {
    let (mut offset, mut depth): (usize, usize) = (1, 1);
    while depth > 0 {
        let Some(skip) = memchr::memchr3(b'{', b'}', b'/', &text[offset..]) else { return text.len() };
        let rest = &text[offset + skip..];
        depth = depth + usize::from(rest[0] == b'{') - usize::from(rest[0] == b'}');
        offset += skip + comment_or_string_length(rest).unwrap_or(1);
    }
    offset
}

/// The top-level tokens, with their offsets: words, semicolons, and each whole block as one token.
fn tokens(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$%.".contains(byte);
    let mut offset: usize = 0;
    std::iter::from_fn(move || {
        loop {
            let (start, rest) = (offset, &text[offset..]);
            let (length, is_token) = match rest.first()? {
                b'{' => (block_length(rest), true),
                first if is_word(first) => (rest.iter().take_while(|byte| is_word(byte)).count(), true),
                first => (comment_or_string_length(rest).unwrap_or(1), *first == b';'),
            };
            offset += length;
            if is_token {
                return Some((start, &rest[..length]));
            }
        }
    })
}

pub fn target(text: &[u8]) -> Option<Sm> {
    let (_, arch) = tokens(text).skip_while(|(_, token)| *token != b".target").nth(1)?;
    Sm::parse(str::from_utf8(arch).ok()?)
}

/// The major and minor version of the language.
pub fn version(text: &[u8]) -> Option<(u16, u16)> {
    let (_, number) = tokens(text).skip_while(|(_, token)| *token != b".version").nth(1)?;
    let (major, minor) = str::from_utf8(number).ok()?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// The functions and variables that this module exports, and those that it declares `.extern`.
pub fn symbols(text: &[u8]) -> Vec<Symbol<'_>> {
    let mut symbols: Vec<Symbol> = Vec::new();
    let mut tokens = tokens(text).map(|(_, token)| token);
    while let Some(linkage) = tokens.next() {
        let state = match linkage {
            b".visible" => State::Defined,
            b".weak" => State::WeakDefined,
            b".common" => State::Common,
            b".extern" => State::Undefined,
            _ => continue,
        };
        // A function's result is declared in front of its name.
        let mut results: usize = 0;
        // Dynamic shared memory is declared `.extern`, but belongs to no module.
        let (mut is_shared, mut is_function) = (false, false);
        let name = tokens.find(|token| {
            is_shared |= *token == b".shared";
            is_function |= matches!(*token, b".func" | b".entry");
            results += usize::from(matches!(*token, b".param" | b".reg"));
            let is_name = !matches!(token[0], b'.' | b'0'..=b'9');
            is_name && std::mem::replace(&mut results, 0) == 0
        });
        symbols.extend(name.filter(|_| !is_shared).map(|name| Symbol {
            name,
            state,
            is_function,
            is_comdat: false,
        }));
    }
    symbols
}

/// Registers and memory are assigned only when PTX is compiled, so only the code size is known.
pub fn kernels(text: &[u8]) -> Vec<Kernel> {
    let mut kernels: Vec<Kernel> = Vec::new();
    let mut tokens = tokens(text);
    while let Some((start, _)) = tokens.find(|(_, token)| *token == b".entry")
        && let Some((_, name)) = tokens.next()
    {
        if let Some((offset, body @ [b'{', ..])) = tokens.find(|(_, token)| matches!(token[0], b'{' | b';')) {
            let code_size = Some((offset + body.len() - start) as u64);
            kernels.push(Kernel { name: name.to_vec(), code_size, ..Kernel::default() });
        }
    }
    kernels
}

/// A copy in which each of the given definitions, and its declarations, is strong or weak as stated.
pub fn rebind(text: &[u8], states: &BTreeMap<&[u8], State>) -> Vec<u8> {
    let directive = |state: State| if state == State::Defined { &b".visible"[..] } else { b".weak" };
    let mut copy: Vec<u8> = Vec::with_capacity(text.len());
    let mut copied: usize = 0;
    for symbol in symbols(text).iter().filter(|symbol| symbol.is_definition()) {
        let name_offset = symbol.name.as_ptr().addr() - text.as_ptr().addr();
        if let Some(&wanted) = states.get(symbol.name)
            && let Some(length) = memchr::memmem::rfind(&text[copied..name_offset], directive(symbol.state))
        {
            copy.extend([&text[copied..copied + length], directive(wanted)].concat());
            copied += length + directive(symbol.state).len();
        }
    }
    [&copy, &text[copied..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_found_past_results_and_attributes() {
        let text =
            b".extern .func (.param .b32 result[8]) f(.param .b32 x); .visible .global .align 4 .u32 v = 3;
                     .weak .func g() { ret; } .func hidden() { ret; }";
        let found: Vec<_> = symbols(text).iter().map(|symbol| (symbol.name, symbol.state)).collect();
        assert_eq!(
            found,
            [(&b"f"[..], State::Undefined), (b"v", State::Defined), (b"g", State::WeakDefined)]
        );
    }

    #[test]
    fn comments_strings_and_declarations_hold_no_kernels() {
        let body = ".entry real(.param .u64 p) { { ret; } /* } */ }";
        let text = format!(
            "// .target sm_50\n.version 8.0\n.target sm_90a, debug\n.file 1 \".entry a {{\"\n\
             .extern .entry declared();\n.visible {body}\n.func other() {{ ret; }}"
        );
        assert_eq!(target(text.as_bytes()), Sm::parse("sm_90a"));
        let expected =
            Kernel { name: b"real".into(), code_size: Some(body.len() as u64), ..Kernel::default() };
        assert_eq!(kernels(text.as_bytes()), [expected]);
    }
}
