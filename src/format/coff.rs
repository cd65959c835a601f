//! COFF objects and PE programs, read only to find the sections that hold packages.

use anyhow::{Context, Result};
use object::{Object, ObjectSection};

use super::budget::Budget;

/// The contents of the sections whose names start with `prefix`.
pub fn sections_with_prefix<'a>(data: &'a [u8], prefix: &str) -> Result<Vec<&'a [u8]>> {
    let read = || -> Result<Vec<&'a [u8]>> {
        let mut names = Budget::for_text(data, "the section names");
        let mut contents = Budget::for_pieces(data, "the sections");
        let mut found: Vec<&[u8]> = Vec::new();
        for section in object::File::parse(data)?.sections() {
            if names.spend(section.name_bytes()?)?.starts_with(prefix.as_bytes()) {
                found.push(contents.spend(section.data()?)?);
            }
        }
        Ok(found)
    };
    read().context("damaged COFF file")
}
