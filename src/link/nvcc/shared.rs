//! Modules whose host code is in a shared library, and whose device code the link can take over.
//!
//! Device code cannot call across a shared library. So projects also build an archive of the library's objects,
//! its static twin, and give that to the program's device link. The library's constructors then call the
//! program's hooks, and there is one copy of each variable.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::modules::is_device_runtime;
use crate::format::demangle::demangle;
use crate::format::elf::{self, Elf};
use crate::format::hooks::{self, Hook};
use crate::format::symbols::State;
use crate::link::args::linker::LinkLine;
use crate::link::objects::{Inputs, Object, ObjectId};
use crate::link::selection::{Group, Reason, Source};
use crate::origin::name_some;

/// The modules of the link's shared libraries.
#[derive(Default)]
pub struct SharedModules<'a> {
    libraries: BTreeMap<ObjectId, Vec<Module<'a>>>,
}

struct Module<'a> {
    hook: &'a [u8],
    /// The library has no device link for it, and cannot be loaded unless another file defines the hook.
    is_unlinked: bool,
    /// Its constructor would call a hook that the output defines.
    can_be_taken_over: bool,
}

impl<'a> SharedModules<'a> {
    pub fn of(inputs: &'a Inputs, line: &LinkLine) -> Result<SharedModules<'a>> {
        let mut shared = SharedModules::default();
        let has_hooks = |object: &Object| object.offload.as_ref().is_ok_and(|found| !found.hooks.is_empty());
        if !inputs.objects.iter().any(has_hooks) {
            return Ok(shared);
        }
        let mut defined: FxHashSet<&[u8]> = FxHashSet::default();
        for (id, object) in inputs.objects.iter().enumerate() {
            let has_modules = |elf: &Elf| elf.section_named(hooks::MODULE_SECTION).is_some();
            let library = elf::is_shared(&object.part.data).then(|| Elf::parse(&object.part.data).ok());
            if let Some(elf) = library.flatten().filter(has_modules) {
                let modules = modules_of(object, &elf, line, &mut defined);
                shared.libraries.insert(id, modules.with_context(|| object.part.origin.to_string())?);
            }
        }
        for module in shared.libraries.values_mut().flatten() {
            module.is_unlinked &= !defined.contains(module.hook);
        }
        Ok(shared)
    }

    pub fn hooks(&self) -> FxHashSet<&'a [u8]> {
        self.libraries.values().flatten().map(|module| module.hook).collect()
    }

    /// The libraries that work only if the link takes their modules over.
    pub fn unlinked_libraries(&self) -> impl Iterator<Item = ObjectId> {
        let is_unlinked = |modules: &[Module]| modules.iter().any(|module| module.is_unlinked);
        self.libraries.iter().filter(move |(_, modules)| is_unlinked(modules)).map(|(&id, _)| id)
    }

    /// For each of the `unused` archive members that has a twin in a shared library, that library. One that has
    /// a device link of its own is taken over whole or not at all.
    pub fn twins(&self, unused: &[Source]) -> BTreeMap<ObjectId, ObjectId> {
        let mut twins: BTreeMap<ObjectId, ObjectId> = BTreeMap::new();
        let mut claimed: FxHashSet<&[u8]> = FxHashSet::default();
        for (&library, modules) in &self.libraries {
            // The host linker would prefer an archive that comes before the library.
            let later = unused.iter().rev().filter(|source| source.id > library);
            let members: FxHashMap<&[u8], ObjectId> = later
                .flat_map(|source| source.offload.hooks.iter().map(|hook| (&hook[..], source.id)))
                .collect();
            // The loader finds a module in the first library that has it.
            let mut twin_of = |module: &Module<'a>| {
                let is_reachable = claimed.insert(module.hook) && module.can_be_taken_over;
                members.get(module.hook).copied().filter(|_| is_reachable)
            };
            let found: Vec<Option<ObjectId>> = modules.iter().map(&mut twin_of).collect();
            if !found.contains(&None) || modules.iter().any(|module| module.is_unlinked) {
                twins.extend(found.into_iter().flatten().map(|member| (member, library)));
            }
        }
        twins
    }

    /// Warnings for the device variables that both the link and a shared library have a copy of.
    /// In place of nvcc's, a link takes a library over by having all of its modules.
    pub fn second_copies(&self, inputs: &Inputs, groups: &[Group], is_for_nvcc: bool) -> Result<Vec<String>> {
        let mut warnings: Vec<String> = Vec::new();
        let Some(group) = groups.iter().find(|group| group.images().any(super::is_from_nvcc)) else {
            return Ok(warnings);
        };
        let linked: FxHashSet<&[u8]> =
            group.members.iter().flat_map(|member| &member.source.offload.hooks).map(Vec::as_slice).collect();
        for (&library, modules) in &self.libraries {
            let hooks: FxHashSet<&[u8]> = modules.iter().map(|module| module.hook).collect();
            if is_for_nvcc && (hooks.is_subset(&linked) || modules.iter().any(|module| module.is_unlinked)) {
                continue;
            }
            let mut variables: Vec<String> = Vec::new();
            for member in &group.members {
                let Source { offload, reason, object, .. } = member.source;
                let is_copy = !matches!(reason, Reason::InSharedLibrary(_))
                    && !is_device_runtime(object)
                    && offload.hooks.iter().any(|hook| hooks.contains(&hook[..]));
                let symbols = if is_copy { member.known_symbols()? } else { &[] };
                let defined =
                    symbols.iter().filter(|symbol| symbol.state == State::Defined && !symbol.is_function);
                variables.extend(defined.map(|symbol| demangle(symbol.name)));
            }
            if !variables.is_empty() {
                warnings.push(format!(
                    "{} and the output each have their own copy of these device variables: {}; to share them, name an archive of all the library's objects after the library only, without --whole-archive, and -lcudadevrt if the library has it",
                    inputs.objects[library].part.origin,
                    name_some(variables)
                ));
            }
        }
        Ok(warnings)
    }
}

/// Also adds the hooks that the library defines to `defined`.
fn modules_of<'a>(
    library: &'a Object,
    elf: &Elf<'a>,
    line: &LinkLine,
    defined: &mut FxHashSet<&'a [u8]>,
) -> Result<Vec<Module<'a>>> {
    let symbols = library.symbols_without_context()?;
    let exported: FxHashSet<&[u8]> =
        symbols.iter().filter(|symbol| symbol.is_definition()).map(|symbol| symbol.name).collect();
    // Under `-Bsymbolic` a library calls its own hooks directly, and no relocation names them.
    let table = elf.dynamic_symbol_table()?;
    let mut bound_by_loader: FxHashSet<&[u8]> = FxHashSet::default();
    elf.for_each_dynamic_relocation(|relocation| {
        let symbol = table.get(relocation.symbol).filter(|symbol| symbol.is_defined());
        bound_by_loader.extend(symbol.map(|symbol| table.name(&symbol)).transpose()?);
        Ok(())
    })?;

    let mut modules: Vec<Module> = Vec::new();
    for symbol in symbols.iter().filter(|symbol| Hook::of(symbol.name) == Some(Hook::Cuda)) {
        let hook = symbol.name;
        defined.extend(symbol.is_definition().then_some(hook));
        if exported.contains(&hooks::descriptor_symbol(hook)[..]) {
            // Only a program's definition is sure to be found before the library's own.
            let can_be_taken_over = !line.relocatable
                && (!symbol.is_definition() || (!line.shared && bound_by_loader.contains(hook)));
            modules.push(Module { hook, is_unlinked: symbol.state == State::Undefined, can_be_taken_over });
        }
    }
    Ok(modules)
}
