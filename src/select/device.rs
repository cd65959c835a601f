//! Gathers the images for each GPU, and completes each group from the archives.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::host::Prediction;
use super::{Group, Reason, Source};
use crate::format::symbols::{self, State, Symbol};
use crate::format::{Format, cubin, elf};
use crate::input::image::Image;
use crate::input::inputs::{Inputs, ObjectId};
use crate::origin::Printable;
use crate::sys::parallel;
use crate::target::{Family, OffloadKind, Target};

pub fn groups<'a>(
    inputs: &'a Inputs,
    taken: &[Source<'a>],
    targets: &[Target],
    host: &Prediction,
) -> Result<Vec<Group<'a>>> {
    let is_taken: FxHashSet<ObjectId> = taken.iter().map(|source| source.id).collect();
    let left: Vec<Source> = (inputs.objects.iter().enumerate())
        .filter(|(id, object)| object.may_offload() && !is_taken.contains(id))
        .filter_map(|(id, object)| {
            Some(Source { id, part: &object.part, offload: object.offload().ok()?, reason: Reason::Named })
        })
        .collect();
    let size = |_: &Target| (taken.len() + left.len()) * (16 << 10);
    let groups = parallel::map(targets, size, |target| {
        let members = fitting(taken, target)?;
        let mut kinds: Vec<OffloadKind> =
            members.iter().map(|(_, image)| image.kind).filter(|&kind| kind != OffloadKind::None).collect();
        ensure!(!kinds.is_empty(), "none of the inputs has device code that {target} can run");
        kinds.sort();
        kinds.dedup();
        let mut group = Group { target: target.clone(), kinds, members };
        complete(&mut group, &left, inputs, host)?;
        Ok(group)
    });
    let groups: Vec<Group> = groups.into_iter().collect::<Result<_>>()?;
    let is_hopeless: Vec<bool> =
        groups.iter().map(|group| is_hopeless(group, &groups)).collect::<Result<_>>()?;
    Ok(groups
        .into_iter()
        .zip(is_hopeless)
        .filter(|(_, is_hopeless)| !is_hopeless)
        .map(|(group, _)| group)
        .collect())
}

/// Whether a group is just a library's earlier GPU, where it cannot be linked for want of the
/// program's code, while a later GPU's group has both.
fn is_hopeless(group: &Group, groups: &[Group]) -> Result<bool> {
    let ids = |group: &Group| -> FxHashSet<ObjectId> {
        group.members.iter().map(|(source, _)| source.id).collect()
    };
    let is_later = |other: &&Group| {
        other.members.len() > group.members.len() && group.target.distance_to(&other.target).is_some()
    };
    let Some(later) = groups.iter().filter(is_later).find(|other| ids(group).is_subset(&ids(other))) else {
        return Ok(false);
    };
    let names = |group: &Group, wanted: fn(&Symbol) -> bool| -> Result<FxHashSet<Vec<u8>>> {
        let tables: Vec<Vec<Symbol>> =
            group.members.iter().map(|(source, image)| symbols_of(source, image)).collect::<Result<_>>()?;
        Ok(tables
            .iter()
            .flatten()
            .filter(|symbol| wanted(symbol))
            .map(|symbol| symbol.name.to_vec())
            .collect())
    };
    let (defined, defined_later) =
        (names(group, |symbol| symbol.is_definition())?, names(later, |symbol| symbol.is_definition())?);
    Ok(names(group, |symbol| symbol.state == State::Undefined)?
        .iter()
        .any(|name| !defined.contains(name) && defined_later.contains(name)))
}

/// The image that tells which symbols `image` has. nvcc's LTO code does not, but PTX beside it does.
fn readable<'a>(source: &Source<'a>, image: &'a Image) -> Option<&'a Image> {
    let mut of_same_module = source.offload.images.iter().filter(|other| other.module() == image.module());
    if image.is_lto_ir() { of_same_module.find(|other| !other.is_lto_ir()) } else { Some(image) }
}

