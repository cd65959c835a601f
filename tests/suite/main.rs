//! The tests that need Rust: for seeded generators, crafted binary data, a second ELF reader, the library's
//! API, or to parse the sources and the manual. All others are scripts in `tests/cases`.

mod bundles;
mod damage;
mod embed;
mod harness;
mod layers;
mod library;
mod limits;
mod manual;
mod prediction;
mod programs;
mod prune;
mod split;
