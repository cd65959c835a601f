//! Makes weak symbols resolve on each device as they do on the host, and warns where they cannot.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::registers::Registers;
use crate::format::bitcode::{Bitcode, Linkage};
use crate::format::demangle::{demangle, demangle_without_parameters};
use crate::format::symbols::{State, Symbol};
use crate::format::{Format, cubin};
use crate::link::args::linker::LinkLine;
use crate::link::nvcc;
use crate::link::objects::{Inputs, ObjectId};
use crate::link::selection::{Group, Member, Source};
use crate::origin::name_some;
use crate::target::{Family, Target};

/// For each object, the GPUs on which another definition replaces one of its own, and the names concerned.
type Losses<'a> = BTreeMap<ObjectId, (Vec<Target>, BTreeSet<&'a [u8]>)>;

/// Fills in [`Group::rebinding`], and returns warnings.
pub fn resolve<'a>(
    inputs: &'a Inputs,
    line: &LinkLine,
    host_objects: &[ObjectId],
    taken: &[Source<'a>],
    groups: &mut [Group<'a>],
) -> Result<Vec<String>> {
    let winners = host_winners(inputs, host_objects, taken)?;
    let differing = groups
        .iter()
        .find(|group| is_for_nvlink(group))
        .map(|group| differing_device_functions(group, taken));
    let differing = differing.transpose()?.unwrap_or_default();
    let mut losses = Losses::new();
    let mut over_limit = Losses::new();
    for group in groups {
        let target = group.target.clone();
        let lose = |losses: &mut Losses<'a>, id: ObjectId, name: &'a [u8]| {
            let (gpus, names) = losses.entry(id).or_default();
            gpus.extend((!gpus.contains(&target)).then(|| target.clone()));
            names.insert(name);
        };
        let overrides = missing_overrides(group, taken)?;
        if winners.is_empty() && differing.is_empty() && overrides.is_empty() {
            continue;
        }
        let is_of_interest = |name: &[u8]| {
            winners.contains_key(name) || differing.contains(name) || overrides.contains_key(name)
        };
        let registers = (!differing.is_empty()).then(|| Registers::of(group)).transpose()?;
        for (name, definers) in weak_only_definitions(group, is_of_interest)? {
            let winner = overrides.get(name).or(winners.get(name));
            let is_winner = |index: &usize| match winner {
                Some(&id) => group.members[*index].source.id == id,
                None => registers.as_ref().is_none_or(|registers| registers.allow(*index, name)),
            };
            let chosen = definers.iter().copied().find(is_winner);
            if winner.is_none() && chosen != Some(definers[0]) && is_surely_not_inline(group, name)? {
                lose(&mut over_limit, group.members[definers[0]].source.id, name);
            }
            let Some(chosen) = chosen else {
                winner.into_iter().for_each(|&id| lose(&mut losses, id, name));
                continue;
            };
            // LLVM's linkers take the first definition, but nvlink takes the one with the fewest registers.
            let is_bitcode = |index: &usize| group.members[*index].image.is(Format::Bitcode);
            if definers.len() > 1 && is_for_nvlink(group) && !definers.iter().all(is_bitcode) {
                for index in definers {
                    let image = group.members[index].image;
                    if image.is(Format::Cubin)
                        || image.is(Format::Ptx)
                        || (image.is(Format::Bitcode) && index == chosen)
                    {
                        let state = if index == chosen { State::Defined } else { State::WeakDefined };
                        group.rebinding.entry(index).or_default().insert(name, state);
                    }
                }
            }
        }
    }
    let mut warnings = hidden_redirections(line, taken)?;
    let describe = |(id, (gpus, names)): (ObjectId, (Vec<Target>, BTreeSet<&[u8]>))| {
        (&inputs.objects[id].part.origin, name_some(gpus), name_some(names.into_iter().map(demangle)))
    };
    warnings.extend(losses.into_iter().map(describe).map(|(origin, gpus, names)| {
        format!(
            "no code for {gpus} in {origin}; a weak definition from another object is used there for: {names}"
        )
    }));
    warnings.extend(over_limit.into_iter().map(describe).map(|(origin, gpus, names)| {
        format!("{origin} has the first weak definition of {names}, but on {gpus} it needs more registers than a calling kernel allows, so another is used; compile it with the kernel's limit, as by -Xcuda-ptxas -maxrregcount=N")
    }));
    Ok(warnings)
}

/// A cubin does not say whether a function is inline. But an object that calls an inline function also defines
/// it, unless it is a template that is declared `extern`.
fn is_surely_not_inline(group: &Group, name: &[u8]) -> Result<bool> {
    for member in &group.members {
        if member.known_symbols()?.iter().any(|symbol| symbol.name == name && !symbol.is_definition()) {
            return Ok(!demangle_without_parameters(name).contains('<'));
        }
    }
    Ok(false)
}

fn is_for_nvlink(group: &Group) -> bool {
    group.target.family() == Some(Family::Nvidia)
}

/// Inline functions and templates are weak too, but all their definitions are equivalent.
fn is_overridable(symbol: &Symbol) -> bool {
    symbol.state == State::WeakDefined && !symbol.is_comdat
}

/// For each function that the host code of an object with device code defines weakly, the object whose
/// definition the host uses.
fn host_winners<'a>(
    inputs: &'a Inputs,
    host_objects: &[ObjectId],
    taken: &[Source<'a>],
) -> Result<FxHashMap<&'a [u8], ObjectId>> {
    let mut found: FxHashMap<&[u8], Option<(State, ObjectId)>> = FxHashMap::default();
    for source in taken {
        // Offload entries are weak symbols too, and every kernel has one.
        let is_users = |name: &[u8]| {
            !name.starts_with(b".") && !name.starts_with(b"hostRef") && !name.starts_with(b"__omp_")
        };
        let weak =
            source.object.symbols()?.iter().filter(|symbol| is_overridable(symbol) && is_users(symbol.name));
        found.extend(weak.map(|symbol| (symbol.name, None)));
    }
    for &id in host_objects.iter().filter(|_| !found.is_empty()).collect::<Vec<&ObjectId>>() {
        for symbol in inputs.objects[id].symbols()?.iter().filter(|symbol| symbol.is_definition()) {
            if let Some(winner) = found.get_mut(symbol.name)
                && winner.is_none_or(|(state, _)| state != State::Defined && symbol.state == State::Defined)
            {
                *winner = Some((symbol.state, id));
            }
        }
    }
    Ok(found.into_iter().filter_map(|(name, winner)| Some((name, winner?.1))).collect())
}

