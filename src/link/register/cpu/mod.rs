//! Turns steps into machine code.
//!
//! The generated code runs once, so it is kept simple and not optimized. Steps are first lowered to a
//! few operations on three abstract registers. Each processor's file then only encodes those operations.

mod aarch64;
mod ppc64le;
mod x86_64;

use std::ops::Range;

use object::Architecture;
use object::elf::{GnuPropertyType, Machine, RelocationType};

use super::program::{Address, Callee, Label, Step, Value};
use crate::format::entries::Field;

#[derive(Clone, Copy)]
enum Register {
    /// The accumulator, in which every value is computed.
    Main,
    /// The second operand of a comparison, a subtraction or a store.
    Spare,
    /// Points at the current entry, and survives calls.
    Entry,
    FirstArgument,
    Result,
}

#[derive(Clone, Copy)]
enum Operation {
    /// A function's prologue.
    Enter,
    /// A function's epilogue and return.
    Leave,
    Number(i32),
    Address(Address),
    /// Loads a field of the record that `Main` points to into `Main`.
    Load(Field),
    Bits {
        shift: u8,
        width: u8,
    },
    Add(u8),
    /// `Main` becomes `Main - Spare`.
    Subtract,
    /// Writes `Spare` to the address in `Main`.
    Store,
    Move {
        from: Register,
        to: Register,
    },
    /// Passes `Main` as the argument with this index in the next call.
    Argument(usize),
    Call(&'static str),
    CallMain,
    /// The last four bytes of its encoding hold the distance, which [`Cpu::patch_jump`] fills in.
    Jump(Condition),
}

#[derive(Clone, Copy)]
enum Condition {
    Always,
    SpareDiffers,
    SpareIsNotBelow,
}

#[derive(Debug)]
pub struct Cpu {
    pub architecture: Architecture,
    pub machine: Machine,
    pub file_flags: u32,
    /// The `st_other` bits of a function's symbol.
    pub function_st_other: u8,
    /// The GNU property and value that mark our code as compatible with the processor's branch
    /// protection. If one object lacks it, the linker turns that protection off for the whole program.
    pub protection_property: Option<(GnuPropertyType, u32)>,
    pub pointer: RelocationType,
    relative_32: RelocationType,
    encode: fn(&mut Code, Operation),
    /// Takes a jump's last four bytes and the distance from them to its target, and returns the final bytes.
    patch_jump: fn(u32, i32) -> u32,
    /// For `.eh_frame`: the DWARF number of the return address register, and the call frame
    /// instructions that describe the state on entry and the effect of `Enter`.
    return_register: u8,
    frame_on_entry: &'static [u8],
    frame_after_enter: &'static [u8],
}

impl Cpu {
    pub const X86_64: &'static Cpu = &x86_64::CPU;

    pub fn of_machine(machine: Machine) -> Option<&'static Cpu> {
        [Cpu::X86_64, &aarch64::CPU, &ppc64le::CPU].into_iter().find(|cpu| cpu.machine == machine)
    }
}

