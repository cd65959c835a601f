//! Registers nvcc's modules before any static initializer runs.
//!
//! A fat binary can be registered only once the constructor of each of its modules has run, and those have no
//! priority. So where one may run after an initializer, the host linker gets a copy of the object in which it has one.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::modules::{is_device_runtime, module_count};
use crate::bytes::Rope;
use crate::format::Format;
use crate::format::bitcode::Bitcode;
use crate::format::constructors::{self, DEFAULT_PRIORITY};
use crate::format::elf::{self, Elf};
use crate::link::objects::{Inputs, Object, ObjectId};
use crate::origin::name_some;
use crate::sys::parallel;

/// Just after the constructor of CUDA's static runtime, which has priority 150.
const PRIORITY: u32 = 151;

/// When an object's first static initializer runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Never,
    /// With the constructors that have no priority, in the order of the objects.
    InTurn,
    /// Possibly before all of those.
    Early,
}

/// The new contents of nvcc's objects, or else a warning: one late constructor is enough to delay the registration.
/// `objects` are those that the host linker takes, in its order. After a partial link, any others may come first.
pub fn register_early(
    inputs: &Inputs,
    objects: &[ObjectId],
    is_partial: bool,
) -> Result<(BTreeMap<ObjectId, Rope>, Option<String>)> {
    let modules_of = |id: ObjectId| inputs.objects[id].offload().ok().and_then(module_count);
    let mut edited: BTreeMap<ObjectId, Rope> = BTreeMap::new();
    if !objects.iter().any(|&id| modules_of(id).is_some() && !is_device_runtime(&inputs.objects[id])) {
        return Ok((edited, None));
    }
    // What cannot be read here is for the host linker to judge.
    let start = |&id: &ObjectId| start_of(&inputs.objects[id]).unwrap_or(Start::Early);
    let starts: Vec<Start> = parallel::map(objects, |_| 16 << 10, start);
    let initializers: Vec<usize> = (0..objects.len()).filter(|&at| starts[at] != Start::Never).collect();
    // Some linkers lay objects out in the order of the line, and others in the order in which they take them.
    let first_on_line =
        initializers.iter().filter_map(|&at| Some(inputs.file_of(objects[at])?.objects.start)).min();
    let all_are_late = is_partial || starts.contains(&Start::Early);
    let is_late = |at: usize| {
        all_are_late
            || initializers.first().is_some_and(|&first| first <= at)
            || first_on_line.is_some_and(|first| first <= objects[at])
    };

    let mut fixed: Vec<ObjectId> = Vec::new();
    for id in (0..objects.len()).filter(|&at| is_late(at)).map(|at| objects[at]) {
        let (Some(modules), part) = (modules_of(id), &inputs.objects[id].part) else { continue };
        let moved = constructors::prioritize_modules(&part.data, modules, PRIORITY);
        match moved.with_context(|| part.origin.to_string())? {
            Some(data) if inputs.can_replace(id) => _ = edited.insert(id, data),
            _ => fixed.push(id),
        }
    }
    if fixed.is_empty() {
        return Ok((edited, None));
    }
    let origin = |id: ObjectId| &inputs.objects[id].part.origin;
    let warning = (!initializers.is_empty()).then(|| {
        format!(
            "a static initializer in {} cannot launch kernels, which are registered only after the constructor of {}; name that object directly on the command line, and in no linker script",
            name_some(initializers.iter().map(|&at| origin(objects[at]))),
            name_some(fixed.into_iter().map(origin))
        )
    });
    Ok((BTreeMap::new(), warning))
}

fn start_of(object: &Object) -> Result<Start> {
    let (data, origin) = (&object.part.data, &object.part.origin);
    let name = origin.name().file_name().unwrap_or_default().as_encoded_bytes();
    if elf::is_shared(data) || name.contains_str("crtbegin") || object.is_from_nvidia_library() {
        return Ok(Start::Never);
    }
    // Host LTO makes new objects, and linkers differ in where they put them.
    Ok(match Format::of(data) {
        Format::Bitcode => {
            let globals = Bitcode::parse(data)?.globals()?;
            let has_any = globals.iter().any(|global| global.name == b"llvm.global_ctors");
            if has_any { Start::Early } else { Start::Never }
        }
        Format::Elf => {
            let elf = Elf::parse(data)?;
            let has_ir = elf.sections.iter().any(|section| super::is_host_lto(&elf, section));
            // Before that priority, the runtime itself may not be ready.
            match constructors::initializer_priorities(&elf)?.range(PRIORITY..).next() {
                None if has_ir && is_only_ir(&elf)? => Start::Early,
                None => Start::Never,
                Some(&DEFAULT_PRIORITY) if !has_ir => Start::InTurn,
                Some(_) => Start::Early,
            }
        }
        _ => Start::Never,
    })
}

/// GCC's IR does not show whether it has initializers.
fn is_only_ir(elf: &Elf) -> Result<bool> {
    Ok(elf.named_symbols()?.iter().any(|(name, _)| *name == b"__gnu_lto_slim"))
}
