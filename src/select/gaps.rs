//! Warnings for what the finished program will lack.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Group, Source, names};
use crate::format::demangle::demangle;
use crate::format::{Format, cubin, ptx, symbols};
use crate::input::image::Image;
use crate::input::inputs::{Inputs, ObjectId};
use crate::origin::name_some;
use crate::sys::parallel;
use crate::target::{OffloadKind, Target};

/// Past this many objects, the warnings only name them.
const MAX_DETAILED: usize = 10;

pub fn warnings(inputs: &Inputs, taken: &[Source], groups: &[Group]) -> Vec<String> {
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
    warnings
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
