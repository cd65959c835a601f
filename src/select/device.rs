//! Sorts images into one group for each GPU, and completes each group from the archives.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::host::Prediction;
use super::{Group, Reason, Source};
use crate::format::symbols::{self, State, Symbol};
use crate::format::{Format, elf};
use crate::input::load::{Inputs, ObjectId};
use crate::input::walk::Image;
use crate::origin::Printable;
use crate::sys::parallel;
use crate::target::{Family, OffloadKind, Target};

pub fn groups<'a>(inputs: &'a Inputs, taken: &[Source<'a>], host: &Prediction) -> Result<Vec<Group<'a>>> {
    let is_taken: FxHashSet<ObjectId> = taken.iter().map(|source| source.id).collect();
    let left: Vec<Source> = (inputs.objects.iter().enumerate())
        .filter(|(id, object)| object.may_offload() && !is_taken.contains(id))
        .filter_map(|(id, object)| {
            Some(Source { id, part: &object.part, offload: object.offload().ok()?, reason: Reason::Named })
        })
        .collect();
    let targets = targets(taken)?;
    let size = |_: &Target| (taken.len() + left.len()) * (16 << 10);
    let groups = parallel::map(&targets, size, |target| {
        let mut group = Group { target: target.clone(), kinds: Vec::new(), members: fitting(taken, target)? };
        group.kinds = group
            .members
            .iter()
            .map(|(_, image)| image.kind)
            .filter(|&kind| kind != OffloadKind::None)
            .collect();
        group.kinds.sort();
        group.kinds.dedup();
        complete(&mut group, &left, inputs, host)?;
        Ok(group)
    });
    groups.into_iter().collect()
}

/// The GPUs to link for. They depend on which images there are, never on their order.
fn targets(taken: &[Source]) -> Result<Vec<Target>> {
    let mut distinct: BTreeMap<(&str, &str), &Target> = BTreeMap::new();
    for source in taken {
        for Image { target, kind, .. } in &source.offload.images {
            let origin = &source.part.origin;
            match kind {
                OffloadKind::None => continue,
                OffloadKind::Unknown(number) => {
                    bail!("{origin}: the image for {target} has unknown offload kind {number}")
                }
                _ if target.family().is_none() => {
                    bail!(
                        "{origin}: cannot link device code for the triple '{}'",
                        Printable(target.triple.as_bytes())
                    )
                }
                _ => {}
            }
            let arch = if target.is_generic() { "" } else { &target.arch };
            let spelling = distinct.entry((target.processor(), arch)).or_insert(target);
            *spelling = (*spelling).min(target);
        }
    }
    // Generic code goes into the specific images. So does AMD code that leaves a feature open,
    // since a bundle may not hold it beside code for the same processor that sets the feature.
    let is_absorbed = |target: &Target| {
        (target.is_generic() || target.family() == Some(Family::Amd))
            && distinct.values().any(|other| target.distance_to(other).is_some_and(|distance| distance > 0))
    };
    Ok(distinct.values().rev().filter(|target| !is_absorbed(target)).map(|&target| target.clone()).collect())
}

fn symbols_of<'a>(source: &Source, image: &'a Image) -> Result<Vec<Symbol<'a>>> {
    if Format::of(&image.entry.image) == Format::Ptx {
        return Ok(Vec::new());
    }
    symbols::read(&image.entry.image)
        .with_context(|| format!("{}: the image for {}", source.part.origin, image.target))
}

/// What each of `sources` contributes to the image for `gpu`.
fn fitting<'a>(sources: &[Source<'a>], gpu: &Target) -> Result<Vec<(Source<'a>, &'a Image)>> {
    let mut members = Vec::with_capacity(sources.len());
    for source in sources {
        members.extend(best_images(source, gpu)?.into_iter().map(|image| (*source, image)));
    }
    Ok(members)
}

