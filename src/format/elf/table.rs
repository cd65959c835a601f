//! Tables whose rows have one layout in 32-bit files and another in 64-bit files.

use anyhow::{Result, anyhow};
use object::Endianness::{self, Little};
use object::pod::{self, Pod};
use object::write::elf::Encoder;

/// The class and byte order of a file, which together decide how its tables are laid out.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub is_64: bool,
    pub endian: Endianness,
}

impl Encoding {
    pub fn encoder(self) -> Encoder<Endianness> {
        // The machine matters only for encoding relocations.
        Encoder::new(self.endian, self.is_64, object::elf::EM_NONE)
    }
}

/// Converts a row as the file stores it to a form that is the same for both classes.
pub trait FromRow<Row> {
    fn from_row(row: &Row, endian: Endianness) -> Self;
}

/// A borrowed table. Rows are converted one at a time, as they are read.
#[derive(Clone, Copy)]
pub enum Table<'a, Row32, Row64> {
    Class32(&'a [Row32], Endianness),
    Class64(&'a [Row64], Endianness),
}

impl<'a, Row32: Pod, Row64: Pod> Table<'a, Row32, Row64> {
    #[inline]
    pub fn new(bytes: &'a [u8], Encoding { is_64, endian }: Encoding) -> Result<Self> {
        Ok(if is_64 { Table::Class64(rows(bytes)?, endian) } else { Table::Class32(rows(bytes)?, endian) })
    }

    pub fn len(&self) -> usize {
        match self {
            Table::Class32(rows, _) => rows.len(),
            Table::Class64(rows, _) => rows.len(),
        }
    }

    #[inline]
    pub fn get<T: FromRow<Row32> + FromRow<Row64>>(&self, index: usize) -> Option<T> {
        match *self {
            Table::Class32(rows, endian) => rows.get(index).map(|row| T::from_row(row, endian)),
            Table::Class64(rows, endian) => rows.get(index).map(|row| T::from_row(row, endian)),
        }
    }

    pub fn iter<T: FromRow<Row32> + FromRow<Row64>>(self) -> impl Iterator<Item = T> {
        (0..self.len()).map_while(move |index| self.get(index))
    }

    /// Faster than the same through [`Table::iter`]. This and `to_vec` run for every input of a link,
    /// so the usual class and byte order get a loop that does not test them for each row.
    #[inline]
    pub fn position<T: FromRow<Row32> + FromRow<Row64>>(self, wanted: impl Fn(T) -> bool) -> Option<usize> {
        match self {
            Table::Class64(rows, Little) => rows.iter().position(|row| wanted(T::from_row(row, Little))),
            _ => self.iter().position(wanted),
        }
    }

    pub fn to_vec<T: FromRow<Row32> + FromRow<Row64>>(self) -> Vec<T> {
        match self {
            Table::Class64(rows, Little) => rows.iter().map(|row| T::from_row(row, Little)).collect(),
            _ => self.iter().collect(),
        }
    }
}

pub fn rows<Row: Pod>(bytes: &[u8]) -> Result<&[Row]> {
    pod::slice_from_all_bytes(bytes).map_err(|()| {
        anyhow!("a table ends within a row: it has {} bytes, in rows of {}", bytes.len(), size_of::<Row>())
    })
}
