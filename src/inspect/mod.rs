//! What a file holds, where its bytes go, which GPUs run it, and how to trim it.
//!
//! These modules compute; `tool/inspect` prints.

pub mod baseline;
pub mod catalog;
pub mod check;
mod counterparts;
pub mod decode;
mod definitions;
pub mod diff;
mod duplicates;
mod emptied;
pub mod filter;
pub mod findings;
pub mod gpu;
mod hidden;
mod host_entries;
pub mod inventory;
pub mod losses;
pub mod prune;
mod self_registered;
pub mod size;
mod stable_name;
