//! Chooses the device code to link: that of the objects the host linker takes, plus the archive
//! members that undefined device symbols need, and no other.

pub mod check;
mod device;
mod explain;
mod host;

use std::collections::BTreeMap;

use anyhow::Result;

use crate::args::linker::LinkLine;
use crate::input::load::{Inputs, ObjectId};
use crate::input::scan::Offload;
use crate::input::walk::{Image, Part};
use crate::target::{OffloadKind, Target};
use crate::toolchain::linker::Flavor;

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
    /// What the host linker takes, in the order in which it does.
    pub taken: Vec<Source<'a>>,
    /// Sorted as LLVM orders images in a fat binary: by descending name.
    pub groups: Vec<Group<'a>>,
    /// Kernels that the program will lack.
    pub warnings: Vec<String>,
}

pub fn select<'a>(
    inputs: &'a Inputs,
    line: &'a LinkLine,
    flavor: Flavor,
    corrections: &Corrections,
) -> Result<Selection<'a>> {
    let host = host::predict(inputs, line, flavor, corrections)?;
    let mut taken: Vec<Source> = Vec::new();
    for &(id, reason) in &host.taken {
        let object = &inputs.objects[id];
        let offload = object.offload()?;
        if !offload.is_empty() {
            taken.push(Source { id, part: &object.part, offload, reason });
        }
    }
    let groups = device::groups(inputs, &taken, &host)?;
    let warnings = explain::gaps(inputs, &taken, &groups);
    Ok(Selection { inputs, taken, groups, warnings })
}
