//! Writes containers again without some of their images, and with the others stored more tightly.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Compression, Request, Summary, ZstdReader};
use crate::bytes::Rope;
use crate::format::bundle::{self, Bundle};
use crate::format::fatbin::{self, Codec};
use crate::format::stored::Method;
use crate::format::{Format, package};
use crate::input::image::DeviceImage;
use crate::input::walk::{Contents, Holder};
use crate::sys::parallel;
use crate::target::Target;

/// The level of NVIDIA's `--compress-mode=size`.
const ZSTD_LEVEL: i32 = 19;
const LZ4_LEVEL: i32 = 9;

/// The containers that changed. A container that is nothing but one image is empty if that was dropped.
pub struct Rewritten(FxHashMap<*const Holder, Rope>);

impl Rewritten {
    pub fn get(&self, holder: &Arc<Holder>) -> Option<&Rope> {
        self.0.get(&Arc::as_ptr(holder))
    }

    /// The container's bytes, changed or not.
    pub fn contents(&self, holder: &Arc<Holder>) -> Rope {
        self.get(holder).cloned().unwrap_or_else(|| holder.bytes.clone().into())
    }
}

/// The alignment to keep for a container that lay at `place`.
pub fn alignment(holder: &Holder, place: u64) -> u64 {
    let wanted = match holder.contents {
        Contents::Bundle(_) => bundle::ALIGNMENT,
        Contents::Packages { .. } => package::ALIGNMENT,
        _ => fatbin::ALIGNMENT,
    };
    1 << (place | wanted).trailing_zeros()
}

/// `images` has all the images of each container that may change, and `dropped` the numbers of those that go.
/// No fat binary or bundle grows.
pub fn rewrite(
    images: &[&DeviceImage],
    dropped: &FxHashSet<usize>,
    request: &Request,
    summary: &mut Summary,
) -> Result<Rewritten> {
    let is_dropped = |image: &DeviceImage| dropped.contains(&image.number);
    let entries = recompress_entries(images, &is_dropped, request, summary)?;
    let containers: Vec<&[&DeviceImage]> =
        images.chunk_by(|a, b| Arc::ptr_eq(&a.holder, &b.holder)).collect();
    let rewrite_one = |images: &&[&DeviceImage]| {
        let holder = &images[0].holder;
        let kept = images.iter().filter(|image| !is_dropped(image));
        let mut contents = Rope::default();
        match &holder.contents {
            Contents::Bundle(bundle) => {
                return rewrite_bundle(bundle, images, &is_dropped, request)
                    .with_context(|| images[0].origin().to_string());
            }
            _ if !images.iter().any(|image| is_dropped(image) || entries.contains_key(&image.number)) => {
                return Ok(None);
            }
            Contents::Fatbin(container) => {
                let entry = |image: &&DeviceImage| {
                    let old = || container.entries[image.slot].bytes.clone().into();
                    entries.get(&image.number).cloned().unwrap_or_else(old)
                };
                contents = fatbin::container(kept.map(entry).collect());
            }
            Contents::Packages { images, .. } => {
                kept.for_each(|image| contents.append(images[image.slot].write().0))
            }
            Contents::BundleSection(_) | Contents::Bare(_) => {}
        }
        Ok(Some(contents))
    };
    let size = |images: &&[&DeviceImage]| images[0].holder.bytes.len();
    let results = parallel::try_map(&containers, request.jobs, size, rewrite_one)?;

    let mut rewritten = Rewritten(FxHashMap::default());
    for (images, contents) in containers.iter().zip(results) {
        let Some(contents) = contents else { continue };
        summary.dropped += images.iter().filter(|image| is_dropped(image)).count();
        if starts_using_zstd(images, &is_dropped, request) {
            summary.zstd_readers.insert(ZstdReader::HipRuntime);
        }
        rewritten.0.insert(Arc::as_ptr(&images[0].holder), contents);
    }
    Ok(rewritten)
}

