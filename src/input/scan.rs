//! What one host object brings to an offload link.

use anyhow::Result;

use super::walk::{Carrier, Image};
use crate::bytes::Bytes;
use crate::format::entries::{self, Table};
use crate::format::{Format, symbols};

#[derive(Default)]
pub struct Offload {
    /// Device code that is still to be linked.
    pub images: Vec<Image>,
    /// The tables that it adds kernels or variables to.
    pub tables: Vec<Table>,
    /// It is itself a registration object, so a wrapper has already been over this link.
    pub is_registration: bool,
}

impl Offload {
    pub fn scan(data: &Bytes) -> Result<Offload> {
        let carrier = Carrier::parse(data)?;
        let mut offload = Offload::default();
        match &carrier {
            Carrier::Elf(elf) => {
                for (table, size) in entries::tables_of(elf)? {
                    if size > 0 {
                        offload.tables.push(table);
                    } else {
                        let start = format!("__start_{}", table.section);
                        offload.is_registration |=
                            symbols::read(data)?.iter().any(|symbol| symbol.name == start.as_bytes());
                    }
                }
            }
            Carrier::Bitcode(bitcode, modules) => {
                let producer = bitcode.producer();
                for name in modules.iter().flat_map(|module| &module.section_names) {
                    offload.tables.extend(Table::of_bitcode_section(name, producer)?);
                }
            }
            Carrier::Package | Carrier::Coff | Carrier::Other => {}
        }
        offload.images = carrier.into_images(data)?;
        offload.images.retain(|image| !image.is_linked);
        Ok(offload)
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.tables.is_empty()
    }

    /// The names of the kernels and variables that the object in `data` has entries for.
    pub fn entry_names<'a>(&self, data: &'a [u8]) -> Result<Vec<&'a [u8]>> {
        if Format::of(data) == Format::Bitcode {
            return Ok(self.entry_symbols(data)?.into_iter().filter_map(entries::name_of_symbol).collect());
        }
        let names: Vec<Vec<&[u8]>> =
            self.tables.iter().map(|table| entries::names(data, table)).collect::<Result<_>>()?;
        Ok(names.concat())
    }

    /// The symbols that stand for those entries.
    pub fn entry_symbols<'a>(&self, data: &'a [u8]) -> Result<Vec<&'a [u8]>> {
        if self.tables.is_empty() {
            return Ok(Vec::new());
        }
        let defined = symbols::read(data)?.into_iter().filter(symbols::Symbol::is_definition);
        Ok(defined.map(|symbol| symbol.name).filter(|name| entries::name_of_symbol(name).is_some()).collect())
    }
}
