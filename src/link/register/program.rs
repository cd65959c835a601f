//! A processor-independent description of the data and code in a registration object.

use std::fmt::{self, Display};

use object::elf::SectionType;

use crate::format::entries::{self, Field, Layout, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// The payload.
    Images,
    /// The data that tells the runtime about the payload.
    Descriptor,
    /// Zero-initialized variables.
    State,
    Strings,
    /// The words of [`Program::pointers`].
    Pointers,
    /// An index into [`Program::functions`].
    Function(usize),
    /// An index into [`Program::imports`].
    Import(usize),
    /// The bounds of the registration's table with this index.
    TableStart(usize),
    TableStop(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub label: Label,
    pub offset: u64,
}

impl Label {
    pub const fn at(self, offset: u64) -> Address {
        Address { label: self, offset }
    }
}

/// Eight bytes of data.
#[derive(Clone, Copy)]
pub enum Word {
    Number(u64),
    Pointer(Address),
}

#[derive(Clone, Copy)]
pub enum Value {
    Number(i32),
    Address(Address),
    /// The word that is stored at an address.
    Stored(Address),
    OneMoreThan(Address),
    /// The difference between the words that are stored at two addresses.
    Difference(Address, Address),
    /// A field of the record that the pointer at an address points to.
    Pointee(Address, Field),
    /// The size in bytes of this many tables together.
    SizeOfTables(usize),
    /// Valid only in a function's first step.
    FirstArgument,
    /// The address of the current entry in a [`Step::ForEach`].
    Entry,
    Field(Field),
    /// Some bits of a field, moved down to bit 0.
    Bits {
        field: Field,
        shift: u8,
        width: u8,
    },
}

#[derive(Clone, Copy)]
pub enum Callee {
    Named(&'static str),
    At(Value),
}

pub enum Step {
    Call {
        function: Callee,
        args: Vec<Value>,
        result: Option<Address>,
    },
    /// Writes a whole word.
    Store {
        value: Value,
        to: Address,
    },
    /// Takes the first case that matches, if any does.
    Choose(Vec<Case>),
    /// Repeats `body` from the start of a table to its end. `body` must include a [`Step::Advance`].
    ForEach {
        table: usize,
        body: Vec<Step>,
    },
    Advance(u8),
}

pub struct Case {
    /// The case matches if each value equals the number paired with it.
    pub when: Vec<(Value, i32)>,
    pub then: Vec<Step>,
}

/// Takes the steps if `value` equals `number`.
pub fn when(value: Value, number: i32, then: Vec<Step>) -> Step {
    Step::Choose(vec![Case { when: vec![(value, number)], then }])
}

/// Takes the steps unless `value` equals `number`.
pub fn unless(value: Value, number: i32, then: Vec<Step>) -> Step {
    Step::Choose(vec![
        Case { when: vec![(value, number)], then: Vec::new() },
        Case { when: Vec::new(), then },
    ])
}

pub fn call(function: &'static str, args: impl Into<Vec<Value>>) -> Step {
    Step::Call { function: Callee::Named(function), args: args.into(), result: None }
}

pub fn call_into(result: Address, function: &'static str, args: impl Into<Vec<Value>>) -> Step {
    Step::Call { function: Callee::Named(function), args: args.into(), result: Some(result) }
}

pub fn call_at(function: Value, args: impl Into<Vec<Value>>) -> Step {
    Step::Call { function: Callee::At(function), args: args.into(), result: None }
}

/// Visits each entry of a table. A table that belongs to one runtime may mix both layouts, so the code
/// tests each entry: a long one starts with a zero word and version 1, a short one with an address.
pub fn for_each_entry(index: usize, table: &Table, visit: impl Fn(&'static Layout) -> Vec<Step>) -> Step {
    let step_over = |layout: &'static Layout| {
        let mut steps = visit(layout);
        steps.push(Step::Advance(layout.stride));
        steps
    };
    let is_long = vec![(Value::Field(entries::RESERVED), 0), (Value::Field(entries::VERSION), 1)];
    let body = match table.owner {
        None => step_over(&entries::LONG),
        Some(_) => vec![Step::Choose(vec![
            Case { when: is_long, then: step_over(&entries::LONG) },
            Case { when: Vec::new(), then: step_over(&entries::SHORT) },
        ])],
    };
    Step::ForEach { table: index, body }
}

/// The first two functions of every program.
pub const REGISTER: Address = Label::Function(0).at(0);
pub const UNREGISTER: Address = Label::Function(1).at(0);

/// `atexit` rather than a destructor, so that we unregister before the GPU driver shuts down.
pub fn unregister_at_exit() -> Step {
    call("atexit", [Value::Address(UNREGISTER)])
}

/// A symbol that other objects refer to.
pub struct Export {
    pub name: Vec<u8>,
    pub address: Address,
    /// Whether it is visible outside a shared library.
    pub is_public: bool,
}

/// A pointer to a symbol that may be in another file, which the dynamic loader fills in.
pub struct Pointer {
    pub symbol: Vec<u8>,
    /// It is null if nothing defines the symbol.
    pub is_weak: bool,
}

#[derive(Default)]
pub struct Program {
    pub images_section: &'static str,
    pub images_type: SectionType,
    pub images_alignment: u64,
    pub descriptor_section: &'static str,
    pub descriptor: Vec<Word>,
    pub state_size: u64,
    pub strings: Vec<u8>,
    pub functions: Vec<Vec<Step>>,
    /// Whether [`REGISTER`] is called from the hooks that other objects' constructors call. If not, it
    /// is a constructor itself.
    pub is_started_by_hooks: bool,
    /// Symbols that the same program or shared library defines.
    pub imports: Vec<Vec<u8>>,
    pub pointers: Vec<Pointer>,
    pub exports: Vec<Export>,
}

impl Program {
    pub fn add_function(&mut self, steps: Vec<Step>) -> Address {
        self.functions.push(steps);
        Label::Function(self.functions.len() - 1).at(0)
    }

    pub fn add_string(&mut self, text: &[u8]) -> Address {
        let address = Label::Strings.at(self.strings.len() as u64);
        self.strings.extend(text.iter().chain(&[0]));
        address
    }

    pub fn add_pointer(&mut self, pointer: Pointer) -> Address {
        self.pointers.push(pointer);
        Label::Pointers.at(8 * (self.pointers.len() as u64 - 1))
    }

    /// Reserves words that start as zero, and returns the address of the first.
    pub fn add_state(&mut self, words: u64) -> Address {
        self.state_size += 8 * words;
        Label::State.at(self.state_size - 8 * words)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}+{}", self.label, self.offset)
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Number(number) => write!(f, "{number}"),
            Value::Address(address) => write!(f, "&{address}"),
            Value::Stored(address) => write!(f, "{address}"),
            Value::OneMoreThan(address) => write!(f, "{address} + 1"),
            Value::Difference(first, second) => write!(f, "{first} - {second}"),
            Value::Pointee(pointer, Field(offset, _)) => write!(f, "({pointer})[{offset}]"),
            Value::SizeOfTables(_) => f.write_str("sizeof(tables)"),
            Value::FirstArgument => f.write_str("argument"),
            Value::Entry => f.write_str("entry"),
            Value::Field(Field(offset, _)) => write!(f, "entry[{offset}]"),
            Value::Bits { field, shift, width } => {
                write!(f, "entry[{}].bits[{shift}..{}]", field.0, shift + width)
            }
        }
    }
}

