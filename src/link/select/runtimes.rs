//! Finds code that would link, but that its runtime could not run.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use crate::format::bitcode::Bitcode;
use crate::format::elf::Elf;
use crate::format::{Format, entries};
use crate::link::objects::Inputs;
use crate::link::selection::Source;
use crate::origin::printable_path;
use crate::target::{OffloadKind, Release};

/// Fails where the program could never run, and warns where it could with another runtime.
pub fn check(inputs: &Inputs, taken: &[Source]) -> Result<Option<String>> {
    taken.iter().try_for_each(refuse_lost_managed_variables)?;
    too_new_for_openmp_runtime(inputs, taken)
}

/// A short entry has no field for a managed variable's pointer, so the runtime could never set that.
fn refuse_lost_managed_variables(source: &Source) -> Result<()> {
    let (offload, part) = (source.offload, &source.object.part);
    for table in offload.tables.iter().filter(|table| table.owner == Some(OffloadKind::Hip)) {
        ensure!(
            !entries::has_short_managed_entry(&part.data, table).with_context(|| part.origin.to_string())?,
            "{}: clang 19's new driver does not record where a __managed__ variable's pointer is, so it would stay null; compile with clang 20 or later, or with --no-offload-new-driver",
            part.origin
        );
    }
    Ok(())
}

/// libomptarget runs code from older releases but not always from newer ones: LLVM 20 changed the entries,
/// and 23 the way that regions are launched. If all the objects are too new there is only a warning, since
/// the program may be meant to run with a later runtime.
fn too_new_for_openmp_runtime(inputs: &Inputs, taken: &[Source]) -> Result<Option<String>> {
    let runtime =
        inputs.libraries.iter().filter(|library| library.path.ends_with("libomptarget.so")).find_map(
            |library| {
                let real = library.path.canonicalize().ok()?;
                Some((Release::parse(real.file_name()?.as_bytes().split_once_str(".so.")?.1)?, real))
            },
        );
    let Some((runtime, path)) = runtime else { return Ok(None) };
    let is_openmp = |source: &&Source| {
        !source.offload.tables.is_empty()
            && source.offload.images.iter().any(|image| image.kind == OffloadKind::OpenMp)
    };
    let is_too_new = |source: &&Source| {
        clang_release(&source.object.part.data).is_some_and(|producer| {
            [Release(20), Release(23)].iter().any(|&change| runtime < change && change <= producer)
        })
    };
    let (too_new, served): (Vec<&Source>, Vec<&Source>) =
        taken.iter().filter(is_openmp).partition(is_too_new);
    let Some(too_new) = Source::names(too_new) else { return Ok(None) };
    let message = format!(
        "{} cannot run the OpenMP code in {too_new}, which is from a later clang",
        printable_path(&path)
    );
    match Source::names(served) {
        Some(served) => {
            bail!("{message} than that in {served}; compile them with one release, or link the later runtime")
        }
        None => Ok(Some(message)),
    }
}

/// The release of clang that compiled a host object, if the object says.
fn clang_release(data: &[u8]) -> Option<Release> {
    if Format::of(data) == Format::Bitcode {
        return Bitcode::parse(data).ok()?.producer();
    }
    let elf = Elf::parse(data).ok()?;
    Release::parse(elf.contents_named(".comment").ok()?.split_once_str("clang version ")?.1)
}
