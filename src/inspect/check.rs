//! Checks whether every container has code for a GPU.

use anyhow::{Context, Result};

use super::definitions;
use super::findings::Findings;
use super::gpu::{Choice, Gpu, Readiness};
use super::host_entries;
use super::inventory::{Inventory, Member};
use crate::format::cuda_records;
use crate::input::image::DeviceImage;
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
    /// If the container has an image for the GPU, the kernels and variables that this image lacks and other
    /// images have.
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
pub fn check<'a>(inventory: &'a Inventory, findings: &Findings, gpu: &Gpu) -> Result<Vec<Report<'a>>> {
    let images: Vec<&DeviceImage> = inventory.images().collect();
    let settings = gpu.settings(images.iter().copied());
    let mut reports: Vec<Report> =
        settings.into_iter().map(|gpu| check_one(inventory, findings, gpu)).collect::<Result<_>>()?;
    if reports.iter().all(|report| report.verdict() == Verdict::Native) {
        reports.truncate(1);
        reports[0].gpu = gpu.clone();
    }
    Ok(reports)
}

fn check_one<'a>(inventory: &'a Inventory, findings: &Findings, gpu: Gpu) -> Result<Report<'a>> {
    let mut report = Report { gpu, native: 0, jit: Vec::new(), lacking: Vec::new() };
    for member in inventory.members() {
        let (leftovers, choices): (Vec<Choice>, Vec<Choice>) =
            Choice::all_in(member).into_iter().partition(|choice| choice.first().is_leftover());
        let device_linked = device_linked(member, &leftovers)?;
        let can_relink = leftovers.iter().all(|choice| is_usable(choice, &report.gpu));
        // A device link of PTX alone makes an empty container, and leaves all the work to the driver.
        if !device_linked.is_empty()
            && choices.iter().filter(|choice| choice.is_at(&device_linked)).all(Choice::holds_nothing)
        {
            for choice in leftovers.into_iter().filter(|choice| choice.first().packaged().is_none()) {
                let gaps =
                    if is_usable(&choice, &report.gpu) { &mut report.jit } else { &mut report.lacking };
                gaps.push(Gap { choice, kernels: Vec::new() });
            }
        }
        for choice in choices {
            let readiness = choice.readiness_for(&report.gpu);
            if readiness.is_none() && choice.holds_nothing() {
                continue;
            }
            let is_relinked = readiness.is_none()
                && can_relink
                && choice.is_at(&device_linked)
                && !has_code_from_clang(member, &choice)?;
            let kernels = match readiness {
                Some(_) => missing_names(&choice, findings, &report.gpu)?,
                None => Vec::new(),
            };
            match readiness.filter(|_| kernels.is_empty()) {
                Some(Readiness::Native) => report.native += 1,
                readiness if readiness.is_some() || is_relinked => report.jit.push(Gap { choice, kernels }),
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

/// What the images that `gpu` uses lack of the other images in `choice`.
fn missing_names(choice: &Choice, findings: &Findings, gpu: &Gpu) -> Result<Vec<Vec<u8>>> {
    let used = choice.used_by(gpu);
    let mut names = choice.kernels_missing_from(&used)?;
    for (_, lacking) in used.iter().filter_map(|image| findings.incomplete.get(&image.number)) {
        names.extend(lacking.iter().map(|name| name.to_vec()));
    }
    names.sort();
    names.dedup();
    Ok(names)
}

/// The offsets of the containers that the driver can replace by relinking. nvcc's device link produces no
/// PTX, but leaves its inputs in the program, and the driver links them again for a GPU that has no code.
fn device_linked(member: &Member, leftovers: &[Choice]) -> Result<Vec<u64>> {
    if leftovers.iter().all(|choice| choice.first().packaged().is_some()) {
        return Ok(Vec::new());
    }
    cuda_records::device_linked_fatbins(&member.part.data).with_context(|| member.part.origin.to_string())
}

/// Whether a leftover is no obstacle to the driver's link for `gpu`. The driver never sees packages.
fn is_usable(leftover: &Choice, gpu: &Gpu) -> bool {
    leftover.first().packaged().is_some() || leftover.readiness_for(gpu).is_some()
}

/// Clang's objects leave no relocatable code in the program, so the driver's link would lack their kernels.
fn has_code_from_clang(member: &Member, choice: &Choice) -> Result<bool> {
    let entries = host_entries::read(&member.part.data).with_context(|| member.part.origin.to_string())?;
    let mut names =
        entries.iter().filter(|entry| entry.kind == OffloadKind::Cuda).map(|entry| entry.name).peekable();
    if names.peek().is_none() {
        return Ok(false);
    }
    let containers = definitions::read(&[choice], JobLimit::AllCores)?;
    Ok(names.any(|name| containers[0].defines(name)))
}
