//! Which globals each function and variable of a module refers to. Anything that is not understood is an
//! error, so a reference is never missed in silence.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::globals::{Global, GlobalKind};
use super::instructions::{self, Effect, Use};
use super::module::CONSTANTS_BLOCK;
use super::stream::{Block, BlockInfo, Item, Slot, Subblock};
use super::values::{self, Constant, Type};

const FUNCTION_BLOCK: u64 = 12;
const METADATA_BLOCK: u64 = 15;
const TYPE_BLOCK: u64 = 17;
const THIN_SUMMARY_BLOCK: u64 = 20;
const FULL_SUMMARY_BLOCK: u64 = 24;
const MODULE_ASSEMBLY: u64 = 4;
const METADATA_VALUE: u64 = 2;

/// A function's code, a variable's initializer, or an alias's target.
#[derive(Default)]
pub struct Body {
    /// Indices into [`References::globals`].
    pub uses: Vec<(u32, Use)>,
    pub calls_indirectly: bool,
    pub instructions: u32,
    /// An initializer that is one integer, as it is encoded.
    pub scalar: Option<u64>,
}

pub struct References<'a> {
    pub globals: Vec<Global<'a>>,
    /// One for each global. Those of declarations are empty.
    pub bodies: Vec<Body>,
    /// The text of the inline assembly, which may name symbols.
    pub assembly: FxHashSet<Vec<u8>>,
    /// The ID of the summary block, and the version of the symbol table. Both repeat the globals' linkage.
    pub(super) summary: Option<Slot>,
    pub(super) symbol_table: Option<Slot>,
}

#[derive(Default)]
struct Reader<'a> {
    info: BlockInfo,
    types: Vec<Type>,
    globals: Vec<Global<'a>>,
    /// The module's constants, which follow the globals in the numbering of values.
    constants: Vec<Constant>,
    assembly: FxHashSet<Vec<u8>>,
}

pub(super) fn read<'a>(module: &Subblock<'a>, strings: &'a [u8]) -> Result<References<'a>> {
    let mut reader = Reader::default();
    let mut functions: Vec<Subblock> = Vec::new();
    let mut summary: Option<Slot> = None;
    let mut block = module.enter(&reader.info);
    block.keep_slots();
    while let Some(item) = block.next()? {
        match item {
            Item::Record(record) if record.code == MODULE_ASSEMBLY => bail!("it has module-level assembly"),
            Item::Record(record) => reader.globals.extend(Global::read(&record, strings)?),
            Item::Block(inner) if inner.is_block_info() => reader.info = inner.read_block_info()?,
            Item::Block(inner) => match inner.id {
                TYPE_BLOCK => reader.types = values::read_types(inner.enter(&reader.info))?,
                CONSTANTS_BLOCK => values::read_constants(inner.enter(&reader.info), &mut reader.constants)?,
                METADATA_BLOCK if reader.has_openmp_kernel() => reader.find_mentions(&inner)?,
                FUNCTION_BLOCK => functions.push(inner),
                FULL_SUMMARY_BLOCK => summary = Some(inner.id_slot),
                THIN_SUMMARY_BLOCK => bail!("it is compiled for ThinLTO"),
                _ => {}
            },
        }
    }

    // The blocks of code come in the order of the functions that have some.
    let mut functions = functions.into_iter();
    let mut bodies: Vec<Body> = Vec::with_capacity(reader.globals.len());
    for index in 0..reader.globals.len() {
        let global = &reader.globals[index];
        let named = global.values.iter().map(|&id| (id as u32, Use::Address)).collect();
        bodies.push(match global.kind {
            GlobalKind::Function { .. } if !global.is_declaration => {
                let code = functions.next().context("a function has no code")?.enter(&reader.info);
                reader.function(global.type_id, code, named)?
            }
            _ => reader.body(named, &LocalValues::default())?,
        });
    }
    ensure!(functions.next().is_none(), "it has code for no function");
    let Reader { globals, assembly, .. } = reader;
    Ok(References { globals, bodies, assembly, summary, symbol_table: None })
}

/// A function's arguments and then its constants follow the module's values.
#[derive(Default)]
struct LocalValues {
    arguments: usize,
    constants: Vec<Constant>,
}

