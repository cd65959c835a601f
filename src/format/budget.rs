//! Keeps the work of reading a file in proportion to its size.

use anyhow::{Context, Result};

/// How many times its own size a file's strings may add up to. Real files stay far below this.
const MAX_SHARING: usize = 64;
/// Bytes of strings that are always allowed, however small the file is.
const BASE_ALLOWANCE: usize = 1 << 20;

/// Limits the bytes read through a table, since many entries can point to the same large range.
pub struct Budget {
    left: usize,
    what: &'static str,
}

impl Budget {
    /// For ranges of `data` that should not overlap, such as sections.
    pub fn for_pieces(data: &[u8], what: &'static str) -> Budget {
        Budget { left: data.len(), what }
    }

    /// For strings in `data`, which several entries may share.
    pub fn for_text(data: &[u8], what: &'static str) -> Budget {
        Budget { left: data.len().saturating_mul(MAX_SHARING).saturating_add(BASE_ALLOWANCE), what }
    }

    /// Returns `piece`, or an error if its length is more than is left.
    #[inline]
    pub fn spend<'a>(&mut self, piece: &'a [u8]) -> Result<&'a [u8]> {
        let left = self.left.checked_sub(piece.len());
        self.left = left
            .with_context(|| format!("{} overlap: they add up to more than the file can hold", self.what))?;
        Ok(piece)
    }
}
