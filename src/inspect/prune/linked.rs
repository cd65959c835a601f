//! Prunes a program or a shared library. What a kept GPU can run does not change.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indicatif::BinaryBytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::containers::{self, Rewritten};
use super::needs::{is_for_gpu, needed_by, ptx_for_later_gpus};
use super::placement::{Container, Freedom, Placement};
use super::{Request, Summary, openmp};
use crate::bytes::Rope;
use crate::format::elf::Section;
use crate::format::elf::linked::{Linked, Piece, Repacked};
use crate::format::hooks::Hook;
use crate::format::{Format, bundle};
use crate::input::image::{DeviceImage, ImageFormat};
use crate::input::walk::Holder;
use crate::inspect::gpu::{Choice, Gpu, Readiness};
use crate::inspect::inventory::Member;
use crate::origin::name_some;
use crate::target::{Family, Form, Sm, SmVariant, Target};

/// The images of each container that has any. A bundle has one choice for each runtime.
type Choices<'a> = FxHashMap<*const Holder, Vec<&'a Choice<'a>>>;

/// `None` if the file would stay the same.
pub fn prune(member: &Member, request: &Request, summary: &mut Summary) -> Result<Option<Rope>> {
    let origin = &member.part.origin;
    let all = Choice::all_in(member);
    refuse_if_unserved(&all, request)?;
    if !member.images.iter().any(|image| is_for_gpu(image) || image.format == ImageFormat::LtoIr) {
        return Ok(None);
    }
    let mut choices = Choices::default();
    all.iter().for_each(|choice| choices.entry(&*choice.first().holder).or_default().push(choice));

    let place = || origin.to_string();
    let mut linked = Linked::parse(&member.part.data).with_context(place)?;
    let mut placement = Placement::of(&linked, &member.holders).with_context(place)?;
    for container in placement.containers.iter_mut().filter(|container| !container.has_wrapper) {
        // The program loads it by itself, and may have its size as a constant, which no search finds.
        if container.freedom != Freedom::Moves || !choices_in(container, &choices).all(Choice::is_placeholder)
        {
            container.freedom = Freedom::KeepsBytes;
        }
    }
    let linked_for = gpus_with_machine_code(&linked, &placement, &choices, request).with_context(place)?;
    let (images, dropped) = choose(&placement, &choices, &linked_for, request, summary);
    let rewritten = containers::rewrite(&images, &dropped, request, summary)?;
    let mut repacked = lay_out(&mut linked, &placement, &rewritten, summary);
    repacked.extend(prune_openmp(&mut linked, member, request, summary).with_context(place)?);
    if repacked.is_empty() {
        return Ok(None);
    }
    let (contents, stranded) = linked.shrink(&repacked, placement.may_move_notes).with_context(place)?;
    warn_of_zeros(summary, stranded, "since there is no room for more program headers");
    Ok(Some(contents))
}

fn warn_of_zeros(summary: &mut Summary, size: u64, reason: &str) {
    let warning = format!("{}: {} stay in the file as zeros, {reason}", summary.origin, BinaryBytes(size));
    summary.warnings.extend((size > 0).then_some(warning));
}

/// libomptarget may load any image that fits, so only machine code that fits none of the GPUs goes.
fn prune_openmp(
    linked: &mut Linked,
    member: &Member,
    request: &Request,
    summary: &mut Summary,
) -> Result<Vec<Repacked>> {
    let is_loaded = |image: &&DeviceImage| image.packaged().is_some() && !image.is_relocatable;
    let images: Vec<&DeviceImage> = member.images.iter().filter(is_loaded).collect();
    let mut repacked: Vec<Repacked> = Vec::new();
    for images in images.chunk_by(|a, b| Arc::ptr_eq(&a.holder, &b.holder)) {
        let is_kept = |image: &DeviceImage| {
            let alone = Choice { images: vec![image] };
            let may_run =
                |gpu: &Gpu| !needed_by(gpu, &alone, true).is_empty() || doubtful_fit(gpu, &alone).is_some();
            !is_for_gpu(image) || image.form() != Form::Machine || request.gpus.iter().any(may_run)
        };
        let dropped = images.iter().filter(|image| !is_kept(image)).count();
        if dropped == 0 {
            continue;
        }
        let reason = if dropped == images.len() {
            "since the runtime expects at least one"
        } else if let Some(section) = openmp::prune(linked, images, is_kept)? {
            summary.dropped += dropped;
            repacked.push(section);
            continue;
        } else {
            "since more than one descriptor, or something else, may refer to them"
        };
        summary.warnings.push(format!("{}: keeping all of its OpenMP images, {reason}", summary.origin));
    }
    Ok(repacked)
}

fn choices_in<'a>(container: &Container, choices: &'a Choices<'a>) -> impl Iterator<Item = &'a Choice<'a>> {
    choices.get(&(&raw const **container.holder)).into_iter().flatten().copied()
}

