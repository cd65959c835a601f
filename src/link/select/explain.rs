//! Explains a selection, for `--print-selection`: why each image is taken or left.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::elf::{self, Elf};
use crate::format::{bundle, fatbin, hooks};
use crate::input::image::DeviceImage;
use crate::link::objects::{Object, ObjectId, Offload};
use crate::link::selection::{Member, Reason, Selection};
use crate::origin::{Printable, name_some};
use crate::target::Target;

impl Selection<'_> {
    /// One line for each image of the objects that are linked, and one for each other input with device code.
    pub fn explain(&self) -> Vec<String> {
        let mut uses: FxHashMap<*const DeviceImage, (Reason, Vec<String>)> = FxHashMap::default();
        for group in &self.groups {
            for Member { source, image } in &group.members {
                uses.entry(*image).or_insert((source.reason, Vec::new())).1.push(group.target.to_string());
            }
        }
        let is_taken: FxHashSet<ObjectId> = self.taken.iter().map(|source| source.id).collect();
        let links: FxHashMap<ObjectId, ObjectId> =
            self.linked_elsewhere.iter().map(|(source, link)| (source.id, *link)).collect();
        let shared =
            (0..self.inputs.objects.len()).filter(|&id| elf::is_shared(&self.inputs.objects[id].part.data));
        let is_in_link: FxHashSet<ObjectId> = self.host_objects.iter().copied().chain(shared).collect();
        let mut lines: Vec<String> = Vec::new();
        for (id, object) in self.inputs.objects.iter().enumerate() {
            let offload = match object.offload() {
                Ok(offload) => offload,
                Err(error) => {
                    lines.push(format!("left  {error}"));
                    continue;
                }
            };
            if let Some(reason) = why_left_alone(object, offload).filter(|_| is_in_link.contains(&id)) {
                lines.push(format!("left  {}: {reason}", object.part.origin));
            }
            let is_used = |image: &DeviceImage| uses.contains_key(&std::ptr::from_ref(image));
            if let Some(first) = offload.images.first()
                && !is_taken.contains(&id)
                && !offload.images.iter().any(is_used)
            {
                let targets: BTreeSet<&Target> = offload.images.iter().map(|image| &image.target).collect();
                let why = match links.get(&id) {
                    Some(&link) => {
                        format!("already device-linked by {}", self.inputs.objects[link].part.origin)
                    }
                    None => "neither the host nor the device needs it".to_owned(),
                };
                lines.push(format!(
                    "left  {} [{} {}]: {why}",
                    object.part.origin,
                    first.kind,
                    name_some(targets)
                ));
                continue;
            }
            for image in &offload.images {
                let subject = format!("{} [{} {}]", object.part.origin, image.kind, image.target);
                lines.push(match uses.get(&std::ptr::from_ref(image)) {
                    Some((reason, gpus)) => {
                        let why = match reason {
                            Reason::Named if !object.part.origin.members.is_empty() => {
                                "all of its archive's members are taken".to_owned()
                            }
                            reason => self.describe(*reason),
                        };
                        format!("taken {subject} for {}: {why}", gpus.join(", "))
                    }
                    None => {
                        format!(
                            "left  {subject}: this {} is not the object's best fit for any GPU of the link",
                            image.format
                        )
                    }
                });
            }
        }
        lines
    }

    fn describe(&self, reason: Reason) -> String {
        let origin = |id: ObjectId| &self.inputs.objects[id].part.origin;
        match reason {
            Reason::Named => "the command line names it".to_owned(),
            Reason::HostNeeds { symbol, by: None } => format!("the host needs {}", Printable(symbol)),
            Reason::HostNeeds { symbol, by: Some(by) } => {
                format!("the host code of {} needs {}", origin(by), Printable(symbol))
            }
            Reason::DeviceNeeds { symbol, by } => {
                format!("the device code of {} needs {}", origin(by), Printable(symbol))
            }
            Reason::DeviceMayNeed => {
                "nvlink may need it, since the symbols of nvcc's LTO code cannot be read".to_owned()
            }
            Reason::InSharedLibrary(library) => {
                format!("the link takes over the device code of {}, which has its host code", origin(library))
            }
            Reason::Observed => "the host linker was seen to take it".to_owned(),
        }
    }
}

/// Why the link does not touch the device code of an input that has only finished images.
fn why_left_alone(object: &Object, offload: &Offload) -> Option<&'static str> {
    let elf = Elf::parse(&object.part.data).ok()?;
    let has = |section: &str| elf.section_named(section).is_some();
    let has_finished_images = has(fatbin::SECTION) || has(bundle::SECTION) || offload.has_renamed_table;
    Some(match elf::is_shared(&object.part.data) {
        true if has_finished_images => "a shared library has had a device link of its own",
        true if has(hooks::MODULE_SECTION) => {
            "a shared library's device code can be linked only from its objects"
        }
        _ if has(bundle::SECTION) && !offload.supplied_hooks.is_empty() => {
            "clang has linked the HIP code by itself; add --offload-new-driver to the link for fatlink to do it"
        }
        _ if !offload.supplied_hooks.is_empty() => "it is the result of a device link",
        _ if offload.has_renamed_table => "already device-linked by -r",
        _ if has_finished_images => "compiled as a whole program, so it needs no device link",
        _ => return None,
    })
}
