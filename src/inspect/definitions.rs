//! The names that each image of a container defines.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::decode;
use super::gpu::{Choice, Readiness};
use crate::format::elf::Elf;
use crate::format::{Format, ptx, symbols};
use crate::input::image::{DeviceImage, ImageFormat};
use crate::sys::parallel::JobLimit;

type Names = FxHashSet<Vec<u8>>;

pub struct Definitions<'a> {
    /// The images whose symbols can be read. A section of packages can hold the images of several `-r`
    /// links, so there the first image for a target stands for all that are for it.
    images: Vec<(&'a DeviceImage, Names)>,
    /// The container also has an image that a GPU may load, in a format whose symbols fatlink cannot read.
    pub has_unreadable: bool,
}

impl<'a> Definitions<'a> {
    /// Whether any image defines `name`.
    pub fn defines(&self, name: &[u8]) -> bool {
        self.images.iter().any(|(_, names)| names.contains(name))
    }

    pub fn images_without(&self, name: &[u8]) -> impl Iterator<Item = &'a DeviceImage> {
        self.images.iter().filter(move |(_, names)| !names.contains(name)).map(|(image, _)| *image)
    }

    /// The names that some images define and others do not. They may repeat.
    pub fn uneven_names(&self) -> impl Iterator<Item = &[u8]> {
        let names = self.images.iter().flat_map(|(_, names)| names).map(Vec::as_slice);
        names.filter(|name| self.images_without(name).next().is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && !self.has_unreadable
    }
}

/// The definitions of each of `choices`, in order.
pub fn read<'a>(choices: &[&Choice<'a>], jobs: JobLimit) -> Result<Vec<Definitions<'a>>> {
    let usable = |choice: &Choice<'a>| -> Vec<&'a DeviceImage> {
        choice.images.iter().copied().filter(|image| Readiness::of(image).is_some()).collect()
    };
    let images: Vec<&DeviceImage> = choices.iter().flat_map(|choice| usable(choice)).collect();
    let mut names = decode::each(&images, jobs, |image, data| defined_names(image, &data))?.into_iter();
    let mut containers: Vec<Definitions> = Vec::new();
    for choice in choices {
        let mut container = Definitions { images: Vec::new(), has_unreadable: false };
        for (image, names) in usable(choice).into_iter().zip(&mut names) {
            let twin = (container.images.iter_mut())
                .find(|(other, _)| image.packaged().is_some() && other.target == image.target);
            match (names, twin) {
                (None, _) => container.has_unreadable = true,
                (Some(names), Some((_, known))) => known.extend(names),
                (Some(names), None) => container.images.push((image, names)),
            }
        }
        containers.push(container);
    }
    Ok(containers)
}

/// `None` if fatlink cannot read the symbols of this format.
fn defined_names(image: &DeviceImage, data: &[u8]) -> Result<Option<Names>> {
    let global = || -> Result<Names> {
        let defined = decode::global_symbols(image, data)?.into_iter().filter(symbols::Symbol::is_definition);
        Ok(defined.map(|symbol| symbol.name.to_vec()).collect())
    };
    Ok(Some(match image.format {
        _ if !decode::has_symbols(image) => return Ok(None),
        // CUDA finds local symbols too.
        ImageFormat::Known(Format::Cubin) => {
            let symbols = Elf::parse(data)?.named_symbols()?;
            symbols.iter().filter(|(_, symbol)| symbol.is_defined()).map(|(name, _)| name.to_vec()).collect()
        }
        ImageFormat::Known(Format::Ptx) => {
            global()?.into_iter().chain(ptx::kernels(data).into_iter().map(|kernel| kernel.name)).collect()
        }
        _ => global()?,
    }))
}
