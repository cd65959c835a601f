//! The bit-level container of LLVM bitcode: blocks, abbreviations and records.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

const BLOCK_INFO: u64 = 0;
const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u32),
    Vbr(u32),
    Char6,
    Array,
    Blob,
}

type Abbreviation = Rc<[Operand]>;

/// The abbreviations that each kind of block starts with.
#[derive(Default)]
pub struct BlockInfo(HashMap<u64, Vec<Abbreviation>>);

/// A cursor that reads `data` bit by bit.
#[derive(Clone, Copy)]
struct Bits<'a> {
    data: &'a [u8],
    position: usize,
}

impl<'a> Bits<'a> {
    fn remaining(&self) -> usize {
        (self.data.len() * 8).saturating_sub(self.position)
    }

    fn skip(&mut self, bits: u64) -> Result<()> {
        ensure!(bits <= self.remaining() as u64, "a record runs past the end of its block");
        self.position += bits as usize;
        Ok(())
    }

    /// Reads up to 32 bits.
    fn fixed(&mut self, width: u32) -> Result<u64> {
        let start = self.position;
        self.skip(width.into())?;
        let rest = self.data.get(start / 8..).unwrap_or_default();
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut word = [0; 8];
            word[..rest.len()].copy_from_slice(rest);
            word
        });
        Ok((u64::from_le_bytes(word) >> (start % 8)) & ((1 << width) - 1))
    }

    fn vbr(&mut self, width: u32) -> Result<u64> {
        let more: u64 = 1 << (width - 1);
        let mut value = 0;
        for shift in (0..64).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Ok(value);
            }
        }
        bail!("a number is wider than 64 bits")
    }

    /// Reads a number of items. Each item takes at least one bit, so a number larger than the bits
    /// that remain is an error.
    fn count(&mut self, width: u32) -> Result<u64> {
        let count = self.vbr(width)?;
        ensure!(count <= self.remaining() as u64, "a count of {count} exceeds its block");
        Ok(count)
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }

    fn aligned_bytes(&mut self, size: u64) -> Result<&'a [u8]> {
        self.align();
        let start = self.position / 8;
        self.skip(size.saturating_mul(8))?;
        self.align();
        Ok(self.data.get(start..start + size as usize).unwrap_or_default())
    }

    fn scalar(&mut self, operand: Operand) -> Result<u64> {
        match operand {
            Operand::Literal(value) => Ok(value),
            Operand::Fixed(width) => self.fixed(width),
            Operand::Vbr(width) => self.vbr(width),
            Operand::Char6 => Ok(CHAR6[self.fixed(6)? as usize].into()),
            Operand::Array | Operand::Blob => bail!("an array or blob stands where a number must"),
        }
    }

    fn abbreviation(&mut self) -> Result<Abbreviation> {
        const MAX_OPERANDS: u64 = 256;
        let count = self.vbr(5)?;
        ensure!(count <= MAX_OPERANDS, "an abbreviation has {count} operands");
        (0..count)
            .map(|_| {
                if self.fixed(1)? == 1 {
                    return Ok(Operand::Literal(self.vbr(8)?));
                }
                Ok(match self.fixed(3)? {
                    encoding @ (1 | 2) => match (encoding, self.vbr(5)?) {
                        (_, 0) => Operand::Literal(0),
                        (1, width @ 1..=32) => Operand::Fixed(width as u32),
                        (2, width @ 2..=32) => Operand::Vbr(width as u32),
                        (_, width) => bail!("an operand is {width} bits wide"),
                    },
                    3 => Operand::Array,
                    4 => Operand::Char6,
                    5 => Operand::Blob,
                    encoding => bail!("unknown operand encoding {encoding}"),
                })
            })
            .collect()
    }
}

/// An array of bytes that may start at any bit. It is borrowed, and shifted into place only when read.
#[derive(Clone, Copy, Default)]
struct PackedBytes<'a> {
    /// One longer than the count of bytes when `shift` is not zero.
    data: &'a [u8],
    shift: u32,
}

#[derive(Default)]
pub struct Record<'a> {
    pub code: u64,
    /// The operands, except for a final blob or array of bytes, which is in `tail`.
    pub operands: Vec<u64>,
    tail: PackedBytes<'a>,
}

impl<'a> Record<'a> {
    /// The record's final blob operand.
    pub fn blob(&self) -> &'a [u8] {
        self.tail.data
    }

    /// The operands as a string of bytes, however they were encoded.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes: Vec<u8> = self.operands.iter().map(|&operand| operand as u8).collect();
        let PackedBytes { data, shift } = self.tail;
        if shift == 0 {
            bytes.extend(data);
        } else {
            bytes.extend(
                data.iter().zip(&data[1..]).map(|(low, high)| (low >> shift) | (high << (8 - shift))),
            );
        }
        bytes
    }
}

/// A block whose contents have not been parsed. Its length is known, so skipping it costs nothing.
#[derive(Clone, Copy)]
pub struct Subblock<'a> {
    pub id: u64,
    id_width: u32,
    pub body: &'a [u8],
    /// Where the body starts in the file.
    offset: usize,
}

