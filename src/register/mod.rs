//! The registration object: device images, and a constructor that hands them to their runtime.
//!
//! Each runtime describes its data and calls as a [`program::Program`], each processor encodes
//! such programs, and `object` puts the two into an ELF file. No compiler runs.

mod cpu;
mod gpu;
mod object;
mod openmp;
mod program;

use std::ops::Range;

use anyhow::Result;

use crate::bytes::Rope;
use crate::format::entries::Table;
use crate::target::OffloadKind;
pub use cpu::Cpu;
use program::Program;

/// Code reaches its data with 32-bit offsets, so images past this size may not lie between the two.
/// They go into the section for large data, which linkers put at one end of the program.
pub const HUGE_PAYLOAD: u64 = 1 << 30;
pub const HUGE_SECTION: &str = ".lrodata";

/// A runtime that we can register images with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    OpenMp,
    Cuda,
    Hip,
}

impl Runtime {
    pub const ALL: [Runtime; 3] = [Runtime::OpenMp, Runtime::Cuda, Runtime::Hip];

    pub fn kind(self) -> OffloadKind {
        match self {
            Runtime::OpenMp => OffloadKind::OpenMp,
            Runtime::Cuda => OffloadKind::Cuda,
            Runtime::Hip => OffloadKind::Hip,
        }
    }

    /// A function that the link needs from the runtime, and the options that supply it.
    pub fn library(self) -> (&'static str, &'static str) {
        match self {
            Runtime::OpenMp => (openmp::REGISTER, "-lomptarget -lomp"),
            Runtime::Cuda => (gpu::CUDA_REGISTER, "-lcudart"),
            Runtime::Hip => (gpu::HIP_REGISTER, "-lamdhip64"),
        }
    }
}

/// What a runtime is handed.
pub struct Payload {
    pub data: Rope,
    /// Where each image lies in it. Only OpenMP needs telling: the others get a fat binary.
    pub images: Vec<Range<u64>>,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub runtime: Runtime,
    pub cpu: &'static Cpu,
    /// The tables to walk.
    pub tables: Vec<Table>,
    /// Whether the tables hold entries of several layouts, or for other runtimes too.
    pub is_mixed: bool,
    /// Entries to keep from `--gc-sections`, by their symbols.
    pub retained: Vec<Vec<u8>>,
    /// In a relocatable link: what the tables' section names will end in once it is done.
    pub table_suffix: Option<String>,
    /// The symbols to define for objects that register themselves.
    pub hooks: Vec<Vec<u8>>,
    /// CUDA kernels that no object declares: a host symbol to define, and the kernel's name.
    pub kernels: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Registration {
    /// Registers the images and nothing in them.
    pub fn new(runtime: Runtime, cpu: &'static Cpu) -> Registration {
        Registration {
            runtime,
            cpu,
            tables: Vec::new(),
            is_mixed: false,
            retained: Vec::new(),
            table_suffix: None,
            hooks: Vec::new(),
            kernels: Vec::new(),
        }
    }

    fn program(&self, images: &[Range<u64>]) -> Program {
        match self.runtime {
            Runtime::OpenMp => openmp::program(self, images),
            Runtime::Cuda => gpu::cuda(self),
            Runtime::Hip => gpu::hip(self),
        }
    }

    pub fn object(&self, payload: Payload) -> Result<Rope> {
        object::write(self, &self.program(&payload.images), payload.data)
    }

    /// The constructor and the exit handler, for people to read.
    pub fn listing(&self, payload: &Payload) -> String {
        self.program(&payload.images).to_string()
    }
}