fn refuse_if_unserved(choices: &[Choice], request: &Request) -> Result<()> {
    let with_code = || {
        choices
            .iter()
            .filter(|choice| choice.images.iter().any(|image| is_for_gpu(image)) && !choice.is_placeholder())
    };
    let Some(first) = with_code().next().filter(|_| !request.allow_empty) else { return Ok(()) };
    let is_unserved = |gpu: &&Gpu| with_code().all(|choice| needed_by(gpu, choice, false).is_empty());
    let unserved: Vec<&Gpu> = request.gpus.iter().filter(is_unserved).collect();
    ensure!(
        unserved.is_empty(),
        "{} has no code for {}, only for {}; --allow-empty drops that code all the same",
        first.first().origin(),
        name_some(unserved),
        targets_of(with_code())
    );
    Ok(())
}

fn targets_of<'a>(choices: impl Iterator<Item = &'a Choice<'a>>) -> String {
    let mut seen: BTreeSet<String> = BTreeSet::new();
    name_some(choices.flat_map(Choice::targets).filter(|name| seen.insert(name.clone())))
}

/// The kept GPUs that need no leftover relocatable code. For any other, the driver may link that code itself.
///
/// Only the running program knows which leftovers belong to which device link, so every link must have the GPU.
fn gpus_with_machine_code<'a>(
    linked: &Linked,
    placement: &Placement,
    choices: &Choices,
    request: &Request<'a>,
) -> Result<Vec<&'a Gpu>> {
    let symbols = linked.elf.dynamic_symbol_table()?;
    let mut undefined = symbols.iter().filter(|symbol| !symbol.is_defined());
    let has_link_elsewhere =
        undefined.any(|symbol| symbols.name(&symbol).is_ok_and(|name| Hook::of(name) == Some(Hook::Cuda)));
    if has_link_elsewhere || placement.device_links.is_empty() {
        return Ok(Vec::new());
    }
    let has_machine_code = |link: &Option<u64>, gpu: &Gpu| {
        let index =
            placement.containers.binary_search_by_key(link, |container| Some(container.addresses.start));
        index.is_ok_and(|index| {
            let mut images =
                choices_in(&placement.containers[index], choices).flat_map(|choice| &choice.images);
            images.any(|image| gpu.fit(image).is_some_and(|(readiness, _)| readiness == Readiness::Native))
        })
    };
    Ok(request
        .gpus
        .iter()
        .filter(|gpu| placement.device_links.iter().all(|link| has_machine_code(link, gpu)))
        .collect())
}

/// The images of the containers that may change, and the numbers of those to drop.
fn choose<'a>(
    placement: &Placement,
    choices: &'a Choices<'a>,
    linked_for: &[&Gpu],
    request: &Request,
    summary: &mut Summary,
) -> (Vec<&'a DeviceImage>, FxHashSet<usize>) {
    let mut images: Vec<&DeviceImage> = Vec::new();
    let mut dropped: FxHashSet<usize> = FxHashSet::default();
    let (mut emptied, mut frozen, mut unknown): (Vec<&Choice>, Vec<&Choice>, Vec<&Choice>) =
        Default::default();
    for container in &placement.containers {
        let start = images.len();
        for choice in choices_in(container, choices) {
            let mut unneeded = unneeded_in(choice, linked_for, request);
            let is_leftover = choice.first().is_relocatable;
            // Once emptied, it would look like a container that has lost its kernels.
            if unneeded.len() == choice.images.len() && !is_leftover && choice.is_placeholder() {
                unneeded.remove(0);
            }
            if container.freedom == Freedom::KeepsBytes {
                frozen.extend((!unneeded.is_empty()).then_some(choice));
            // An entry of an unknown kind may be an index of the others.
            } else if choice.images.iter().any(|image| matches!(image.format, ImageFormat::Numbered(_))) {
                unknown.extend((!unneeded.is_empty()).then_some(choice));
            } else {
                if unneeded.len() == choice.images.len() && !is_leftover {
                    emptied.push(choice);
                }
                images.extend(&choice.images);
                dropped.extend(unneeded.iter().map(|image| image.number));
            }
        }
        images[start..].sort_by_key(|image| image.slot);
    }

    let mut warn = |choices: &[&Choice], action: &str, reason: String| {
        let (origin, count) = (&summary.origin, choices.len());
        let plural = if count == 1 { "" } else { "s" };
        summary
            .warnings
            .extend((count > 0).then(|| format!("{origin}: {action} {count} container{plural} {reason}")));
    };
    let only = targets_of(emptied.iter().copied());
    warn(&emptied, "emptied", format!("with no code for {}, only for {only}", name_some(request.gpus)));
    warn(&frozen, "kept", "whole, since host code or data may refer to the inside or the size".to_owned());
    warn(&unknown, "kept", "whole, since an entry is of an unknown kind".to_owned());
    (images, dropped)
}

