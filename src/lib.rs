//! Reads and writes the containers that hold the device code of CUDA, HIP and OpenMP programs.
//!
//! [`read`] finds the images in any file that `fatlink ls` takes, and [`write()`] puts images into a
//! [`Container`]. Linking and embedding are for the programs that come with this crate.
//!
//! ```
//! use fatlink::{Container, Image, OffloadKind};
//!
//! let image = Image {
//!     kind: OffloadKind::Cuda,
//!     triple: "nvptx64-nvidia-cuda".into(),
//!     arch: "sm_80".into(),
//!     data: b".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry idle() { ret; }\n".into(),
//! };
//! let fatbin = fatlink::write(Container::Fatbin, &[image.clone()])?;
//!
//! let found = fatlink::parse("idle.fatbin", fatbin)?.collect::<Result<Vec<Image>, _>>()?;
//! assert_eq!(found, [image]);
//! # Ok::<(), fatlink::Error>(())
//! ```

#![warn(missing_docs)]

// A module imports only from those declared above it; `tests/suite/layers.rs` checks that.
mod bytes;
mod origin;

mod target;

mod format;

mod sys;

mod input;
mod jobs;

mod inspect;
mod link;

mod library;
mod tool;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

pub use anyhow::Error;
pub use library::{Container, Image, parse, read, write};
pub use target::OffloadKind;
#[doc(hidden)]
pub use tool::Program;
