//! Packs, embeds, links and inspects the device code of CUDA, HIP and OpenMP programs.
//!
//! A module imports only from those declared above it; `tests/suite/layers.rs` holds us to that.

pub mod bytes;

pub mod origin;

pub mod target;

pub mod format;

mod sys;

mod args;

mod cache;

mod toolchain;

mod input;

mod register;

mod select;

mod plan;

mod execute;

mod inspect;

pub mod tool;
