//! Containers that `prune` or `nvprune` has emptied. Their images are gone, but the host code still registers
//! their kernels by name.

use anyhow::{Context, Result};

use super::catalog::{Catalog, Names};
use super::host_entries;
use super::inventory::Member;
use crate::format::demangle::demangle_without_module;
use crate::format::elf::{self, Elf};
use crate::format::hooks::Hook;
use crate::format::{Format, cuda_records, fatbin, symbols};
use crate::input::image;
use crate::input::walk::{self, Holder, Scope};

/// Whether an input of a device link has been emptied, so that the driver cannot link them again.
pub fn has_leftovers(member: &Member) -> bool {
    member.emptied().any(|holder| is_leftover(holder))
}

fn is_leftover(holder: &Holder) -> bool {
    holder.is_in_section(fatbin::RELOCATABLE_SECTION) && elf::is_linked(&holder.part.data)
}

/// The emptied containers that a runtime or a later link would use.
pub fn containers(member: &Member) -> Result<Vec<&Holder>> {
    let data = &member.part.data;
    let mut emptied: Vec<&Holder> = member.emptied().map(|holder| &**holder).collect();
    emptied.retain(|holder| !is_leftover(holder));
    if emptied.is_empty() || has_leftovers(member) || Format::of(data) != Format::Elf {
        return Ok(emptied);
    }
    // A device link of PTX alone makes an empty container too, and leaves the work to the driver.
    let place = || member.part.origin.to_string();
    if elf::is_linked(data) {
        let offsets = cuda_records::device_linked_fatbins(data).with_context(place)?;
        emptied.retain(|holder| holder.offset().is_none_or(|offset| !offsets.contains(&offset)));
    } else if member.holders.len() == 1 && is_dlink_object(data).with_context(place)? {
        emptied.clear();
    }
    Ok(emptied)
}

fn is_dlink_object(data: &[u8]) -> Result<bool> {
    Ok(symbols::read(data)?
        .iter()
        .any(|symbol| symbol.is_definition() && Hook::of(symbol.name) == Some(Hook::Cuda)))
}

/// The kernels that the host code names and no image has. Of its strings, those count that are the mangled
/// name of a function, or are among `known_kernels`.
pub fn kernels(member: &Member, known_kernels: &Names, catalog: &mut Catalog) -> Result<Names> {
    let part = &member.part;
    if Format::of(&part.data) != Format::Elf {
        return Ok(Names::new());
    }
    let named = || -> Result<Names> {
        let is_kernel =
            |name: &&[u8]| known_kernels.contains(*name) || demangle_without_module(name).ends_with(')');
        let entries = host_entries::read(&part.data)?.into_iter().filter(|entry| entry.size == 0);
        let strings = host_entries::strings(&Elf::parse(&part.data)?)?.into_iter().filter(is_kernel);
        Ok(strings.chain(entries.map(|entry| entry.name)).map(<[u8]>::to_vec).collect())
    };
    let named = named().with_context(|| part.origin.to_string())?;
    let present = catalog.exports(&Vec::from_iter(&member.images))?.kernels;
    let absent = &named - &present;
    if absent.is_empty() {
        return Ok(absent);
    }
    // A library names the kernels that it loads by itself, too.
    let holders = walk::holders(part, Scope::Hidden).with_context(|| part.origin.to_string())?;
    let mut hidden = image::images_in(&holders)?;
    hidden.retain(|image| image.holder.is_hidden);
    hidden.iter_mut().zip(1..).for_each(|(image, number)| image.number = number);
    Ok(&absent - &Catalog::new(catalog.jobs).exports(&Vec::from_iter(&hidden))?.kernels)
}