#[derive(Clone, Copy)]
pub enum Referent {
    Address(Address),
    Symbol(&'static str),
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
    fn emit(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    fn words(&mut self, words: &[u32]) {
        self.bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }

    /// Emits `bytes` with a relocation that applies to them.
    pub fn refer(&mut self, bytes: &[u8], kind: RelocationType, referent: Referent, addend: i64) {
        self.references.push(Reference { offset: self.bytes.len() as u64, kind, referent, addend });
        self.emit(bytes);
    }
}

pub struct Assembler {
    cpu: &'static Cpu,
    pub code: Code,
    /// The range of each function in `code`.
    pub functions: Vec<Range<u64>>,
}

impl Assembler {
    pub fn new(cpu: &'static Cpu) -> Assembler {
        Assembler { cpu, code: Code::default(), functions: Vec::new() }
    }

    pub fn function(&mut self, steps: &[Step]) {
        let start = self.code.bytes.len() as u64;
        self.emit(Operation::Enter);
        self.steps(steps);
        self.emit(Operation::Leave);
        self.functions.push(start..self.code.bytes.len() as u64);
    }

    fn emit(&mut self, operation: Operation) {
        (self.cpu.encode)(&mut self.code, operation);
    }

    fn copy(&mut self, from: Register, to: Register) {
        self.emit(Operation::Move { from, to });
    }

    fn steps(&mut self, steps: &[Step]) {
        steps.iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Call { function, args, result } => {
                for (index, &arg) in args.iter().enumerate() {
                    self.load(arg);
                    self.emit(Operation::Argument(index));
                }
                match *function {
                    Callee::Named(name) => self.emit(Operation::Call(name)),
                    Callee::At(value) => {
                        self.load(value);
                        self.emit(Operation::CallMain);
                    }
                }
                if let Some(result) = result {
                    self.store(Register::Result, *result);
                }
            }
            Step::Store { value, to } => {
                self.load(*value);
                self.store(Register::Main, *to);
            }
            Step::Choose(cases) => {
                let mut done: Vec<usize> = Vec::new();
                for case in cases {
                    let mut mismatches: Vec<usize> = Vec::new();
                    for &(value, number) in &case.when {
                        self.load(value);
                        self.copy(Register::Main, Register::Spare);
                        self.emit(Operation::Number(number));
                        mismatches.push(self.jump(Condition::SpareDiffers));
                    }
                    self.steps(&case.then);
                    done.push(self.jump(Condition::Always));
                    self.set_jump_targets(&mismatches, self.code.bytes.len());
                }
                self.set_jump_targets(&done, self.code.bytes.len());
            }
            Step::ForEach { table, body } => {
                self.emit(Operation::Address(Label::TableStart(*table).at(0)));
                self.copy(Register::Main, Register::Entry);
                let top = self.code.bytes.len();
                self.copy(Register::Entry, Register::Spare);
                self.emit(Operation::Address(Label::TableStop(*table).at(0)));
                let finished = self.jump(Condition::SpareIsNotBelow);
                self.steps(body);
                let again = self.jump(Condition::Always);
                self.set_jump_targets(&[again], top);
                self.set_jump_targets(&[finished], self.code.bytes.len());
            }
            Step::Advance(stride) => {
                self.load(Value::Entry);
                self.emit(Operation::Add(*stride));
                self.copy(Register::Main, Register::Entry);
            }
        }
    }

    fn store(&mut self, from: Register, to: Address) {
        self.copy(from, Register::Spare);
        self.emit(Operation::Address(to));
        self.emit(Operation::Store);
    }

    /// Computes `value` into `Main`, without changing any argument register.
    fn load(&mut self, value: Value) {
        match value {
            Value::Number(number) => self.emit(Operation::Number(number)),
            Value::Address(address) => self.emit(Operation::Address(address)),
            Value::Stored(address) => {
                self.emit(Operation::Address(address));
                self.emit(Operation::Load(Field(0, 8)));
            }
            Value::OneMoreThan(address) => {
                self.load(Value::Stored(address));
                self.emit(Operation::Add(1));
            }
            Value::Difference(first, second) => {
                self.load(Value::Stored(second));
                self.copy(Register::Main, Register::Spare);
                self.load(Value::Stored(first));
                self.emit(Operation::Subtract);
            }
            Value::Pointee(pointer, field) => {
                self.load(Value::Stored(pointer));
                self.emit(Operation::Load(field));
            }
            Value::SizeOfTables(count) => {
                self.emit(Operation::Number(0));
                for bound in (0..count).flat_map(|table| [Label::TableStart(table), Label::TableStop(table)])
                {
                    self.copy(Register::Main, Register::Spare);
                    self.emit(Operation::Address(bound.at(0)));
                    self.emit(Operation::Subtract);
                }
            }
            Value::FirstArgument => self.copy(Register::FirstArgument, Register::Main),
            Value::Entry => self.copy(Register::Entry, Register::Main),
            Value::Field(field) => {
                self.load(Value::Entry);
                self.emit(Operation::Load(field));
            }
            Value::Bits { field, shift, width } => {
                self.load(Value::Field(field));
                self.emit(Operation::Bits { shift, width });
            }
        }
    }

    /// Emits a jump with no destination yet, and returns where its last four bytes are.
    fn jump(&mut self, condition: Condition) -> usize {
        self.emit(Operation::Jump(condition));
        self.code.bytes.len() - 4
    }

    fn set_jump_targets(&mut self, jumps: &[usize], destination: usize) {
        for &at in jumps {
            if let Some(bytes) = self.code.bytes[at..].first_chunk_mut() {
                *bytes = (self.cpu.patch_jump)(u32::from_le_bytes(*bytes), destination as i32 - at as i32)
                    .to_le_bytes();
            }
        }
    }

    /// The `.eh_frame` section that lets debuggers and profilers walk through the functions.
    pub fn unwind_tables(&self) -> Code {
        let cpu = self.cpu;
        // The CIE: version 1, code alignment 1, data alignment -8, and 32-bit PC-relative addresses.
        let common =
            [&[0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, cpu.return_register, 1, 0x1B], cpu.frame_on_entry]
                .concat();
        let padded = |size: usize| (size + 4).next_multiple_of(8) as u32 - 4;
        let mut frames = Code::default();
        frames.words(&[padded(common.len())]);
        frames.emit(&common);
        for (index, function) in self.functions.iter().enumerate() {
            frames.bytes.resize(frames.bytes.len().next_multiple_of(8), 0);
            frames.words(&[padded(13 + cpu.frame_after_enter.len()), frames.bytes.len() as u32 + 4]);
            frames.refer(&[0; 4], cpu.relative_32, Referent::Address(Label::Function(index).at(0)), 0);
            frames.words(&[(function.end - function.start) as u32]);
            frames.emit(&[0]);
            frames.emit(cpu.frame_after_enter);
        }
        frames.bytes.resize(frames.bytes.len().next_multiple_of(8), 0);
        frames
    }
}
