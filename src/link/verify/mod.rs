//! Proves that a finished link has lost nothing.
//!
//! `members` checks that the host linker took the objects whose device code we linked, and no others. Where
//! the output cannot show that, `trace` asks the linker. `definitions` checks that all that the host code
//! registers is in the image for each GPU. The other checks need only the inputs.

mod definitions;
mod host_link;
mod linked;
mod members;
mod private_names;
mod trace;
mod unregistered;

use anyhow::Result;

use super::nvcc;
use super::selection::Selection;
pub use definitions::ImageNames;
pub use host_link::check_cuda_entries;
pub use members::{Expectation, Verdict, hooks_in_messages, may_lack_hooks, shows_device_code};
pub use trace::{Account, ask_linker, files_with_device_code};

/// All of the proof that does not need the host linker's output. Returns what to expect of that, and warnings.
pub fn prove<'a>(
    selection: &'a Selection<'a>,
    images: &[ImageNames],
) -> Result<(Expectation<'a>, Vec<String>)> {
    crate::sys::trace::span("prove", || {
        let expectation = Expectation::new(selection)?;
        let mut warnings = definitions::check_definitions(selection, &expectation.by_source, images)?;
        private_names::refuse_clashes(&selection.taken, &expectation.by_source)?;
        warnings.extend(private_names::check_openmp(selection, &expectation.by_source)?);
        warnings.extend(linked::check(selection)?);
        warnings.extend(unregistered::check(&selection.taken)?);
        warnings.extend(nvcc::check_device_links(selection)?);
        Ok((expectation, warnings))
    })
}
