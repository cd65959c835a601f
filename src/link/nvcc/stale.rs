//! Finds a `-dlink` object that is older than the objects it was linked from.
//!
//! A module keeps its ID when it is compiled again, so the old device link still resolves its hook, and the
//! program would run the old device code.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use object::elf::STB_GLOBAL;
use rustc_hash::{FxHashMap, FxHashSet};

use super::host_names::HostNames;
use super::modules::{closest_of_each_module, is_lto_ir};
use crate::format::Format;
use crate::format::cubin::{self, Definition};
use crate::format::demangle::demangle;
use crate::format::elf::Elf;
use crate::input::image::{self, DeviceImage};
use crate::input::walk::{self, Scope};
use crate::link::objects::{Object, ObjectId};
use crate::link::selection::{Selection, Source};
use crate::sys::parallel;
use crate::target::{Consumer, Sm, Target};

const ADVICE: &str = "repeat its device link, or leave it off the command line";

/// Fails if another tool's device link is known to be out of date, and returns warnings where it may be.
pub fn check_device_links(selection: &Selection) -> Result<Vec<String>> {
    let mut by_link: BTreeMap<ObjectId, Vec<&Source>> = BTreeMap::new();
    for (source, link) in &selection.linked_elsewhere {
        by_link.entry(*link).or_default().push(source);
    }
    let mut warnings: Vec<String> = Vec::new();
    for (link, sources) in by_link {
        let link = &selection.inputs.objects[link];
        let images = walk::holders(&link.part, Scope::All).and_then(|holders| image::images_in(&holders));
        // An object that we cannot read is compared by its time alone.
        let mut images = images.unwrap_or_default();
        images.retain(|image| image.is(Format::Cubin) && !image.is_relocatable);
        // Our own `-dlink` object may have one fat binary for nvcc's code and one for clang's.
        let mut by_gpu: BTreeMap<&Target, Vec<&DeviceImage>> = BTreeMap::new();
        images.iter().for_each(|image| by_gpu.entry(&image.target).or_default().push(image));
        let by_gpu: Vec<Vec<&DeviceImage>> = by_gpu.into_values().collect();
        let registered: Vec<Vec<&[u8]>> = sources
            .iter()
            .map(|&source| HostNames::of([source])?.registered_by(source))
            .collect::<Result<_>>()?;
        let cost = |images: &Vec<&DeviceImage>| 8 * images[0].size as usize;
        let findings = parallel::map(&by_gpu, cost, |images| compare(images, &sources, &registered));
        let mut is_compared = !images.is_empty();
        for (image, finding) in by_gpu.iter().map(|images| images[0]).zip(findings) {
            match finding? {
                Finding::Same => {}
                Finding::Unknown => is_compared = false,
                Finding::Lacks { name, source } => bail!(
                    "{} is out of date: it lacks {name} of {} for {}; {ADVICE}",
                    link.part.origin,
                    source.origin(),
                    image.target
                ),
                Finding::Differs { name, source } => {
                    let message = format!(
                        "{} is out of date: it has another {name} than {} for {}; {ADVICE}",
                        link.part.origin,
                        source.origin(),
                        image.target
                    );
                    // From sm_100 on nvlink generates code, so a difference is no proof.
                    if Sm::parse(&image.target.arch).is_some_and(|sm| sm.number < 100) {
                        bail!(message);
                    }
                    match modified(source.object) < modified(link) {
                        true => is_compared = false,
                        false => warnings.push(message),
                    }
                }
            }
        }
        let newer = sources.iter().copied().filter(|source| !is_compared && is_newer(source.object, link));
        warnings.extend(Source::names(newer).map(|names| {
            format!(
                "{} may be out of date, since it is older than {names}; repeat its device link",
                link.part.origin
            )
        }));
    }
    Ok(warnings)
}

/// When the object's file, or its archive, was written.
fn modified(object: &Object) -> Option<SystemTime> {
    object.part.file().metadata().and_then(|metadata| metadata.modified()).ok()
}

/// An archive's time says little about one member.
fn is_newer(object: &Object, than: &Object) -> bool {
    [object, than].iter().all(|object| object.part.origin.members.is_empty())
        && modified(object) > modified(than)
}

enum Finding<'a> {
    Same,
    /// The source registers a name that it did not have then.
    Lacks {
        name: String,
        source: &'a Source<'a>,
    },
    Differs {
        name: String,
        source: &'a Source<'a>,
    },
    /// Some module was linked from PTX or LTO IR, which cannot be compared with machine code.
    Unknown,
}

/// Each definition in the `linked` images, which are for one GPU, must come from one of the modules that define
/// its name. `registered` has the names that each of nvcc's `sources` needs.
fn compare<'a>(
    linked: &[&DeviceImage],
    sources: &[&'a Source<'a>],
    registered: &[Vec<&[u8]>],
) -> Result<Finding<'a>> {
    let mut definitions: Vec<Definition> = Vec::new();
    let mut present: FxHashSet<&[u8]> = FxHashSet::default();
    for image in linked {
        let data = image.data()?;
        definitions.extend(cubin::definitions(data).with_context(|| image.description())?);
        let symbols =
            Elf::parse(data).and_then(|elf| elf.named_symbols()).with_context(|| image.description())?;
        present.extend(symbols.iter().filter(|(_, symbol)| symbol.is_defined()).map(|(name, _)| name));
    }

    let mut candidates: FxHashMap<&[u8], Vec<(&Source, Definition)>> = FxHashMap::default();
    let mut has_all_modules = true;
    for &source in sources {
        let rank = |image: &DeviceImage| {
            Some((!is_lto_ir(image), image.is(Format::Ptx), image.fit(&linked[0].target, Consumer::Link)?))
        };
        let mut ranked: Vec<_> =
            source.offload.images.iter().filter_map(|image| Some((rank(image)?, image))).collect();
        ranked.sort_by_key(|&(rank, _)| rank);
        let of_nvcc = closest_of_each_module(&mut ranked);
        let of_clang = ranked.first().map(|&(_, image)| image);
        let entries = if of_clang.is_some() { source.object.entry_names()? } else { Vec::new() };
        if let Some(name) = entries.into_iter().find(|name| !present.contains(name)) {
            return Ok(Finding::Lacks { name: demangle(name), source });
        }
        for image in of_nvcc.into_iter().chain(of_clang) {
            if !image.is(Format::Cubin) {
                has_all_modules = false;
                continue;
            }
            for definition in cubin::definitions(image.data()?).with_context(|| image.description())? {
                candidates.entry(definition.name).or_default().push((source, definition));
            }
        }
    }
    for (&source, names) in sources.iter().zip(registered) {
        if let Some(name) =
            names.iter().find(|&name| candidates.contains_key(name) && !present.contains(name))
        {
            return Ok(Finding::Lacks { name: demangle(name), source });
        }
    }
    for definition in definitions {
        let Some(candidates) = candidates.get(definition.name) else { continue };
        // A weak or local definition may come from a module that cannot be compared.
        let is_decisive = has_all_modules || definition.binding == STB_GLOBAL;
        if is_decisive && !candidates.iter().any(|(_, candidate)| candidate.became(&definition)) {
            return Ok(Finding::Differs { name: demangle(definition.name), source: candidates[0].0 });
        }
    }
    Ok(if has_all_modules { Finding::Same } else { Finding::Unknown })
}
