//! The bit-level container of LLVM bitcode: blocks, abbreviations and records.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

const BLOCK_INFO: u64 = 0;
pub(super) const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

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

    /// `base` is the bit at which `data` starts in the file.
    fn scalar_with_slot(&mut self, operand: Operand, base: usize) -> Result<(u64, Slot)> {
        let start = self.position;
        let value = self.scalar(operand)?;
        let chunk = if let Operand::Vbr(width) = operand { Some(width) } else { None };
        Ok((value, Slot { start: base + start, length: (self.position - start) as u32, chunk }))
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
    /// Where each operand is, if the block is read with [`Block::keep_slots`]. Array elements have none.
    pub slots: Vec<Slot>,
    /// Where the code is, unless the record is abbreviated.
    pub code_slot: Option<Slot>,
}

/// The bits of the file that hold a number.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub start: usize,
    /// Zero if the number is part of an abbreviation.
    length: u32,
    /// The width of each chunk of a variable-width number.
    chunk: Option<u32>,
}

impl Slot {
    pub fn fixed(start: usize, length: u32) -> Slot {
        Slot { start, length, chunk: None }
    }

    pub fn end(self) -> usize {
        self.start + self.length as usize
    }

    /// The bits of `value` in exactly this length, so that nothing else moves. `None` if it does not fit.
    pub fn encode(self, mut value: u64) -> Option<Vec<bool>> {
        let mut bits: Vec<bool> = Vec::new();
        for index in 1..=self.length {
            if self.chunk.is_some_and(|chunk| index % chunk == 0) {
                bits.push(index < self.length);
            } else {
                bits.push(value & 1 == 1);
                value >>= 1;
            }
        }
        (value == 0 && self.length > 0).then_some(bits)
    }
}

impl<'a> Record<'a> {
    /// The record's final blob operand.
    pub fn blob(&self) -> &'a [u8] {
        self.tail.data
    }

    /// Moves a final array of bytes into `operands`, for a record whose elements are numbers.
    pub fn unpack(&mut self) {
        if !self.tail.data.is_empty() {
            let bytes = Record { tail: std::mem::take(&mut self.tail), ..Record::default() }.to_bytes();
            self.operands.extend(bytes.into_iter().map(u64::from));
        }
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
    pub id_slot: Slot,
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
    keeps_slots: bool,
    /// The operands' buffer of a record that was handed back.
    spare: Vec<u64>,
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
            keeps_slots: false,
            spare: Vec::new(),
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
    let mut top = Block {
        offset: 0,
        bits: Bits { data, position: 8 * start },
        id_width: 2,
        abbreviations: Vec::new(),
        keeps_slots: false,
        spare: Vec::new(),
    };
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

    pub fn keep_slots(&mut self) {
        self.keeps_slots = true;
    }

    /// Saves an allocation for the next record.
    pub fn recycle(&mut self, record: Record) {
        self.spare = record.operands;
        self.spare.clear();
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
                    let record = Record { operands: std::mem::take(&mut self.spare), ..Record::default() };
                    let base = self.keeps_slots.then_some(8 * self.offset);
                    return Ok(Some(Item::Record(abbreviated_record(
                        &mut self.bits,
                        abbreviation,
                        record,
                        base,
                    )?)));
                }
            }
        }
    }

    fn subblock(&mut self) -> Result<Subblock<'a>> {
        let (id, id_slot) = self.bits.scalar_with_slot(Operand::Vbr(8), 8 * self.offset)?;
        let id_width = self.bits.vbr(4)?;
        ensure!((2..=32).contains(&id_width), "block {id} has IDs {id_width} bits wide");
        self.bits.align();
        let words = self.bits.fixed(32)?;
        let offset = self.file_offset();
        let body = self.bits.aligned_bytes(words * 4).with_context(|| format!("block {id} is cut short"))?;
        Ok(Subblock { id, id_width: id_width as u32, body, offset, id_slot })
    }

    fn plain_record(&mut self) -> Result<Record<'a>> {
        let (code, slot) = self.bits.scalar_with_slot(Operand::Vbr(6), 8 * self.offset)?;
        let mut record = Record {
            code,
            code_slot: Some(slot),
            operands: std::mem::take(&mut self.spare),
            ..Record::default()
        };
        for _ in 0..self.bits.count(6)? {
            record.read_operand(
                &mut self.bits,
                Operand::Vbr(6),
                self.keeps_slots.then_some(8 * self.offset),
            )?;
        }
        Ok(record)
    }
}

impl Record<'_> {
    /// With `base`, the bit at which `bits` start in the file, it also notes the operand's slot.
    #[inline]
    fn read_operand(&mut self, bits: &mut Bits, operand: Operand, base: Option<usize>) -> Result<()> {
        let value = match base {
            None => bits.scalar(operand)?,
            Some(base) => bits.scalar_with_slot(operand, base).map(|(value, slot)| {
                self.slots.push(slot);
                value
            })?,
        };
        self.operands.push(value);
        Ok(())
    }
}

fn abbreviated_record<'a>(
    bits: &mut Bits<'a>,
    abbreviation: &[Operand],
    mut record: Record<'a>,
    base: Option<usize>,
) -> Result<Record<'a>> {
    let mut operands = abbreviation.iter().copied();
    record.code = bits.scalar(operands.next().context("empty abbreviation")?)?;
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
            scalar => record.read_operand(bits, scalar, base)?,
        }
    }
    Ok(record)
}
