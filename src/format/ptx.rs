//! PTX, NVIDIA's portable assembly, read only for its target and its kernels.

use super::kernel::Kernel;
use crate::target::Sm;

/// Words and braces with their offsets, leaving out comments, strings and other punctuation.
fn tokens(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$%.".contains(byte);
    let mut offset: usize = 0;
    std::iter::from_fn(move || {
        loop {
            let (start, rest) = (offset, &text[offset..]);
            let through = |skip: usize, end: &[u8]| {
                memchr::memmem::find(&rest[skip..], end).map_or(rest.len(), |at| skip + at + end.len())
            };
            let (length, is_token) = match rest {
                [] => return None,
                [b'/', b'/', ..] => (through(2, b"\n"), false),
                [b'/', b'*', ..] => (through(2, b"*/"), false),
                [b'"', ..] => (through(1, b"\""), false),
                [first, ..] if is_word(first) => (rest.iter().take_while(|byte| is_word(byte)).count(), true),
                [first, ..] => (1, matches!(first, b'{' | b'}' | b';')),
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

/// Registers and memory are assigned only when PTX is compiled, so sizes are all there is to tell.
pub fn kernels(text: &[u8]) -> Vec<Kernel> {
    let mut kernels: Vec<Kernel> = Vec::new();
    let mut tokens = tokens(text);
    // Much PTX holds only functions, and a search passes over those far faster than tokens do.
    let Some(last) = memchr::memmem::find_iter(text, b".entry").last() else { return kernels };
    while let Some((start, b".entry")) = tokens.find(|&(offset, token)| token == b".entry" || offset >= last)
    {
        let Some((_, name)) = tokens.next() else { break };
        if tokens.find(|(_, token)| matches!(token, [b'{' | b';'])).is_none_or(|(_, token)| token == b";") {
            continue;
        }
        let mut depth: usize = 1;
        let closing = tokens.find(|(_, token)| {
            depth = depth + usize::from(*token == b"{") - usize::from(*token == b"}");
            depth == 0
        });
        let end = closing.map_or(text.len(), |(offset, _)| offset + 1);
        kernels.push(Kernel {
            name: name.to_vec(),
            code_size: Some((end - start) as u64),
            ..Kernel::default()
        });
    }
    kernels
}

#[cfg(test)]
mod tests {
    use super::*;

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
