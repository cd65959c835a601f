//! Little-endian POWER and the ELFv2 ABI. `Main` is r12, `Spare` r11 and `Entry` r31.
//!
//! Data is reached through r2, the table of contents. A function called through a pointer finds
//! its own address in r12 and works r2 out from that; a direct caller in the same module shares
//! our r2 and enters two instructions later.

use object::{Architecture, elf};

use super::{Code, Condition, Cpu, Operation, Referent, Register};
use crate::format::entries::Field;

pub const CPU: Cpu = Cpu {
    architecture: Architecture::PowerPc64,
    machine: elf::EM_PPC64,
    file_flags: 2,
    // The local entry point, for direct callers, is 1 << 3 bytes into the function.
    function_st_other: 3 << 5,
    protection_property: None,
    pointer: elf::R_PPC64_ADDR64,
    relative_32: elf::R_PPC64_REL32,
    encode,
    patch_jump: |branch, distance| branch | distance as u32 & 0x03FF_FFFC,
    return_register: 65,
    frame_on_entry: &[0x0C, 1, 0],
    frame_after_enter: &[0x58, 0x0E, 0x80, 1, 0x9F, 1, 0x11, 65, 0x7E],
};

const MAIN: u32 = 12;
/// The fields of an instruction that both reads and writes `Main`.
const ON_MAIN: u32 = MAIN << 21 | MAIN << 16;
const FIRST_ARGUMENT: u32 = 3;
const REGISTER_ARGUMENTS: usize = 8;
const COMPARE: u32 = 0x7C2B_6040;
const BRANCH: u32 = 0x4800_0000;
const TOC: Referent = Referent::Symbol(".TOC.");

fn number(register: Register) -> u32 {
    match register {
        Register::Main => MAIN,
        Register::Spare => 11,
        Register::Entry => 31,
        Register::FirstArgument | Register::Result => FIRST_ARGUMENT,
    }
}

fn mr(from: u32, to: u32) -> u32 {
    0x7C00_0378 | from << 21 | to << 16 | from << 11
}

fn encode(code: &mut Code, operation: Operation) {
    match operation {
        Operation::Enter => {
            code.refer(&0x3C4C_0000_u32.to_le_bytes(), elf::R_PPC64_REL16_HA, TOC, 0); // addis r2, r12
            code.refer(&0x3842_0000_u32.to_le_bytes(), elf::R_PPC64_REL16_LO, TOC, 4); // addi r2, r2
            code.words(&[
                0x7C08_02A6, // mflr r0
                0xF801_0010, // std r0, 16(r1)
                0xFBE1_FFF8, // std r31, -8(r1)
                0xF821_FF81, // stdu r1, -128(r1): the header, ten arguments, and r31
                0xF841_0018, // std r2, 24(r1)
            ]);
        }
        Operation::Leave => code.words(&[0x3821_0080, 0xE801_0010, 0xEBE1_FFF8, 0x7C08_03A6, 0x4E80_0020]),
        Operation::Number(value) => {
            code.words(&[0x3D80_0000 | value as u32 >> 16, 0x6000_0000 | ON_MAIN | value as u32 & 0xFFFF]); // lis; ori
        }
        Operation::Address(address) => {
            let referent = Referent::Address(address);
            code.refer(&0x3D82_0000_u32.to_le_bytes(), elf::R_PPC64_TOC16_HA, referent, 0); // addis r12, r2
            code.refer(&(0x3800_0000 | ON_MAIN).to_le_bytes(), elf::R_PPC64_TOC16_LO, referent, 0); // addi
        }
        Operation::Load(Field(offset, 2)) => code.words(&[0xA000_0000 | ON_MAIN | u32::from(offset)]),
        Operation::Load(Field(offset, 4)) => code.words(&[0x8000_0000 | ON_MAIN | u32::from(offset)]),
        Operation::Load(Field(offset, _)) => code.words(&[0xE800_0000 | ON_MAIN | u32::from(offset)]),
        Operation::Bits { shift, width } => {
            code.words(&[0x5400_003E
                | ON_MAIN
                | u32::from((32 - shift) % 32) << 11
                | u32::from(32 - width) << 6]); // rlwinm
        }
        Operation::Add(value) => code.words(&[0x3800_0000 | ON_MAIN | u32::from(value)]),
        Operation::Subtract => code.words(&[0x7D8B_6050]),
        Operation::Store => code.words(&[0xF96C_0000]),
        Operation::Move { from, to } => code.words(&[mr(number(from), number(to))]),
        Operation::Argument(index) if index < REGISTER_ARGUMENTS => {
            code.words(&[mr(MAIN, FIRST_ARGUMENT + index as u32)])
        }
        Operation::Argument(index) => code.words(&[0xF981_0000 | (32 + 8 * index as u32)]),
        Operation::Call(name) => {
            code.refer(&(BRANCH | 1).to_le_bytes(), elf::R_PPC64_REL24, Referent::Symbol(name), 0);
            code.words(&[0x6000_0000]); // A nop, which the linker turns into a reload of r2.
        }
        Operation::CallMain => code.words(&[0x7D89_03A6, 0x4E80_0421, 0xE841_0018]), // mtctr; bctrl; reload r2
        // A conditional branch has a short range, so a branch on the opposite condition skips over an
        // unconditional one.
        Operation::Jump(Condition::Always) => code.words(&[BRANCH]),
        Operation::Jump(Condition::SpareDiffers) => code.words(&[COMPARE, 0x4182_0008, BRANCH]),
        Operation::Jump(Condition::SpareIsNotBelow) => code.words(&[COMPARE, 0x4180_0008, BRANCH]),
    }
}