/// The fat binary entries that can be stored in fewer bytes, by the numbers of their images.
fn recompress_entries(
    images: &[&DeviceImage],
    is_dropped: &(impl Fn(&DeviceImage) -> bool + Sync),
    request: &Request,
    summary: &mut Summary,
) -> Result<FxHashMap<usize, Rope>> {
    let Some(compression) = request.compression else { return Ok(FxHashMap::default()) };
    let in_fatbins = || images.iter().copied().filter(|image| image.fatbin_entry().is_some());
    let kept: Vec<&DeviceImage> = in_fatbins().filter(|image| !is_dropped(image)).collect();
    // NVIDIA's libraries for CUDA 12 use zstd only for the GPUs that need a new driver anyway, so zstd elsewhere
    // in the file does not show that a given GPU's driver reads it.
    let file_has_zstd = in_fatbins().any(|image| image.method == Method::Zstd);
    let with_zstd: FxHashSet<&Target> =
        kept.iter().filter(|image| image.method == Method::Zstd).map(|image| &image.target).collect();
    let takes_zstd = |image: &DeviceImage| {
        compression == Compression::Zstd
            || with_zstd.contains(&image.target)
            || (file_has_zstd && image.fatbin_entry().is_some_and(fatbin::FatbinEntry::is_newer_than_zstd))
    };

    request.progress.add_to_total(kept.iter().map(|image| image.size).sum());
    let recompress = |image: &&DeviceImage| {
        let codec = if takes_zstd(image) {
            Codec::Zstd { level: ZSTD_LEVEL }
        } else {
            Codec::Lz4 { level: LZ4_LEVEL }
        };
        let entry = image.fatbin_entry().map_or(Ok(None), |entry| fatbin::recompressed(entry, codec));
        request.progress.advance(image.size);
        entry.with_context(|| image.to_string())
    };
    let results = parallel::try_map(&kept, request.jobs, |image| image.size as usize, recompress)?;

    let mut entries: FxHashMap<usize, Rope> = FxHashMap::default();
    for (image, entry) in kept.iter().zip(results) {
        let Some(entry) = entry else { continue };
        if compression == Compression::Zstd {
            summary.zstd_readers.insert(ZstdReader::CudaDriver);
            summary
                .zstd_readers
                .extend((image.is_relocatable && !image.is_leftover()).then_some(ZstdReader::Nvlink));
        }
        entries.insert(image.number, entry);
    }
    Ok(entries)
}

/// Whether these are the images of a bundle that changes to zstd. Only finished code objects do, and only on
/// request, since older runtimes read no compressed bundle.
fn starts_using_zstd(
    images: &[&DeviceImage],
    is_dropped: &impl Fn(&DeviceImage) -> bool,
    request: &Request,
) -> bool {
    let mut kept = images.iter().filter(|image| !is_dropped(image)).peekable();
    request.compression == Some(Compression::Zstd)
        && matches!(&images[0].holder.contents, Contents::Bundle(bundle) if bundle.contents.method != Method::Zstd)
        && kept.peek().is_some()
        && kept.all(|image| image.is(Format::AmdCodeObject))
}

fn rewrite_bundle(
    bundle: &Bundle,
    images: &[&DeviceImage],
    is_dropped: &impl Fn(&DeviceImage) -> bool,
    request: &Request,
) -> Result<Option<Rope>> {
    let dropped: Vec<usize> =
        images.iter().filter(|image| is_dropped(image)).map(|image| image.slot).collect();
    let is_converted = starts_using_zstd(images, is_dropped, request);
    let is_tightened = request.compression.is_some() && bundle.contents.method != Method::Plain;
    if dropped.is_empty() && !is_converted && !is_tightened {
        return Ok(None);
    }
    let plain = bundle.retain(|slot| !dropped.contains(&slot))?;
    let is_smaller = |stored: &Rope| stored.len() < bundle.bytes.len() as u64;
    if !is_converted && !is_tightened {
        let quickly = bundle.stored_alike(&plain, bundle::DEFAULT_LEVEL)?;
        // A page of padding can take the place of a small image.
        if quickly.len() <= bundle.bytes.len() as u64 {
            return Ok(Some(quickly));
        }
    }
    request.progress.add_to_total(plain.len());
    let tightly = if is_converted {
        bundle::compress(&plain, ZSTD_LEVEL)
    } else {
        bundle.stored_alike(&plain, ZSTD_LEVEL)
    };
    request.progress.advance(plain.len());
    Ok(Some(tightly?).filter(is_smaller))
}
