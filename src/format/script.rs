//! Linker scripts, read only for the commands that bring files or symbols into a link.

use bstr::ByteSlice;

use super::response::BYTE_ORDER_MARK;

#[derive(Debug, PartialEq, Eq)]
pub enum Command<'a> {
    /// A path, or `-lNAME`.
    Input {
        name: &'a [u8],
        as_needed: bool,
    },
    StartGroup,
    EndGroup,
    SearchDir(&'a [u8]),
    Include(&'a [u8]),
    Output(&'a [u8]),
    Undefined(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token<'a> {
    Word(&'a [u8]),
    Mark(u8),
}

fn next_token<'a>(text: &mut &'a [u8]) -> Option<Token<'a>> {
    let is_mark = |byte: &u8| b"(){};".contains(byte);
    loop {
        *text = text.trim_ascii_start();
        match *text {
            [b'/', b'*', rest @ ..] => *text = rest.split_once_str("*/")?.1,
            [b'#', rest @ ..] => *text = rest.split_once_str("\n")?.1,
            [b',', rest @ ..] => *text = rest,
            [b'"', rest @ ..] => {
                let (word, rest) = rest.split_once_str("\"")?;
                *text = rest;
                return Some(Token::Word(word));
            }
            [mark, rest @ ..] if is_mark(mark) => {
                *text = rest;
                return Some(Token::Mark(*mark));
            }
            [] => return None,
            _ => {
                let ends_word = |at: &usize| {
                    let byte = &text[*at];
                    byte.is_ascii_whitespace()
                        || is_mark(byte)
                        || *byte == b','
                        || text[*at..].starts_with(b"/*")
                };
                let (word, rest) = text.split_at((0..text.len()).find(ends_word).unwrap_or(text.len()));
                *text = rest;
                return Some(Token::Word(word));
            }
        }
    }
}

pub fn search_dirs(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    parse(text).into_iter().filter_map(|command| match command {
        Command::SearchDir(dir) => Some(dir),
        _ => None,
    })
}

/// Never fails, because the host linker reads the script too and reports any syntax error.
pub fn parse(text: &[u8]) -> Vec<Command<'_>> {
    let mut text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let mut tokens = std::iter::from_fn(|| next_token(&mut text)).peekable();
    let mut commands = Vec::new();
    // The keyword in front of each parenthesis or brace that is still open.
    let mut open: Vec<&[u8]> = Vec::new();
    while let Some(token) = tokens.next() {
        match token {
            Token::Word(keyword) if tokens.next_if_eq(&Token::Mark(b'(')).is_some() => {
                commands.extend((open.is_empty() && keyword == b"GROUP").then_some(Command::StartGroup));
                open.push(keyword);
            }
            Token::Word(b"INCLUDE") if open.is_empty() => {
                if let Some(Token::Word(name)) = tokens.next() {
                    commands.push(Command::Include(name));
                }
            }
            Token::Word(name) => commands.extend(match open[..] {
                [b"INPUT" | b"GROUP" | b"STARTUP"] => Some(Command::Input { name, as_needed: false }),
                [b"INPUT" | b"GROUP", b"AS_NEEDED"] => Some(Command::Input { name, as_needed: true }),
                [b"SEARCH_DIR"] => Some(Command::SearchDir(name)),
                [b"OUTPUT"] => Some(Command::Output(name)),
                [b"EXTERN" | b"ENTRY"] => Some(Command::Undefined(name)),
                _ => None,
            }),
            Token::Mark(b'(' | b'{') => open.push(b""),
            Token::Mark(b')' | b'}') => {
                let closes_group = open.pop() == Some(b"GROUP") && open.is_empty();
                commands.extend(closes_group.then_some(Command::EndGroup));
            }
            Token::Mark(_) => {}
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_inputs_and_ignores_layout() {
        let script = b"/* INPUT(no.o) */ SEARCH_DIR(\"a b\");\r\nSECTIONS { .t : { *(.text) } }\r\n\
                       GROUP ( x.a, -ly AS_NEEDED ( /z.so ) )\r\nINCLUDE more.ld EXTERN(f)";
        assert_eq!(
            parse(script),
            [
                Command::SearchDir(b"a b"),
                Command::StartGroup,
                Command::Input { name: b"x.a", as_needed: false },
                Command::Input { name: b"-ly", as_needed: false },
                Command::Input { name: b"/z.so", as_needed: true },
                Command::EndGroup,
                Command::Include(b"more.ld"),
                Command::Undefined(b"f"),
            ]
        );
    }
}
