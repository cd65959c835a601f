//! A file with some of its bytes replaced. The rest is not copied.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::bytes::{Bytes, Rope};

/// Pieces by offset, which cover the file without gaps.
pub struct Overlay(BTreeMap<u64, Bytes>);

impl Overlay {
    pub fn new(file: Bytes) -> Overlay {
        Overlay(BTreeMap::from([(0, file)]))
    }

    fn split_at(&mut self, offset: u64) {
        let Some((&start, piece)) = self.0.range_mut(..offset).next_back() else { return };
        if let Some((before, after @ [_, ..])) = piece.split_at_checked((offset - start) as usize) {
            let (before, after) = (piece.share(before), piece.share(after));
            *piece = before;
            self.0.insert(offset, after);
        }
    }

    pub fn read(&mut self, range: Range<u64>) -> Rope {
        self.split_at(range.start);
        self.split_at(range.end);
        let mut rope = Rope::default();
        self.0.range(range).for_each(|(_, piece)| rope.push(piece.clone()));
        rope
    }

    /// `contents` must end within the file.
    pub fn write(&mut self, mut offset: u64, contents: impl Into<Rope>) {
        let contents: Rope = contents.into();
        let end = offset + contents.len();
        self.split_at(offset);
        self.split_at(end);
        while let Some((&start, _)) = self.0.range(offset..end).next() {
            self.0.remove(&start);
        }
        for piece in contents.pieces() {
            self.0.insert(offset, piece.clone());
            offset += piece.len() as u64;
        }
    }

    pub fn write_word(&mut self, offset: u64, word: u64) {
        self.write(offset, word.to_le_bytes().to_vec());
    }

    pub fn zero(&mut self, range: Range<u64>) {
        const BLOCK: u64 = 1 << 20;
        let zeros = Bytes::from(vec![0; BLOCK.min(range.end - range.start) as usize]);
        for offset in range.clone().step_by(BLOCK as usize) {
            self.write(offset, zeros.share(&zeros[..BLOCK.min(range.end - offset) as usize]));
        }
    }
}
