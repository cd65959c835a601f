//! Shared byte slices, so that data can go from an input file to an output without being copied.

use std::io::{self, Write};
use std::ops::{Deref, Range};
use std::sync::Arc;

use memmap2::{Mmap, UncheckedAdvice};

/// How much of a mapped file is resident at a time while it is read through.
const WINDOW: usize = 4 << 20;

enum Owner {
    Mapped(Mmap),
    Heap(Vec<u8>),
}

/// A shared slice of a mapped file or of a buffer.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    range: Range<usize>,
}

impl Bytes {
    /// Returns `part` as a `Bytes` with the same owner. `part` must be a subslice of `self`.
    pub fn share(&self, part: &[u8]) -> Bytes {
        if part.is_empty() {
            return Vec::new().into();
        }
        let offset = part.as_ptr().addr().wrapping_sub(self.as_ptr().addr());
        assert!(offset < self.len() && part.len() <= self.len() - offset);
        let start = self.range.start + offset;
        Bytes { owner: Arc::clone(&self.owner), range: start..start + part.len() }
    }

    /// Calls `read` with consecutive ranges of the bytes, and releases each afterwards.
    pub fn for_each_window(&self, mut read: impl FnMut(Range<usize>)) {
        for (window, start) in self.chunks(WINDOW).zip((0..).step_by(WINDOW)) {
            read(start..start + window.len());
            self.share(window).release();
        }
    }

    /// Takes the pages of a mapped file out of resident memory, until they are next read. The kernel maps more
    /// than is read, so this covers whole windows.
    pub fn release(&self) {
        if let Owner::Mapped(map) = &*self.owner {
            let start = self.range.start - self.range.start % WINDOW;
            let end = self.range.end.next_multiple_of(WINDOW).min(map.len());
            // SAFETY: the mapping is a read-only view of a file, so dropped pages come back with the same
            // contents. A failure only leaves them resident.
            let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) };
        }
    }

    /// For a walk through a file, which is done with this piece: releases it if the next starts in a new window.
    pub fn leave_behind(&self) {
        if self.range.start / WINDOW != self.range.end / WINDOW {
            self.release();
        }
    }

    fn starts_in_window_of(&self, next: &Bytes) -> bool {
        Arc::ptr_eq(&self.owner, &next.owner) && self.range.start / WINDOW == next.range.start / WINDOW
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.owner {
            Owner::Mapped(map) => &map[self.range.clone()],
            Owner::Heap(buffer) => &buffer[self.range.clone()],
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(buffer: Vec<u8>) -> Bytes {
        Bytes { range: 0..buffer.len(), owner: Arc::new(Owner::Heap(buffer)) }
    }
}

impl From<Mmap> for Bytes {
    fn from(map: Mmap) -> Bytes {
        Bytes { range: 0..map.len(), owner: Arc::new(Owner::Mapped(map)) }
    }
}

/// The contents of a file to be written, as a list of slices that need not be joined in memory.
#[derive(Clone, Default)]
pub struct Rope {
    pieces: Vec<Bytes>,
    len: u64,
}

impl Rope {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn pieces(&self) -> &[Bytes] {
        &self.pieces
    }

    pub fn push(&mut self, piece: impl Into<Bytes>) {
        let piece: Bytes = piece.into();
        if !piece.is_empty() {
            self.len += piece.len() as u64;
            self.pieces.push(piece);
        }
    }

    pub fn append(&mut self, other: Rope) {
        self.len += other.len;
        self.pieces.extend(other.pieces);
    }

    /// Adds zeros up to the next multiple of `alignment`.
    pub fn align(&mut self, alignment: u64) {
        self.push(vec![0; (self.len.next_multiple_of(alignment) - self.len) as usize]);
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.for_each_chunk(|chunk| out.write_all(chunk))
    }

    /// Passes the contents to `read` in order. A mapped file's pages are released on the way, so that resident
    /// memory does not grow with the size of the file.
    pub fn for_each_chunk<E>(&self, mut read: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut resident: Option<Bytes> = None;
        for piece in &self.pieces {
            for chunk in piece.chunks(WINDOW) {
                read(chunk)?;
                if let Owner::Mapped(_) = *piece.owner {
                    let chunk = piece.share(chunk);
                    chunk.leave_behind();
                    resident.take().filter(|last| !last.starts_in_window_of(&chunk)).inspect(Bytes::release);
                    resident = Some(chunk);
                }
            }
        }
        resident.inspect(Bytes::release);
        Ok(())
    }

    /// The contents in one piece. They are copied only if there are several.
    pub fn to_bytes(&self) -> Bytes {
        if let [only] = &self.pieces[..] { only.clone() } else { self.to_vec().into() }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let pieces: Vec<&[u8]> = self.pieces.iter().map(Deref::deref).collect();
        pieces.concat()
    }
}

impl<T: Into<Bytes>> From<T> for Rope {
    fn from(piece: T) -> Rope {
        let mut rope = Rope::default();
        rope.push(piece);
        rope
    }
}
