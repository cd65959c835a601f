//! The source files that random programs are made of. Any of one runtime's can be linked together.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Cuda,
    Hip,
    OpenMp,
}

/// What a unit has to do with `pick`, the one function that several units define.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Alone,
    /// Like `Alone`, with the file name and the compiler options of another unit.
    Twin,
    Calls,
    CallsOnDevice,
    Weak,
    /// Its definition needs many registers, which nvlink holds against it.
    WeakAndLarge,
    Strong,
    /// A strong definition, in a file that has no kernels or variables.
    FunctionOnly,
}

/// The definitions that have a constant of their own in each unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Definition {
    Public = 1,
    Static,
    Anonymous,
    Pick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    pub id: usize,
    /// As `scripts/programs-compile` names it.
    pub producer: &'static str,
    pub gpus: &'static [&'static str],
    pub role: Role,
}

/// The constant of a template kernel, whose definitions are all the same.
const TEMPLATE_CONSTANT: u32 = 0x7ab0_0077;

pub fn units(runtime: Runtime) -> Vec<Unit> {
    use Role::*;
    const BOTH: Range<usize> = 0..2;
    const OLDER: Range<usize> = 0..1;
    const NEWER: Range<usize> = 1..2;
    let gpus: &[&str] = match runtime {
        Runtime::Cuda => &["sm_80", "sm_90"],
        Runtime::Hip => &["gfx90a", "gfx942"],
        Runtime::OpenMp => &["cpu"],
    };
    #[rustfmt::skip]
    let rows = match runtime {
        Runtime::Cuda => vec![
            ("cuda", BOTH, Alone), ("cuda", OLDER, Alone), ("cuda", BOTH, Twin), ("cuda", BOTH, Twin),
            ("cuda", BOTH, Calls), ("cuda", NEWER, CallsOnDevice), ("cuda", BOTH, Weak),
            ("cuda", BOTH, WeakAndLarge), ("cuda", BOTH, Strong),
            ("cuda-lto", BOTH, Alone), ("cuda-lto", BOTH, Calls), ("cuda-lto", BOTH, Weak), ("cuda-lto", NEWER, Strong),
            ("nvcc", BOTH, Alone), ("nvcc", NEWER, Alone), ("nvcc", BOTH, CallsOnDevice), ("nvcc", OLDER, Weak),
            ("nvcc", BOTH, WeakAndLarge), ("nvcc", BOTH, Strong), ("nvcc", BOTH, FunctionOnly),
        ],
        Runtime::Hip => vec![
            ("hip", BOTH, Alone), ("hip", OLDER, Alone), ("hip", BOTH, Twin), ("hip", BOTH, Twin),
            ("hip", BOTH, Calls), ("hip", BOTH, CallsOnDevice), ("hip", BOTH, Weak), ("hip", NEWER, WeakAndLarge),
            ("hip", BOTH, Strong),
            ("hip-old", BOTH, Alone), ("hip-old", NEWER, Alone), ("hip-old", BOTH, Calls), ("hip-old", BOTH, Weak),
            ("hip-old", BOTH, WeakAndLarge), ("hip-old", BOTH, Strong), ("hip-old", BOTH, FunctionOnly),
            ("hip", BOTH, FunctionOnly),
        ],
        Runtime::OpenMp => {
            [Alone, Twin, Twin, Calls, Calls, Weak, Weak, WeakAndLarge, Strong].map(|role| ("openmp", OLDER, role)).into()
        }
    };
    (1..)
        .zip(rows)
        .map(|(id, (producer, range, role))| Unit { id, producer, gpus: &gpus[range], role })
        .collect()
}

impl Unit {
    pub fn object(&self) -> String {
        format!("u{}.o", self.id)
    }

    pub fn variable(&self) -> String {
        format!("variable{}", self.id)
    }

    pub fn constant(&self, definition: Definition) -> u32 {
        0x7ab0_0050 + ((self.id as u32) << 8) + definition as u32
    }

    pub fn calls_pick(&self) -> bool {
        matches!(self.role, Role::Calls | Role::CallsOnDevice)
    }

    pub fn defines_pick(&self) -> bool {
        matches!(self.role, Role::Weak | Role::WeakAndLarge) || self.is_strong()
    }

    pub fn is_strong(&self) -> bool {
        matches!(self.role, Role::Strong | Role::FunctionOnly)
    }

    pub fn has_kernels(&self) -> bool {
        self.role != Role::FunctionOnly
    }

    /// It shares no name with other units, so a `-r` link can finish its device code.
    pub fn is_self_contained(&self) -> bool {
        !self.calls_pick() && !self.defines_pick()
    }

    /// The constants of the kernels that `runN` launches, in order.
    pub fn launches(&self) -> Vec<u32> {
        if !self.has_kernels() {
            return Vec::new();
        }
        let own = [Definition::Public, Definition::Static, Definition::Anonymous];
        let template = (self.producer != "openmp" && !self.is_self_contained()).then_some(TEMPLATE_CONSTANT);
        own.into_iter().map(|definition| self.constant(definition)).chain(template).collect()
    }

    /// The macros that make this unit of `unit.cu` or `unit.c`.
    pub fn macros(&self) -> String {
        use Definition::*;
        let flags = [
            ("CALLS", self.calls_pick()),
            ("CALLS_ON_HOST", self.role == Role::Calls),
            ("DEFINES", self.defines_pick()),
            ("WEAK", !self.is_strong()),
            ("KERNELS", self.has_kernels()),
            ("LARGE", self.role == Role::WeakAndLarge),
        ];
        let constants = [("PUBLIC", Public), ("STATIC", Static), ("ANONYMOUS", Anonymous), ("PICK", Pick)];
        let values = (flags.into_iter().map(|(name, is_set)| (name, u32::from(is_set))))
            .chain(constants.map(|(name, definition)| (name, self.constant(definition))))
            .chain([("TEMPLATE", TEMPLATE_CONSTANT)]);
        let lines: Vec<String> = values.map(|(name, value)| format!("#define {name} {value:#x}\n")).collect();
        format!("#define NUMBERED(name) name##{}\n{}", self.id, lines.concat())
    }
}
