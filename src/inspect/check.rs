//! Checks whether every container has code for a GPU, and whether a link dropped the device code.

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::decode;
use super::gpu::{Choice, Gpu, Readiness};
use super::host_entries::{self, HostEntry};
use super::inventory::{Inventory, Member};
use crate::format::{cuda_records, elf};
use crate::input::image::DeviceImage;
use crate::origin::Origin;
use crate::sys::parallel::JobLimit;
use crate::target::{Family, OffloadKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Native,
    Jit,
    CannotRun,
}

pub struct Report<'a> {
    pub gpu: Gpu,
    /// How many containers have machine code for the GPU.
    pub native: usize,
    pub jit: Vec<Gap<'a>>,
    pub lacking: Vec<Gap<'a>>,
}

/// A container that lacks complete machine code for the GPU.
pub struct Gap<'a> {
    pub choice: Choice<'a>,
    /// If the container has an image for the GPU, the kernels that this image lacks and other images have.
    pub kernels: Vec<Vec<u8>>,
}

impl Report<'_> {
    pub fn total(&self) -> usize {
        self.native + self.jit.len() + self.lacking.len()
    }

    pub fn verdict(&self) -> Verdict {
        match self.total() {
            total if total == 0 || !self.lacking.is_empty() => Verdict::CannotRun,
            total if total == self.native => Verdict::Native,
            _ => Verdict::Jit,
        }
    }
}

/// Checks `inventory` against `gpu`. If the code depends on an AMD feature that `gpu` leaves unspecified,
/// returns a report for each setting, unless all of them run natively.
pub fn check<'a>(inventory: &'a Inventory, gpu: &Gpu) -> Result<Vec<Report<'a>>> {
    let images: Vec<&DeviceImage> = inventory.images().collect();
    let settings = gpu.settings(images.iter().copied());
    let mut reports: Vec<Report> =
        settings.into_iter().map(|gpu| check_one(inventory, gpu)).collect::<Result<_>>()?;
    if reports.iter().all(|report| report.verdict() == Verdict::Native) {
        reports.truncate(1);
        reports[0].gpu = gpu.clone();
    }
    Ok(reports)
}

fn check_one(inventory: &Inventory, gpu: Gpu) -> Result<Report<'_>> {
    let mut report = Report { gpu, native: 0, jit: Vec::new(), lacking: Vec::new() };
    for member in inventory.members() {
        let (leftovers, choices): (Vec<Choice>, Vec<Choice>) =
            Choice::all_in(member).into_iter().partition(|choice| choice.first().is_leftover());
        let relinkable = relinkable(member, &leftovers, &report.gpu)?;
        for choice in choices {
            let is_relinked =
                choice.first().holder.offset().is_some_and(|offset| relinkable.contains(&offset));
            let readiness = choice.readiness_for(&report.gpu);
            if readiness.is_none() && choice.holds_nothing() {
                continue;
            }
            let kernels = match readiness {
                Some(_) => choice.kernels_missing_from(&choice.used_by(&report.gpu))?,
                None => Vec::new(),
            };
            match readiness.filter(|_| kernels.is_empty()) {
                Some(Readiness::Native) => report.native += 1,
                readiness if readiness.is_some() || (is_relinked && kernels.is_empty()) => {
                    report.jit.push(Gap { choice, kernels })
                }
                _ => report.lacking.push(Gap { choice, kernels }),
            }
        }
    }
    // A file that supports both vendors holds CUDA and HIP containers, and a GPU needs only its own vendor's.
    let other_vendor = match report.gpu.0.family() {
        Some(Family::Nvidia) => Family::Amd,
        _ => Family::Nvidia,
    };
    let is_foreign = |choice: &Choice| {
        choice.first().kind != OffloadKind::OpenMp
            && choice.images.iter().all(|image| image.target.family() == Some(other_vendor))
    };
    if report.native + report.jit.len() > 0 {
        report.lacking.retain(|gap| !is_foreign(&gap.choice));
    }
    Ok(report)
}

/// The offsets of the containers that the driver can replace by relinking. nvcc's device link produces no
/// PTX, but leaves its inputs in the program, and the driver links them again for a GPU that has no code.
fn relinkable(member: &Member, leftovers: &[Choice], gpu: &Gpu) -> Result<Vec<u64>> {
    let is_usable =
        |choice: &Choice| choice.first().packaged().is_some() || choice.readiness_for(gpu).is_some();
    if leftovers.iter().all(|choice| choice.first().packaged().is_some()) || !leftovers.iter().all(is_usable)
    {
        return Ok(Vec::new());
    }
    // Clang's objects leave no relocatable code in the program, so the driver's link would lack their
    // kernels.
    if host_entries::read(&member.part.data)
        .is_ok_and(|entries| entries.iter().any(|entry| entry.kind == OffloadKind::Cuda))
    {
        return Ok(Vec::new());
    }
    cuda_records::device_linked_fatbins(&member.part.data).with_context(|| member.part.origin.to_string())
}

/// Offload entries in a linked file that have no device image, as after a link without an offload linker.
pub struct Orphans<'a> {
    pub origin: &'a Origin,
    pub kind: OffloadKind,
    pub names: Vec<&'a [u8]>,
}

pub fn orphans(inventory: &Inventory, jobs: JobLimit) -> Result<Vec<Orphans<'_>>> {
    let mut found: Vec<Orphans> = Vec::new();
    for Member { part, images, .. } in inventory.members().filter(|member| elf::is_linked(&member.part.data))
    {
        let mut entries = host_entries::read(&part.data).with_context(|| part.origin.to_string())?;
        entries.sort_by_key(|entry| (entry.kind, !entry.is_kernel, entry.name));
        entries.dedup_by_key(|entry| (entry.kind, entry.name));
        for entries in entries.chunk_by(|a, b| a.kind == b.kind) {
            let kind = entries[0].kind;
            let loaded: Vec<&DeviceImage> =
                images.iter().filter(|image| image.kind == kind && !image.is_relocatable).collect();
            if !is_backed(entries, &loaded, jobs)? {
                let names = entries.iter().map(|entry| entry.name).collect();
                found.push(Orphans { origin: &part.origin, kind, names });
            }
        }
    }
    Ok(found)
}

/// Whether the `loaded` images hold the code for `entries`. CUDA and HIP objects may carry finished images of
/// their own, so the presence of an image proves nothing. A plain linker drops all the relocatable code, so
/// looking for a few of the names is enough.
fn is_backed(entries: &[HostEntry], loaded: &[&DeviceImage], jobs: JobLimit) -> Result<bool> {
    const SAMPLE: usize = 8;
    if entries[0].kind == OffloadKind::OpenMp {
        return Ok(!loaded.is_empty());
    }
    let names_any = |data: &[u8]| entries.iter().take(SAMPLE).any(|entry| data.contains_str(entry.name));
    Ok(decode::each(loaded, jobs, |_, data| Ok(names_any(&data)))?.contains(&true))
}
