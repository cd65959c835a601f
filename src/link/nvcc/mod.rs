//! All that is particular to the objects of `nvcc -dc`.
//!
//! Such an object holds one fat binary for each source file, or module. It has no offload entries: each
//! module's constructor calls a hook, which the device link defines, to have its kernels registered.

mod liveness;
mod modules;
mod nvlink;
mod registration;

pub use modules::{
    closest_of_each_module, hides_symbols, is_fallback_ptx, is_linkable, is_lto_ir, module_count,
    needs_host_code, nvlink_takes_host_object, symbols_of, take_members_with_unknown_symbols,
};
pub use nvlink::NvlinkOptions;
pub use registration::refuse_duplicate_modules;
