//! The processor that a link is for.

use object::elf::{self, Machine};

use crate::target::processor_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    pub processor: &'static str,
    pub machine: Machine,
    /// The names for this processor in the linker's `-m` option.
    emulations: &'static [&'static str],
}

pub const X86_64: Host = Host { processor: "x86_64", machine: elf::EM_X86_64, emulations: &["elf_x86_64"] };

const KNOWN: [Host; 5] = [
    X86_64,
    Host { processor: "i686", machine: elf::EM_386, emulations: &["elf_i386"] },
    Host { processor: "aarch64", machine: elf::EM_AARCH64, emulations: &["aarch64linux", "aarch64elf"] },
    Host { processor: "powerpc64le", machine: elf::EM_PPC64, emulations: &["elf64lppc"] },
    Host { processor: "riscv64", machine: elf::EM_RISCV, emulations: &["elf64lriscv"] },
];

impl Host {
    pub fn of_triple(triple: &str) -> Option<Host> {
        KNOWN.into_iter().find(|host| host.processor == processor_of(triple))
    }

    pub fn of_emulation(name: &str) -> Option<Host> {
        KNOWN.into_iter().find(|host| host.emulations.contains(&name))
    }

    pub fn of_machine(machine: Machine) -> Option<Host> {
        KNOWN.into_iter().find(|host| host.machine == machine)
    }

    pub fn triple(&self) -> String {
        format!("{}-linux-gnu", self.processor)
    }

    /// Whether this is the processor that fatlink is running on, or its 32-bit form.
    pub fn is_native(&self) -> bool {
        let native = std::env::consts::ARCH;
        self.processor.starts_with(native) || (native, self.processor) == ("x86_64", "i686")
    }
}
