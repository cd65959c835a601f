//! Chooses the device code to link: that of the objects the host linker takes, plus the archive
//! members that undefined device symbols need, and no other.

mod best_fit;
mod device;
mod explain;
mod gaps;
mod gpus;
mod host;
mod runtimes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::Result;

use super::args::request::Request;
use super::nvcc;
use super::objects::{Inputs, ObjectId};
use super::selection::{Corrections, Member, Reason, Selection, Source};

pub fn select<'a>(
    inputs: &'a Inputs,
    request: &'a Request,
    corrections: &Corrections,
) -> Result<Selection<'a>> {
    // Some device code works only if its host code is linked too. A member that the device needs is then
    // taken for the host as well, which may take further members, so repeat until nothing is added.
    let mut for_device: BTreeMap<ObjectId, Reason> = BTreeMap::new();
    loop {
        let forced: Corrections =
            for_device.keys().map(|&id| (id, true)).chain(corrections.clone()).collect();
        let host = host::predict(inputs, &request.line, request.flavor(), &forced)?;
        let mut taken: Vec<Source> = Vec::new();
        for &(id, reason) in &host.taken {
            let object = &inputs.objects[id];
            let offload = object.offload()?;
            if !offload.is_empty() {
                taken.push(Source {
                    id,
                    object,
                    offload,
                    reason: for_device.get(&id).copied().unwrap_or(reason),
                });
            }
        }
        let groups = device::groups(inputs, &taken, &gpus::choose(&taken, &request.options.gpus)?, &host)?;
        let known = for_device.len();
        for Member { source, image } in groups.iter().flat_map(|group| &group.members) {
            if source.reason.is_for_device() && nvcc::needs_host_code(image) {
                for_device.insert(source.id, source.reason);
            }
        }
        if for_device.len() == known {
            let mut warnings = gaps::warnings(inputs, &taken, &groups);
            warnings.extend(runtimes::check(inputs, &taken)?);
            let host_objects: Vec<ObjectId> = host.taken.iter().map(|&(id, _)| id).collect();
            return Ok(Selection { inputs, host_objects, taken, groups, warnings });
        }
    }
}
