//! Warnings for what the finished program will lack.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::demangle::demangle;
use crate::format::{Format, cubin, ptx};
use crate::input::image::DeviceImage;
use crate::link::nvcc;
use crate::link::objects::{Inputs, ObjectId};
use crate::link::selection::{Group, Member, Source};
use crate::origin::name_some;
use crate::sys::parallel;
use crate::target::{OffloadKind, Target};

/// Past this many objects, the warnings only name them.
const MAX_DETAILED: usize = 10;

/// The warnings, and the objects that they name.
pub fn warnings(inputs: &Inputs, taken: &[Source], groups: &[Group]) -> (Vec<String>, BTreeSet<ObjectId>) {
    let mut linked: FxHashMap<ObjectId, Vec<Vec<&DeviceImage>>> = FxHashMap::default();
    for (index, group) in groups.iter().enumerate() {
        for Member { source, image } in &group.members {
            linked.entry(source.id).or_insert_with(|| vec![Vec::new(); groups.len()])[index].push(image);
        }
    }
    let with_kernels = || {
        taken.iter().filter(|source| source.offload.registers_something() && !source.reason.is_for_device())
    };
    let sources: Vec<&Source> = with_kernels().collect();
    let gaps = parallel::map(
        &sources,
        |source| source.object.part.data.len() / 4,
        |source| {
            gap(source, groups, linked.get(&source.id)).unwrap_or_else(|error| {
                Some(format!("cannot tell whether every GPU has its kernels: {error:#}"))
            })
        },
    );
    let gaps: Vec<(&Source, String)> =
        sources.iter().zip(gaps).filter_map(|(source, gap)| Some((*source, gap?))).collect();
    let (detailed, others) = gaps.split_at(gaps.len().min(MAX_DETAILED));
    let mut warnings: Vec<String> = detailed.iter().map(|(_, warning)| warning.clone()).collect();
    warnings.extend(
        Source::names(others.iter().map(|(source, _)| *source))
            .map(|names| format!("no code for some GPUs in {names} either")),
    );

    // A bare package on the line may hold the code of any object.
    let bare =
        with_kernels().filter(|source| source.offload.images.is_empty() && inputs.package_args.is_empty());
    let mut warned_of: BTreeSet<ObjectId> = gaps.iter().map(|(source, _)| source.id).collect();
    warned_of.extend(bare.clone().map(|source| source.id));
    warnings.extend(Source::names(bare).map(|names| format!("no device code in {names}, though they declare kernels or device variables; embed it with fatlink-embed")));
    let is_unclaimed = |source: &&Source| {
        let images = &source.offload.images;
        !images.is_empty()
            && images.iter().all(|image| image.kind == OffloadKind::None)
            && !linked.contains_key(&source.id)
    };
    warned_of.extend(taken.iter().filter(is_unclaimed).map(|source| source.id));
    warnings.extend(
        Source::names(taken.iter().filter(is_unclaimed))
            .map(|names| format!("the device code in {names} is left out, since it names no runtime; pack it with kind=openmp, cuda or hip")),
    );
    (warnings, warned_of)
}

/// Names the GPUs for which an object lacks kernels that it has for others. `linked` holds its
/// images in each group.
fn gap(source: &Source, groups: &[Group], linked: Option<&Vec<Vec<&DeviceImage>>>) -> Result<Option<String>> {
    let offload = source.offload;
    let shares_runtime = |group: &Group| offload.images.iter().any(|image| group.kinds.contains(&image.kind));
    let share = |index: usize| linked.map_or(&[][..], |linked| &linked[index]);
    let own: Vec<(&Group, &[&DeviceImage])> = groups
        .iter()
        .enumerate()
        .filter(|(_, group)| shares_runtime(group))
        .map(|(index, group)| (group, share(index)))
        .collect();
    // Counting nvcc's modules spares decompressing them, and an object's only image has all its kernels.
    let expected = nvcc::module_count(offload).or((offload.images.len() == 1).then_some(1));
    if own.iter().all(|(_, images)| Some(images.len()) == expected) {
        return Ok(None);
    }

    let only_kernels = offload.tables.is_empty();
    let defined: FxHashMap<*const DeviceImage, Vec<Cow<[u8]>>> = (offload.images.iter())
        .map(|image| Ok((std::ptr::from_ref(image), names_in(image, only_kernels)?)))
        .collect::<Result<_>>()?;
    let mut kernels: FxHashSet<&[u8]> = defined.values().flatten().map(|name| &name[..]).collect();
    if !only_kernels {
        let entries: FxHashSet<&[u8]> = source.object.entry_names()?.into_iter().collect();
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
    let origin = source.origin();
    Ok((!gpus.is_empty())
        .then(|| format!("no code for {} in {origin}; missing there: {missing}", name_some(gpus))))
}

/// The names that an image defines, as far as its format tells.
fn names_in(image: &DeviceImage, only_kernels: bool) -> Result<Vec<Cow<'_, [u8]>>> {
    let kernels = if nvcc::is_lto_ir(image) {
        return Ok(vec![b"its LTO code".into()]);
    } else if only_kernels && image.is(Format::Cubin) {
        cubin::kernels(image.data()?).with_context(|| image.origin().to_string())?
    } else if only_kernels && image.is(Format::Ptx) {
        ptx::kernels(image.data()?)
    } else {
        let defined = image.symbols()?.iter().filter(|symbol| symbol.is_definition());
        return Ok(defined.map(|symbol| symbol.name.into()).collect());
    };
    Ok(kernels.into_iter().map(|kernel| kernel.name.into()).collect())
}