fn unneeded_in<'a>(choice: &Choice<'a>, linked_for: &[&Gpu], request: &Request) -> Vec<&'a DeviceImage> {
    let is_leftover = choice.first().is_relocatable;
    let mut needed: Vec<&DeviceImage> = Vec::new();
    let mut keeps_lto_ir = !is_leftover;
    for gpu in request.gpus {
        if is_leftover && linked_for.contains(&gpu) {
            let portable = needed_by(gpu, choice, true).into_iter().filter(|image| image.is(Format::Ptx));
            needed.extend(portable.filter(|_| request.keep_ptx));
        } else {
            // Which form of a leftover the driver's own link takes is not documented.
            needed.extend(needed_by(
                gpu,
                choice,
                request.keep_ptx || is_leftover || has_other_name(gpu, choice),
            ));
            needed.extend(doubtful_fit(gpu, choice));
            keeps_lto_ir |= gpu.0.family() == Some(Family::Nvidia);
        }
    }
    needed.extend(ptx_for_later_gpus(request, choice, &needed));
    let can_go = |image: &DeviceImage| {
        if image.format == ImageFormat::LtoIr { !keeps_lto_ir } else { is_for_gpu(image) }
    };
    let needed: FxHashSet<usize> = needed.iter().map(|image| image.number).collect();
    choice.images.iter().copied().filter(|image| can_go(image) && !needed.contains(&image.number)).collect()
}

/// Whether the container has a cubin for the GPU under its other name, sm_101 or sm_110. A driver that knows only
/// one of the names falls back on the PTX.
fn has_other_name(gpu: &Gpu, choice: &Choice) -> bool {
    let generation = |target: &Target| Sm::parse(&target.arch).map(|sm| sm.number / 10);
    choice
        .used_by(gpu)
        .iter()
        .any(|image| image.is(Format::Cubin) && generation(&image.target) != generation(&gpu.0))
}

/// The closest earlier cubin of the GPU's generation, if none is known to fit. NVIDIA does not promise that a
/// Tegra part runs it, but a driver may.
fn doubtful_fit<'a>(gpu: &Gpu, choice: &Choice<'a>) -> Option<&'a DeviceImage> {
    let wanted = Sm::parse(&gpu.0.arch).filter(|_| choice.readiness_for(gpu) != Some(Readiness::Native))?;
    let cubins = choice.images.iter().filter(|image| image.is(Format::Cubin));
    let with_sm = cubins.filter_map(|&image| Some((Sm::parse(&image.target.arch)?, image)));
    let earlier = with_sm.filter(|(sm, _)| {
        sm.variant != SmVariant::Specific && sm.number / 10 == wanted.number / 10 && sm.number < wanted.number
    });
    earlier.max_by_key(|(sm, _)| sm.number).map(|(_, image)| image)
}

/// Packs the containers of each section that changed, and points the wrappers at them.
fn lay_out(
    linked: &mut Linked,
    placement: &Placement,
    rewritten: &Rewritten,
    summary: &mut Summary,
) -> Vec<Repacked> {
    let mut repacked: Vec<Repacked> = Vec::new();
    let mut between: u64 = 0;
    for containers in placement.containers.chunk_by(|a, b| a.section == b.section) {
        if containers.iter().all(|container| rewritten.get(container.holder).is_none()) {
            continue;
        }
        let section = containers[0].section;
        let pieces = pack(containers, &linked.elf.sections[section], rewritten);
        for (container, piece) in containers.iter().zip(&pieces) {
            container.pointers.iter().for_each(|pointer| linked.redirect(pointer, piece.to));
        }
        let gaps = pieces.windows(2).map(|pair| pair[1].to - pair[0].end());
        between += gaps.filter(|&size| size > bundle::ALIGNMENT).sum::<u64>();
        repacked.push(Repacked { section, pieces });
    }
    warn_of_zeros(summary, between, "between containers that must keep their addresses");
    repacked
}

/// The containers close up on both sides of the first that keeps its address, or else towards the section's start.
/// None grows, so they never reach the next that keeps its address.
fn pack(containers: &[Container], section: &Section, rewritten: &Rewritten) -> Vec<Piece> {
    let piece = |Container { holder, addresses, .. }: &Container| Piece {
        from: addresses.clone(),
        to: addresses.start,
        contents: rewritten.contents(holder),
    };
    let mut pieces: Vec<Piece> = containers.iter().map(piece).collect();
    let alignment = |index: usize| {
        let Container { holder, addresses, .. } = &containers[index];
        let of_section = 1 << (addresses.start | section.alignment.max(1)).trailing_zeros();
        containers::alignment(holder, addresses.start).max(if index == 0 { of_section } else { 1 })
    };
    let anchor = containers.iter().position(|container| container.freedom != Freedom::Moves).unwrap_or(0);
    for index in (0..anchor).rev() {
        let highest = pieces[index + 1].to - pieces[index].contents.len();
        pieces[index].to = highest - highest % alignment(index);
    }
    for index in (anchor + 1..pieces.len()).filter(|&index| containers[index].freedom == Freedom::Moves) {
        pieces[index].to = pieces[index - 1].end().next_multiple_of(alignment(index));
    }
    pieces
}
