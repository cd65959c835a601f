//! All that is particular to the objects of `nvcc -dc`.
//!
//! Such an object holds one fat binary for each source file, or module. It has no offload entries: each
//! module's constructor calls a hook, which the device link defines, to have its kernels registered.

mod device_link;
mod early;
mod host_lto;
mod host_names;
mod liveness;
mod modules;
mod nvlink;
mod registration;
mod separate;
mod shared;
mod stale;

pub use device_link::{gpus_with_code, has_runtime, leave_runtime_to_nvlink, take_all_cuda_code};
pub use early::register_early;
pub use host_lto::{hide_host_lto, is_host_lto};
pub use host_names::HostNames;
pub use modules::{
    closest_of_each_module, hides_symbols, is_fallback_ptx, is_from_nvcc, is_linkable, is_lto_ir,
    module_count, nvlink_takes_host_object, take_members_with_unknown_symbols,
};
pub use nvlink::NvlinkOptions;
pub use registration::{
    check_modules_are_linked, hook_scope, members_behind_shared, refuse_duplicate_modules,
};
pub use separate::separate_from_clang;
pub use shared::SharedModules;
pub use stale::check_device_links;
