//! The ELF reader and editor, for files of either class and byte order.
//!
//! No other module parses ELF. [`Elf::parse`] reads the file header and the section table; symbols,
//! relocations, segments and notes are read when they are asked for.

mod edit;
mod file;
mod header;
pub mod linked;
mod notes;
mod pointers;
mod rearrange;
mod relocations;
mod section;
mod segments;
mod symbols;
mod table;

pub use edit::Editor;
pub use file::Elf;
pub use header::{end_of_tables, is_linked, is_shared, machine};
pub use rearrange::Move;
pub use section::Section;
pub use symbols::{Place, Symbol, SymbolTable};
