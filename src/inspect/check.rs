//! Checks whether a GPU has code for every kernel.

use anyhow::{Context, Result};

use super::catalog::{Catalog, Exports, Names};
use super::emptied::Earlier;
use super::findings::Findings;
use super::gpu::{Choice, Gpu, Readiness};
use super::inventory::{File, Inventory, Member};
use super::{decode, definitions, emptied, host_entries};
use crate::format::cuda_records;
use crate::input::image::{DeviceImage, ImageFormat};
use crate::input::walk::Contents;
use crate::origin::Origin;
use crate::sys::parallel::JobLimit;
use crate::target::{Family, Form, OffloadKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Native,
    Jit,
    /// Some kernels or variables are missing, all are known by name, and the rest runs.
    Partial,
    CannotRun,
}

pub struct Report<'a> {
    pub gpu: Gpu,
    pub files: Vec<FileReport<'a>>,
}

/// The verdict on one program, library or archive. Only containers of the same file can stand in for each other.
pub struct FileReport<'a> {
    pub origin: &'a Origin,
    pub native: Vec<Choice<'a>>,
    pub jit: Vec<Gap<'a>>,
    pub lacking: Vec<Gap<'a>>,
    /// Containers without code for the GPU, whose kernels other containers have for it.
    pub covered: Vec<Gap<'a>>,
    pub emptied: Vec<Emptied<'a>>,
    /// What the GPU has no code for.
    pub missing: Missing,
}

/// A container that lacks complete machine code for the GPU.
pub struct Gap<'a> {
    pub choice: Choice<'a>,
    /// If the container has an image for the GPU, the kernels and variables that this image lacks and other
    /// images have.
    pub kernels: Vec<Vec<u8>>,
}

/// The emptied containers of one member.
pub struct Emptied<'a> {
    pub origin: &'a Origin,
    pub containers: usize,
    /// The kernels that were in them, as far as the host code shows.
    pub kernels: Names,
}

#[derive(Default)]
pub struct Missing {
    pub kernels: Names,
    pub variables: Names,
    /// How many containers lack code that has no name here, such as scrambled images and device functions.
    pub unnamed: usize,
    /// The file has no kernel at all for the GPU.
    pub everything: bool,
    /// The gaps break more than the kernels named: a later link, or a runtime that loads all or nothing.
    breaks_the_rest: bool,
}

impl<'a> Report<'a> {
    pub fn all<'r, T: 'r>(&'r self, list: fn(&'r FileReport<'a>) -> &'r Vec<T>) -> Vec<&'r T> {
        self.files.iter().flat_map(list).collect()
    }

    /// How many containers count for the GPU.
    pub fn total(&self) -> usize {
        let count = |file: &FileReport| {
            let emptied: usize = file.emptied.iter().map(|emptied| emptied.containers).sum();
            file.native.len() + file.jit.len() + file.lacking.len() + file.covered.len() + emptied
        };
        self.files.iter().map(count).sum()
    }

    pub fn verdict(&self) -> Verdict {
        let any = |holds: fn(&FileReport) -> bool| self.files.iter().any(holds);
        if !any(|file| file.has_code())
            || any(|FileReport { missing, .. }| {
                missing.everything || missing.breaks_the_rest || missing.unnamed > 0
            })
        {
            Verdict::CannotRun
        } else if any(|file| !file.missing.kernels.is_empty() || !file.missing.variables.is_empty()) {
            Verdict::Partial
        } else if any(|file| !file.jit.is_empty()) {
            Verdict::Jit
        } else {
            Verdict::Native
        }
    }
}

impl FileReport<'_> {
    /// Whether the GPU can use any of its containers.
    pub fn has_code(&self) -> bool {
        let has_part = self.lacking.iter().any(|gap| !gap.kernels.is_empty());
        !self.missing.everything && (has_part || !self.native.is_empty() || !self.jit.is_empty())
    }
}

pub struct Checker<'a> {
    pub inventory: &'a Inventory,
    pub findings: &'a Findings<'a>,
    /// For each file. This helps to name the kernels of emptied containers.
    pub(super) earlier: Vec<Earlier>,
    pub(super) files: Vec<&'a File>,
    pub(super) catalog: Catalog,
}

