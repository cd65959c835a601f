//! Puts a selection into words: why each image is in or out, and which kernels will be missing.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Group, Reason, Selection, Source};
use crate::input::load::{Inputs, ObjectId};
use crate::input::walk::Image;
use crate::origin::{Origin, Printable, name_some};

/// Warnings for the objects whose kernels some image, or every image, will lack.
pub(super) fn gaps(inputs: &Inputs, taken: &[Source], groups: &[Group]) -> Vec<String> {
    let with_kernels = || taken.iter().filter(|source| !source.offload.tables.is_empty());
    let mut warnings: Vec<String> = Vec::new();
    let mut linked: FxHashSet<ObjectId> = FxHashSet::default();
    for group in groups {
        let present: FxHashSet<ObjectId> = group.members.iter().map(|(source, _)| source.id).collect();
        let shares_runtime =
            |source: &&Source| source.offload.images.iter().any(|image| group.kinds.contains(&image.kind));
        let lacking = with_kernels().filter(|source| !present.contains(&source.id)).filter(shares_runtime);
        if let Some(names) = names(lacking) {
            warnings.push(format!("no code for {} in {names}; their kernels cannot run there", group.target));
        }
        linked.extend(present);
    }

    // A bare package on the line may hold the code of any object.
    let bare =
        with_kernels().filter(|source| source.offload.images.is_empty() && inputs.package_args.is_empty());
    if let Some(names) = names(bare) {
        warnings.push(format!("no device code in {names}, though they declare kernels or device variables; embed it with fatlink-embed"));
    }
    let unclaimed =
        taken.iter().filter(|source| !source.offload.images.is_empty() && !linked.contains(&source.id));
    if let Some(names) = names(unclaimed) {
        warnings.push(format!("the device code in {names} is left out, since it names no runtime; pack it with kind=openmp, cuda or hip"));
    }
    warnings
}

fn names<'a>(sources: impl Iterator<Item = &'a Source<'a>>) -> Option<String> {
    let origins: Vec<&Origin> = sources.map(|source| &source.part.origin).collect();
    (!origins.is_empty()).then(|| name_some(origins))
}

impl Selection<'_> {
    /// One line for each image among the inputs.
    pub fn explain(&self) -> Vec<String> {
        let mut uses: FxHashMap<*const Image, (Reason, Vec<String>)> = FxHashMap::default();
        for group in &self.groups {
            for (source, image) in &group.members {
                uses.entry(*image).or_insert((source.reason, Vec::new())).1.push(group.target.to_string());
            }
        }
        let is_taken: FxHashSet<ObjectId> = self.taken.iter().map(|source| source.id).collect();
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
            Reason::Observed => "the host linker was seen to take it".to_owned(),
        }
    }
}
