//! The hooks that the registration object is to define.

use anyhow::{Result, bail};
use object::elf::STB_LOCAL;
use rustc_hash::FxHashSet;

use crate::format::elf::Elf;
use crate::format::hooks::{self, Hook};
use crate::link::args::request::Request;
use crate::link::register::HookScope;
use crate::link::selection::{Reason, Selection, Source};
use crate::origin::name_some;

pub fn hook_scope(hook: &[u8], source: &Source, selection: &Selection, request: &Request) -> HookScope {
    if let Some(link) = &request.options.for_nvcc {
        return if link.hides_hooks { HookScope::Private } else { HookScope::Public };
    }
    if matches!(source.reason, Reason::InSharedLibrary(_)) {
        return HookScope::Public;
    }
    // A yielding hook finds its module by a public name, which another shared library must not supply.
    let may_yield = request.line.shared
        && Hook::of(hook) == Some(Hook::Cuda)
        && !selection.hooks_of_shared.contains(hook)
        && (source.origin().members.is_empty() || !selection.inputs.may_be_incomplete(&request.line));
    if may_yield { HookScope::Yielding } else { HookScope::Private }
}

/// The fat binary is registered once every hook has been called. If two constructors called the same hook,
/// that count would never be right.
pub fn refuse_duplicate_modules(taken: &[Source]) -> Result<()> {
    let mut seen: FxHashSet<&[u8]> = FxHashSet::default();
    let mut hooks = taken.iter().flat_map(|source| &source.offload.hooks);
    let Some(hook) = hooks.find(|hook| Hook::of(hook) == Some(Hook::Cuda) && !seen.insert(hook)) else {
        return Ok(());
    };
    let users = taken.iter().filter(|source| source.offload.hooks.contains(hook));
    bail!(
        "{} have the same module ID; was one source file linked twice?",
        name_some(users.map(Source::origin))
    )
}

/// The archive members that only the device needs, and that a shared library has too. Some linkers would find all
/// their symbols in that library, so no reference can make them take such a member.
pub fn members_behind_shared<'s, 'a>(selection: &'s Selection<'a>) -> impl Iterator<Item = &'s Source<'a>> {
    selection.taken.iter().filter(|source| {
        source.reason.is_for_device()
            && source.offload.hooks.iter().any(|hook| selection.hooks_of_shared.contains(&hook[..]))
    })
}

/// Fails if the linker left out an archive member whose hook we defined, since the fat binary would wait for that
/// member's constructor forever. Each module in the `output` has its ID there.
pub fn check_modules_are_linked(selection: &Selection, output: &[u8]) -> Result<()> {
    let Ok(elf) = Elf::parse(output) else { return Ok(()) };
    check_hooks_are_exported(selection, &elf)?;
    // A linker script may have merged the section into another.
    let Some(section) = elf.section_named(hooks::MODULE_SECTION) else { return Ok(()) };
    let ids: FxHashSet<&[u8]> = elf.contents(section)?.split(|&byte| byte == 0).collect();
    let is_missing =
        |hook: &Vec<u8>| Hook::of(hook) == Some(Hook::Cuda) && !ids.contains(hooks::module_id(hook));
    let missing = selection.taken.iter().filter(|source| {
        !source.origin().members.is_empty()
            && !matches!(source.reason, Reason::InSharedLibrary(_))
            && source.offload.hooks.iter().any(is_missing)
    });
    match Source::names(missing) {
        Some(names) => bail!(
            "the linker took a shared library's copy of {names}, so the device code would never be registered; name the archive before that library"
        ),
        None => Ok(()),
    }
}

/// The constructors of a library that the link takes over must be able to find our hooks.
fn check_hooks_are_exported(selection: &Selection, output: &Elf) -> Result<()> {
    let in_library = |source: &Source| match source.reason {
        Reason::InSharedLibrary(library) => Some(library),
        _ => None,
    };
    if !selection.taken.iter().any(|source| in_library(source).is_some()) {
        return Ok(());
    }
    let table = output.dynamic_symbol_table()?;
    let defined = table.iter().filter(|symbol| symbol.is_defined() && symbol.binding != STB_LOCAL);
    let exported: FxHashSet<&[u8]> = defined.map(|symbol| table.name(&symbol)).collect::<Result<_>>()?;
    let is_hidden = |source: &&Source| source.offload.hooks.iter().any(|hook| !exported.contains(&hook[..]));
    match selection.taken.iter().filter(is_hidden).find_map(in_library) {
        Some(library) => bail!(
            "the link takes over the device code of {}, but does not export the symbols for that; add __cudaRegisterLinkedBinary* to the version script's global names",
            selection.inputs.objects[library].part.origin
        ),
        None => Ok(()),
    }
}
