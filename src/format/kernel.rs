//! A kernel and what it asks of the GPU, in one form for both vendors.

/// A figure is `None` where the image does not state it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    pub name: Vec<u8>,
    /// Bytes of machine code, or of PTX.
    pub code_size: Option<u64>,
    /// Per thread: vector registers on AMD GPUs.
    pub registers: Option<u64>,
    pub scalar_registers: Option<u64>,
    /// Bytes of static shared memory per block: LDS on AMD GPUs.
    pub shared: Option<u64>,
    /// Bytes per thread: the private segment on AMD GPUs.
    pub stack: Option<u64>,
}
