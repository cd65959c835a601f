//! Warnings for what the finished program will lack, or will not be able to run.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Group, Source};
use crate::format::demangle::demangle;
use crate::format::{Format, cubin, entries, ptx, symbols};
use crate::input::image::Image;
use crate::input::inputs::{Inputs, ObjectId};
use crate::input::scan;
use crate::origin::{Origin, name_some, printable_path};
use crate::sys::parallel;
use crate::target::{OffloadKind, Release, Target};

/// Past this many objects, the warnings only name them.
const MAX_DETAILED: usize = 10;

pub fn warnings(inputs: &Inputs, taken: &[Source], groups: &[Group]) -> Result<Vec<String>> {
    let mut shares: FxHashMap<ObjectId, Vec<Vec<&Image>>> = FxHashMap::default();
    for (index, group) in groups.iter().enumerate() {
        for (source, image) in &group.members {
            shares.entry(source.id).or_insert_with(|| vec![Vec::new(); groups.len()])[index].push(image);
        }
    }
    let with_kernels = || {
        taken.iter().filter(|source| source.offload.registers_something() && !source.reason.is_for_device())
    };
    let sources: Vec<&Source> = with_kernels().collect();
    let gaps = parallel::map(
        &sources,
        |source| source.part.data.len() / 4,
        |source| gap(source, groups, shares.get(&source.id)),
    );
    let gaps: Vec<(&Source, String)> =
        sources.iter().zip(gaps).filter_map(|(source, gap)| Some((*source, gap?))).collect();
    let (detailed, others) = gaps.split_at(gaps.len().min(MAX_DETAILED));
    let mut warnings: Vec<String> = detailed.iter().map(|(_, warning)| warning.clone()).collect();
    warnings.extend(
        names(others.iter().map(|(source, _)| *source))
            .map(|names| format!("no code for some GPUs in {names} either")),
    );

    // A bare package on the line may hold the code of any object.
    let bare =
        with_kernels().filter(|source| source.offload.images.is_empty() && inputs.package_args.is_empty());
    warnings.extend(names(bare).map(|names| format!("no device code in {names}, though they declare kernels or device variables; embed it with fatlink-embed")));
    let is_unclaimed = |source: &&Source| {
        let images = &source.offload.images;
        !images.is_empty()
            && images.iter().all(|image| image.kind == OffloadKind::None)
            && !shares.contains_key(&source.id)
    };
    warnings.extend(
        names(taken.iter().filter(is_unclaimed))
            .map(|names| format!("the device code in {names} is left out, since it names no runtime; pack it with kind=openmp, cuda or hip")),
    );
    warnings.extend(too_new_for_openmp_runtime(inputs, taken)?);
    taken.iter().try_for_each(refuse_lost_managed_variables)?;
    Ok(warnings)
}

fn names<'a>(sources: impl Iterator<Item = &'a Source<'a>>) -> Option<String> {
    let origins: Vec<&Origin> = sources.map(|source| &source.part.origin).collect();
    (!origins.is_empty()).then(|| name_some(origins))
}

/// Names the GPUs for which an object lacks kernels that it has for others. `shares` holds its
/// images in each group.
fn gap(source: &Source, groups: &[Group], shares: Option<&Vec<Vec<&Image>>>) -> Option<String> {
    let Source { offload, part, .. } = source;
    let shares_runtime = |group: &Group| offload.images.iter().any(|image| group.kinds.contains(&image.kind));
    let share = |index: usize| shares.map_or(&[][..], |shares| &shares[index]);
    let own: Vec<(&Group, &[&Image])> = groups
        .iter()
        .enumerate()
        .filter(|(_, group)| shares_runtime(group))
        .map(|(index, group)| (group, share(index)))
        .collect();
    // nvcc's modules can be counted, which spares decompressing them. And one image is whole.
    let modules = offload.images.iter().map(|image| image.module().map(|last| last + 1)).max().flatten();
    let expected = modules.or((offload.images.len() == 1).then_some(1));
    if own.iter().all(|(_, images)| Some(images.len()) == expected) {
        return None;
    }

    let only_kernels = offload.tables.is_empty();
    let defined: FxHashMap<*const Image, Vec<Cow<[u8]>>> = offload
        .images
        .iter()
        .map(|image| (std::ptr::from_ref(image), names_in(image, only_kernels)))
        .collect();
    let mut kernels: FxHashSet<&[u8]> = defined.values().flatten().map(|name| &name[..]).collect();
    if !only_kernels {
        let entries: FxHashSet<&[u8]> =
            offload.entry_names(&part.data).unwrap_or_default().into_iter().collect();
        kernels.retain(|name| entries.contains(name));
    }
    let mut missing: BTreeSet<&[u8]> = BTreeSet::new();
    let mut gpus: Vec<&Target> = Vec::new();
    for (group, images) in own {
        let linked: FxHashSet<&[u8]> = images
            .iter()
            .flat_map(|&image| &defined[&std::ptr::from_ref(image)])
            .map(|name| &name[..])
            .collect();
        let mut lacking = kernels.difference(&linked).peekable();
        gpus.extend(lacking.peek().map(|_| &group.target));
        missing.extend(lacking);
    }
    let missing = name_some(missing.into_iter().map(demangle));
    (!gpus.is_empty())
        .then(|| format!("no code for {} in {}; missing there: {missing}", name_some(gpus), part.origin))
}

/// What an image defines, as far as its format tells.
fn names_in(image: &Image, only_kernels: bool) -> Vec<Cow<'_, [u8]>> {
    let kernels = match (image.format(), image.data()) {
        (Format::Unknown, _) | (_, Err(_)) => return vec![b"its LTO code".into()],
        (Format::Cubin, Ok(data)) if only_kernels => cubin::kernels(data).unwrap_or_default(),
        (Format::Ptx, Ok(data)) if only_kernels => ptx::kernels(data),
        (_, Ok(data)) => {
            let symbols = symbols::read(data).unwrap_or_default();
            return symbols
                .iter()
                .filter(|symbol| symbol.is_definition())
                .map(|symbol| symbol.name.into())
                .collect();
        }
    };
    kernels.into_iter().map(|kernel| kernel.name.into()).collect()
}

/// A short entry has no field for a managed variable's pointer, so the runtime could never set that.
fn refuse_lost_managed_variables(Source { offload, part, .. }: &Source) -> Result<()> {
    for table in offload.tables.iter().filter(|table| table.owner == Some(OffloadKind::Hip)) {
        ensure!(
            !entries::has_short_managed_entry(&part.data, table).with_context(|| part.origin.to_string())?,
            "{}: clang 19's new driver does not record where a __managed__ variable's pointer is, so it would stay null; compile with clang 20 or later, or with --no-offload-new-driver",
            part.origin
        );
    }
    Ok(())
}

/// libomptarget serves older code, but LLVM 20 changed the entries and 23 the way that regions are
/// launched. A link whose objects are all too new is left to the user, who may run it elsewhere.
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
        scan::producer(&source.part.data).is_some_and(|producer| {
            [Release(20), Release(23)].iter().any(|&change| runtime < change && change <= producer)
        })
    };
    let (too_new, served): (Vec<&Source>, Vec<&Source>) =
        taken.iter().filter(is_openmp).partition(is_too_new);
    let Some(too_new) = names(too_new.into_iter()) else { return Ok(None) };
    let message = format!(
        "{} cannot run the OpenMP code in {too_new}, which is from a later clang",
        printable_path(&path)
    );
    match names(served.into_iter()) {
        Some(served) => {
            bail!("{message} than that in {served}; compile them with one release, or link the later runtime")
        }
        None => Ok(Some(message)),
    }
}