impl<'a> Checker<'a> {
    pub fn new(inventory: &'a Inventory, findings: &'a Findings<'a>, jobs: JobLimit) -> Checker<'a> {
        // Wheels such as NCCL's also ship an `.ltoir` file for their users' links. Nothing loads it at run time.
        let is_loaded = |file: &&File| {
            let mut images = file.members.iter().flat_map(|member| &member.images);
            file.is_named
                || !images.any(|image| {
                    image.format == ImageFormat::LtoIr && matches!(image.holder.contents, Contents::Bare(_))
                })
        };
        let mut files: Vec<&File> = inventory.files.iter().filter(is_loaded).collect();
        if files.is_empty() {
            files.extend(&inventory.files);
        }
        let earlier = files.iter().map(|_| Earlier::default()).collect();
        Checker { inventory, findings, files, earlier, catalog: Catalog::new(jobs) }
    }

    /// If the code depends on an AMD feature that `gpu` leaves unspecified, returns a report for each setting,
    /// unless all of them run natively.
    pub fn reports(&mut self, gpu: &Gpu) -> Result<Vec<Report<'a>>> {
        let images: Vec<&DeviceImage> = self.inventory.images().collect();
        let settings = gpu.settings(images.iter().copied());
        let mut reports: Vec<Report> =
            settings.into_iter().map(|gpu| self.report(gpu)).collect::<Result<_>>()?;
        if reports.iter().all(|report| report.verdict() == Verdict::Native) {
            reports.truncate(1);
            reports[0].gpu = gpu.clone();
        }
        Ok(reports)
    }

    pub fn report(&mut self, gpu: Gpu) -> Result<Report<'a>> {
        let sort = |file: &&'a File| sort_containers(file, self.findings, &mut self.catalog, &gpu);
        let mut files: Vec<FileReport> = self.files.iter().map(sort).collect::<Result<_>>()?;
        // A file that supports both vendors holds CUDA and HIP containers, and a GPU needs only its own vendor's.
        let is_foreign = |Gap { choice, .. }: &Gap| {
            choice.first().kind != OffloadKind::OpenMp
                && choice
                    .images
                    .iter()
                    .all(|image| image.target.vendor().is_some_and(|its| Some(its) != gpu.0.vendor()))
        };
        if files.iter().any(FileReport::has_code) {
            files.iter_mut().for_each(|file| file.lacking.retain(|gap| !is_foreign(gap)));
        }
        for (index, report) in files.iter_mut().enumerate() {
            self.add_emptied(index, &gpu, report)?;
            self.find_missing(&gpu, report)?;
        }
        Ok(Report { gpu, files })
    }

    /// The kernels and variables that `gpu` gets from `choices`.
    pub fn exports_for<'c>(
        &mut self,
        gpu: &Gpu,
        choices: impl IntoIterator<Item = &'c Choice<'c>>,
    ) -> Result<Exports> {
        let images = |choice: &Choice<'c>| {
            let mut used = choice.used_by(gpu);
            used.retain(|image| decode::has_symbols(image));
            // The driver links the code again, or it is SPIR-V. An image for another GPU then has the names.
            if used.is_empty() {
                used.extend(choice.images.iter().find(|image| decode::has_symbols(image)));
            }
            used
        };
        self.catalog.exports(&choices.into_iter().flat_map(images).collect::<Vec<_>>())
    }

    fn add_emptied(&mut self, index: usize, gpu: &Gpu, report: &mut FileReport<'a>) -> Result<()> {
        let wants_fatbins = gpu.0.vendor() == Some(Family::Nvidia);
        for member in &self.files[index].members {
            let mut containers = emptied::containers(member)?;
            containers.retain(|holder| matches!(holder.contents, Contents::Fatbin(_)) == wants_fatbins);
            if !containers.is_empty() {
                let kernels = emptied::kernels(member, &self.earlier[index], &mut self.catalog)?;
                report.emptied.push(Emptied {
                    origin: &member.part.origin,
                    containers: containers.len(),
                    kernels,
                });
            }
        }
        Ok(())
    }

    /// Names what the gaps leave the GPU without, and moves the harmless ones to `covered`.
    fn find_missing(&mut self, gpu: &Gpu, report: &mut FileReport<'a>) -> Result<()> {
        if report.lacking.is_empty() && report.emptied.is_empty() {
            return Ok(());
        }
        let incomplete = report.lacking.iter().filter(|gap| !gap.kernels.is_empty());
        let usable: Vec<&Choice> =
            report.native.iter().chain(report.jit.iter().chain(incomplete).map(|gap| &gap.choice)).collect();
        let available = self.exports_for(gpu, usable.iter().copied())?;
        let shared = &available.kernels - &available.private_kernels;
        let has_code = !available.kernels.is_empty()
            || usable
                .iter()
                .any(|choice| choice.first().is_relocatable || !decode::has_symbols(choice.first()));

        let mut missing = Missing::default();
        for emptied in &mut report.emptied {
            emptied.kernels.retain(|name| !shared.contains(name));
            missing.kernels.extend(emptied.kernels.iter().cloned());
        }
        for gap in std::mem::take(&mut report.lacking) {
            let is_harmless = missing.add(&gap, &self.catalog.exports(&gap.choice.images)?, &shared);
            (if is_harmless { &mut report.covered } else { &mut report.lacking }).push(gap);
        }
        let has_gaps = !report.lacking.is_empty() || !report.emptied.is_empty();
        missing.everything = has_gaps && !has_code;
        report.missing = missing;
        Ok(())
    }
}