fn list(f: &mut fmt::Formatter<'_>, steps: &[Step], depth: usize) -> fmt::Result {
    let indent = "  ".repeat(depth);
    steps.iter().try_for_each(|step| match step {
        Step::Call { function, args, result } => {
            let args: Vec<String> = args.iter().map(Value::to_string).collect();
            let result = result.map(|result| format!("{result} = ")).unwrap_or_default();
            match function {
                Callee::Named(name) => writeln!(f, "{indent}{result}{name}({})", args.join(", ")),
                Callee::At(value) => writeln!(f, "{indent}{result}({value})({})", args.join(", ")),
            }
        }
        Step::Store { value, to } => writeln!(f, "{indent}{to} = {value}"),
        Step::Choose(cases) => cases.iter().try_for_each(|case| {
            let tests: Vec<String> =
                case.when.iter().map(|(value, number)| format!("{value} == {number}")).collect();
            writeln!(
                f,
                "{indent}case {}:",
                if tests.is_empty() { "other".to_owned() } else { tests.join(" and ") }
            )?;
            list(f, &case.then, depth + 1)
        }),
        Step::ForEach { table, body } => {
            writeln!(f, "{indent}through table {table}:")?;
            list(f, body, depth + 1)
        }
        Step::Advance(stride) => writeln!(f, "{indent}entry += {stride}"),
    })
}

impl Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.functions.iter().enumerate().try_for_each(|(index, steps)| {
            writeln!(f, "{:?}:", Label::Function(index))?;
            list(f, steps, 1)
        })
    }
}
