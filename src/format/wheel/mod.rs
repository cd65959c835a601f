//! Python wheels, which are zip files.
//!
//! `Format::of` does not know them: only the inspector looks inside one, and a linker never does.

mod read;
pub mod record;
mod write;

pub use read::{Member, Wheel, starts};
