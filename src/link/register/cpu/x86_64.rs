//! x86-64 and the System V ABI. `Main` is rax, `Spare` r11 and `Entry` rbx.

use object::{Architecture, elf};

use super::{Code, Condition, Cpu, Operation, Referent, Register};
use crate::format::entries::Field;

pub const CPU: Cpu = Cpu {
    architecture: Architecture::X86_64,
    machine: elf::EM_X86_64,
    file_flags: 0,
    function_st_other: 0,
    protection_property: Some((elf::GNU_PROPERTY_X86_FEATURE_1_AND, IBT_AND_SHADOW_STACK)),
    pointer: elf::R_X86_64_64,
    relative_32: elf::R_X86_64_PC32,
    encode,
    patch_jump: |_, distance| (distance - 4) as u32,
    return_register: 16,
    frame_on_entry: &[0x0C, 7, 8, 0x90, 1],
    frame_after_enter: &[0x45, 0x0E, 16, 0x86, 2, 0x43, 0x0D, 6, 0x41, 0x83, 3],
};

const IBT_AND_SHADOW_STACK: u32 = 0b11;
const RAX: u8 = 0;
/// rdi, rsi, rdx, rcx, r8 and r9.
const ARGUMENTS: [u8; 6] = [7, 6, 2, 1, 8, 9];

fn number(register: Register) -> u8 {
    match register {
        Register::Main | Register::Result => RAX,
        Register::Spare => 11,
        Register::Entry => 3,
        Register::FirstArgument => ARGUMENTS[0],
    }
}

fn mov(from: u8, to: u8) -> [u8; 3] {
    [0x48 | (from >> 3) << 2 | to >> 3, 0x89, 0xC0 | (from & 7) << 3 | to & 7]
}

fn encode(code: &mut Code, operation: Operation) {
    match operation {
        Operation::Enter => {
            code.emit(&[0xF3, 0x0F, 0x1E, 0xFA]); // endbr64
            code.emit(&[0x55, 0x48, 0x89, 0xE5, 0x53]); // push rbp; mov rbp, rsp; push rbx
            code.emit(&[0x48, 0x83, 0xEC, 40]); // sub rsp: room for four stack arguments, and alignment
        }
        Operation::Leave => code.emit(&[0x48, 0x8B, 0x5D, 0xF8, 0xC9, 0xC3]), // restore rbx; leave; ret
        Operation::Number(value) => {
            code.emit(&[0x48, 0xC7, 0xC0]);
            code.emit(&value.to_le_bytes());
        }
        Operation::Address(address) => {
            code.emit(&[0x48, 0x8D, 0x05]); // lea
            code.refer(&[0; 4], elf::R_X86_64_PC32, Referent::Address(address), -4);
        }
        Operation::Load(Field(offset, 2)) => code.emit(&[0x0F, 0xB7, 0x40, offset]),
        Operation::Load(Field(offset, 4)) => code.emit(&[0x8B, 0x40, offset]),
        Operation::Load(Field(offset, _)) => code.emit(&[0x48, 0x8B, 0x40, offset]),
        Operation::Bits { shift, width } => code.emit(&[0xC1, 0xE8, shift, 0x83, 0xE0, (1 << width) - 1]), // shr; and
        Operation::Add(value) => code.emit(&[0x48, 0x83, 0xC0, value]),
        Operation::Subtract => code.emit(&[0x4C, 0x29, 0xD8]),
        Operation::Store => code.emit(&[0x4C, 0x89, 0x18]),
        Operation::Move { from, to } => code.emit(&mov(number(from), number(to))),
        Operation::Argument(index) => match index.checked_sub(ARGUMENTS.len()) {
            None => code.emit(&mov(RAX, ARGUMENTS[index])),
            Some(slot) => code.emit(&[0x48, 0x89, 0x44, 0x24, 8 * slot as u8]),
        },
        Operation::Call(name) => {
            code.emit(&[0xE8]);
            code.refer(&[0; 4], elf::R_X86_64_PLT32, Referent::Symbol(name), -4);
        }
        Operation::CallMain => code.emit(&[0xFF, 0xD0]),
        Operation::Jump(condition) => {
            code.emit(match condition {
                Condition::Always => &[0xE9],
                Condition::SpareDiffers => &[0x49, 0x39, 0xC3, 0x0F, 0x85], // cmp; jne
                Condition::SpareIsNotBelow => &[0x49, 0x39, 0xC3, 0x0F, 0x83], // cmp; jae
            });
            code.words(&[0]);
        }
    }
}
