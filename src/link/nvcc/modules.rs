//! Which of a module's images a device link uses, and what can be known of them.

use anyhow::Result;

use crate::format::Format;
use crate::format::fatbin::Kind;
use crate::format::symbols::Symbol;
use crate::input::image::{DeviceImage, ImageFormat, Producer};
use crate::link::objects::Offload;
use crate::link::selection::Member;

pub(super) fn module_of(image: &DeviceImage) -> Option<usize> {
    match image.producer {
        Producer::Nvcc { module } => Some(module),
        _ => None,
    }
}

/// Whether nvlink links this kind of fat binary entry.
pub fn is_linkable(image: &DeviceImage) -> bool {
    image.fatbin_entry().is_some_and(|entry| matches!(entry.kind, Kind::CUBIN | Kind::PTX | Kind::LTO_IR))
}

/// Whether this is NVIDIA's own form for LTO, which only nvlink can read.
pub fn is_lto_ir(image: &DeviceImage) -> bool {
    image.format == ImageFormat::LtoIr
}

/// Whether the image works only with its object's host code in the link, which registers it.
pub fn needs_host_code(image: &DeviceImage) -> bool {
    module_of(image).is_some()
}

/// Takes out of `spare` the archive members that may be needed without our being able to tell: those whose
/// symbols cannot be read and, if the same is true of one of `linked`, all of nvcc's. nvcc itself gives
/// nvlink every member.
pub fn take_members_with_unknown_symbols<'a>(
    spare: &mut Vec<Member<'a>>,
    linked: &[Member],
) -> Vec<Member<'a>> {
    let needs_are_hidden = linked.iter().any(hides_symbols);
    let is_undecidable = |member: &mut Member| {
        hides_symbols(member) || (needs_are_hidden && module_of(member.image).is_some())
    };
    spare.extract_if(.., is_undecidable).collect()
}

pub fn hides_symbols(member: &Member) -> bool {
    readable_image(member).is_none()
}

/// How many modules an object has, if it is nvcc's.
pub fn module_count(offload: &Offload) -> Option<usize> {
    offload.images.iter().filter_map(module_of).max().map(|last| last + 1)
}

/// nvcc adds PTX beside machine code for the driver to compile on later GPUs. That PTX does not ask for a
/// device link of its own.
pub fn is_fallback_ptx(image: &DeviceImage, offload: &Offload) -> bool {
    module_of(image).is_some()
        && image.is(Format::Ptx)
        && offload.images.iter().any(|other| !other.is(Format::Ptx))
}

/// Takes nvcc's images out of `ranked`, which has the best first, and returns the best of each module.
pub fn closest_of_each_module<'a, Rank>(ranked: &mut Vec<(Rank, &'a DeviceImage)>) -> Vec<&'a DeviceImage> {
    let of_modules = ranked.extract_if(.., |(_, image)| module_of(image).is_some());
    let mut images: Vec<&DeviceImage> = of_modules.map(|(_, image)| image).collect();
    images.sort_by_key(|image| module_of(image));
    images.dedup_by_key(|image| module_of(image));
    images
}

/// The symbols of LTO IR cannot be read, so PTX or a cubin of the same module stands in for it.
fn readable_image<'a>(member: &Member<'a>) -> Option<&'a DeviceImage> {
    let Member { source, image } = *member;
    let stands_in = |other: &&DeviceImage| other.producer == image.producer && !is_lto_ir(other);
    if is_lto_ir(image) { source.offload.images.iter().find(stands_in) } else { Some(image) }
}

/// The symbols of a member from any producer. Empty if it [`hides_symbols`].
pub fn symbols_of<'a>(member: &Member<'a>) -> Result<&'a [Symbol<'a>]> {
    readable_image(member).map_or(Ok(&[]), DeviceImage::symbols)
}

/// Whether nvlink gets the object itself, from which it also learns which kernels the host names.
/// If an object has several modules, nvlink would read only the first.
pub fn nvlink_takes_host_object(offload: &Offload) -> bool {
    offload.images.iter().all(|image| module_of(image) == Some(0))
}
