//! Compares the link's GPUs with those of the objects that register linked images of their own: whole-program
//! objects, the outputs of `-r`, and `-dlink` objects.

use std::collections::BTreeSet;

use anyhow::Result;
use bstr::ByteSlice;

use super::definitions::{names_device_symbol, shorten};
use crate::format::demangle::demangle;
use crate::format::elf::Elf;
use crate::format::entries::{self, Entry};
use crate::format::hooks;
use crate::input::image::{self, DeviceImage};
use crate::input::walk::{self, Scope};
use crate::link::device::list_definitions;
use crate::link::objects::{Object, ObjectId};
use crate::link::selection::{Group, Selection};
use crate::origin::{Origin, name_some};
use crate::target::{Consumer, Form, Target};

/// Returns a warning for each such object that lacks a GPU, or a kernel for it.
pub fn check(selection: &Selection) -> Result<Vec<String>> {
    let mut gaps: Vec<(&Origin, String)> = Vec::new();
    for &id in selection.host_objects.iter().filter(|_| !selection.groups.is_empty()) {
        let object = &selection.inputs.objects[id];
        if object.has_linked_images() {
            let origin = &object.part.origin;
            let gap = gap(selection, id).unwrap_or_else(|error| {
                Some(format!("cannot tell whether {origin} has code for every GPU: {error:#}"))
            });
            gaps.extend(gap.map(|gap| (origin, gap)));
        }
    }
    Ok(shorten(gaps))
}

fn gap(selection: &Selection, id: ObjectId) -> Result<Option<String>> {
    let object = &selection.inputs.objects[id];
    let served = selection.linked_elsewhere.iter().filter(|(_, link)| *link == id).map(|(source, _)| source);
    let served = served.filter(|source| source.offload.registers_something());
    if served.clone().next().is_none() && !registers_something(object)? {
        return Ok(None);
    }
    let own = image::images_in(&walk::holders(&object.part, Scope::Registered)?)?;
    // The driver can link the PTX of a device link's inputs.
    let portable =
        served.flat_map(|source| &source.offload.images).filter(|image| image.form() == Form::Portable);
    let images: Vec<&DeviceImage> = own.iter().chain(portable).collect();
    let entries: Vec<Entry> = match object.offload()?.has_renamed_table {
        true => entries::read_renamed(&Elf::parse(&object.part.data)?)?.concat(),
        false => Vec::new(),
    };

    let mut gpus: Vec<&Target> = Vec::new();
    let mut missing: BTreeSet<&[u8]> = BTreeSet::new();
    for group in &selection.groups {
        let Some(fitting) = fitting_images(&images, group) else { continue };
        let lacking = lacking_kernels(&entries, &fitting, group)?;
        if (fitting.is_empty() || !lacking.is_empty()) && !gpus.contains(&&group.target) {
            gpus.push(&group.target);
        }
        missing.extend(lacking);
    }
    let kernels = match missing.is_empty() {
        true => String::new(),
        false => format!("; missing there: {}", name_some(missing.into_iter().map(demangle))),
    };
    let origin = &object.part.origin;
    Ok((!gpus.is_empty())
        .then(|| format!("no code for {} in {origin}, which is linked already{kernels}", name_some(gpus))))
}

/// A compiler gives an object without kernels or variables a container too.
fn registers_something(object: &Object) -> Result<bool> {
    Ok(object.offload()?.has_renamed_table
        || object.symbols()?.iter().any(|symbol| hooks::is_registration_call(symbol.name)))
}

/// The images that the group's GPU may load. `None` if there are none for its vendor and runtimes at all.
fn fitting_images<'a>(images: &[&'a DeviceImage], group: &Group) -> Option<Vec<&'a DeviceImage>> {
    let gpu = &group.target;
    let of_runtime = images.iter().copied().filter(|image| group.kinds.contains(&image.kind));
    // `gfx90a` leaves open which features the GPU has turned on.
    let fits = |image: &&DeviceImage| {
        image.fit(gpu, Consumer::Gpu).is_some() || image.target.with_features_of(gpu).is_some()
    };
    let has_vendor = of_runtime.clone().any(|image| image.target.processor() == gpu.processor());
    has_vendor.then(|| of_runtime.filter(fits).collect())
}

/// The kernels among `entries` that none of the `fitting` images has, if there are any images to look at.
fn lacking_kernels<'a>(
    entries: &[Entry<'a>],
    fitting: &[&DeviceImage],
    group: &Group,
) -> Result<Vec<&'a [u8]>> {
    if fitting.is_empty() || fitting.iter().any(|image| image.form() != Form::Machine) {
        return Ok(Vec::new());
    }
    let kernels = entries.iter().filter(|entry| entry.size == 0 && group.kinds.contains(&entry.kind));
    let kernels = kernels.filter(|entry| fitting.iter().any(|image| image.kind == entry.kind));
    let mut lacking: BTreeSet<&[u8]> =
        kernels.map(|entry| entry.name).filter(|name| names_device_symbol(name)).collect();
    for image in fitting {
        if !lacking.is_empty() {
            let defined = list_definitions(&image.read(&mut None)?)?.to_bytes();
            defined.split_str("\0").for_each(|name| _ = lacking.remove(name));
        }
    }
    Ok(lacking.into_iter().collect())
}
