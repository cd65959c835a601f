//! What a link takes when it stands in for the device link of nvcc.

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::modules::{hides_symbols, is_device_runtime, is_from_nvcc};
use crate::format::hooks::Hook;
use crate::format::symbols::State;
use crate::input::image::DeviceImage;
use crate::link::args::options::{NvccLink, Severity};
use crate::link::objects::{Element, Inputs, Offload};
use crate::link::selection::{Member, Source};
use crate::origin::name_some;
use crate::target::{Consumer, OffloadKind, Target};

/// Makes the inputs those that nvlink would see. It links only CUDA code, and it takes every archive member that
/// has some, since it does not know what the host link will need. Only the device runtime is taken on demand.
pub fn take_all_cuda_code(inputs: &mut Inputs, link: &NvccLink) {
    for offload in inputs.objects.iter_mut().flat_map(|object| &mut object.offload) {
        offload.images.retain(|image| image.kind == OffloadKind::Cuda);
        offload.hooks.retain(|hook| Hook::of(hook) == Some(Hook::Cuda));
        offload.tables.retain(|_| !offload.images.is_empty());
    }

    let hooks_of = |id: usize| inputs.objects[id].offload.iter().flat_map(|offload| &offload.hooks);
    let named = inputs.sequence.iter().filter_map(|element| match element {
        Element::Object(id) => Some(*id),
        _ => None,
    });
    let mut seen: FxHashSet<&Vec<u8>> = named.flat_map(hooks_of).collect();
    let mut sequence: Vec<Element> = Vec::new();
    for element in &inputs.sequence {
        let Element::Lazy(members) = element else {
            sequence.push(element.clone());
            continue;
        };
        for id in members.clone().filter(|&id| inputs.objects[id].may_offload()) {
            // Without machine code there is no telling whether the driver's link will need the runtime.
            let is_wanted = link.gpus.is_empty() || !is_device_runtime(&inputs.objects[id]);
            // The host linker takes only the first copy of a module.
            if is_wanted && hooks_of(id).all(|hook| seen.insert(hook)) {
                sequence.push(Element::Object(id));
            }
        }
        sequence.push(element.clone());
    }
    inputs.sequence = sequence;
}

fn has_code_for(offload: &Offload, gpu: &Target) -> bool {
    offload.images.iter().any(|image| image.fit(gpu, Consumer::Link).is_some())
}

/// Those of nvcc's GPUs that some object has code for, and a warning for the others. The driver can still link
/// the modules for such a GPU when the program starts.
pub fn gpus_with_code(taken: &[Source], link: &NvccLink) -> Result<(Vec<Target>, Option<String>)> {
    let with_code = || taken.iter().filter(|source| !source.offload.images.is_empty());
    for gpu in link.gpus.iter().filter(|_| link.missing_gpus == Severity::Error) {
        // nvlink says nothing of archive members.
        let is_lacking =
            |source: &&Source| source.origin().members.is_empty() && !has_code_for(source.offload, gpu);
        if let Some(names) = Source::names(with_code().filter(is_lacking)) {
            bail!("no code for {gpu} in {names} (an error because of -Werror)");
        }
    }
    let (gpus, others): (Vec<Target>, Vec<Target>) = link
        .gpus
        .iter()
        .cloned()
        .partition(|gpu| with_code().any(|source| has_code_for(source.offload, gpu)));
    let of_clang = with_code().filter(|source| !source.offload.images.iter().any(is_from_nvcc));
    if let Some(names) = Source::names(of_clang).filter(|_| gpus.is_empty()) {
        bail!(
            "no code for any GPU of the link in {names}; name the GPUs that they were compiled for, with -arch"
        );
    }
    let warning = Source::names(with_code())
        .filter(|_| !others.is_empty())
        .map(|names| format!("no code for {} in {names}", name_some(others)));
    Ok((gpus, warning))
}

/// Removes the device runtime from `unused` if the needs of the `taken` objects cannot be read. nvlink then
/// finds the runtime itself, and drops it unless it is used.
pub fn leave_runtime_to_nvlink<'a>(taken: &[Source<'a>], unused: &mut Vec<Source<'a>>) -> Option<Source<'a>> {
    let is_hidden = |&source: &Source<'a>| {
        source.offload.images.iter().any(|image| hides_symbols(&Member { source, image }))
    };
    let index = unused.iter().position(|source| is_device_runtime(source.object))?;
    taken.iter().any(is_hidden).then(|| unused.remove(index))
}

/// Whether nvlink kept the device `runtime` in an image for `gpu` that defines `names`.
pub fn has_runtime<'a>(
    runtime: &Source,
    gpu: &Target,
    mut names: impl Iterator<Item = &'a [u8]>,
) -> Result<bool> {
    let fits = |image: &&DeviceImage| image.fit(gpu, Consumer::Link).is_some();
    let Some(image) = runtime.offload.images.iter().find(fits) else { return Ok(false) };
    let symbols = Member { source: *runtime, image }.known_symbols()?.iter();
    let strong = symbols.filter(|symbol| symbol.state == State::Defined);
    let own: FxHashSet<&[u8]> = strong.map(|symbol| symbol.name).collect();
    Ok(names.any(|name| own.contains(name)))
}
