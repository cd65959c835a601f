//! The objects of a link, and the order in which the linker meets them.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use object::elf::Machine;

use super::part::Part;
use super::scan::Offload;
use crate::args::linker::LinkLine;

/// An index into [`Inputs::objects`]. Indices follow the order of first mention.
pub type ObjectId = usize;

/// An object, an archive member or a shared library.
pub struct Object {
    pub part: Part,
    /// Damage matters only once something needs the object.
    pub(super) offload: Result<Offload>,
}

impl Object {
    pub fn offload(&self) -> Result<&Offload> {
        self.offload.as_ref().map_err(|error| anyhow!("{}: {error:#}", self.part.origin))
    }

    /// Whether it holds device code or entries, or is too damaged to tell.
    pub fn may_offload(&self) -> bool {
        self.offload.as_ref().map_or(true, |offload| !offload.is_empty())
    }
}

/// What the linker meets next.
#[derive(Clone, Debug)]
pub enum Element {
    /// Linked whether needed or not.
    Object(ObjectId),
    /// Linked only if needed: an archive's members, or the objects after `--start-lib`.
    Lazy(Range<ObjectId>),
    Shared {
        id: ObjectId,
        as_needed: bool,
    },
    StartGroup,
    EndGroup,
    Undefined(Vec<u8>),
}

/// An archive or shared library.
#[derive(Clone, Debug)]
pub struct Library {
    pub path: PathBuf,
    pub was_searched: bool,
}

#[derive(Default)]
pub struct Inputs {
    pub objects: Vec<Object>,
    pub sequence: Vec<Element>,
    pub libraries: Vec<Library>,
    /// The places on the line of bare packages, which are for us alone.
    pub package_args: Vec<usize>,
    /// What we could not find. The linker has the last word on those.
    pub missing: Vec<String>,
    /// Whether a script lays sections out, and so may name files where we do not look.
    pub has_layout_script: bool,
    /// The value of a script's `OUTPUT`.
    pub script_output: Option<PathBuf>,
    /// The processor of the first ELF object.
    pub machine: Option<Machine>,
}

impl Inputs {
    /// False when there is surely no device code, or when another wrapper has linked it and called
    /// us as its linker.
    pub fn may_need_wrapper(&self, line: &LinkLine) -> bool {
        let may_have_unseen_inputs = !self.missing.is_empty() || self.has_layout_script || line.remaps_inputs;
        let has_work = self.objects.iter().any(Object::may_offload)
            || (line.folds_all_functions && self.has_cuda_stubs());
        let is_registration = |element: &Element| match element {
            Element::Object(id) => self.objects[*id].offload().is_ok_and(|offload| offload.is_registration),
            _ => false,
        };
        (has_work || may_have_unseen_inputs) && !self.sequence.iter().any(is_registration)
    }

    /// What is missing or damaged, and so may be the cause of a failure.
    pub fn unread(&self) -> Vec<String> {
        let damaged = self.objects.iter().filter_map(|object| object.offload().err());
        self.missing.iter().cloned().chain(damaged.map(|error| error.to_string())).collect()
    }

    /// Whether some object has CUDA kernels that are linked already, or register themselves.
    pub fn has_cuda_stubs(&self) -> bool {
        self.objects.iter().any(|object| object.offload.as_ref().is_ok_and(|offload| offload.has_cuda_stubs))
    }
}
