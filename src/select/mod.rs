//! Chooses the device code to link: that of the objects the host linker takes, plus the archive
//! members that undefined device symbols need, and no other.

pub mod check;
mod device;
mod explain;
mod gaps;
mod gpus;
mod host;
mod runtime;

use std::collections::BTreeMap;

use anyhow::Result;

use crate::input::image::Image;
use crate::input::inputs::{Inputs, ObjectId};
use crate::input::part::Part;
use crate::input::request::Request;
use crate::input::scan::Offload;
use crate::origin::{Origin, name_some};
use crate::target::{Family, OffloadKind, Target};

/// Why an object is in the link.
#[derive(Clone, Copy, Debug)]
pub enum Reason<'a> {
    /// It is on the command line, or under `--whole-archive`.
    Named,
    /// `by` is absent when the command line itself asks for the symbol.
    HostNeeds {
        symbol: &'a [u8],
        by: Option<ObjectId>,
    },
    DeviceNeeds {
        symbol: &'a [u8],
        by: ObjectId,
    },
    /// The device code does not show what it needs, or the object what it defines.
    DeviceMayNeed,
    /// A finished link showed that the linker takes it.
    Observed,
}

/// What finished links have shown: whether the linker takes an object, whatever we predict.
pub type Corrections = BTreeMap<ObjectId, bool>;

/// An object with device code or entries.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub id: ObjectId,
    pub part: &'a Part,
    pub offload: &'a Offload,
    pub reason: Reason<'a>,
}

/// The inputs of one device link.
pub struct Group<'a> {
    pub target: Target,
    /// The runtimes that the result is registered with.
    pub kinds: Vec<OffloadKind>,
    pub members: Vec<(Source<'a>, &'a Image)>,
}

pub struct Selection<'a> {
    pub inputs: &'a Inputs,
    /// Everything that the host linker takes.
    pub host_objects: Vec<ObjectId>,
    /// Those of them with device code or entries, in the order in which it takes them.
    pub taken: Vec<Source<'a>>,
    /// Sorted as LLVM orders images in a fat binary: by descending name.
    pub groups: Vec<Group<'a>>,
    /// Kernels that the program will lack.
    pub warnings: Vec<String>,
}

impl Selection<'_> {
    pub fn has_sycl(&self) -> bool {
        let is_sycl = |group: &Group| {
            group.kinds.contains(&OffloadKind::Sycl) || group.target.family() == Some(Family::Spirv)
        };
        self.groups.iter().any(is_sycl)
    }

    /// The images are in scratch files once as they are extracted, and once linked.
    pub fn scratch_size(&self) -> u64 {
        2 * self.taken.iter().map(|source| source.part.data.len() as u64).sum::<u64>()
    }
}

impl Reason<'_> {
    fn is_for_device(&self) -> bool {
        matches!(self, Reason::DeviceNeeds { .. } | Reason::DeviceMayNeed)
    }
}

pub fn select<'a>(
    inputs: &'a Inputs,
    request: &'a Request,
    corrections: &Corrections,
) -> Result<Selection<'a>> {
    // nvcc's device code works only once its host part has registered it. So a member that the
    // device needs is taken for the host too, and that may take further members.
    let mut for_device: BTreeMap<ObjectId, Reason> = BTreeMap::new();
    loop {
        let forced = for_device.keys().map(|&id| (id, true));
        let host = host::predict(
            inputs,
            &request.line,
            request.flavor(),
            &forced.chain(corrections.clone()).collect(),
        )?;
        let mut taken: Vec<Source> = Vec::new();
        for &(id, reason) in &host.taken {
            let object = &inputs.objects[id];
            let offload = object.offload()?;
            if !offload.is_empty() {
                taken.push(Source {
                    id,
                    part: &object.part,
                    offload,
                    reason: for_device.get(&id).copied().unwrap_or(reason),
                });
            }
        }
        let groups = device::groups(inputs, &taken, &gpus::choose(&taken, &request.options.gpus)?, &host)?;
        let known = for_device.len();
        for (source, image) in groups.iter().flat_map(|group| &group.members) {
            if source.reason.is_for_device() && image.module().is_some() {
                for_device.insert(source.id, source.reason);
            }
        }
        if for_device.len() == known {
            let mut warnings = gaps::warnings(inputs, &taken, &groups);
            warnings.extend(runtime::check(inputs, &taken)?);
            return Ok(Selection {
                inputs,
                host_objects: host.taken.iter().map(|&(id, _)| id).collect(),
                taken,
                groups,
                warnings,
            });
        }
    }
}

/// The sources, for a message, if there are any.
fn names<'a>(sources: impl Iterator<Item = &'a Source<'a>>) -> Option<String> {
    let origins: Vec<&Origin> = sources.map(|source| &source.part.origin).collect();
    (!origins.is_empty()).then(|| name_some(origins))
}
