//! Rewrites a file with only the images that the given GPUs need.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::gpu::{Choice, Gpu, Readiness};
use super::inventory::{File, Member};
use crate::bytes::{Bytes, Rope};
use crate::format::archive::{self, NewMember};
use crate::format::demangle::demangle;
use crate::format::elf::{self, Editor, Move};
use crate::format::{Format, bundle, fatbin, package, symbols};
use crate::input::image::{DeviceImage, ImageFormat};
use crate::input::walk::{Contents, Holder};
use crate::origin::{Printable, name_some};
use crate::target::{Family, Target};

pub struct Request<'a> {
    pub gpus: &'a [Gpu],
    /// Also keep the closest portable code, such as PTX, for a GPU that has machine code.
    pub keep_ptx: bool,
    pub allow_empty: bool,
}

#[derive(Default)]
pub struct Pruned {
    pub contents: Rope,
    pub images: usize,
    pub dropped: usize,
    pub warnings: Vec<String>,
}

pub fn prune(file: &File, request: &Request) -> Result<Pruned> {
    let mut pruned = Pruned::default();
    let mut unneeded: Vec<Vec<&DeviceImage>> = file
        .members
        .iter()
        .map(|member| choose(member, request, &mut pruned.warnings))
        .collect::<Result<_>>()?;
    keep_shared_targets(file, &mut unneeded);
    let mut contents: Vec<Option<Rope>> = Vec::new();
    for (member, dropped) in file.members.iter().zip(unneeded) {
        pruned.images += member.images.len();
        pruned.dropped += dropped.len();
        let rewritten = (!dropped.is_empty()).then(|| rewrite(member, &dropped));
        contents.push(rewritten.transpose().with_context(|| member.part.origin.to_string())?);
    }
    pruned.contents = match Format::of(&file.part.data) {
        Format::Archive => write_archive(file, contents)?,
        _ => contents.pop().flatten().unwrap_or_else(|| file.part.data.clone().into()),
    };
    Ok(pruned)
}

/// Chooses the images of `member` to drop.
fn choose<'a>(
    member: &'a Member,
    request: &Request,
    warnings: &mut Vec<String>,
) -> Result<Vec<&'a DeviceImage>> {
    let origin = &member.part.origin;
    ensure!(
        Format::of(&member.part.data) != Format::Elf || !elf::is_linked(&member.part.data),
        "{origin}: cannot prune a program or a shared library, whose addresses are fixed; \
         prune the objects and archives that it is linked from"
    );
    let mut dropped: Vec<&DeviceImage> = Vec::new();
    for choice in Choice::all_in(member) {
        let mut needed: Vec<&DeviceImage> = Vec::new();
        let mut unserved: Vec<&Gpu> = Vec::new();
        for gpu in request.gpus {
            let before = needed.len();
            for setting in gpu.settings(choice.images.iter().copied()) {
                needed.extend(needed_by(&setting, &choice, request.keep_ptx));
            }
            unserved.extend((needed.len() == before).then_some(gpu));
        }
        // Never drop CPU code, or images of unknown kinds.
        let is_for_gpu = |image: &DeviceImage| {
            Readiness::of(image).is_some()
                && matches!(image.target.family(), Some(Family::Nvidia | Family::Amd))
        };
        if !choice.images.iter().any(|image| is_for_gpu(image))
            || (!unserved.is_empty() && choice.holds_nothing())
        {
            continue;
        }
        let lost = if needed.is_empty() { Vec::new() } else { choice.kernels_missing_from(&needed)? };
        if !unserved.is_empty() || !lost.is_empty() {
            let complaint = match lost.is_empty() {
                true => format!(
                    "{choice} has no code for {}, only for {}",
                    name_some(unserved),
                    name_some(choice.targets())
                ),
                false => format!(
                    "{choice} has {} only for other GPUs",
                    name_some(lost.iter().map(|name| demangle(name)))
                ),
            };
            let is_whole = !needed.is_empty() && lost.is_empty();
            ensure!(
                is_whole || request.allow_empty,
                "{complaint}; --allow-empty drops that code all the same"
            );
            warnings.push(complaint);
        }
        let is_needed = |image: &DeviceImage| needed.iter().any(|&other| std::ptr::eq(image, other));
        let unneeded = choice.images.iter().filter(|image| is_for_gpu(image) && !is_needed(image));
        match choice.first() {
            image if image.packaged().is_some() && !image.is_relocatable => {
                warnings
                    .push(format!("{origin}: keeping all of its OpenMP images, which are already linked"));
            }
            _ => dropped.extend(unneeded),
        }
    }
    Ok(dropped)
}

