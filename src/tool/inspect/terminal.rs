//! Writing to standard output: tables, colour on a terminal, and JSON.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};
use indicatif::BinaryBytes;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use tabwriter::TabWriter;

use crate::origin::{Printable, is_terminal_control};

pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

static HAS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never);

pub type Out = BufWriter<StdoutLock<'static>>;

pub fn stdout() -> Out {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

pub fn paint(style: Style, text: impl Display) -> String {
    if *HAS_COLOUR { format!("{style}{text}{style:#}") } else { text.to_string() }
}

pub fn bytes(size: u64) -> String {
    BinaryBytes(size).to_string()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats a number, or `-` if the image does not record it.
pub fn figure(value: Option<u64>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Converts text from an input for use in JSON. Invalid UTF-8 is escaped as in messages.
pub fn json_text(text: &[u8]) -> String {
    str::from_utf8(text).map_or_else(|_| Printable(text).to_string(), str::to_owned)
}

/// Symbol names for use in JSON, mangled as they are.
pub fn json_names(names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<String> {
    names.into_iter().map(|name| json_text(name.as_ref())).collect()
}

/// Escapes every character that a terminal acts on. JSON requires escaping only those below U+0020.
struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, code)) =
            text.char_indices().find(|&(_, character)| is_terminal_control(character))
        {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(code))?;
            text = &text[at + code.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

/// Writes `value` as one line of JSON. Returns an `io::Error`, so that callers can recognise a closed pipe.
pub fn write_json(out: &mut Out, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, Escaping))?;
    writeln!(out)
}

/// Columns whose heading starts with `>` are aligned to the right.
pub fn write_table<const N: usize>(
    out: &mut Out,
    headings: [&str; N],
    rows: &[[String; N]],
) -> io::Result<()> {
    let widths: [usize; N] = std::array::from_fn(|column| match headings[column].strip_prefix('>') {
        Some(heading) => rows.iter().map(|row| row[column].chars().count()).fold(heading.len(), usize::max),
        None => 0,
    });
    let mut table = TabWriter::new(out).minwidth(0).ansi(*HAS_COLOUR);
    let mut line: Vec<u8> = Vec::new();
    let headings = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    for (index, row) in [&headings].into_iter().chain(rows).enumerate() {
        line.clear();
        for (cell, width) in row.iter().zip(widths) {
            match index {
                0 => write!(line, "{}\t", paint(HEADING, format_args!("{cell:>width$}")))?,
                _ => write!(line, "{cell:>width$}\t")?,
            }
        }
        line.truncate(line.trim_ascii_end().len());
        line.push(b'\n');
        table.write_all(&line)?;
    }
    table.flush()
}

/// Says how many of `total` rows a limit left out.
pub fn write_omitted(out: &mut Out, total: usize, limit: usize) -> io::Result<()> {
    match total.saturating_sub(limit) {
        0 => Ok(()),
        rest => writeln!(out, "{}", paint(FAINT, format_args!("  and {rest} more; --top 0 shows all"))),
    }
}
