//! The crate's public API: reading and writing containers.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::bytes::{Bytes, Rope};
use crate::format::fatbin::{self, Compression};
use crate::format::{bundle, package};
use crate::input::part::Part;
use crate::inspect::inventory::Inventory;
use crate::target::{Family, OffloadKind, Target};

/// Device code for one kind of GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The runtime that loads it.
    pub kind: OffloadKind,
    /// Such as `nvptx64-nvidia-cuda` or `amdgcn-amd-amdhsa`.
    pub triple: String,
    /// Such as `sm_90a` or `gfx90a:xnack+`; empty if the code is not for a specific GPU.
    pub arch: String,
    /// A cubin, PTX, bitcode, an AMD code object or the like. The data is decompressed, except that an image
    /// that NVIDIA has scrambled is returned as stored.
    pub data: Vec<u8>,
}

/// A format that holds several images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Container {
    /// LLVM's offload package, version 1, as `fatlink-pack` writes it. It can hold any image.
    Package,
    /// NVIDIA's fat binary, which the CUDA driver loads. It holds linked cubins and PTX for CUDA.
    Fatbin,
    /// Clang's offload bundle, which the HIP runtime loads. It holds AMD images for HIP.
    Bundle,
}

/// The images in an object, archive, program, library, wheel, bitcode file or container, in the order of
/// `fatlink ls`. Each is decompressed only when the iterator reaches it.
///
/// # Errors
///
/// Fails if the file cannot be read, has an unknown format, or is damaged. The message names the file, the
/// member and the field; print it with `{:#}` to see all three.
pub fn read(path: impl AsRef<Path>) -> Result<impl Iterator<Item = Result<Image>>> {
    images_in(Part::open(path.as_ref())?)
}

/// Like [`read`], for bytes in memory. `path` names the data in messages, and a thin archive's members are
/// looked up relative to it.
///
/// # Errors
///
/// As for [`read`].
pub fn parse(path: impl AsRef<Path>, data: Vec<u8>) -> Result<impl Iterator<Item = Result<Image>>> {
    images_in(Part::new(path.as_ref(), data.into()))
}

fn images_in(part: Part) -> Result<impl Iterator<Item = Result<Image>> + use<>> {
    let members = Inventory::of(part, false)?.files.into_iter().flat_map(|file| file.members);
    let mut images = members.flat_map(|member| member.images).peekable();
    let mut bundle: Option<Bytes> = None;
    Ok(std::iter::from_fn(move || {
        let image = images.next()?;
        let data = image.read(&mut bundle).with_context(|| image.to_string());
        bundle.take_if(|_| images.peek().is_none_or(|next| !next.shares_stream_with(&image)));
        let Target { triple, arch } = image.target;
        Some(data.map(|data| Image { kind: image.kind, triple, arch, data: data.to_vec() }))
    }))
}

/// Builds a container of `images`, in a form that every supported release of its runtime can read.
///
/// # Errors
///
/// Fails if an image's kind, triple, architecture or data does not suit the container.
pub fn write(container: Container, images: &[Image]) -> Result<Vec<u8>> {
    let targets: Vec<Target> =
        images.iter().map(|image| target_of(image, container)).collect::<Result<_>>()?;
    let described =
        targets.iter().zip(images).map(|(target, image)| (target, Bytes::from(image.data.clone())));
    let written = match container {
        Container::Package => {
            let mut packages = Rope::default();
            for ((target, data), image) in described.zip(images) {
                packages.append(package::PackagedImage::new(image.kind, target, data).write().0);
            }
            packages
        }
        Container::Fatbin => {
            let entry = |(target, data): (&Target, Bytes)| {
                let (sm, entry) = fatbin::finished_entry(&data, Compression::FOR_ANY_DRIVER)
                    .with_context(|| format!("the image for {target}"))?;
                ensure!(sm.to_string() == target.arch, "the image for {target} holds code for {sm}");
                Ok(entry)
            };
            fatbin::container(described.map(entry).collect::<Result<_>>()?)
        }
        Container::Bundle => bundle::write(&described.collect::<Vec<_>>()),
    };
    Ok(written.to_vec())
}

fn target_of(image: &Image, container: Container) -> Result<Target> {
    let target = Target { triple: image.triple.clone(), arch: image.arch.clone() };
    target.check_spelling()?;
    let fits = match container {
        Container::Package => !target.triple.is_empty(),
        Container::Fatbin => (image.kind, target.family()) == (OffloadKind::Cuda, Some(Family::Nvidia)),
        Container::Bundle => (image.kind, target.family()) == (OffloadKind::Hip, Some(Family::Amd)),
    };
    ensure!(fits, "a {container:?} cannot hold a {} image for the triple '{}'", image.kind, target.triple);
    Ok(target)
}
