//! Readers and writers of file formats. They work on bytes in memory: nothing here opens a file or
//! starts a process.

pub mod amdgpu;
pub mod archive;
pub mod bitcode;
pub mod budget;
pub mod bundle;
pub mod coff;
pub mod constructors;
pub mod cubin;
pub mod cuda_records;
pub mod debug_line;
pub mod demangle;
pub mod dependencies;
pub mod depfile;
pub mod elf;
pub mod embedded;
pub mod entries;
pub mod fatbin;
mod fields;
pub mod hooks;
pub mod host_references;
mod identify;
pub mod kernel;
mod linkage;
pub mod ltoir;
mod magic;
pub mod openmp_names;
pub mod package;
pub mod ptx;
pub mod response;
pub mod script;
mod sequence;
pub mod stored;
pub mod symbols;
pub mod wheel;

pub use identify::Format;