/// The strong definitions of the objects that have code for this GPU's vendor, but none for this GPU.
fn missing_overrides<'a>(group: &Group, taken: &[Source<'a>]) -> Result<FxHashMap<&'a [u8], ObjectId>> {
    let linked: FxHashSet<ObjectId> = group.members.iter().map(|member| member.source.id).collect();
    let mut overrides: FxHashMap<&[u8], ObjectId> = FxHashMap::default();
    for source in taken.iter().filter(|source| !linked.contains(&source.id) && !source.reason.is_for_device())
    {
        let mut images = source.offload.images.iter();
        if let Some(image) = images.find(|image| {
            image.target.processor() == group.target.processor() && group.kinds.contains(&image.kind)
        }) {
            let symbols = Member { source: *source, image }.known_symbols()?;
            let strong = symbols.iter().filter(|symbol| symbol.state == State::Defined);
            overrides.extend(strong.map(|symbol| (symbol.name, source.id)));
        }
    }
    Ok(overrides)
}

/// The wanted names that the group defines only weakly, each with the indices of the members that do.
fn weak_only_definitions<'a>(
    group: &Group<'a>,
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Result<FxHashMap<&'a [u8], Vec<usize>>> {
    let mut definers: FxHashMap<&[u8], Vec<usize>> = FxHashMap::default();
    let mut strong: Vec<&[u8]> = Vec::new();
    for (index, member) in group.members.iter().enumerate() {
        for symbol in
            member.known_symbols()?.iter().filter(|symbol| symbol.is_definition() && is_wanted(symbol.name))
        {
            // nvcc applies the `weak` attribute only on the host.
            let is_weak_on_host = || -> Result<bool> {
                Ok(member
                    .source
                    .object
                    .symbols()?
                    .iter()
                    .any(|host| host.name == symbol.name && is_overridable(host)))
            };
            if symbol.state == State::Defined && !(nvcc::is_from_nvcc(member.image) && is_weak_on_host()?) {
                strong.push(symbol.name);
                continue;
            }
            let indices = definers.entry(symbol.name).or_default();
            // PTX lists a function once for each declaration.
            indices.extend((indices.last() != Some(&index)).then_some(index));
        }
    }
    strong.into_iter().for_each(|name| _ = definers.remove(name));
    Ok(definers)
}

