//! Containers that `prune` or `nvprune` has emptied. Their images are gone, but the host code still registers
//! their kernels by name.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::catalog::{Catalog, Names};
use super::host_entries;
use super::inventory::{File, Member};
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

/// What an earlier release shows about the strings in host code.
#[derive(Default)]
pub struct Earlier {
    pub kernels: Names,
    strings: Names,
}

impl Earlier {
    pub fn with_strings_of(file: &File) -> Result<Earlier> {
        let mut strings = Names::new();
        for member in &file.members {
            strings.extend(
                strings_of(member)?.into_iter().chain(unmangled_kernels(member)?).map(<[u8]>::to_vec),
            );
        }
        Ok(Earlier { kernels: Names::new(), strings })
    }

    /// A name that looks like a kernel's is taken for one, unless it was no kernel earlier.
    fn is_kernel(&self, name: &[u8], looks_like_one: impl Fn() -> bool) -> bool {
        self.kernels.contains(name) || (!self.strings.contains(name) && looks_like_one())
    }
}

/// The `extern "C"` kernels that the symbols show. Their names look like any other text, but each has a launch stub.
fn unmangled_kernels(member: &Member) -> Result<Vec<&[u8]>> {
    const STUB: &str = "__device_stub_";
    let part = &member.part;
    if Format::of(&part.data) != Format::Elf {
        return Ok(Vec::new());
    }
    let place = || part.origin.to_string();
    let elf = Elf::parse(&part.data).with_context(place)?;
    let symbols = elf.named_symbols().with_context(place)?.into_iter();
    let defined: BTreeSet<&[u8]> =
        symbols.filter(|(_, symbol)| symbol.is_defined()).map(|(name, _)| name).collect();
    let kernel_of = |stub: &[u8]| {
        let readable = demangle_without_module(stub);
        let rest = readable.split('(').next()?.strip_prefix(STUB)?;
        let in_cpp = demangle_without_module(rest.as_bytes());
        let name =
            in_cpp.split_once('(').filter(|_| !defined.contains(rest.as_bytes()))?.0.rsplit("::").next()?;
        defined.get(name.as_bytes()).copied()
    };
    // Clang names a stub after its kernel, and nvcc after the mangled name that the kernel would have in C++.
    let stubs = defined.iter().copied().filter(|name| name.contains_str(STUB));
    let of_clang =
        |stub| <[u8]>::strip_prefix(stub, b"__device_stub__").filter(|name| !name.starts_with(b"Z"));
    Ok(stubs.filter_map(|stub| of_clang(stub).or_else(|| kernel_of(stub))).collect())
}

fn strings_of(member: &Member) -> Result<BTreeSet<&[u8]>> {
    let part = &member.part;
    if Format::of(&part.data) != Format::Elf {
        return Ok(BTreeSet::new());
    }
    Elf::parse(&part.data)
        .and_then(|elf| host_entries::strings(&elf))
        .with_context(|| part.origin.to_string())
}

/// The kernels that the host code names and no image has.
pub fn kernels(member: &Member, earlier: &Earlier, catalog: &mut Catalog) -> Result<Names> {
    let part = &member.part;
    let entries = host_entries::read(&part.data).with_context(|| part.origin.to_string())?;
    let launched = entries.iter().filter(|entry| entry.size == 0).map(|entry| entry.name);
    let strings = strings_of(member)?
        .into_iter()
        .filter(|name| earlier.is_kernel(name, || demangle_without_module(name).ends_with(')')));
    let unmangled = unmangled_kernels(member)?.into_iter().filter(|name| earlier.is_kernel(name, || true));
    let named: Names = strings.chain(unmangled).chain(launched).map(<[u8]>::to_vec).collect();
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
