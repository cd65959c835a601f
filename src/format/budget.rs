//! Keeps the work of reading a file in proportion to its size.

use anyhow::{Context, Result};

/// How often a file's rows may share the same text. Real ones stay far below.
const MAX_SHARING: usize = 64;
/// Too little to be worth refusing, whatever the size of the file.
const FREE: usize = 1 << 20;

/// Rows point to their contents, and so a small table can name the same large piece without end.
pub struct Budget {
    left: usize,
    what: &'static str,
}

impl Budget {
    /// For pieces of `data` that each belong to one row.
    pub fn for_pieces(data: &[u8], what: &'static str) -> Budget {
        Budget { left: data.len(), what }
    }

    /// For strings in `data`, which rows may share.
    pub fn for_text(data: &[u8], what: &'static str) -> Budget {
        Budget { left: data.len().saturating_mul(MAX_SHARING).saturating_add(FREE), what }
    }

    pub fn spend<'a>(&mut self, piece: &'a [u8]) -> Result<&'a [u8]> {
        let left = self.left.checked_sub(piece.len());
        self.left = left
            .with_context(|| format!("{} overlap: they add up to more than the file can hold", self.what))?;
        Ok(piece)
    }
}
