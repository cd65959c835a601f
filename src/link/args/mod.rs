//! The command line: the wrapper's own options, and the host linker's.

pub mod host_cpu;
pub mod linker;
pub mod linker_options;
pub mod options;
pub mod request;
pub mod response;
pub mod search;
mod value_options;
pub mod wrapper;
