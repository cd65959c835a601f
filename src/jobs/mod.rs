//! A graph of jobs that make files from files. It knows digests, files and commands, and nothing of GPUs.
//!
//! [`Graph`] is a plain value. `print` shows it, and `run` carries it out: `schedule` decides which job
//! starts next, and `perform` does one job or fetches its outputs from the `cache`.

pub mod cache;
mod file;
mod graph;
mod key;
mod perform;
mod print;
mod run;
mod schedule;
#[cfg(test)]
mod tests;

pub use graph::{Binding, Caching, Function, Given, Graph, Input, Job};
pub use key::KeyBuilder;
pub use perform::Settings;
pub use run::Products;
