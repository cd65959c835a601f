//! Encodes registration steps for x86-64 and the System V ABI.
//!
//! The code runs once, so it is plain rather than quick: every value passes through `rax`, and
//! `rbx`, which calls preserve, points at the current entry.

use std::ops::Range;

use object::elf::{self, RelocationType};

use super::program::{Address, Case, Label, Step, Value};
use crate::format::entries::Field;

/// `mov REGISTER, rax` for rdi, rsi, rdx, rcx, r8 and r9.
const TO_ARGUMENT_REGISTER: [[u8; 3]; 6] = [
    [0x48, 0x89, 0xC7],
    [0x48, 0x89, 0xC6],
    [0x48, 0x89, 0xC2],
    [0x48, 0x89, 0xC1],
    [0x49, 0x89, 0xC0],
    [0x49, 0x89, 0xC1],
];

const PROLOGUE: &[u8] = &[
    0xF3, 0x0F, 0x1E, 0xFA, // endbr64
    0x55, // push rbp
    0x48, 0x89, 0xE5, // mov rbp, rsp
    0x53, // push rbx
    0x48, 0x83, 0xEC, 0x28, // sub rsp, 40: four stack arguments, and alignment
];
const EPILOGUE: &[u8] = &[
    0x48, 0x8B, 0x5D, 0xF8, // mov rbx, [rbp - 8]
    0xC9, // leave
    0xC3, // ret
];

const LEA_RAX: &[u8] = &[0x48, 0x8D, 0x05];
const JUMP: &[u8] = &[0xE9];

/// Says that the code is safe under indirect branch tracking and shadow stacks. One object
/// without this note would switch both off for the whole program.
pub const PROPERTY_NOTE: [u32; 8] = [4, 16, 5, u32::from_le_bytes(*b"GNU\0"), 0xC000_0002, 4, 3, 0];

#[derive(Clone, Copy)]
pub enum Referent {
    Address(Address),
    Function(&'static str),
    /// An offset in the code.
    Code(u64),
}

pub struct Reference {
    pub offset: u64,
    pub kind: RelocationType,
    pub referent: Referent,
    pub addend: i64,
}

/// The contents of a section.
#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub references: Vec<Reference>,
}

impl Code {
    /// Adds a function and returns where it lies.
    pub fn function(&mut self, steps: &[Step]) -> Range<u64> {
        self.bytes.resize(self.bytes.len().next_multiple_of(16), 0xCC);
        let start = self.bytes.len() as u64;
        self.emit(PROLOGUE);
        steps.iter().for_each(|step| self.step(step));
        self.emit(EPILOGUE);
        start..self.bytes.len() as u64
    }

    fn emit(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    fn refer(&mut self, kind: RelocationType, referent: Referent, addend: i64) {
        self.references.push(Reference { offset: self.bytes.len() as u64, kind, referent, addend });
        self.emit(&[0; 4]);
    }

    /// An instruction that ends in an address relative to the next instruction.
    fn relative(&mut self, opcode: &[u8], address: Address) {
        self.emit(opcode);
        self.refer(elf::R_X86_64_PC32, Referent::Address(address), -4);
    }

    fn store(&mut self, to: Address) {
        self.relative(&[0x48, 0x89, 0x05], to); // mov [to], rax
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Call { function, args, result } => {
                for (index, &arg) in args.iter().enumerate() {
                    self.load(arg);
                    match index.checked_sub(TO_ARGUMENT_REGISTER.len()) {
                        None => self.emit(&TO_ARGUMENT_REGISTER[index]),
                        Some(slot) => self.emit(&[0x48, 0x89, 0x44, 0x24, 8 * slot as u8]), // mov [rsp + n], rax
                    }
                }
                self.emit(&[0xE8]); // call
                self.refer(elf::R_X86_64_PLT32, Referent::Function(function), -4);
                if let Some(result) = result {
                    self.store(*result);
                }
            }
            Step::Store { value, to } => {
                self.load(*value);
                self.store(*to);
            }
            Step::ForEach { table, stride, cases } => self.for_each(*table, *stride, cases),
        }
    }

