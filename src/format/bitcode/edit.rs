//! Changes the linkage of globals in place. No bit moves, so the rest of the file need not be understood.

use anyhow::{Context, Result};

use super::globals::{Linkage, Visibility};
use super::references::References;
use super::stream::Slot;
use crate::bytes::Bytes;
use crate::origin::Printable;

/// What to change in one global.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edit {
    pub linkage: Option<Linkage>,
    pub visibility: Option<Visibility>,
    /// Makes a variable a declaration.
    pub drops_initializer: bool,
    pub drops_name: bool,
    /// Makes metadata name an empty node instead of it.
    pub drops_mention: bool,
}

/// Patches that lie closer together than this become one.
const NEARBY: usize = 4096;
/// A block ID that LLVM does not know, and so skips.
const UNKNOWN_BLOCK: u64 = 127;
/// The record of a metadata node with two null operands.
const EMPTY_NODE: [u64; 3] = [3, 0, 0];

impl References<'_> {
    /// The bytes to replace in `data`, each with its offset, given an edit for every global.
    ///
    /// All globals leave their COMDAT groups. The summary and the symbol table are disabled, which makes LLVM
    /// work them out again.
    pub fn patches(&self, data: &[u8], edits: &[Edit]) -> Result<Vec<(usize, Bytes)>> {
        let mut changes: Vec<(Slot, Vec<bool>)> = Vec::new();
        for (global, edit) in self.globals.iter().zip(edits) {
            let slots = &global.slots;
            let wanted = [
                (slots.name_size, edit.drops_name.then_some(0)),
                (slots.initializer, edit.drops_initializer.then_some(0)),
                (slots.linkage, edit.linkage.filter(|&new| new != global.linkage).map(Linkage::number)),
                (
                    slots.visibility,
                    edit.visibility.filter(|&new| new != global.visibility).map(|new| new as u64),
                ),
                (slots.comdat, slots.comdat.map(|_| 0)),
            ];
            let mention = slots.mention.filter(|_| edit.drops_mention).into_iter().flatten().map(Some);
            let wanted = wanted.into_iter().filter_map(|(slot, value)| Some((slot, value?)));
            for (slot, value) in wanted.chain(mention.zip(EMPTY_NODE)) {
                let change = slot.and_then(|slot| Some((slot, slot.encode(value)?)));
                changes.push(change.with_context(|| {
                    format!("the record of {} cannot be changed in place", Printable(global.name))
                })?);
            }
        }
        for (slot, value) in [(self.summary, UNKNOWN_BLOCK), (self.symbol_table, 0)] {
            changes.extend(slot.and_then(|slot| Some((slot, slot.encode(value)?))));
        }

        changes.sort_by_key(|(slot, _)| slot.start);
        let patch = |changes: &[(Slot, Vec<bool>)]| {
            let offset = changes[0].0.start / 8;
            let mut bytes = data[offset..changes[changes.len() - 1].0.end().div_ceil(8)].to_vec();
            for (slot, bits) in changes {
                for (position, &bit) in (slot.start - 8 * offset..).zip(bits) {
                    bytes[position / 8] =
                        bytes[position / 8] & !(1 << (position % 8)) | u8::from(bit) << (position % 8);
                }
            }
            (offset, bytes.into())
        };
        Ok(changes.chunk_by(|(a, _), (b, _)| b.start - a.end() < 8 * NEARBY).map(patch).collect())
    }
}
