//! `RECORD`: the path, digest and size of each file of a Python package, as CSV.

use std::convert::Infallible;
use std::io::{self, Write};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

use crate::bytes::Rope;

pub const MAX_SIZE: u64 = 256 << 20;

#[derive(Clone)]
pub struct Row {
    pub path: Vec<u8>,
    pub digest: String,
    pub size: u64,
}

/// What to do with a row whose path is not listed yet.
#[derive(PartialEq, Eq)]
pub enum Missing {
    Add,
    Ignore,
}

pub fn is_path(path: &[u8]) -> bool {
    path.ends_with(b".dist-info/RECORD")
}

impl Row {
    pub fn new(path: Vec<u8>, contents: &Rope) -> Row {
        let mut hasher = Sha256::new();
        let Ok(()) = contents.for_each_chunk(|chunk| {
            hasher.update(chunk);
            Ok::<(), Infallible>(())
        });
        Row {
            path,
            digest: format!("sha256={}", URL_SAFE_NO_PAD.encode(hasher.finalize())),
            size: contents.len(),
        }
    }

    /// Without the end of the line.
    fn write(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let mut writer = csv::Writer::from_writer(&mut *out);
        writer.write_record([&self.path, self.digest.as_bytes(), self.size.to_string().as_bytes()])?;
        writer.flush()?;
        drop(writer);
        out.pop();
        Ok(())
    }
}

fn reader(text: &[u8]) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text)
}

pub fn paths(text: &[u8]) -> Result<Vec<Vec<u8>>> {
    reader(text).byte_records().map(|fields| Ok(fields?[0].to_vec())).collect()
}

/// Replaces the rows that have the paths of `rows`. All other bytes stay as they are.
pub fn update(text: &[u8], rows: &[Row], missing: Missing) -> Result<Vec<u8>> {
    let mut by_path: FxHashMap<&[u8], (&Row, bool)> =
        rows.iter().map(|row| (&row.path[..], (row, false))).collect();
    let mut reader = reader(text);
    let (mut updated, mut fields) = (Vec::new(), csv::ByteRecord::new());
    let is_line_end = |byte: &&u8| matches!(byte, b'\r' | b'\n');
    let mut start: usize = 0;
    while reader.read_byte_record(&mut fields)? {
        let line = &text[start..reader.position().byte() as usize];
        start += line.len();
        let Some((row, is_listed)) = by_path.get_mut(&fields[0]) else {
            updated.extend(line);
            continue;
        };
        *is_listed = true;
        updated.extend(line.iter().take_while(is_line_end));
        row.write(&mut updated)?;
        updated.extend(&line[line.len() - line.iter().rev().take_while(is_line_end).count()..]);
    }
    updated.extend(&text[start..]);
    for row in rows.iter().filter(|row| missing == Missing::Add && !by_path[&row.path[..]].1) {
        updated.extend((!updated.is_empty() && !updated.ends_with(b"\n")).then_some(b'\n'));
        row.write(&mut updated)?;
        writeln!(updated)?;
    }
    Ok(updated)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The digest of no bytes.
    const NEW: &str = "sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU,0";

    fn updated(text: &str, path: &str, missing: Missing) -> String {
        let rows = [Row::new(path.into(), &Rope::default())];
        String::from_utf8(update(text.as_bytes(), &rows, missing).unwrap()).unwrap()
    }

    #[test]
    fn only_the_row_changes_whatever_ends_the_lines() {
        for end in ["\n", "\r\n"] {
            for last in ["", end] {
                let text = |middle: &str, third: &str| {
                    format!("\"a\",x,1{end}{end}\"b,c\",{middle}{end}d,{third}{last}")
                };
                assert_eq!(updated(&text("y,2", ","), "b,c", Missing::Add), text(NEW, ","));
                assert_eq!(updated(&text("y,2", ","), "d", Missing::Add), text("y,2", NEW));
            }
        }
    }

    #[test]
    fn an_unlisted_file_is_added_on_request() {
        assert_eq!(updated("a,x,1", "b", Missing::Add), format!("a,x,1\nb,{NEW}\n"));
        assert_eq!(updated("a,x,1", "b", Missing::Ignore), "a,x,1");
    }
}