/// Removes from `unneeded` the link inputs whose target another member keeps. A link makes an image for every
/// target that any input names, and the kept code may call functions in the other members.
fn keep_shared_targets(file: &File, unneeded: &mut [Vec<&DeviceImage>]) {
    let is_link_input = |image: &DeviceImage| {
        image.packaged().is_some()
            || (image.is_relocatable && Readiness::of(image) == Some(Readiness::Native))
    };
    let going: FxHashSet<usize> = unneeded.iter().flatten().map(|image| image.number).collect();
    let images = file.members.iter().flat_map(|member| &member.images);
    let staying = images.filter(|image| is_link_input(image) && !going.contains(&image.number));
    let linked: FxHashSet<&Target> = staying.map(|image| &image.target).collect();
    for images in unneeded {
        images.retain(|image| !(is_link_input(image) && linked.contains(&image.target)));
    }
}

/// The images that `gpu` needs: the closest fit in each format, with portable code only if no machine code
/// fits.
fn needed_by<'a>(gpu: &Gpu, choice: &Choice<'a>, keep_ptx: bool) -> Vec<&'a DeviceImage> {
    let has_machine_code = choice.readiness_for(gpu) == Some(Readiness::Native);
    let fits = choice.images.iter().filter_map(|&image| {
        let (readiness, distance) = gpu.fit(image)?;
        // Cubins cannot replace LTO IR or tile kernels.
        let has_stand_in = !matches!(image.format, ImageFormat::LtoIr | ImageFormat::TileIr);
        let is_spare = readiness == Readiness::Jit && has_machine_code && has_stand_in && !keep_ptx;
        (!is_spare).then_some((distance, image))
    });
    let fits: Vec<(u32, &DeviceImage)> = fits.collect();
    let has_closer_fit = |&(distance, image): &(u32, &DeviceImage)| {
        // A link assembles packaged PTX only if the object has nothing closer.
        let is_rival = |other: &DeviceImage| {
            other.format == image.format || (image.is(Format::Ptx) && image.packaged().is_some())
        };
        let closer = fits.iter().filter(|(near, other)| *near < distance && is_rival(other));
        let closer: Vec<&DeviceImage> = closer.map(|&(_, other)| other).collect();
        !closer.is_empty() && (image.packaged().is_none() || is_covered_by(image, &closer))
    };
    fits.iter().filter(|fit| !has_closer_fit(fit)).map(|&(_, image)| image).collect()
}

/// Whether `others` define every symbol that `image` defines. `ld -r` concatenates the packages of several
/// source files, so an image that fits less closely may hold different code.
fn is_covered_by(image: &DeviceImage, others: &[&DeviceImage]) -> bool {
    let definitions = |image: &DeviceImage| -> Option<FxHashSet<Vec<u8>>> {
        let data = image.read(&mut None).ok()?;
        let defined = symbols::read(&data).ok()?.into_iter().filter(symbols::Symbol::is_definition);
        // A HIP file is compiled once for each GPU, and each compilation may get a different ID symbol.
        let named = defined.filter(|symbol| !symbol.name.starts_with(b"__hip_cuid_"));
        Some(named.map(|symbol| symbol.name.to_vec()).collect())
    };
    let covered: FxHashSet<Vec<u8>> =
        others.iter().filter_map(|other| definitions(other)).flatten().collect();
    definitions(image).is_some_and(|defined| defined.is_subset(&covered))
}

