//! Hooks: the symbols that nvcc's relocatable objects, and those of clang's old driver, leave undefined
//! for the device link to define. Such objects have no offload entries and register their own kernels.

const CUDA_PREFIX: &[u8] = b"__cudaRegisterLinkedBinary";

/// In a device-link object, this section tells nvlink which modules need no further link.
pub const MODULE_SECTION: &str = "__nv_module_id";

/// Defined by a device-link object that registers the CUDA entries of all of clang's objects.
pub const CUDA_ENTRIES: &[u8] = b"__fatlink_registers_cuda_entries";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// A function that the object's constructor calls. Its name ends in the object's module ID.
    Cuda,
    /// The linked bundle.
    HipBundle,
    /// The variable that holds the runtime's handle for that bundle.
    HipHandle,
}

impl Hook {
    pub fn of(symbol: &[u8]) -> Option<Hook> {
        let prefixes: [(&[u8], Hook); 3] = [
            (CUDA_PREFIX, Hook::Cuda),
            (b"__hip_fatbin", Hook::HipBundle),
            (b"__hip_gpubin_handle", Hook::HipHandle),
        ];
        prefixes.into_iter().find(|(prefix, _)| symbol.starts_with(prefix)).map(|(_, hook)| hook)
    }
}

/// An object that calls a CUDA hook also defines a record for its own fat binary. Returns the symbol
/// of that record.
pub fn descriptor_symbol(hook: &[u8]) -> Vec<u8> {
    [b"__fatbinwrap", module_id(hook)].concat()
}

/// The string in [`MODULE_SECTION`] which says that `hook` is defined.
pub fn module_definition(hook: &[u8]) -> Vec<u8> {
    [b"def ", module_id(hook), b"\0"].concat()
}

pub fn module_id(hook: &[u8]) -> &[u8] {
    hook.strip_prefix(CUDA_PREFIX).unwrap_or_default()
}

/// Whether this is a function by which host code registers a kernel or a variable with CUDA or HIP.
pub fn is_registration_call(name: &[u8]) -> bool {
    let what = name.strip_prefix(b"__cudaRegister").or_else(|| name.strip_prefix(b"__hipRegister"));
    matches!(what, Some(b"Function" | b"Var" | b"ManagedVar" | b"Surface" | b"Texture"))
}
