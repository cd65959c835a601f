//! AArch64 and its procedure call standard. `Main` is x9, `Spare` x10 and `Entry` x19.

use object::{Architecture, elf};

use super::{Code, Condition, Cpu, Operation, Referent, Register};
use crate::format::entries::Field;

pub const CPU: Cpu = Cpu {
    architecture: Architecture::Aarch64,
    machine: elf::EM_AARCH64,
    file_flags: 0,
    function_st_other: 0,
    protection_property: Some((elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND, BTI_AND_PAC)),
    pointer: elf::R_AARCH64_ABS64,
    relative_32: elf::R_AARCH64_PREL32,
    encode,
    patch_jump: |branch, distance| branch | (distance >> 2) as u32 & 0x03FF_FFFF,
    return_register: 30,
    frame_on_entry: &[0x0C, 31, 0],
    frame_after_enter: &[0x48, 0x0E, 32, 0x9D, 4, 0x9E, 3, 0x44, 0x0D, 29, 0x44, 0x93, 2],
};

const BTI_AND_PAC: u32 = 0b11;
const MAIN: u32 = 9;
/// The fields of an instruction that both reads and writes `Main`.
const ON_MAIN: u32 = MAIN << 5 | MAIN;
const REGISTER_ARGUMENTS: usize = 8;
const COMPARE: u32 = 0xEB09_015F;
const BRANCH: u32 = 0x1400_0000;

fn number(register: Register) -> u32 {
    match register {
        Register::Main => MAIN,
        Register::Spare => 10,
        Register::Entry => 19,
        Register::FirstArgument | Register::Result => 0,
    }
}

fn mov(from: u32, to: u32) -> u32 {
    0xAA00_03E0 | from << 16 | to
}

fn encode(code: &mut Code, operation: Operation) {
    match operation {
        Operation::Enter => code.words(&[
            0xD503_245F, // bti c
            0xA9BE_7BFD, // stp x29, x30, [sp, -32]!
            0x9100_03FD, // mov x29, sp
            0xF900_0BF3, // str x19, [sp, 16]
            0xD100_43FF, // sub sp, sp, 16: room for two stack arguments
        ]),
        Operation::Leave => code.words(&[0x9100_03BF, 0xF940_0BF3, 0xA8C2_7BFD, 0xD65F_03C0]),
        Operation::Number(value) => {
            let (low, high) = (value as u32 & 0xFFFF, value as u32 >> 16);
            let first = if value < 0 { 0x9280_0000 | (low ^ 0xFFFF) << 5 } else { 0xD280_0000 | low << 5 }; // movn, movz
            code.words(&[first | MAIN, 0xF2A0_0000 | high << 5 | MAIN]); // movk
        }
        Operation::Address(address) => {
            let referent = Referent::Address(address);
            code.refer(&(0x9000_0000 | MAIN).to_le_bytes(), elf::R_AARCH64_ADR_PREL_PG_HI21, referent, 0); // adrp
            code.refer(&(0x9100_0000 | ON_MAIN).to_le_bytes(), elf::R_AARCH64_ADD_ABS_LO12_NC, referent, 0); // add
        }
        Operation::Load(Field(offset, size)) => {
            code.words(&[0x3840_0000 | size.ilog2() << 30 | u32::from(offset) << 12 | ON_MAIN]); // ldur
        }
        Operation::Bits { shift, width } => {
            code.words(&[0xD340_0000
                | u32::from(shift) << 16
                | u32::from(shift + width - 1) << 10
                | ON_MAIN]); // ubfx
        }
        Operation::Add(value) => code.words(&[0x9100_0000 | u32::from(value) << 10 | ON_MAIN]),
        Operation::Subtract => code.words(&[0xCB0A_0000 | ON_MAIN]),
        Operation::Store => code.words(&[0xF900_012A]),
        Operation::Move { from, to } => code.words(&[mov(number(from), number(to))]),
        Operation::Argument(index) => match index.checked_sub(REGISTER_ARGUMENTS) {
            None => code.words(&[mov(MAIN, index as u32)]),
            Some(slot) => code.words(&[0xF900_03E0 | (slot as u32) << 10 | MAIN]),
        },
        Operation::Call(name) => {
            code.refer(&0x9400_0000_u32.to_le_bytes(), elf::R_AARCH64_CALL26, Referent::Symbol(name), 0)
        }
        Operation::CallMain => code.words(&[0xD63F_0120]),
        // A conditional branch has a short range, so a branch on the opposite condition skips over an
        // unconditional one.
        Operation::Jump(Condition::Always) => code.words(&[BRANCH]),
        Operation::Jump(Condition::SpareDiffers) => code.words(&[COMPARE, 0x5400_0040, BRANCH]),
        Operation::Jump(Condition::SpareIsNotBelow) => code.words(&[COMPARE, 0x5400_0043, BRANCH]),
    }
}
