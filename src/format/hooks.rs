//! Hooks: the symbols that nvcc's relocatable objects, and those of clang's old driver, leave undefined
//! for the device link to define. Such objects have no offload entries and register their own kernels.

const CUDA_PREFIX: &[u8] = b"__cudaRegisterLinkedBinary";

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
    [b"__fatbinwrap", hook.strip_prefix(CUDA_PREFIX).unwrap_or_default()].concat()
}
