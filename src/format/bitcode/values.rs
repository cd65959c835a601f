//! The types and constants of a module, as far as they are needed to follow references.

use anyhow::{Context, Result, bail};

use super::stream::{Block, Item};

pub enum Type {
    Void,
    /// As an argument, a label or metadata is no value.
    NoValue,
    Function {
        result: u64,
        parameters: Vec<u64>,
    },
    Other,
}

pub fn read_types(mut block: Block) -> Result<Vec<Type>> {
    const COUNT: u64 = 1;
    const VOID: u64 = 2;
    const LABEL: u64 = 5;
    const METADATA: u64 = 16;
    const STRUCT_NAME: u64 = 19;
    const FUNCTION: u64 = 21;
    let mut types: Vec<Type> = Vec::new();
    while let Some(item) = block.next()? {
        let Item::Record(mut record) = item else { continue };
        types.push(match record.code {
            COUNT | STRUCT_NAME => continue,
            VOID => Type::Void,
            LABEL | METADATA => Type::NoValue,
            FUNCTION => {
                record.unpack();
                let (&[_, result], parameters) =
                    record.operands.split_first_chunk().context("a function type is too short")?;
                Type::Function { result, parameters: parameters.to_vec() }
            }
            _ => Type::Other,
        });
    }
    Ok(types)
}

pub enum Constant {
    /// An integer, as it is encoded, or zero of any type.
    Scalar(u64),
    /// An aggregate or an expression, with the IDs of its operands.
    Composite(Vec<u64>),
    /// Inline assembly, with its text.
    Assembly(Vec<u8>),
    /// Other data, which refers to nothing.
    Data,
}

/// Appends the constants of a block, which take the next value IDs.
pub fn read_constants(mut block: Block, constants: &mut Vec<Constant>) -> Result<()> {
    while let Some(item) = block.next()? {
        let Item::Record(mut record) = item else { continue };
        if record.code == code::AGGREGATE {
            record.unpack();
        }
        let operands = &record.operands[..];
        let at = |indices: &[usize]| {
            let ids = indices.iter().map(|&index| operands.get(index).copied());
            ids.collect::<Option<Vec<u64>>>().map(Constant::Composite).context("a constant is too short")
        };
        // A `getelementptr` ends in pairs of a type and a value.
        let pairs_from =
            |start: usize| Constant::Composite(operands.iter().skip(start + 1).step_by(2).copied().collect());
        constants.push(match record.code {
            code::SET_TYPE => continue,
            code::NULL => Constant::Scalar(0),
            code::INTEGER => Constant::Scalar(operands.first().copied().unwrap_or(0)),
            code::UNDEF
            | code::WIDE_INTEGER
            | code::FLOAT
            | code::STRING
            | code::C_STRING
            | code::DATA
            | code::POISON => Constant::Data,
            code::AGGREGATE | code::SHUFFLE_VECTOR => Constant::Composite(operands.to_vec()),
            code::BINARY => at(&[1, 2])?,
            code::CAST => at(&[2])?,
            code::DSO_LOCAL_EQUIVALENT | code::NO_CFI => at(&[1])?,
            code::GEP => pairs_from(2),
            // The range is a width and two bounds.
            code::GEP_WITH_RANGE if operands.get(2).is_some_and(|&width| width <= 64) => pairs_from(5),
            code::OLD_GEP | code::OLD_INBOUNDS_GEP => pairs_from(operands.len() % 2),
            code::INLINE_ASSEMBLY => {
                let length = operands.get(2).map_or(0, |&length| length as usize);
                Constant::Assembly(operands.iter().skip(3).take(length).map(|&byte| byte as u8).collect())
            }
            other => bail!("it has a constant of unknown kind {other}"),
        });
        block.recycle(record);
    }
    Ok(())
}

mod code {
    pub const SET_TYPE: u64 = 1;
    pub const NULL: u64 = 2;
    pub const UNDEF: u64 = 3;
    pub const INTEGER: u64 = 4;
    pub const WIDE_INTEGER: u64 = 5;
    pub const FLOAT: u64 = 6;
    pub const AGGREGATE: u64 = 7;
    pub const STRING: u64 = 8;
    pub const C_STRING: u64 = 9;
    pub const BINARY: u64 = 10;
    pub const CAST: u64 = 11;
    pub const OLD_GEP: u64 = 12;
    pub const SHUFFLE_VECTOR: u64 = 16;
    pub const OLD_INBOUNDS_GEP: u64 = 20;
    pub const DATA: u64 = 22;
    pub const POISON: u64 = 26;
    pub const DSO_LOCAL_EQUIVALENT: u64 = 27;
    pub const NO_CFI: u64 = 29;
    pub const INLINE_ASSEMBLY: u64 = 30;
    pub const GEP_WITH_RANGE: u64 = 31;
    pub const GEP: u64 = 32;
}
