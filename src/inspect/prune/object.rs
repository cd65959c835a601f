//! Prunes objects, archives and bare containers, in which everything can still move.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::containers::{self, Rewritten};
use super::needs::{is_for_gpu, needed_by, ptx_for_later_gpus};
use super::{Request, Summary};
use crate::bytes::{Bytes, Rope};
use crate::format::archive::{self, NewMember};
use crate::format::demangle::demangle;
use crate::format::elf::{self, Editor, Elf, Move};
use crate::format::{Format, cuda_records, fatbin};
use crate::input::image::DeviceImage;
use crate::input::walk::{Contents, Holder};
use crate::inspect::gpu::{Choice, Gpu, Readiness};
use crate::inspect::inventory::{File, Member};
use crate::origin::{Printable, name_some};
use crate::target::Target;

/// `None` if the file would stay the same.
pub fn prune(file: &File, request: &Request, summary: &mut Summary) -> Result<Option<Rope>> {
    let mut unneeded: Vec<Vec<&DeviceImage>> = Vec::new();
    let mut images: Vec<&DeviceImage> = Vec::new();
    for member in &file.members {
        let origin = &member.part.origin;
        if loads_a_container_itself(member).with_context(|| origin.to_string())? {
            summary.warnings.push(format!(
                "{origin}: kept whole, since host code may know the size of a container that has no wrapper"
            ));
        } else {
            unneeded.push(choose(member, request, &mut summary.warnings)?);
            images.extend(&member.images);
        }
    }
    keep_shared_targets(file, &mut unneeded);
    let dropped: FxHashSet<usize> = unneeded.iter().flatten().map(|image| image.number).collect();
    let rewritten = containers::rewrite(&images, &dropped, request, summary)?;

    let rewrite_member = |member: &Member| {
        let has_changed = member.holders.iter().any(|holder| rewritten.get(holder).is_some());
        has_changed
            .then(|| rewrite(member, &rewritten))
            .transpose()
            .with_context(|| member.part.origin.to_string())
    };
    let mut contents: Vec<Option<Rope>> = file.members.iter().map(rewrite_member).collect::<Result<_>>()?;
    match Format::of(&file.part.data) {
        Format::Archive
            if contents.iter().any(Option::is_some) || file.part.data.starts_with(archive::THIN_MAGIC) =>
        {
            write_archive(file, contents).map(Some)
        }
        _ => Ok(contents.pop().flatten()),
    }
}

/// Whether an object has more fat binaries in loaded sections than wrappers, as after `.incbin`.
fn loads_a_container_itself(member: &Member) -> Result<bool> {
    let data = &member.part.data;
    if Format::of(data) != Format::Elf
        || !member.holders.iter().any(|holder| holder.is_in_section(fatbin::SECTION))
    {
        return Ok(false);
    }
    let elf = Elf::parse(data)?;
    let is_loaded = |holder: &&Arc<Holder>| match (&holder.contents, &holder.section) {
        (Contents::Fatbin(_), Some((_, Some(index)))) => elf.sections[*index].is_allocated(),
        _ => false,
    };
    Ok(member.holders.iter().filter(is_loaded).count() > cuda_records::wrappers(&elf)?.len())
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
        "{origin}: cannot prune a program or a shared library inside an archive"
    );
    let mut dropped: Vec<&DeviceImage> = Vec::new();
    for choice in Choice::all_in(member) {
        let mut needed: Vec<&DeviceImage> = Vec::new();
        let mut unserved: Vec<&Gpu> = Vec::new();
        for gpu in request.gpus {
            let before = needed.len();
            needed.extend(needed_by(gpu, &choice, request.keep_ptx));
            unserved.extend((needed.len() == before).then_some(gpu));
        }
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
        needed.extend(ptx_for_later_gpus(request, &choice, &needed));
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

fn rewrite(member: &Member, rewritten: &Rewritten) -> Result<Rope> {
    let data = &member.part.data;
    match Format::of(data) {
        Format::Elf => {}
        Format::Bitcode => bail!("cannot prune host bitcode; compile it for fewer GPUs, or without -flto"),
        Format::Coff => bail!("cannot prune COFF files"),
        _ if matches!(member.holders[0].contents, Contents::Bare(_)) => {
            bail!("cannot prune an image that is in no container")
        }
        _ => return Ok(join(&member.holders, 0, rewritten).0),
    }
    let mut editor = Editor::new(data)?;
    for holders in member.holders.chunk_by(|a, b| a.section == b.section) {
        let Some((name, Some(index))) = &holders[0].section else { continue };
        if holders.iter().all(|holder| rewritten.get(holder).is_none()) {
            continue;
        }
        if let Contents::BundleSection(_) = holders[0].contents {
            editor.remove(*index);
            continue;
        }
        let section = editor.elf.contents(&editor.elf.sections[*index])?;
        let (contents, moves) =
            join(holders, (section.as_ptr().addr() - data.as_ptr().addr()) as u64, rewritten);
        editor.rearrange(*index, contents, &moves).with_context(|| Printable(name).to_string())?;
    }
    editor.finish()
}

/// Lays out a section's containers again. `start` is the section's offset in its member.
fn join(holders: &[Arc<Holder>], start: u64, rewritten: &Rewritten) -> (Rope, Vec<Move>) {
    let mut joined = Rope::default();
    let mut moves: Vec<Move> = Vec::new();
    for holder in holders {
        let from = holder.offset().unwrap_or(start) - start;
        joined.align(containers::alignment(holder, from));
        let to = joined.len();
        joined.append(rewritten.contents(holder));
        moves.push(Move { from: from..from + holder.bytes.len() as u64, to: to..joined.len() });
    }
    (joined, moves)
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