pub enum Item<'a> {
    Record(Record<'a>),
    Block(Subblock<'a>),
}

pub struct Block<'a> {
    offset: usize,
    bits: Bits<'a>,
    id_width: u32,
    abbreviations: Vec<Abbreviation>,
}

impl<'a> Subblock<'a> {
    pub fn is_block_info(&self) -> bool {
        self.id == BLOCK_INFO
    }

    pub fn enter(&self, info: &BlockInfo) -> Block<'a> {
        Block {
            offset: self.offset,
            bits: Bits { data: self.body, position: 0 },
            id_width: self.id_width,
            abbreviations: info.0.get(&self.id).cloned().unwrap_or_default(),
        }
    }

    /// The first record with this code.
    pub fn record(&self, code: u64) -> Result<Option<Record<'a>>> {
        let mut block = self.enter(&BlockInfo::default());
        while let Some(item) = block.next()? {
            if let Item::Record(record) = item
                && record.code == code
            {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Reads a block of abbreviations for other blocks: each record names the block that the
    /// abbreviations after it are for.
    pub fn read_block_info(&self) -> Result<BlockInfo> {
        let mut info = BlockInfo::default();
        let mut block = self.enter(&info);
        let mut subject: Option<u64> = None;
        loop {
            let item = block.next()?;
            if let Some(subject) = subject {
                info.0.entry(subject).or_default().append(&mut block.abbreviations);
            }
            match item {
                Some(Item::Record(record)) if record.code == 1 => subject = record.operands.first().copied(),
                Some(_) => {}
                None => return Ok(info),
            }
        }
    }
}

/// The top-level blocks of the stream that starts at byte `start`.
pub fn top_level(data: &[u8], start: usize) -> Result<Vec<Subblock<'_>>> {
    let mut top =
        Block { offset: 0, bits: Bits { data, position: 8 * start }, id_width: 2, abbreviations: Vec::new() };
    let mut blocks = Vec::new();
    // Archivers and wrappers may leave a little padding, too short to be a block.
    while top.bits.remaining() > 64 {
        match top.next()? {
            Some(Item::Block(block)) => blocks.push(block),
            Some(Item::Record(_)) => {
                bail!("the record before offset {} stands outside any block", top.file_offset())
            }
            None => break,
        }
    }
    Ok(blocks)
}

impl<'a> Block<'a> {
    fn file_offset(&self) -> usize {
        self.offset + self.bits.position / 8
    }

    pub fn next(&mut self) -> Result<Option<Item<'a>>> {
        let start = self.file_offset();
        self.read_item().with_context(|| format!("item at offset {start}"))
    }

    fn read_item(&mut self) -> Result<Option<Item<'a>>> {
        loop {
            match self.bits.fixed(self.id_width)? {
                0 => return Ok(None),
                1 => return Ok(Some(Item::Block(self.subblock()?))),
                2 => self.abbreviations.push(self.bits.abbreviation()?),
                3 => return Ok(Some(Item::Record(self.plain_record()?))),
                id => {
                    let abbreviation =
                        self.abbreviations.get(id as usize - 4).context("undefined abbreviation")?;
                    return Ok(Some(Item::Record(abbreviated_record(&mut self.bits, abbreviation)?)));
                }
            }
        }
    }

    fn subblock(&mut self) -> Result<Subblock<'a>> {
        let id = self.bits.vbr(8)?;
        let id_width = self.bits.vbr(4)?;
        ensure!((2..=32).contains(&id_width), "block {id} has IDs {id_width} bits wide");
        self.bits.align();
        let words = self.bits.fixed(32)?;
        let offset = self.file_offset();
        let body = self.bits.aligned_bytes(words * 4).with_context(|| format!("block {id} is cut short"))?;
        Ok(Subblock { id, id_width: id_width as u32, body, offset })
    }

    fn plain_record(&mut self) -> Result<Record<'a>> {
        let code = self.bits.vbr(6)?;
        let operands = (0..self.bits.count(6)?).map(|_| self.bits.vbr(6)).collect::<Result<_>>()?;
        Ok(Record { code, operands, ..Record::default() })
    }
}

fn abbreviated_record<'a>(bits: &mut Bits<'a>, abbreviation: &[Operand]) -> Result<Record<'a>> {
    let mut operands = abbreviation.iter().copied();
    let code = bits.scalar(operands.next().context("empty abbreviation")?)?;
    let mut record = Record { code, ..Record::default() };
    while let Some(operand) = operands.next() {
        match operand {
            Operand::Blob => {
                let size = bits.vbr(6)?;
                record.tail = PackedBytes { data: bits.aligned_bytes(size)?, shift: 0 };
            }
            Operand::Array => {
                let count = bits.count(6)?;
                match operands.next() {
                    Some(Operand::Fixed(8)) => {
                        let start = bits.position;
                        bits.skip(count * 8)?;
                        let data = &bits.data[start / 8..bits.position.div_ceil(8)];
                        record.tail = PackedBytes { data, shift: (start % 8) as u32 };
                    }
                    Some(Operand::Literal(_)) | None => bail!("an array has no element type"),
                    Some(element) => {
                        for _ in 0..count {
                            record.operands.push(bits.scalar(element)?);
                        }
                    }
                }
            }
            scalar => record.operands.push(bits.scalar(scalar)?),
        }
    }
    Ok(record)
}