fn symbols_of<'a>(source: &Source<'a>, image: &'a Image) -> Result<Vec<Symbol<'a>>> {
    let Some(image) = readable(source, image) else { return Ok(Vec::new()) };
    image
        .data()
        .and_then(|data| symbols::read(data))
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
/// for the rest. But `ld -r` puts several files' images into one object. nvcc's containers keep
/// those apart; among packages, a looser fit is taken too if its symbols show that it is other code.
fn best_images<'a>(source: &Source<'a>, gpu: &Target) -> Result<Vec<&'a Image>> {
    let looseness = |image: &Image| {
        let distance = image.distance_to(gpu)?;
        Some((image.format() == Format::Ptx, image.form(), distance, image.target.triple != gpu.triple))
    };
    let mut ranked: Vec<_> =
        source.offload.images.iter().filter_map(|image| Some((looseness(image)?, image))).collect();
    ranked.sort_by_key(|&(looseness, image)| (image.module(), looseness));
    ranked.dedup_by(|(_, a), (_, b)| a.module().is_some() && a.module() == b.module());
    let (packaged, of_modules) =
        ranked.split_at(ranked.partition_point(|(_, image)| image.module().is_none()));
    let (closest, looser) =
        packaged.split_at(packaged.partition_point(|(looseness, _)| *looseness == packaged[0].0));

    let mut chosen: Vec<&Image> = closest.iter().map(|&(_, image)| image).collect();
    if !looser.is_empty() {
        let entries: FxHashSet<&[u8]> = source.offload.entry_names(&source.part.data)?.into_iter().collect();
        let mut defined: FxHashSet<&[u8]> = FxHashSet::default();
        for (index, &(_, image)) in packaged.iter().enumerate() {
            let mut definitions = symbols_of(source, image)?;
            definitions.retain(Symbol::is_definition);
            if index >= closest.len() {
                // Builds of one file for two GPUs can differ in helpers, but not in their entries.
                let (repeated, new): (Vec<&Symbol>, Vec<&Symbol>) =
                    definitions.iter().partition(|symbol| defined.contains(symbol.name));
                let adds_entry = new.iter().any(|symbol| entries.contains(symbol.name));
                let is_strong = |symbol: &&Symbol| symbol.state == State::Defined;
                let is_other_code = if adds_entry {
                    !repeated.iter().any(is_strong)
                } else {
                    repeated.is_empty() && new.iter().any(is_strong)
                };
                if !is_other_code {
                    continue;
                }
                chosen.push(image);
            }
            defined.extend(definitions.iter().map(|symbol| symbol.name));
        }
    }
    chosen.extend(of_modules.iter().map(|&(_, image)| image));
    Ok(chosen)
}

fn comes_from_driver(name: &[u8], image: &Image) -> bool {
    cubin::comes_from_driver(name)
        && image.format() != Format::Bitcode
        && image.target.family() == Some(Family::Nvidia)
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
    if spare.is_empty() {
        return Ok(());
    }
    // Where nvcc's code hides what it needs or defines, nvlink gets all its members, as from nvcc.
    let hides_symbols = |(source, image): &(Source<'a>, &'a Image)| readable(source, image).is_none();
    let is_blind = group.members.iter().any(hides_symbols);
    let (unseen, spare): (Vec<_>, Vec<_>) = spare
        .into_iter()
        .partition(|member| hides_symbols(member) || (is_blind && member.1.module().is_some()));
    let mut unseen: Vec<(Source, &Image)> = unseen
        .into_iter()
        .map(|(source, image)| (Source { reason: Reason::DeviceMayNeed, ..source }, image))
        .collect();
    if is_blind {
        group.members.append(&mut unseen);
    }

    let mut offers: FxHashMap<&[u8], usize> = FxHashMap::default();
    for (index, (source, image)) in spare.iter().enumerate().rev() {
        let definitions =
            symbols_of(source, image).unwrap_or_default().into_iter().filter(Symbol::is_definition);
        offers.extend(definitions.map(|symbol| (symbol.name, index)));
    }
    let mut defined: FxHashSet<&[u8]> = FxHashSet::default();
    let mut wanted: Vec<(&[u8], ObjectId)> = Vec::new();
    let (mut read, mut next) = (0, 0);
    loop {
        for (source, image) in &group.members[read..] {
            for symbol in symbols_of(source, image)? {
                if symbol.is_definition() {
                    defined.insert(symbol.name);
                } else if symbol.state == State::Undefined && !comes_from_driver(symbol.name, image) {
                    wanted.push((symbol.name, source.id));
                }
            }
        }
        read = group.members.len();
        let Some(&(symbol, by)) = wanted.get(next) else { return Ok(()) };
        next += 1;
        if defined.contains(symbol) {
            continue;
        }
        let Some(&(source, image)) = offers.get(symbol).map(|&index| &spare[index]) else {
            group.members.append(&mut unseen);
            continue;
        };
        // Code for a CPU is linked against the same shared library as the host.
        let is_shared = |(definer, _): (ObjectId, bool)| elf::is_shared(&inputs.objects[definer].part.data);
        if group.target.family() == Some(Family::Cpu)
            && host.definition(symbol, source.id).is_some_and(is_shared)
        {
            continue;
        }
        // The member brings the symbol, and overrides weak definitions of any others.
        let brought = symbols_of(&source, image)?.into_iter().filter(|other| other.state == State::Defined);
        for Symbol { name, .. } in
            brought.filter(|other| other.name == symbol || defined.contains(other.name))
        {
            // A shared library has had a device link of its own.
            if let Some((definer, true)) = host.definition(name, source.id).filter(|&found| !is_shared(found))
            {
                bail!(
                    "the host takes '{}' from {}, but {} would get another definition of it, from {}",
                    Printable(name),
                    inputs.objects[definer].part.origin,
                    group.target,
                    source.part.origin
                );
            }
        }
        group.members.push((Source { reason: Reason::DeviceNeeds { symbol, by }, ..source }, image));
    }
}
