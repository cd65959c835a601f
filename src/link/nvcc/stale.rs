//! Finds a `-dlink` object that is older than the objects it was linked from.
//!
//! A module keeps its ID when it is compiled again, so the old device link still resolves its hook, and the
//! program would run the old device code.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use object::elf::STB_GLOBAL;
use rustc_hash::FxHashMap;

use super::modules::{closest_of_each_module, is_lto_ir};
use crate::format::Format;
use crate::format::cubin::{self, Definition};
use crate::format::demangle::demangle;
use crate::input::image::{self, DeviceImage};
use crate::input::walk::{self, Scope};
use crate::link::objects::{Object, ObjectId};
use crate::link::selection::{Selection, Source};
use crate::sys::parallel;
use crate::target::{Consumer, Sm};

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
        let findings =
            parallel::map(&images, |image| 8 * image.size as usize, |image| compare(image, &sources));
        let mut is_compared = !images.is_empty();
        for (image, finding) in images.iter().zip(findings) {
            match finding? {
                Finding::Same => {}
                Finding::Unknown => is_compared = false,
                Finding::Differs { name, source } => {
                    let message = format!(
                        "{} is out of date: it has another {name} than {} for {}; repeat its device link, or leave it off the command line",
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
    Differs {
        name: String,
        source: &'a Source<'a>,
    },
    /// Some module was linked from PTX or LTO IR, which cannot be compared with machine code.
    Unknown,
}

/// Each definition in the linked image must come from one of the modules that define its name.
fn compare<'a>(linked: &DeviceImage, sources: &[&'a Source<'a>]) -> Result<Finding<'a>> {
    let mut candidates: FxHashMap<&[u8], Vec<(&Source, Definition)>> = FxHashMap::default();
    let mut has_all_modules = true;
    for &source in sources {
        let rank = |image: &DeviceImage| {
            Some((!is_lto_ir(image), image.is(Format::Ptx), image.fit(&linked.target, Consumer::Link)?))
        };
        let mut ranked: Vec<_> =
            source.offload.images.iter().filter_map(|image| Some((rank(image)?, image))).collect();
        ranked.sort_by_key(|&(rank, _)| rank);
        for image in closest_of_each_module(&mut ranked) {
            if !image.is(Format::Cubin) {
                has_all_modules = false;
                continue;
            }
            for definition in cubin::definitions(image.data()?).with_context(|| image.description())? {
                candidates.entry(definition.name).or_default().push((source, definition));
            }
        }
    }
    for definition in cubin::definitions(linked.data()?).with_context(|| linked.description())? {
        let Some(candidates) = candidates.get(definition.name) else { continue };
        // A weak or local definition may come from a module that cannot be compared.
        let is_decisive = has_all_modules || definition.binding == STB_GLOBAL;
        if is_decisive && !candidates.iter().any(|(_, candidate)| candidate.became(&definition)) {
            return Ok(Finding::Differs { name: demangle(definition.name), source: candidates[0].0 });
        }
    }
    Ok(if has_all_modules { Finding::Same } else { Finding::Unknown })
}
