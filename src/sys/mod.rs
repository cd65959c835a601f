//! Files, processes and threads.

pub mod cleanup;
pub mod file;
pub mod parallel;
pub mod process;
pub mod progress;
pub mod report;
pub mod scratch;
pub mod trace;
