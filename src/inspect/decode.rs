//! Looks inside images, several at a time, holding only those that are being worked on.

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

use super::host_entries;
use crate::bytes::Bytes;
use crate::format::kernel::Kernel;
use crate::format::stored::Method;
use crate::format::{Format, amdgpu, cubin, ptx, symbols};
use crate::input::image::{DeviceImage, ImageFormat};
use crate::sys::parallel::{self, JobLimit};
use crate::sys::progress::Progress;

/// Calls `work` on each decompressed image, and returns the results in the order of `images`.
pub fn each<T: Send + Sync>(
    images: &[&DeviceImage],
    jobs: JobLimit,
    work: impl Fn(&DeviceImage, Bytes) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let streams: Vec<&[&DeviceImage]> = images.chunk_by(|a, b| a.shares_stream_with(b)).collect();
    let stored = |images: &[&DeviceImage]| images.iter().map(|image| image.stored_size).sum::<u64>();
    let progress = Progress::new("Decoding", stored(images));
    let run = |stream: &&[&DeviceImage]| -> Result<Vec<T>> {
        let mut bundle: Option<Bytes> = None;
        let one = |image: &&DeviceImage| {
            let result = image.read(&mut bundle).and_then(|data| work(image, data));
            progress.advance(image.stored_size);
            result.with_context(|| image.to_string())
        };
        stream.iter().map(one).collect()
    };
    let size = |stream: &&[&DeviceImage]| stored(stream) as usize;
    Ok(parallel::try_map(&streams, jobs, size, run)?.into_iter().flatten().collect())
}

/// Whether fatlink can read the names in the image.
pub fn has_symbols(image: &DeviceImage) -> bool {
    let is_readable = |format: Format| format.is_elf() || matches!(format, Format::Ptx | Format::Bitcode);
    image.method != Method::Opaque
        && matches!(image.format, ImageFormat::Known(format) if is_readable(format))
}

/// The global symbols of an image, in the format that its container declares.
pub fn global_symbols<'a>(image: &DeviceImage, data: &'a [u8]) -> Result<Vec<symbols::Symbol<'a>>> {
    if image.is(Format::Ptx) { Ok(ptx::symbols(data)) } else { symbols::read(data) }
}

/// The kernels of an image, by name.
pub fn kernels(image: &DeviceImage, data: &[u8]) -> Result<Vec<Kernel>> {
    let mut kernels = match image.format {
        _ if image.method == Method::Opaque => Vec::new(),
        ImageFormat::Known(Format::Cubin) => cubin::kernels(data)?,
        ImageFormat::Known(Format::AmdCodeObject) => amdgpu::kernels(data)?,
        ImageFormat::Known(Format::Ptx) => ptx::kernels(data),
        ImageFormat::Known(Format::Bitcode | Format::Elf) => named_by_host(image, data)?,
        _ => Vec::new(),
    };
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(kernels)
}

/// The symbol tables of bitcode and CPU code do not mark kernels, but the host's entries do.
fn named_by_host(image: &DeviceImage, data: &[u8]) -> Result<Vec<Kernel>> {
    let entries = host_entries::read(&image.holder.part.data)?;
    let launched: FxHashSet<&[u8]> =
        entries.iter().filter(|entry| entry.size == 0).map(|entry| entry.name).collect();
    if launched.is_empty() {
        return Ok(Vec::new());
    }
    let defined = symbols::read(data)?.into_iter().filter(symbols::Symbol::is_definition);
    let kernels = defined.filter(|symbol| launched.contains(symbol.name));
    Ok(kernels.map(|symbol| Kernel { name: symbol.name.to_vec(), ..Kernel::default() }).collect())
}
