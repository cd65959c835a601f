//! Proves that a finished link has lost nothing.
//!
//! `members` checks that the host linker took the objects whose device code we linked, and no others. Where
//! the output cannot show that, `trace` asks the linker. `definitions` checks that all that the host code
//! registers is in the image for each GPU. The other checks need only the inputs.

mod definitions;
mod linked;
mod members;
mod private_names;
mod trace;
mod unregistered;

use anyhow::Result;

use super::selection::Selection;
pub use definitions::{ImageNames, check_definitions};
pub use members::{Expectation, Verdict, hooks_in_messages, may_lack_hooks, shows_device_code};
pub use trace::ask_linker;

/// Returns warnings for what the inputs alone show to be lost. `entry_names` are those of [`Selection::taken`].
pub fn check_sources(selection: &Selection, entry_names: &[Vec<&[u8]>]) -> Result<Vec<String>> {
    private_names::refuse_clashes(&selection.taken, entry_names)?;
    let mut warnings = Vec::from_iter(private_names::check_openmp(selection, entry_names)?);
    warnings.extend(linked::check(selection)?);
    warnings.extend(unregistered::check(&selection.taken)?);
    Ok(warnings)
}
