//! Makes packages from `--image` specifications, for the packager and the embedder.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::bytes::{Bytes, Rope};
use crate::format::Format;
use crate::format::cubin::Cubin;
use crate::format::package::{ImageKind, PackagedImage};
use crate::link::toolchain::clang::Clang;
use crate::origin::{Printable, printable_path};
use crate::sys::file;
use crate::target::{Family, OffloadKind, Release, Sm};
use crate::tool::image_spec::ImageSpec;

/// The order in which LLVM's hash table happens to yield the keys that clang passes.
const LLVM_KEY_ORDER: [&[u8]; 3] = [b"feature", b"arch", b"triple"];

#[derive(clap::Args)]
pub struct ReleaseOption {
    /// The LLVM release whose tools will read the package; HIP's offload kind is 3 up to LLVM 20, and 4 after
    /// [default: that of the clang that calls us, else 22]
    #[arg(long, value_name = "N")]
    llvm_release: Option<u32>,
}

impl ReleaseOption {
    fn release(&self) -> Release {
        self.llvm_release.map(Release).or_else(|| Clang::caller()?.release).unwrap_or(Release::DEFAULT)
    }
}

/// Packs each file into a package of its own, and concatenates the packages.
pub fn pack(specs: &[ImageSpec], release: &ReleaseOption) -> Result<Rope> {
    let mut packages = Rope::default();
    for spec in specs {
        ensure!(!spec.files.is_empty(), "{}: no file is given; add file=PATH", spec.text);
        ensure!(
            !spec.value("triple").is_empty(),
            "{}: no triple is given; add one such as triple=nvptx64-nvidia-cuda",
            spec.text
        );
        let mut pairs: Vec<(Bytes, Bytes)> =
            spec.pairs.iter().map(|(key, value)| (key.clone().into(), value.clone().into())).collect();
        pairs.sort_by_key(|(key, _)| {
            LLVM_KEY_ORDER.iter().position(|known| **known == **key).unwrap_or(LLVM_KEY_ORDER.len())
        });
        let kind = spec.kind.unwrap_or(OffloadKind::None);
        let offload_kind =
            kind.number(if kind == OffloadKind::Hip { release.release() } else { Release::DEFAULT });
        for path in &spec.files {
            let image = file::read_or_stdin(path)?;
            if Format::of(&image) == Format::Cubin {
                check_cubin(&image, spec).with_context(|| printable_path(path).to_string())?;
            }
            packages.append(
                PackagedImage {
                    image_kind: image_kind(path, &image),
                    offload_kind,
                    pairs: pairs.clone(),
                    image,
                }
                .write()
                .0,
            );
        }
    }
    Ok(packages)
}

fn image_kind(path: &Path, image: &[u8]) -> ImageKind {
    match Format::of(image) {
        Format::Bitcode => ImageKind::BITCODE,
        _ => ImageKind::from_extension(path.extension().unwrap_or_default().as_bytes()),
    }
}

fn check_cubin(image: &[u8], spec: &ImageSpec) -> Result<()> {
    let sm = Cubin::parse(image)?.sm;
    let (triple, arch) = (spec.value("triple"), spec.value("arch"));
    let is_nvidia = Family::of(&String::from_utf8_lossy(triple)) == Some(Family::Nvidia);
    ensure!(is_nvidia, "the file is a cubin for sm_{sm}, but triple={} says otherwise", Printable(triple));
    let agrees = arch.is_empty()
        || Sm::parse(&String::from_utf8_lossy(arch)).is_some_and(|claimed| claimed.number == sm);
    ensure!(agrees, "the file is a cubin for sm_{sm}, but arch={} says otherwise", Printable(arch));
    Ok(())
}
