//! Turns steps into machine code.
//!
//! The code runs once, so it is plain rather than quick. Steps are first lowered to the few
//! operations of a machine with three registers; each processor then only has to spell those.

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
    /// Where every value is worked out.
    Main,
    /// The other side of a comparison, a subtraction or a store.
    Spare,
    /// Points at the current entry, and survives calls.
    Entry,
    FirstArgument,
    Result,
}

#[derive(Clone, Copy)]
enum Operation {
    Enter,
    Leave,
    Number(i32),
    Address(Address),
    /// Replaces the address in `Main` by a field there.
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
    /// `Main` becomes the argument with this index.
    Argument(usize),
    Call(&'static str),
    CallMain,
    /// Ends in four bytes that [`Cpu::aim`] fills in.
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
    pub function_bits: u8,
    /// The property that says our code keeps to the processor's branch protection. One object
    /// without it would switch that off for the whole program.
    pub protection_property: Option<(GnuPropertyType, u32)>,
    pub pointer: RelocationType,
    relative_32: RelocationType,
    encode: fn(&mut Code, Operation),
    /// Completes a jump, given how far its destination is from its last four bytes.
    aim: fn(u32, i32) -> u32,
    /// DWARF: the register of the return address, the frame on entry, and what `Enter` does.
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

    /// Has the linker complete `bytes`.
    pub fn refer(&mut self, bytes: &[u8], kind: RelocationType, referent: Referent, addend: i64) {
        self.references.push(Reference { offset: self.bytes.len() as u64, kind, referent, addend });
        self.emit(bytes);
    }
}

pub struct Assembler {
    cpu: &'static Cpu,
    pub code: Code,
    /// Where each function lies.
    pub functions: Vec<Range<u64>>,
}

impl Assembler {
    pub fn new(cpu: &'static Cpu) -> Assembler {
        Assembler { cpu, code: Code::default(), functions: Vec::new() }
    }

    pub fn function(&mut self, steps: &[Step]) {
        let start = self.code.bytes.len() as u64;
        self.put(Operation::Enter);
        self.steps(steps);
        self.put(Operation::Leave);
        self.functions.push(start..self.code.bytes.len() as u64);
    }

    fn put(&mut self, operation: Operation) {
        (self.cpu.encode)(&mut self.code, operation);
    }

    fn copy(&mut self, from: Register, to: Register) {
        self.put(Operation::Move { from, to });
    }

    fn steps(&mut self, steps: &[Step]) {
        steps.iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Call { function, args, result } => {
                for (index, &arg) in args.iter().enumerate() {
                    self.load(arg);
                    self.put(Operation::Argument(index));
                }
                match *function {
                    Callee::Named(name) => self.put(Operation::Call(name)),
                    Callee::At(value) => {
                        self.load(value);
                        self.put(Operation::CallMain);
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
                        self.put(Operation::Number(number));
                        mismatches.push(self.jump(Condition::SpareDiffers));
                    }
                    self.steps(&case.then);
                    done.push(self.jump(Condition::Always));
                    self.land(&mismatches, self.code.bytes.len());
                }
                self.land(&done, self.code.bytes.len());
            }
            Step::ForEach { table, body } => {
                self.put(Operation::Address(Label::TableStart(*table).at(0)));
                self.copy(Register::Main, Register::Entry);
                let top = self.code.bytes.len();
                self.copy(Register::Entry, Register::Spare);
                self.put(Operation::Address(Label::TableStop(*table).at(0)));
                let finished = self.jump(Condition::SpareIsNotBelow);
                self.steps(body);
                let again = self.jump(Condition::Always);
                self.land(&[again], top);
                self.land(&[finished], self.code.bytes.len());
            }
            Step::Advance(stride) => {
                self.load(Value::Entry);
                self.put(Operation::Add(*stride));
                self.copy(Register::Main, Register::Entry);
            }
        }
    }

    fn store(&mut self, from: Register, to: Address) {
        self.copy(from, Register::Spare);
        self.put(Operation::Address(to));
        self.put(Operation::Store);
    }

    /// Leaves `value` in `Main`, and touches no argument.
    fn load(&mut self, value: Value) {
        match value {
            Value::Number(number) => self.put(Operation::Number(number)),
            Value::Address(address) => self.put(Operation::Address(address)),
            Value::Stored(address) => {
                self.put(Operation::Address(address));
                self.put(Operation::Load(Field(0, 8)));
            }
            Value::OneMoreThan(address) => {
                self.load(Value::Stored(address));
                self.put(Operation::Add(1));
            }
            Value::SizeOfTables(count) => {
                self.put(Operation::Number(0));
                for bound in (0..count).flat_map(|table| [Label::TableStart(table), Label::TableStop(table)])
                {
                    self.copy(Register::Main, Register::Spare);
                    self.put(Operation::Address(bound.at(0)));
                    self.put(Operation::Subtract);
                }
            }
            Value::FirstArgument => self.copy(Register::FirstArgument, Register::Main),
            Value::Entry => self.copy(Register::Entry, Register::Main),
            Value::Field(field) => {
                self.load(Value::Entry);
                self.put(Operation::Load(field));
            }
            Value::Bits { field, shift, width } => {
                self.load(Value::Field(field));
                self.put(Operation::Bits { shift, width });
            }
        }
    }

    /// Emits a jump with no destination yet, and returns where its last four bytes are.
    fn jump(&mut self, condition: Condition) -> usize {
        self.put(Operation::Jump(condition));
        self.code.bytes.len() - 4
    }

    fn land(&mut self, jumps: &[usize], destination: usize) {
        for &at in jumps {
            if let Some(bytes) = self.code.bytes[at..].first_chunk_mut() {
                *bytes =
                    (self.cpu.aim)(u32::from_le_bytes(*bytes), destination as i32 - at as i32).to_le_bytes();
            }
        }
    }

    /// The `.eh_frame` section that lets debuggers and profilers walk through the functions.
    pub fn unwind_tables(&self) -> Code {
        let cpu = self.cpu;
        // Version 1; code counts in bytes and data in words down; addresses are 32-bit, relative.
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
