//! NVIDIA's fat binary: the container from which the CUDA runtime picks an image for the GPU.

mod layout;
mod read;
mod write;

pub use layout::{ALIGNMENT, Kind};
pub use read::{Fatbin, FatbinEntry, read, search};
pub use write::{Codec, Compression, container, cubin_entry, finished_entry, ptx_entry, recompressed};

/// The host section for fat binaries that the runtime loads.
pub const SECTION: &str = ".nv_fatbin";
/// The host section for fat binaries that are input to a device link.
pub const RELOCATABLE_SECTION: &str = "__nv_relfatbin";
