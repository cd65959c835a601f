//! Checks the output of a host link that nvcc's line describes, whose inputs fatlink has not predicted.
//!
//! One of nvcc's objects that the device link did not see leaves an undefined hook. One of clang's would pass.

use std::path::Path;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use crate::format::demangle::demangle;
use crate::format::elf::Elf;
use crate::format::{Format, entries};
use crate::input::image;
use crate::input::part::Part;
use crate::input::walk::{self, Scope};
use crate::link::device::{check_not_truncated, list_definitions};
use crate::link::objects::Inputs;
use crate::origin::printable_path;
use crate::sys::file;
use crate::target::OffloadKind;

/// Fails if `output` has a CUDA entry that none of the device link's `inputs` has, and no image defines.
pub fn check_cuda_entries(output: &Path, inputs: &Inputs) -> Result<()> {
    let Some(data) = output.is_file().then(|| file::read(output)).transpose()? else { return Ok(()) };
    if Format::of(&data) != Format::Elf {
        return Ok(());
    }
    check_not_truncated(&data, output)?;
    let elf = Elf::parse(&data)?;
    let mut unknown: FxHashSet<&[u8]> = FxHashSet::default();
    for (table, _) in entries::tables_of(&elf).context("cannot check the linker's output")? {
        let found = entries::read(&elf, &table).context("cannot check the linker's output")?;
        unknown.extend(found.iter().filter(|entry| entry.kind == OffloadKind::Cuda).map(|entry| entry.name));
    }
    for object in inputs.objects.iter().filter(|object| object.may_offload()) {
        object.entry_names()?.into_iter().for_each(|name| _ = unknown.remove(name));
    }
    if unknown.is_empty() {
        return Ok(());
    }
    // The host link may have gone through fatlink too.
    let images = image::images_in(&walk::holders(&Part::new(output, data.clone()).into(), Scope::All)?)?;
    for image in images.iter().filter(|image| image.is(Format::Cubin) && !image.is_relocatable) {
        list_definitions(image.data()?)?.to_bytes().split_str("\0").for_each(|name| _ = unknown.remove(name));
    }
    if let Some(name) = unknown.into_iter().min() {
        bail!(
            "{} would lack the device code of {}, whose object only the host linker saw; name that object or its archive directly, without -Xlinker",
            printable_path(output),
            demangle(name)
        );
    }
    Ok(())
}
