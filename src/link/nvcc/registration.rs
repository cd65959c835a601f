//! Checks the hooks that the registration object is to define.

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use crate::format::hooks::Hook;
use crate::link::selection::Source;
use crate::origin::name_some;

/// The fat binary is registered once every hook has been called. If two constructors called the same hook,
/// that count would never be right.
pub fn refuse_duplicate_modules(taken: &[Source]) -> Result<()> {
    let mut seen: FxHashSet<&[u8]> = FxHashSet::default();
    let mut hooks = taken.iter().flat_map(|source| &source.offload.hooks);
    let Some(hook) = hooks.find(|hook| Hook::of(hook) == Some(Hook::Cuda) && !seen.insert(hook)) else {
        return Ok(());
    };
    let users = taken.iter().filter(|source| source.offload.hooks.contains(hook));
    bail!(
        "{} have the same module ID; was one source file linked twice?",
        name_some(users.map(Source::origin))
    )
}
