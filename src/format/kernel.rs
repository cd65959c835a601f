//! A kernel and the GPU resources that it uses, in one form for both vendors.

/// A field is `None` if the image does not record it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    pub name: Vec<u8>,
    /// Bytes of machine code, or of PTX.
    pub code_size: Option<u64>,
    /// Registers per thread. On AMD GPUs, the vector registers.
    pub registers: Option<u64>,
    pub scalar_registers: Option<u64>,
    /// Bytes of static shared memory per block. On AMD GPUs, the LDS.
    pub shared: Option<u64>,
    /// Bytes of stack per thread. On AMD GPUs, the private segment.
    pub stack: Option<u64>,
}
