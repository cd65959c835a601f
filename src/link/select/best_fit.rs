//! Chooses which of an object's images go into the link for one GPU.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::format::Format;
use crate::format::symbols::{State, Symbol};
use crate::input::image::DeviceImage;
use crate::link::nvcc;
use crate::link::selection::{Member, Source};
use crate::target::{Consumer, Form, Target};

/// An object usually holds one source file, built for several GPUs, and only the closest fit is linked.
/// But `ld -r` puts the images of several files into one object, and each file must be linked.
pub fn members<'a>(source: &Source<'a>, gpu: &Target) -> Result<Vec<Member<'a>>> {
    let rank = |image: &DeviceImage| {
        let distance = image.fit(gpu, Consumer::Link)?;
        Some((
            image.is(Format::Ptx),
            image.form() == Form::Portable,
            distance,
            image.target.for_link().triple != gpu.triple,
        ))
    };
    let mut ranked: Vec<_> =
        source.offload.images.iter().filter_map(|image| Some((rank(image)?, image))).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    let of_nvcc = nvcc::closest_of_each_module(&mut ranked);
    let closest = ranked.partition_point(|(rank, _)| *rank == ranked[0].0);
    let mut images: Vec<&DeviceImage> = ranked.into_iter().map(|(_, image)| image).collect();
    if closest < images.len() {
        images = one_for_each_file(source, &images, closest)?;
    }
    Ok(images.into_iter().chain(of_nvcc).map(|image| Member { source: *source, image }).collect())
}

/// Packages do not say which source file an image comes from. So besides the first `closest` images, this
/// keeps each looser fit whose symbols show that it is other code.
fn one_for_each_file<'a>(
    source: &Source<'a>,
    ranked: &[&'a DeviceImage],
    closest: usize,
) -> Result<Vec<&'a DeviceImage>> {
    let entries: FxHashSet<&[u8]> = source.object.entry_names()?.into_iter().collect();
    let mut defined: FxHashSet<&[u8]> = FxHashSet::default();
    let mut chosen: Vec<&DeviceImage> = Vec::new();
    for (index, &image) in ranked.iter().enumerate() {
        let definitions = image.symbols()?.iter().filter(|symbol| symbol.is_definition());
        let (repeated, new): (Vec<&Symbol>, Vec<&Symbol>) =
            definitions.partition(|symbol| defined.contains(symbol.name));
        // Builds of one file for two GPUs can differ in helper functions, but not in their entries.
        let is_strong = |symbol: &&Symbol| symbol.state == State::Defined;
        let is_other_code = match new.iter().any(|symbol| entries.contains(symbol.name)) {
            true => !repeated.iter().any(is_strong),
            false => repeated.is_empty() && new.iter().any(is_strong),
        };
        if index < closest || is_other_code {
            chosen.push(image);
            defined.extend(new.iter().map(|symbol| symbol.name));
        }
    }
    Ok(chosen)
}
