//! The device code that was chosen for a link, grouped by GPU. `select` makes the choice.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::objects::{Inputs, Object, ObjectId, Offload};
use super::stand_in::StandIn;
use crate::format::symbols::{State, Symbol};
use crate::input::image::{DeviceImage, ImageFormat};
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
    /// The symbols of nvcc's LTO code cannot be read, so we cannot tell whether the device needs it.
    DeviceMayNeed,
    /// A finished link showed that the host linker takes it.
    Observed,
    /// The host code of its modules is in this shared library, and the link takes their device code over.
    InSharedLibrary(ObjectId),
}

impl Reason<'_> {
    pub fn is_for_device(&self) -> bool {
        matches!(self, Reason::DeviceNeeds { .. } | Reason::DeviceMayNeed)
    }
}

/// Whether the host linker takes an object, as finished links have shown. This overrides the prediction.
pub type Corrections = BTreeMap<ObjectId, bool>;

/// An object with device code or offload entries.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub id: ObjectId,
    pub object: &'a Object,
    pub offload: &'a Offload,
    pub reason: Reason<'a>,
}

impl<'a> Source<'a> {
    pub fn origin(&self) -> &'a Origin {
        &self.object.part.origin
    }

    /// The names of `sources` for a message, or `None` if there are none.
    pub fn names(sources: impl IntoIterator<Item = &'a Source<'a>>) -> Option<String> {
        let origins: Vec<&Origin> = sources.into_iter().map(Source::origin).collect();
        (!origins.is_empty()).then(|| name_some(origins))
    }
}

/// An image in a device link, and the object that it comes from.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub source: Source<'a>,
    pub image: &'a DeviceImage,
}

impl<'a> Member<'a> {
    /// The image's symbols. Those of nvcc's LTO IR cannot be read, so PTX or a cubin of the same module
    /// stands in for it. `None` if there is no such image.
    pub fn symbols(&self) -> Result<Option<&'a [Symbol<'a>]>> {
        let is_readable = |image: &&DeviceImage| image.format != ImageFormat::LtoIr;
        let of_same_module =
            self.source.offload.images.iter().filter(|other| other.producer == self.image.producer);
        [self.image].into_iter().chain(of_same_module).find(is_readable).map(DeviceImage::symbols).transpose()
    }

    /// The symbols that can be known. Use this only where it is safe to miss those of LTO IR.
    pub fn known_symbols(&self) -> Result<&'a [Symbol<'a>]> {
        Ok(self.symbols()?.unwrap_or_default())
    }
}

/// The inputs of one device link.
pub struct Group<'a> {
    pub target: Target,
    /// The runtimes that the result is registered with.
    pub kinds: Vec<OffloadKind>,
    /// The group is for a second CUDA fat binary, which holds only nvcc's code.
    pub is_separate: bool,
    /// Never empty.
    pub members: Vec<Member<'a>>,
    /// For the member with each index, the definitions to make strong or weak so that the device linker
    /// chooses the same one as the host.
    pub rebinding: BTreeMap<usize, BTreeMap<&'a [u8], State>>,
    /// The archive members that override a weak definition if the host takes them, and leave no trace in the output.
    pub silent_overriders: Vec<ObjectId>,
    /// The errors from archive members that might have defined what the group lacks, but cannot be read.
    pub unread: Vec<String>,
}

impl<'a> Group<'a> {
    pub fn new(target: &Target, members: Vec<Member<'a>>) -> Group<'a> {
        let kinds: BTreeSet<OffloadKind> = members.iter().map(|member| member.image.kind).collect();
        Group {
            target: target.clone(),
            kinds: kinds.into_iter().filter(|&kind| kind != OffloadKind::None).collect(),
            is_separate: false,
            members,
            rebinding: BTreeMap::new(),
            silent_overriders: Vec::new(),
            unread: Vec::new(),
        }
    }

    pub fn images(&self) -> impl Iterator<Item = &'a DeviceImage> {
        self.members.iter().map(|member| member.image)
    }

    /// The object to name in an error about the whole group.
    pub fn first_origin(&self) -> &'a Origin {
        self.members[0].source.origin()
    }
}

pub struct Selection<'a> {
    pub inputs: &'a Inputs,
    /// Everything that the host linker takes.
    pub host_objects: Vec<ObjectId>,
    /// The host objects with device code or entries, in the order in which the linker takes them.
    pub taken: Vec<Source<'a>>,
    /// Sorted as LLVM orders images in a fat binary: by descending name.
    pub groups: Vec<Group<'a>>,
    /// Objects whose device code another tool has linked, each with the object that holds the result.
    pub linked_elsewhere: Vec<(Source<'a>, ObjectId)>,
    /// The device runtime, if only nvlink can tell whether the link needs it.
    pub optional_runtime: Option<Source<'a>>,
    /// The hooks of the modules that some shared library among the inputs has too.
    pub hooks_of_shared: FxHashSet<&'a [u8]>,
    /// Symbols to make undefined, so that the host linker takes members whose device code needs registering.
    pub host_roots: Vec<&'a [u8]>,
    pub stand_ins: Vec<StandIn<'a>>,
    /// Kernels that the program will lack.
    pub warnings: Vec<String>,
    /// The objects that the warnings name.
    pub warned_of: BTreeSet<ObjectId>,
}

impl Selection<'_> {
    pub fn has_sycl(&self) -> bool {
        let is_sycl = |group: &Group| {
            group.kinds.contains(&OffloadKind::Sycl) || group.target.family() == Some(Family::Spirv)
        };
        self.groups.iter().any(is_sycl)
    }

    /// Roughly the bytes of scratch files: each image is there once as extracted, and once linked.
    pub fn scratch_size(&self) -> u64 {
        2 * self.taken.iter().map(|source| source.object.part.data.len() as u64).sum::<u64>()
            + self.stand_ins.iter().map(|stand_in| stand_in.contents.len()).sum::<u64>()
    }

    /// The inputs that are missing or damaged, and so may be the cause of a failure.
    pub fn unread(&self) -> Vec<String> {
        let mut unread = self.inputs.unread();
        let of_members: BTreeSet<&String> = self.groups.iter().flat_map(|group| &group.unread).collect();
        unread.extend(of_members.into_iter().cloned());
        unread
    }
}