impl Reader<'_> {
    fn has_openmp_kernel(&self) -> bool {
        self.globals.iter().any(|global| global.name == b"__kmpc_target_init" && global.is_declaration)
    }

    /// Notes the record through which metadata names each global.
    fn find_mentions(&mut self, metadata: &Subblock) -> Result<()> {
        let mut block = metadata.enter(&self.info);
        block.keep_slots();
        while let Some(item) = block.next()? {
            if let Item::Record(record) = item
                && let (METADATA_VALUE, Some(code), &[_, id], &[type_slot, id_slot]) =
                    (record.code, record.code_slot, &record.operands[..], &record.slots[..])
                && let Some(global) = self.globals.get_mut(id as usize)
            {
                global.slots.mention = Some([code, type_slot, id_slot]);
            }
        }
        Ok(())
    }

    fn function(&mut self, type_id: u64, mut code: Block, mut used: Vec<(u32, Use)>) -> Result<Body> {
        let Some(Type::Function { parameters, .. }) = self.types.get(type_id as usize) else {
            bail!("a function has no function type")
        };
        let mut locals = LocalValues { arguments: parameters.len(), constants: Vec::new() };
        let mut first_result = (self.globals.len() + self.constants.len() + locals.arguments) as u32;
        let (mut results, mut instructions): (u32, u32) = (0, 0);
        let (mut highest, mut calls_result): (u32, bool) = (0, false);
        while let Some(item) = code.next()? {
            match item {
                Item::Block(inner) if inner.id == CONSTANTS_BLOCK => {
                    ensure!(
                        results == 0 && locals.constants.is_empty(),
                        "a function's constants are not at its start"
                    );
                    values::read_constants(inner.enter(&self.info), &mut locals.constants)?;
                    first_result += locals.constants.len() as u32;
                }
                Item::Block(_) => {}
                Item::Record(mut record) => {
                    record.unpack();
                    let mut visit = |id: u32, how: Use| {
                        highest = highest.max(id);
                        match id < first_result {
                            true => used.push((id, how)),
                            false => calls_result |= how == Use::Call,
                        }
                    };
                    let effect =
                        instructions::read(&record, first_result + results, &self.types, &mut visit)?;
                    results += u32::from(effect == Effect::DefinesValue);
                    instructions += u32::from(effect != Effect::Annotation);
                    code.recycle(record);
                }
            }
        }
        // This would show a mistake in counting the values.
        ensure!(highest < first_result + results, "a function uses a value that it does not define");
        let body = self.body(used, &locals)?;
        Ok(Body {
            calls_indirectly: body.calls_indirectly || calls_result,
            instructions,
            scalar: None,
            ..body
        })
    }

    /// Follows the used values through constants, down to globals.
    fn body(&mut self, mut pending: Vec<(u32, Use)>, locals: &LocalValues) -> Result<Body> {
        let mut body = Body::default();
        let is_single = pending.len() == 1;
        pending.sort_unstable();
        pending.dedup();
        let mut seen: FxHashSet<(u32, Use)> = FxHashSet::default();
        while let Some((id, how)) = pending.pop() {
            let Some(index) = (id as usize).checked_sub(self.globals.len()) else {
                let is_code = !matches!(self.globals[id as usize].kind, GlobalKind::Variable { .. });
                body.calls_indirectly |= how == Use::Call && !is_code;
                body.uses.push((id, how));
                continue;
            };
            let constant = match index.checked_sub(self.constants.len()) {
                None => &self.constants[index],
                Some(argument) if argument < locals.arguments => &Constant::Data,
                Some(local) => locals
                    .constants
                    .get(local - locals.arguments)
                    .context("a constant uses an unknown value")?,
            };
            body.calls_indirectly |= how == Use::Call && !matches!(constant, Constant::Assembly(_));
            match constant {
                Constant::Composite(operands) => {
                    // A function that is called through a cast has had its address taken.
                    let how = if how == Use::Call { Use::Address } else { how };
                    pending.extend(
                        operands.iter().map(|&id| (id as u32, how)).filter(|&operand| seen.insert(operand)),
                    );
                }
                Constant::Assembly(text) => _ = self.assembly.insert(text.clone()),
                Constant::Scalar(value) if is_single && seen.is_empty() => body.scalar = Some(*value),
                Constant::Scalar(_) | Constant::Data => {}
            }
        }
        body.uses.sort_unstable();
        body.uses.dedup();
        Ok(body)
    }
}
