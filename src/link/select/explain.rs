//! Explains a selection, for `--print-selection`: why each image is taken or left.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::input::image::DeviceImage;
use crate::link::objects::ObjectId;
use crate::link::selection::{Member, Reason, Selection};
use crate::origin::Printable;

impl Selection<'_> {
    /// One line for each image among the inputs.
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
        let mut lines: Vec<String> = Vec::new();
        for (id, object) in self.inputs.objects.iter().enumerate() {
            let offload = match object.offload() {
                Ok(offload) => offload,
                Err(error) => {
                    lines.push(format!("left  {error}"));
                    continue;
                }
            };
            for image in &offload.images {
                let subject = format!("{} [{} {}]", object.part.origin, image.kind, image.target);
                lines.push(match uses.get(&std::ptr::from_ref(image)) {
                    Some((reason, gpus)) => {
                        format!("taken {subject} for {}: {}", gpus.join(", "), self.describe(*reason))
                    }
                    None if links.contains_key(&id) => {
                        format!(
                            "left  {subject}: already device-linked by {}",
                            self.inputs.objects[links[&id]].part.origin
                        )
                    }
                    None if is_taken.contains(&id) => {
                        format!("left  {subject}: it is not the object's best fit for any GPU of the link")
                    }
                    None => format!("left  {subject}: neither the host nor the device needs it"),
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
            Reason::Observed => "the host linker was seen to take it".to_owned(),
        }
    }
}
