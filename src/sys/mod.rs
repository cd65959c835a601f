//! Files, processes and threads.

pub mod changes;
pub mod cleanup;
mod descendants;
pub mod file;
pub mod output;
pub mod parallel;
pub mod process;
pub mod progress;
pub mod report;
pub mod scratch;
pub mod trace;