impl Missing {
    /// Adds what `gap` leaves the GPU without. Its container has `exports`, and other containers have the
    /// `shared` kernels for the GPU. Returns whether nothing is missing.
    fn add(&mut self, gap: &Gap, exports: &Exports, shared: &Names) -> bool {
        let (first, images) = (gap.choice.first(), &gap.choice.images);
        let stands_alone = !first.is_relocatable && first.kind != OffloadKind::OpenMp;
        let (kernels, variables): (Names, Names) = if gap.kernels.is_empty() {
            let is_covered = |name: &&Vec<u8>| {
                stands_alone && shared.contains(*name) && !exports.private_kernels.contains(*name)
            };
            (
                exports.kernels.iter().filter(|name| !is_covered(name)).cloned().collect(),
                exports.variables.clone(),
            )
        } else {
            gap.kernels.iter().cloned().partition(|name| exports.kernels.contains(name))
        };
        let has_names = !kernels.is_empty() || !variables.is_empty();
        // Without kernels, only machine code shows that there are no variables either.
        let is_understood = stands_alone
            && images.iter().all(|image| decode::has_symbols(image) || image.target.is_amd_spirv())
            && (!exports.kernels.is_empty() || images.iter().any(|image| image.form() == Form::Machine));
        self.unnamed += usize::from(!has_names && !is_understood);
        self.breaks_the_rest |= !is_understood;
        self.kernels.extend(kernels);
        self.variables.extend(variables);
        is_understood && !has_names
    }
}

/// Sorts the containers of `file` by what each has for `gpu`, taken alone.
fn sort_containers<'a>(
    file: &'a File,
    findings: &Findings,
    catalog: &mut Catalog,
    gpu: &Gpu,
) -> Result<FileReport<'a>> {
    let (mut native, mut jit, mut lacking): (Vec<Choice>, Vec<Gap>, Vec<Gap>) = Default::default();
    for member in &file.members {
        let (leftovers, choices): (Vec<Choice>, Vec<Choice>) =
            Choice::all_in(member).into_iter().partition(|choice| choice.first().is_leftover());
        let device_linked = device_linked(member, &leftovers)?;
        let can_relink =
            !emptied::has_leftovers(member) && leftovers.iter().all(|choice| is_usable(choice, gpu));
        // A device link of PTX alone makes an empty container, and leaves all the work to the driver.
        if !device_linked.is_empty()
            && choices.iter().filter(|choice| choice.is_at(&device_linked)).all(Choice::holds_nothing)
        {
            for choice in leftovers.into_iter().filter(|choice| choice.first().packaged().is_none()) {
                let gaps = if is_usable(&choice, gpu) { &mut jit } else { &mut lacking };
                gaps.push(Gap { choice, kernels: Vec::new() });
            }
        }
        for choice in choices {
            let readiness = choice.readiness_for(gpu);
            if readiness.is_none() && choice.holds_nothing() {
                continue;
            }
            let is_relinked = readiness.is_none()
                && can_relink
                && choice.is_at(&device_linked)
                && !has_code_from_clang(member, &choice)?;
            let kernels = match readiness {
                Some(_) => missing_names(&choice, findings, catalog, gpu)?,
                None => Vec::new(),
            };
            match readiness {
                _ if !kernels.is_empty() => lacking.push(Gap { choice, kernels }),
                Some(Readiness::Native) => native.push(choice),
                Some(Readiness::Jit) if has_lto_input(&choice, gpu) => native.push(choice),
                _ if readiness.is_some() || is_relinked => jit.push(Gap { choice, kernels }),
                _ => lacking.push(Gap { choice, kernels }),
            }
        }
    }
    let (origin, missing) = (&file.part.origin, Missing::default());
    Ok(FileReport { origin, native, jit, lacking, covered: Vec::new(), emptied: Vec::new(), missing })
}

/// A device link compiles LTO IR, so that leaves nothing for the driver to do.
fn has_lto_input(choice: &Choice, gpu: &Gpu) -> bool {
    choice
        .images
        .iter()
        .any(|image| image.format == ImageFormat::LtoIr && image.is_relocatable && gpu.fit(image).is_some())
}

/// What the images that `gpu` uses lack of the other images in `choice`.
fn missing_names(
    choice: &Choice,
    findings: &Findings,
    catalog: &mut Catalog,
    gpu: &Gpu,
) -> Result<Vec<Vec<u8>>> {
    let used = choice.used_by(gpu);
    let mut names = choice.kernels_missing_by(catalog, &used)?;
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
