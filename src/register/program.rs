//! What a registration object holds and does, in terms that no processor is tied to.

use std::fmt::{self, Display};

use object::elf::SectionType;

use crate::format::entries::Field;

/// The size of [`Label::State`].
pub const STATE_SIZE: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// The payload.
    Images,
    /// The data that tells the runtime about the payload.
    Descriptor,
    /// Variables, at first zero.
    State,
    Finalizer,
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
    /// The pointer that is stored at an address.
    Stored(Address),
    /// The size in bytes of the table with this index.
    TableSize(usize),
    /// The address of the entry that a loop is at.
    Entry,
    Field(Field),
    /// Some bits of a field, moved down to bit 0.
    Bits {
        field: Field,
        shift: u8,
        mask: u8,
    },
}

pub enum Step {
    Call {
        function: &'static str,
        args: Vec<Value>,
        result: Option<Address>,
    },
    Store {
        value: Value,
        to: Address,
    },
    /// For each entry of a table, takes the first case that matches, if any does.
    ForEach {
        table: usize,
        stride: u8,
        cases: Vec<Case>,
    },
}

pub struct Case {
    /// Each value must equal its number.
    pub when: Vec<(Value, i32)>,
    pub then: Step,
}

pub fn call(function: &'static str, args: impl Into<Vec<Value>>) -> Step {
    Step::Call { function, args: args.into(), result: None }
}

pub fn call_into(result: Address, function: &'static str, args: impl Into<Vec<Value>>) -> Step {
    Step::Call { function, args: args.into(), result: Some(result) }
}

/// `atexit` rather than a destructor, so that we unregister before the GPU driver shuts down.
pub fn finalize_at_exit() -> Step {
    call("atexit", [Value::Address(Label::Finalizer.at(0))])
}

pub struct Program {
    pub images_section: &'static str,
    pub images_type: SectionType,
    pub images_alignment: u64,
    pub descriptor_section: &'static str,
    pub descriptor: Vec<Word>,
    pub constructor: Vec<Step>,
    pub finalizer: Vec<Step>,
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
            Value::TableSize(table) => write!(f, "sizeof(table {table})"),
            Value::Entry => f.write_str("entry"),
            Value::Field(Field(offset, _)) => write!(f, "entry[{offset}]"),
            Value::Bits { field, shift, mask } => write!(f, "(entry[{}] >> {shift} & {mask})", field.0),
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Call { function, args, result } => {
                let args: Vec<String> = args.iter().map(Value::to_string).collect();
                let result = result.map(|result| format!("{result} = ")).unwrap_or_default();
                write!(f, "{result}{function}({})", args.join(", "))
            }
            Step::Store { value, to } => write!(f, "{to} = {value}"),
            Step::ForEach { table, stride, cases } => {
                write!(f, "for each entry of {stride} bytes in table {table}:")?;
                cases.iter().try_for_each(|case| {
                    let tests: Vec<String> =
                        case.when.iter().map(|(value, number)| format!("{value} == {number}")).collect();
                    write!(f, "\n    if {}: {}", tests.join(" and "), case.then)
                })
            }
        }
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, steps) in [("constructor", &self.constructor), ("finalizer", &self.finalizer)] {
            writeln!(f, "{name}:")?;
            steps.iter().try_for_each(|step| writeln!(f, "  {step}"))?;
        }
        Ok(())
    }
}
