//! A graph of jobs that make files from files. It knows digests, files and commands, and nothing of GPUs.
//!
//! [`Graph`] is a plain value. `print` shows it, and `run` carries it out: `schedule` decides which job
//! starts next, and `run_one` does one job or fetches its outputs from the `cache`. Files that are no
//! longer needed become `litter`.

pub mod cache;
mod file;
mod graph;
mod key;
mod litter;
mod print;
mod relevant;
mod run;
mod run_one;
mod schedule;
#[cfg(test)]
mod tests;

pub use file::File;
pub use graph::{Binding, Caching, Function, Given, Graph, Input, Job};
pub use key::{Key, KeyBuilder};
pub use relevant::RelevantParts;
pub use run::Products;
pub use run_one::Settings;
