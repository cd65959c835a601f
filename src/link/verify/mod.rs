//! Proves that a finished link has lost nothing.
//!
//! `members` checks that the host linker took the objects whose device code we linked, and no others. Where
//! the output cannot show that, `trace` asks the linker. `definitions` checks that all that the host code
//! registers is in the image for each GPU.

mod definitions;
mod members;
mod trace;

pub use definitions::{ImageNames, check_definitions, check_partial_links};
pub use members::{Expectation, Verdict, hooks_in_messages, may_lack_hooks, shows_device_code};
pub use trace::ask_linker;
