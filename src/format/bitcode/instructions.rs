//! Finds the values that an instruction uses, and whether it defines one.
//!
//! An operand is the distance back to its value. If it refers forward instead, its type may follow it.

use anyhow::{Context, Result, bail, ensure};

use super::stream::Record;
use super::values::Type;

/// What an instruction does with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    Call,
    /// It only reads memory through it.
    Load,
    /// Anything else, after which other code may know the address.
    Address,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    DefinesValue,
    DefinesNothing,
    /// The record is no instruction, but debug information or the like.
    Annotation,
}

struct Operands<'a, Visit> {
    rest: &'a [u64],
    next_id: u32,
    visit: &'a mut Visit,
}

impl<Visit: FnMut(u32, Use)> Operands<'_, Visit> {
    fn number(&mut self) -> Result<u64> {
        self.rest.split_off_first().copied().context("an instruction is too short")
    }

    fn skip(&mut self, count: usize) -> Result<&mut Self> {
        (0..count).try_for_each(|_| self.number().map(drop)).map(|()| self)
    }

    fn id(&mut self, how: Use) -> Result<u32> {
        let id = self.next_id.wrapping_sub(self.number()? as u32);
        (self.visit)(id, how);
        Ok(id)
    }

    /// A value whose type is known from the other operands.
    fn value(&mut self) -> Result<&mut Self> {
        self.id(Use::Address).map(|_| self)
    }

    fn typed_as(&mut self, how: Use) -> Result<&mut Self> {
        let is_forward = self.id(how)? >= self.next_id;
        self.skip(is_forward.into())
    }

    fn typed(&mut self) -> Result<&mut Self> {
        self.typed_as(Use::Address)
    }

    fn typed_to_end(&mut self) -> Result<&mut Self> {
        while !self.rest.is_empty() {
            self.typed()?;
        }
        Ok(self)
    }

    /// The function's type, the callee and the arguments.
    fn call(&mut self, types: &[Type]) -> Result<Effect> {
        let type_of = |id: u64| types.get(id as usize);
        let Some(Type::Function { result, parameters }) = type_of(self.number()?) else {
            bail!("a call has no function type")
        };
        self.typed_as(Use::Call)?;
        for &parameter in parameters {
            if let Some(Type::NoValue) = type_of(parameter) {
                self.skip(1)?
            } else {
                self.value()?
            };
        }
        self.typed_to_end()?;
        Ok(if let Some(Type::Void) = type_of(*result) {
            Effect::DefinesNothing
        } else {
            Effect::DefinesValue
        })
    }
}