fn rewrite(member: &Member, dropped: &[&DeviceImage]) -> Result<Rope> {
    let data = &member.part.data;
    match Format::of(data) {
        Format::Elf => {}
        Format::Bitcode => bail!("cannot prune host bitcode; compile it for fewer GPUs, or without -flto"),
        Format::Coff => bail!("cannot prune COFF files"),
        _ => return Ok(join(&member.holders, 0, dropped)?.0),
    }
    let mut editor = Editor::new(data)?;
    for holders in member.holders.chunk_by(|a, b| a.section == b.section) {
        let Some((name, Some(index))) = &holders[0].section else { continue };
        if holders.iter().all(|holder| dropped_slots(holder, dropped).is_empty()) {
            continue;
        }
        if let Contents::BundleSection(_) = holders[0].contents {
            editor.remove(*index);
            continue;
        }
        let section = editor.elf.contents(&editor.elf.sections[*index])?;
        let (contents, moves) =
            join(holders, (section.as_ptr().addr() - data.as_ptr().addr()) as u64, dropped)?;
        editor.rearrange(*index, contents, &moves).with_context(|| Printable(name).to_string())?;
    }
    editor.finish()
}

fn dropped_slots(holder: &Arc<Holder>, dropped: &[&DeviceImage]) -> Vec<usize> {
    dropped.iter().filter(|image| Arc::ptr_eq(&image.holder, holder)).map(|image| image.slot).collect()
}

/// Lays out a section's containers again without the `dropped` images. `start` is the section's offset in its
/// member.
fn join(holders: &[Arc<Holder>], start: u64, dropped: &[&DeviceImage]) -> Result<(Rope, Vec<Move>)> {
    let mut joined = Rope::default();
    let mut moves: Vec<Move> = Vec::new();
    for holder in holders {
        let from = holder.offset().unwrap_or(start) - start;
        let alignment = match holder.contents {
            Contents::Bundle(_) => 1 << (from | bundle::ALIGNMENT).trailing_zeros(),
            Contents::Packages { .. } => package::ALIGNMENT,
            _ => fatbin::ALIGNMENT,
        };
        joined.align(alignment);
        let to = joined.len();
        joined.append(without(holder, &dropped_slots(holder, dropped))?);
        moves.push(Move { from: from..from + holder.bytes.len() as u64, to: to..joined.len() });
    }
    Ok((joined, moves))
}

fn without(holder: &Holder, slots: &[usize]) -> Result<Rope> {
    fn kept<'a, T>(entries: &'a [T], slots: &'a [usize]) -> impl Iterator<Item = &'a T> {
        entries.iter().enumerate().filter(|(slot, _)| !slots.contains(slot)).map(|(_, entry)| entry)
    }
    Ok(match &holder.contents {
        _ if slots.is_empty() => holder.bytes.clone().into(),
        Contents::Packages { images, .. } => {
            let mut packages = Rope::default();
            kept(images, slots).for_each(|image| packages.append(image.write().0));
            packages
        }
        Contents::Fatbin(container) => fatbin::container(
            kept(&container.entries, slots).map(|entry| entry.bytes.clone().into()).collect(),
        ),
        Contents::Bundle(bundle) => bundle.retain(|slot| !slots.contains(&slot))?,
        Contents::BundleSection(_) | Contents::Bare(_) => {
            bail!("cannot prune an image that is in no container")
        }
    })
}

/// Thin and nested archives come out as one ordinary archive.
fn write_archive(file: &File, contents: Vec<Option<Rope>>) -> Result<Rope> {
    let mut members: Vec<NewMember> = Vec::new();
    for (Member { part, .. }, rewritten) in file.members.iter().zip(contents) {
        ensure!(Format::of(&part.data) != Format::Coff, "{}: cannot prune COFF files", part.origin);
        members.push(NewMember {
            name: part.origin.name().file_name().map_or(b"unnamed", OsStrExt::as_bytes),
            data: rewritten.map_or_else(|| part.data.clone(), |rope| Bytes::from(rope.to_vec())),
            origin: &part.origin,
        });
    }
    archive::write(&members)
}
