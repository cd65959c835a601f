//! Files, processes and threads.

pub mod attributes;
pub mod changes;
pub mod children;
pub mod file;
mod guard;
mod inherited;
pub mod memory;
pub mod output;
pub mod parallel;
pub mod path;
pub mod process;
pub mod progress;
mod proxy;
pub mod report;
pub mod scratch;
mod scratch_list;
pub mod signals;
pub mod trace;
pub mod unfinished;
mod vfork;
