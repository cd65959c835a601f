//! COFF objects and PE programs, as carriers of packages.

use anyhow::{Context, Result};
use object::{Object, ObjectSection};

/// The contents of the sections whose names start with `prefix`.
pub fn sections_with_prefix<'a>(data: &'a [u8], prefix: &str) -> Result<Vec<&'a [u8]>> {
    let read = || -> object::Result<Vec<&'a [u8]>> {
        let mut found = Vec::new();
        for section in object::File::parse(data)?.sections() {
            if section.name_bytes()?.starts_with(prefix.as_bytes()) {
                found.push(section.data()?);
            }
        }
        Ok(found)
    };
    read().context("damaged COFF file")
}
