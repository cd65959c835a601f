//! The registration object: device images, and a constructor that hands them to their runtime.
//!
//! `openmp` and `gpu` describe a runtime's data and calls as a [`program::Program`], `cpu` encodes that
//! as machine code, and `object` writes the code and the images as an ELF file. No compiler is run.

mod cpu;
mod gpu;
mod modules;
mod object;
mod openmp;
mod program;

use std::ops::Range;

use anyhow::Result;

use crate::bytes::Rope;
use crate::format::entries::Table;
use crate::target::OffloadKind;
pub use cpu::Cpu;
pub use modules::HookScope;
pub use object::empty as empty_object;
use program::Program;

/// A huge payload goes into the section for large data, which linkers put at one end of the program.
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

/// The device code to register.
pub struct Payload {
    pub data: Rope,
    /// The range of each image in `data`. Only OpenMP uses these; CUDA and HIP get one container.
    pub images: Vec<Range<u64>>,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub runtime: Runtime,
    pub cpu: &'static Cpu,
    /// The tables of offload entries to register.
    pub tables: Vec<Table>,
    /// Whether the tables hold entries of several layouts, or for other runtimes too.
    pub is_mixed: bool,
    /// The symbols of the entries that `--gc-sections` must not drop.
    pub retained: Vec<Vec<u8>>,
    /// The symbols of other objects that no other shared library or program may share.
    pub hidden: Vec<Vec<u8>>,
    /// In a relocatable link, the suffix that is added to the tables' section names after the link.
    pub table_suffix: Option<String>,
    /// The symbols to define for objects that register themselves.
    pub hooks: Vec<(Vec<u8>, HookScope)>,
    /// The object stands in for that of `nvcc -dlink`, so the host link is someone else's.
    pub is_device_link_object: bool,
    /// CUDA kernels that no object declares: a host symbol to define, and the kernel's name.
    pub kernels: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Registration {
    /// A registration of the images alone, with no kernels or variables.
    pub fn new(runtime: Runtime, cpu: &'static Cpu) -> Registration {
        Registration {
            runtime,
            cpu,
            tables: Vec::new(),
            is_mixed: false,
            retained: Vec::new(),
            hidden: Vec::new(),
            table_suffix: None,
            hooks: Vec::new(),
            is_device_link_object: false,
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

    /// The constructor and the exit handler as pseudocode.
    pub fn listing(&self, payload: &Payload) -> String {
        self.program(&payload.images).to_string()
    }
}
