//! Libraries such as cuFFT keep all their device code among other data, where only a search finds it.

use super::gpu::Choice;
use super::inventory::File;
use crate::input::walk::{self, Scope};

/// The bytes of such code in `file`. Zero if it has other code, so that most files need no search.
pub fn size_if_only_code(file: &File) -> u64 {
    let mut choices = file.members.iter().flat_map(Choice::all_in);
    if !choices.all(|choice| !choice.first().holder.is_hidden && choice.is_placeholder()) {
        return 0;
    }
    let holders =
        file.members.iter().flat_map(|member| walk::holders(&member.part, Scope::Hidden).unwrap_or_default());
    holders.filter(|holder| holder.is_hidden).map(|holder| holder.bytes.len() as u64).sum()
}