/// The weak functions that only the device has, and whose code differs between clang's cubins. A cubin does
/// not say whether they are inline, and the first is right either way. nvcc's all have a host symbol.
fn differing_device_functions<'a>(group: &Group<'a>, taken: &[Source]) -> Result<FxHashSet<&'a [u8]>> {
    let mut uses: FxHashMap<&[u8], usize> = FxHashMap::default();
    let mut with_weak: Vec<&Member> = Vec::new();
    for member in group
        .members
        .iter()
        .filter(|member| member.image.is(Format::Cubin) && !nvcc::is_from_nvcc(member.image))
    {
        let weak = member
            .known_symbols()?
            .iter()
            .filter(|symbol| symbol.state == State::WeakDefined && symbol.is_function);
        if weak.map(|symbol| *uses.entry(symbol.name).or_default() += 1).count() > 0 {
            with_weak.push(member);
        }
    }
    let mut also_in_bitcode: FxHashSet<&[u8]> = FxHashSet::default();
    for image in group.images().filter(|image| !uses.is_empty() && image.is(Format::Bitcode)) {
        let globals = Bitcode::parse(image.data()?).and_then(|bitcode| bitcode.globals());
        let globals = globals.with_context(|| image.description())?.into_iter();
        let weak = globals.filter(|global| global.linkage == Linkage::Weak { is_odr: false });
        also_in_bitcode.extend(weak.map(|global| global.name).filter(|name| uses.contains_key(name)));
    }
    uses.retain(|_, count| *count > 1);
    let mut first: FxHashMap<&[u8], &[u8]> = FxHashMap::default();
    let mut differing: FxHashSet<&[u8]> = FxHashSet::default();
    for member in with_weak.into_iter().filter(|_| !uses.is_empty()) {
        let definitions =
            cubin::definitions(member.image.data()?).with_context(|| member.image.description())?;
        for definition in definitions.iter().filter(|definition| uses.contains_key(definition.name)) {
            if *first.entry(definition.name).or_insert(definition.contents) != definition.contents {
                differing.insert(definition.name);
            }
        }
    }
    differing.extend(also_in_bitcode);
    for source in taken.iter().filter(|_| !differing.is_empty()).collect::<Vec<&Source>>() {
        source.object.symbols()?.iter().for_each(|symbol| _ = differing.remove(symbol.name));
    }
    Ok(differing)
}

/// Warnings for `--wrap` and `--defsym` options that lead into nvcc's LTO code, whose symbols are unknown.
fn hidden_redirections(line: &LinkLine, taken: &[Source]) -> Result<Vec<String>> {
    let wrappers = line.wraps.iter().map(|name| [b"__wrap_", &name[..]].concat());
    let destinations: Vec<Vec<u8>> =
        wrappers.chain(line.defsyms.iter().map(|(_, value)| value.clone())).collect();
    let mut warnings: Vec<String> = Vec::new();
    for &source in taken.iter().filter(|_| !destinations.is_empty()) {
        if source.offload.images.iter().any(|image| nvcc::hides_symbols(&Member { source, image })) {
            let defined = source.object.symbols()?.iter().filter(|symbol| symbol.is_definition());
            for symbol in defined.filter(|symbol| destinations.iter().any(|name| name == symbol.name)) {
                warnings.push(format!(
                    "only the host is redirected to {} in {}, since nvlink cannot redirect the device",
                    demangle(symbol.name),
                    source.origin()
                ));
            }
        }
    }
    Ok(warnings)
}
