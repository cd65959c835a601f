//! Files, processes and threads.

pub mod changes;
pub mod children;
pub mod file;
mod guard;
pub mod output;
pub mod parallel;
pub mod path;
pub mod process;
pub mod progress;
pub mod report;
pub mod scratch;
pub mod signals;
pub mod trace;
pub mod unfinished;