/// Calls `visit` with the ID of each value that the instruction uses. `next_id` is the ID that it would define.
pub fn read(
    record: &Record,
    next_id: u32,
    types: &[Type],
    visit: &mut impl FnMut(u32, Use),
) -> Result<Effect> {
    use Effect::{Annotation, DefinesNothing, DefinesValue};
    const EXPLICIT_TYPE: u64 = 1 << 15;
    const FAST_MATH_FLAGS: u64 = 1 << 17;
    let operands = &mut Operands { rest: &record.operands, next_id, visit };
    match record.code {
        code::DECLARE_BLOCKS | code::DEBUG_LOCATION_AGAIN | code::DEBUG_LOCATION => Ok(Annotation),
        code::FIRST_DEBUG_RECORD..=code::LAST_DEBUG_RECORD => Ok(Annotation),
        code::OPERAND_BUNDLE => operands.skip(1)?.typed_to_end().map(|_| Annotation),

        code::CAST | code::EXTRACT_VALUE | code::UNARY | code::FREEZE => {
            operands.typed().map(|_| DefinesValue)
        }
        code::BINARY | code::COMPARE => operands.typed()?.value().map(|_| DefinesValue),
        code::EXTRACT_ELEMENT | code::INSERT_VALUE | code::ATOMIC_UPDATE => {
            operands.typed()?.typed().map(|_| DefinesValue)
        }
        code::INSERT_ELEMENT | code::SELECT => operands.typed()?.value()?.typed().map(|_| DefinesValue),
        code::SHUFFLE_VECTOR => operands.typed()?.value()?.value().map(|_| DefinesValue),
        code::COMPARE_EXCHANGE => operands.typed()?.typed()?.value().map(|_| DefinesValue),
        code::LOAD | code::ATOMIC_LOAD => operands.typed_as(Use::Load).map(|_| DefinesValue),
        code::GEP => operands.skip(2)?.typed_to_end().map(|_| DefinesValue),
        code::VA_ARG => operands.skip(1)?.value().map(|_| DefinesValue),
        code::ALLOCA => {
            // The size is the one operand with an absolute ID.
            let size = operands.skip(2)?.number()?;
            (operands.visit)(size as u32, Use::Address);
            Ok(DefinesValue)
        }
        code::PHI => {
            // Pairs of a signed distance and a block follow the type. Flags may come last.
            for &[distance, _] in operands.skip(1)?.rest.as_chunks().0 {
                let size = (distance >> 1) as u32;
                let id =
                    if distance & 1 == 0 { next_id.wrapping_sub(size) } else { next_id.wrapping_add(size) };
                (operands.visit)(id, Use::Address);
            }
            Ok(DefinesValue)
        }
        code::LANDING_PAD => {
            for _ in 0..operands.skip(2)?.number()? {
                operands.skip(1)?.typed()?;
            }
            Ok(DefinesValue)
        }

        code::RETURN | code::RESUME => operands.typed_to_end().map(|_| DefinesNothing),
        code::STORE | code::ATOMIC_STORE => operands.typed()?.typed().map(|_| DefinesNothing),
        code::BRANCH if record.operands.len() > 1 => operands.skip(2)?.value().map(|_| DefinesNothing),
        code::SWITCH => operands.skip(1)?.value().map(|_| DefinesNothing),
        code::BRANCH | code::UNREACHABLE | code::FENCE => Ok(DefinesNothing),

        code::CALL => {
            let flags = operands.skip(1)?.number()?;
            ensure!(flags & EXPLICIT_TYPE != 0, "a call has no function type");
            operands.skip((flags & FAST_MATH_FLAGS != 0).into())?.call(types)
        }
        code::INVOKE => operands.skip(4)?.call(types),
        other => bail!("it has an instruction of unknown kind {other}"),
    }
}

mod code {
    pub const DECLARE_BLOCKS: u64 = 1;
    pub const BINARY: u64 = 2;
    pub const CAST: u64 = 3;
    pub const EXTRACT_ELEMENT: u64 = 6;
    pub const INSERT_ELEMENT: u64 = 7;
    pub const SHUFFLE_VECTOR: u64 = 8;
    pub const RETURN: u64 = 10;
    pub const BRANCH: u64 = 11;
    pub const SWITCH: u64 = 12;
    pub const INVOKE: u64 = 13;
    pub const UNREACHABLE: u64 = 15;
    pub const PHI: u64 = 16;
    pub const ALLOCA: u64 = 19;
    pub const LOAD: u64 = 20;
    pub const VA_ARG: u64 = 23;
    pub const EXTRACT_VALUE: u64 = 26;
    pub const INSERT_VALUE: u64 = 27;
    pub const COMPARE: u64 = 28;
    pub const SELECT: u64 = 29;
    pub const DEBUG_LOCATION_AGAIN: u64 = 33;
    pub const CALL: u64 = 34;
    pub const DEBUG_LOCATION: u64 = 35;
    pub const FENCE: u64 = 36;
    pub const RESUME: u64 = 39;
    pub const LANDING_PAD: u64 = 40;
    pub const ATOMIC_LOAD: u64 = 41;
    pub const GEP: u64 = 43;
    pub const STORE: u64 = 44;
    pub const ATOMIC_STORE: u64 = 45;
    pub const COMPARE_EXCHANGE: u64 = 46;
    pub const OPERAND_BUNDLE: u64 = 55;
    pub const UNARY: u64 = 56;
    pub const FREEZE: u64 = 58;
    pub const ATOMIC_UPDATE: u64 = 59;
    pub const FIRST_DEBUG_RECORD: u64 = 61;
    pub const LAST_DEBUG_RECORD: u64 = 66;
}
