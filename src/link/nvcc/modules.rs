//! Which of a module's images a device link uses, and what can be known of them.

use crate::format::Format;
use crate::format::fatbin::Kind;
use crate::input::image::{DeviceImage, ImageFormat, Producer};
use crate::link::objects::{Object, Offload};
use crate::link::selection::Member;

fn module_of(image: &DeviceImage) -> Option<usize> {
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

pub fn is_from_nvcc(image: &DeviceImage) -> bool {
    module_of(image).is_some()
}

/// Whether the object is the member of `libcudadevrt.a`, which kernels need in order to launch kernels.
pub fn is_device_runtime(object: &Object) -> bool {
    object.part.origin.file.ends_with("libcudadevrt.a")
}

/// Removes and returns the `spare` members whose definitions are unknown. If the undefined symbols of a
/// `linked` member are unknown, it returns all of nvcc's members, as nvcc gives nvlink every member.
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

/// Whether the member is LTO IR with nothing beside it that tells its symbols.
pub fn hides_symbols(member: &Member) -> bool {
    is_lto_ir(member.image) && matches!(member.symbols(), Ok(None))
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

/// Whether nvlink gets the object itself, from which it also learns which kernels the host names.
/// If an object has several modules, nvlink would read only the first.
pub fn nvlink_takes_host_object(offload: &Offload) -> bool {
    offload.images.iter().all(|image| module_of(image) == Some(0))
}
