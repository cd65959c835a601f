//! Rewrites files with only the images that the given GPUs need.
//!
//! `object` and `linked` choose the images of one file and lay it out again, and `containers` rewrites each
//! container for them. `wheel` and `folder` apply that to many files.

mod containers;
pub mod folder;
pub mod installed;
mod linked;
mod needs;
mod object;
mod openmp;
mod placement;
mod wheel;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use indicatif::BinaryBytes;

use super::gpu::Gpu;
use super::hidden;
use super::inventory::File;
use crate::bytes::Rope;
use crate::format::{self, Format, elf};
use crate::input::part::Part;
use crate::origin::Origin;
use crate::sys::parallel::JobLimit;
use crate::sys::progress::Progress;

pub struct Request<'a> {
    pub gpus: &'a [Gpu],
    /// Also keep the closest portable code, such as PTX, for a GPU that has machine code, and the PTX of later GPUs.
    pub keep_ptx: bool,
    pub allow_empty: bool,
    pub compression: Option<Compression>,
    pub jobs: JobLimit,
    /// Counts bytes. Each step adds its own work to the total.
    pub progress: &'a Progress,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Compression {
    /// For the same drivers and runtimes as before
    Compatible,
    /// The smallest, which may need a newer driver or runtime
    Zstd,
}

/// What must be able to read images that are now stored with zstd.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ZstdReader {
    CudaDriver,
    Nvlink,
    HipRuntime,
}

/// What became of one file that has device code.
pub struct Summary {
    pub origin: Origin,
    pub size: u64,
    pub new_size: u64,
    pub images: usize,
    pub dropped: usize,
    pub zstd_readers: BTreeSet<ZstdReader>,
    pub warnings: Vec<String>,
    /// A file in a wheel or a folder could not be pruned. The warning says why.
    pub is_refused: bool,
}

impl Summary {
    fn unchanged(origin: &Origin, size: u64) -> Summary {
        Summary {
            origin: origin.clone(),
            size,
            new_size: size,
            images: 0,
            dropped: 0,
            zstd_readers: BTreeSet::new(),
            warnings: Vec::new(),
            is_refused: false,
        }
    }

    fn refused(origin: &Origin, size: u64, error: &anyhow::Error) -> Summary {
        let warnings = vec![format!("{error:#}; left as it is")];
        Summary { warnings, is_refused: true, ..Summary::unchanged(origin, size) }
    }
}

#[derive(Default)]
pub struct Pruned {
    /// `None` if the file stays the same.
    pub contents: Option<Rope>,
    /// For the file itself, or for those in a wheel.
    pub summaries: Vec<Summary>,
}

impl Pruned {
    /// Whether the result is a pruned file, by this run or possibly by an earlier one.
    pub fn is_pruned(&self) -> bool {
        self.contents.is_some() || self.summaries.iter().any(|summary| summary.images > 0)
    }
}

/// Prunes a file or a wheel that the user named.
pub fn prune(part: &Part, request: &Request) -> Result<Pruned> {
    if format::wheel::starts(&part.data) {
        return wheel::prune(part, request);
    }
    prune_file(&File::of_known_kind(part.clone(), false)?, request)
}

pub fn prune_file(file: &File, request: &Request) -> Result<Pruned> {
    let data = &file.part.data;
    let mut summary = Summary::unchanged(&file.part.origin, file.size());
    summary.images = file.members.iter().map(|member| member.images.len()).sum();
    let images = file.members.iter().flat_map(|member| &member.images);
    // A mistyped name may still fit some code, and then the code for the GPU that was meant would go.
    for gpu in request.gpus.iter().filter(|_| file.is_named && summary.images > 0) {
        gpu.ensure_exists(images.clone()).with_context(|| file.part.origin.to_string())?;
    }
    // A CUDA library is not at fault for having nothing for an AMD GPU.
    let has_vendor = |gpu: &&Gpu| images.clone().any(|image| image.target.vendor() == gpu.0.vendor());
    let gpus: Vec<Gpu> = request.gpus.iter().filter(has_vendor).cloned().collect();
    let request = &Request { gpus: if gpus.is_empty() { request.gpus } else { &gpus }, ..*request };
    if (file.is_named || summary.images > 0)
        && let size @ 1.. = hidden::size_if_only_code(file)
    {
        summary.warnings.push(format!(
            "{}: its {} of device code lie among other data, where prune changes nothing; `fatlink ls --hidden` lists them",
            file.part.origin, BinaryBytes(size)
        ));
    }
    let contents = match &file.members[..] {
        [member] if Format::of(data) == Format::Elf && elf::is_linked(data) => {
            linked::prune(member, request, &mut summary)?
        }
        _ => object::prune(file, request, &mut summary)?,
    };
    summary.new_size = contents.as_ref().map_or(summary.size, Rope::len);
    Ok(Pruned { contents, summaries: vec![summary] })
}

/// Whether a file in a wheel or a folder is of a kind that can be made smaller. A bare image cannot, and a thin
/// archive has no code of its own.
fn may_hold_containers(data: &[u8]) -> bool {
    match Format::of(data) {
        Format::Archive => !data.starts_with(format::archive::THIN_MAGIC),
        Format::Elf | Format::Fatbin | Format::Package => true,
        _ => format::bundle::starts(data),
    }
}

/// Prunes a file that was found in a wheel or a folder. One that cannot be pruned is reported and stays the same.
fn prune_found(part: &Part, request: &Request) -> Pruned {
    if !may_hold_containers(&part.data) {
        return Pruned::default();
    }
    let pruned = File::of_known_kind(part.clone(), false)
        .and_then(|file| prune_file(&File { is_named: false, ..file }, request));
    let mut pruned = pruned.unwrap_or_else(|error| refusal(part, &error));
    pruned.summaries.retain(|summary| summary.images > 0 || summary.is_refused);
    pruned
}

fn refusal(part: &Part, error: &anyhow::Error) -> Pruned {
    Pruned { contents: None, summaries: vec![Summary::refused(&part.origin, part.data.len() as u64, error)] }
}
