//! Registers a fat binary that clang's and nvcc's code share before any static initializer runs.
//!
//! It can be registered only once the constructor of each of nvcc's modules has run, and those have no
//! priority. So the host linker gets copies of the objects, in which they have one.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::modules::{is_from_nvcc, module_count};
use crate::bytes::Bytes;
use crate::format::constructors;
use crate::link::objects::{Inputs, ObjectId};
use crate::link::selection::{Group, Source};
use crate::target::OffloadKind;

/// Just after the constructor of CUDA's static runtime, which has priority 150.
const SECTION: &str = ".init_array.00151";

/// The new contents of nvcc's objects. Empty unless all can be edited, since one late constructor is enough
/// to delay the registration.
pub fn register_early(
    inputs: &Inputs,
    taken: &[Source],
    groups: &[Group],
) -> Result<BTreeMap<ObjectId, Bytes>> {
    let is_shared = |group: &Group| {
        group.images().any(is_from_nvcc)
            && group.images().any(|image| !is_from_nvcc(image) && image.kind == OffloadKind::Cuda)
    };
    let mut edited: BTreeMap<ObjectId, Bytes> = BTreeMap::new();
    if !groups.iter().any(is_shared) {
        return Ok(edited);
    }
    // The second is the name that clang's old driver gives it.
    let is_registration =
        |name: &[u8]| name.contains_str("__sti____cudaRegisterAll") || name == b"__cuda_module_ctor";
    for source in taken {
        let Some(modules) = module_count(source.offload) else { continue };
        let moved = constructors::move_to(&source.object.part.data, SECTION, modules, is_registration);
        match moved.with_context(|| source.origin().to_string())? {
            Some(data) if inputs.can_replace(source.id) => edited.insert(source.id, data.to_bytes()),
            _ => return Ok(BTreeMap::new()),
        };
    }
    Ok(edited)
}