    fn for_each(&mut self, table: usize, stride: u8, cases: &[Case]) {
        self.relative(&[0x48, 0x8D, 0x1D], Label::TableStart(table).at(0)); // lea rbx
        let top = self.bytes.len();
        self.relative(LEA_RAX, Label::TableStop(table).at(0));
        self.emit(&[0x48, 0x39, 0xC3]); // cmp rbx, rax
        let finished = self.jump(&[0x0F, 0x83]); // jae
        let mut handled: Vec<usize> = Vec::new();
        for case in cases {
            let mut mismatches: Vec<usize> = Vec::new();
            for &(value, number) in &case.when {
                self.load(value);
                self.emit(&[0x48, 0x3D]); // cmp rax, number
                self.emit(&number.to_le_bytes());
                mismatches.push(self.jump(&[0x0F, 0x85])); // jne
            }
            self.step(&case.then);
            handled.push(self.jump(JUMP));
            self.land(&mismatches, self.bytes.len());
        }
        self.land(&handled, self.bytes.len());
        self.emit(&[0x48, 0x83, 0xC3, stride]); // add rbx, stride
        let again = self.jump(JUMP);
        self.land(&[again], top);
        self.land(&[finished], self.bytes.len());
    }

    /// Emits a jump with no destination yet, and returns where it ends.
    fn jump(&mut self, opcode: &[u8]) -> usize {
        self.emit(opcode);
        self.emit(&[0; 4]);
        self.bytes.len()
    }

    fn land(&mut self, jumps: &[usize], destination: usize) {
        for &end in jumps {
            self.bytes[end - 4..end].copy_from_slice(&(destination as i32 - end as i32).to_le_bytes());
        }
    }

    /// Leaves `value` in rax, and touches no argument register.
    fn load(&mut self, value: Value) {
        match value {
            Value::Number(number) => {
                self.emit(&[0x48, 0xC7, 0xC0]); // mov rax, number
                self.emit(&number.to_le_bytes());
            }
            Value::Address(address) => self.relative(LEA_RAX, address),
            Value::Stored(address) => self.relative(&[0x48, 0x8B, 0x05], address), // mov rax, [address]
            Value::TableSize(table) => {
                self.relative(LEA_RAX, Label::TableStop(table).at(0));
                self.relative(&[0x4C, 0x8D, 0x1D], Label::TableStart(table).at(0)); // lea r11
                self.emit(&[0x4C, 0x29, 0xD8]); // sub rax, r11
            }
            Value::Entry => self.emit(&[0x48, 0x89, 0xD8]), // mov rax, rbx
            Value::Field(Field(offset, 2)) => self.emit(&[0x0F, 0xB7, 0x43, offset]), // movzx eax, word [rbx + n]
            Value::Field(Field(offset, 4)) => self.emit(&[0x8B, 0x43, offset]),       // mov eax, [rbx + n]
            Value::Field(Field(offset, _)) => self.emit(&[0x48, 0x8B, 0x43, offset]), // mov rax, [rbx + n]
            Value::Bits { field, shift, mask } => {
                self.load(Value::Field(field));
                self.emit(&[0xC1, 0xE8, shift, 0x83, 0xE0, mask]); // shr eax, shift; and eax, mask
            }
        }
    }
}

/// The `.eh_frame` section that lets debuggers and profilers walk through `functions`.
pub fn unwind_tables(functions: &[Range<u64>]) -> Code {
    let mut frames = Code::default();
    frames.emit(&[
        20, 0, 0, 0, 0, 0, 0, 0, // length, and the ID of the common part
        1, b'z', b'R', 0, 1, 0x78, 16, // version; code in bytes, data in words down; rip
        1, 0x1B, // addresses are 32-bit and relative
        0x0C, 7, 8, 0x90, 1, 0, 0, // on entry the frame is at rsp + 8, with rip just below
    ]);
    for function in functions {
        frames.emit(&36_u32.to_le_bytes());
        frames.emit(&(frames.bytes.len() as u32).to_le_bytes());
        frames.refer(elf::R_X86_64_PC32, Referent::Code(function.start), 0);
        let size = (function.end - function.start) as u32;
        frames.emit(&size.to_le_bytes());
        frames.emit(&[
            0, // no further data
            0x45, 0x0E, 16, 0x86, 2, // after push rbp
            0x43, 0x0D, 6, // after mov rbp, rsp
            0x41, 0x83, 3,    // after push rbx
            0x04, // and on to the last instruction:
        ]);
        frames.emit(&(size - 10).to_le_bytes());
        frames.emit(&[0x0C, 7, 8, 0, 0, 0, 0]); // after leave
    }
    frames
}