/// An object usually holds one source file, built for several GPUs, and the closest fit stands
/// for the rest. But `ld -r` puts several files' images into one object, so a looser fit is
/// taken too if its symbols show that it is other code.
fn best_images<'a>(source: &Source<'a>, gpu: &Target) -> Result<Vec<&'a Image>> {
    let looseness = |image: &Image| {
        let distance = image.target.distance_to(gpu)?;
        Some((distance, image.target.triple != gpu.triple, Format::of(&image.entry.image) == Format::Ptx))
    };
    let mut ranked: Vec<_> =
        source.offload.images.iter().filter_map(|image| Some((looseness(image)?, image))).collect();
    ranked.sort_by_key(|&(looseness, _)| looseness);
    let closest = ranked.iter().take_while(|(looseness, _)| *looseness == ranked[0].0).count();
    if closest == ranked.len() {
        return Ok(ranked.into_iter().map(|(_, image)| image).collect());
    }

    let mut chosen: Vec<&Image> = Vec::new();
    let mut defined: FxHashSet<&[u8]> = FxHashSet::default();
    for (index, (_, image)) in ranked.into_iter().enumerate() {
        let mut definitions = symbols_of(source, image)?;
        definitions.retain(Symbol::is_definition);
        let is_other_code = || {
            let repeats = |symbol: &Symbol| symbol.state == State::Defined && defined.contains(symbol.name);
            !definitions.iter().any(repeats)
                && definitions.iter().any(|symbol| !defined.contains(symbol.name))
        };
        // The symbols of PTX are not known, so nothing can be shown to differ from it.
        let after_ptx = chosen.iter().any(|image| Format::of(&image.entry.image) == Format::Ptx);
        if index < closest || (!after_ptx && is_other_code()) {
            defined.extend(definitions.iter().map(|symbol| symbol.name));
            chosen.push(image);
        }
    }
    Ok(chosen)
}

/// The CUDA driver supplies these when it loads a cubin.
fn comes_from_driver(name: &[u8], image: &Image) -> bool {
    (matches!(name, b"vprintf" | b"malloc" | b"free" | b"__assertfail")
        || name.starts_with(b"__cuda_syscall_"))
        && Format::of(&image.entry.image) == Format::Cubin
}

/// Adds the members that the host has no use for but that define what the device code lacks.
fn complete<'a>(
    group: &mut Group<'a>,
    left: &[Source<'a>],
    inputs: &Inputs,
    host: &Prediction,
) -> Result<()> {
    // Damage in a member that nothing needs is no error; its symbols are merely not on offer.
    let spare: Vec<(Source, &Image)> =
        left.chunks(1).flat_map(|source| fitting(source, &group.target).unwrap_or_default()).collect();
    let mut offers: FxHashMap<&[u8], usize> = FxHashMap::default();
    for (index, (source, image)) in spare.iter().enumerate().rev() {
        let definitions =
            symbols_of(source, image).unwrap_or_default().into_iter().filter(Symbol::is_definition);
        offers.extend(definitions.map(|symbol| (symbol.name, index)));
    }
    if offers.is_empty() {
        return Ok(());
    }

    let mut wanted: Vec<(&[u8], ObjectId)> = Vec::new();
    let (mut read, mut next) = (0, 0);
    loop {
        for (source, image) in &group.members[read..] {
            for symbol in symbols_of(source, image)? {
                if symbol.is_definition() {
                    offers.remove(symbol.name);
                } else if symbol.state == State::Undefined && !comes_from_driver(symbol.name, image) {
                    wanted.push((symbol.name, source.id));
                }
            }
        }
        read = group.members.len();
        let Some(&(symbol, by)) = wanted.get(next) else { return Ok(()) };
        next += 1;
        let Some(&(source, image)) = offers.get(symbol).map(|&index| &spare[index]) else { continue };
        match host.definition(symbol, source.id) {
            // Code for a CPU is linked against the same shared library.
            Some((definer, _))
                if group.target.family() == Some(Family::Cpu)
                    && elf::is_shared(&inputs.objects[definer].part.data) => {}
            Some((definer, true)) => bail!(
                "the host takes '{}' from {}, which has no definition for {}; the device would get a different one, from {}",
                Printable(symbol),
                inputs.objects[definer].part.origin,
                group.target,
                source.part.origin
            ),
            _ => group.members.push((Source { reason: Reason::DeviceNeeds { symbol, by }, ..source }, image)),
        }
    }
}
