//! Which images of a container a GPU needs.

use rustc_hash::FxHashSet;

use super::Request;
use crate::format::{Format, symbols};
use crate::input::image::{DeviceImage, ImageFormat};
use crate::inspect::gpu::{Choice, Gpu, Readiness};
use crate::target::Sm;

/// CPU code, and images of unknown kinds, are never dropped.
pub fn is_for_gpu(image: &DeviceImage) -> bool {
    Readiness::of(image).is_some() && image.target.vendor().is_some()
}

/// What `gpu` needs with any setting of the features that its name leaves open.
pub fn needed_by<'a>(gpu: &Gpu, choice: &Choice<'a>, keep_ptx: bool) -> Vec<&'a DeviceImage> {
    let settings = gpu.settings(choice.images.iter().copied());
    settings.iter().flat_map(|setting| closest_fits(setting, choice, keep_ptx)).collect()
}

/// With `--keep-ptx`, the PTX that GPUs later than a kept one need besides the `kept` images. The kept GPU's own
/// PTX may not do: it can be bound to that GPU or its family, or there may be none.
pub fn ptx_for_later_gpus<'a>(
    request: &Request,
    choice: &Choice<'a>,
    kept: &[&'a DeviceImage],
) -> Vec<&'a DeviceImage> {
    let number = |gpu: &Gpu| Sm::parse(&gpu.0.arch).map(|sm| sm.number);
    let mut added: Vec<&DeviceImage> = Vec::new();
    let Some(earliest) = request.gpus.iter().filter_map(number).min().filter(|_| request.keep_ptx) else {
        return added;
    };
    let ptx =
        Choice { images: choice.images.iter().copied().filter(|image| image.is(Format::Ptx)).collect() };
    let of_the_future = "sm_990".parse().ok();
    for gpu in Gpu::known().chain(of_the_future).filter(|gpu| number(gpu) > Some(earliest)) {
        let runs = |image: &&DeviceImage| image.format != ImageFormat::LtoIr && gpu.fit(image).is_some();
        if !kept.iter().chain(&added).any(runs) {
            added.extend(closest_fits(&gpu, &ptx, true));
        }
    }
    added
}

/// The closest fit in each format, with portable code only if no machine code
/// fits.
fn closest_fits<'a>(gpu: &Gpu, choice: &Choice<'a>, keep_ptx: bool) -> Vec<&'a DeviceImage> {
    let has_machine_code = choice.readiness_for(gpu) == Some(Readiness::Native);
    let fits = choice.images.iter().filter_map(|&image| {
        let (readiness, distance) = gpu.fit(image)?;
        // Cubins cannot replace LTO IR or tile kernels.
        let has_stand_in = !matches!(image.format, ImageFormat::LtoIr | ImageFormat::TileIr);
        let is_spare = readiness == Readiness::Jit && has_machine_code && has_stand_in && !keep_ptx;
        (!is_spare).then_some((distance, image))
    });
    let fits: Vec<(u32, &DeviceImage)> = fits.collect();
    let has_closer_fit = |&(distance, image): &(u32, &DeviceImage)| {
        // A link assembles packaged PTX only if the object has nothing closer.
        let is_rival = |other: &DeviceImage| {
            other.format == image.format || (image.is(Format::Ptx) && image.packaged().is_some())
        };
        let closer = fits.iter().filter(|(near, other)| *near < distance && is_rival(other));
        let closer: Vec<&DeviceImage> = closer.map(|&(_, other)| other).collect();
        !closer.is_empty() && (image.packaged().is_none() || is_covered_by(image, &closer))
    };
    fits.iter().filter(|fit| !has_closer_fit(fit)).map(|&(_, image)| image).collect()
}

/// Whether `others` define every symbol that `image` defines. `ld -r` concatenates the packages of several
/// source files, so an image that fits less closely may hold different code.
fn is_covered_by(image: &DeviceImage, others: &[&DeviceImage]) -> bool {
    let definitions = |image: &DeviceImage| -> Option<FxHashSet<Vec<u8>>> {
        let data = image.read(&mut None).ok()?;
        let defined = symbols::read(&data).ok()?.into_iter().filter(symbols::Symbol::is_definition);
        // A HIP file is compiled once for each GPU, and each compilation may get a different ID symbol.
        let named = defined.filter(|symbol| !symbol.name.starts_with(b"__hip_cuid_"));
        Some(named.map(|symbol| symbol.name.to_vec()).collect())
    };
    let covered: FxHashSet<Vec<u8>> =
        others.iter().filter_map(|other| definitions(other)).flatten().collect();
    definitions(image).is_some_and(|defined| defined.is_subset(&covered))
}
