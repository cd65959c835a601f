//! Looks for lost device code of the objects that have no offload entries: nvcc's, and those of clang's old
//! driver. Their constructors register each kernel and variable by its device name, so a name that is no
//! string in the host's read-only data is not registered.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::definitions::{self, Definitions};
use super::findings::{Fault, Findings, Unchecked};
use super::gpu::Choice;
use super::inventory::Member;
use super::{emptied, host_entries};
use crate::format::cuda_records;
use crate::format::elf::Elf;
use crate::format::host_references::{self, PatternSet};
use crate::origin::Origin;
use crate::sys::parallel::JobLimit;
use crate::target::OffloadKind;

pub fn check<'a>(
    member: &'a Member,
    elf: &Elf<'a>,
    choices: &[Choice<'a>],
    jobs: JobLimit,
    findings: &mut Findings<'a>,
) -> Result<()> {
    let host = Host {
        origin: &member.part.origin,
        elf,
        choices,
        jobs,
        has_emptied: !emptied::containers(member)?.is_empty(),
    };
    host.check_bundles(findings)?;
    host.check_device_links(findings)
}

/// The offsets of the containers that a device link made of nvcc's objects.
pub fn device_linked(elf: &Elf) -> Result<Vec<u64>> {
    if elf.is_relocatable() { Ok(Vec::new()) } else { cuda_records::device_linked_fatbins(elf.data()) }
}

struct Host<'a, 'b> {
    origin: &'a Origin,
    elf: &'b Elf<'a>,
    choices: &'b [Choice<'a>],
    jobs: JobLimit,
    has_emptied: bool,
}

impl<'a> Host<'a, '_> {
    /// Nothing lists the kernels of HIP's old driver, but the images of a bundle can be compared.
    fn check_bundles(&self, findings: &mut Findings<'a>) -> Result<()> {
        let is_loaded =
            |choice: &Choice| choice.first().kind == OffloadKind::Hip && !choice.first().is_relocatable;
        self.compare_images(&self.definitions(is_loaded)?, findings)
    }

    fn check_device_links(&self, findings: &mut Findings<'a>) -> Result<()> {
        let offsets = device_linked(self.elf).with_context(|| self.origin.to_string())?;
        if offsets.is_empty() {
            return Ok(());
        }
        let linked = self.definitions(|choice| choice.is_at(&offsets))?;
        let patterns = host_references::patterns(self.elf.data()).with_context(|| self.origin.to_string())?;
        if patterns.is_empty() {
            findings.cannot_check(self.origin, Unchecked::NoHostReferences);
            return self.compare_images(&linked, findings);
        }
        if linked.iter().any(|container| container.has_unreadable) {
            findings.cannot_check(self.origin, Unchecked::UnreadableImage);
        }
        let mut named = PatternSet::default();
        patterns.into_iter().for_each(|pattern| named.add(pattern));
        let mut absent = self.strings()?;
        absent.retain(|name| named.matches(name) && !require_of_best(&linked, name, findings));
        if absent.is_empty() {
            return Ok(());
        }

        // The host can also name the kernels of objects that were compiled in whole-program mode.
        let is_cuda = |choice: &Choice| choice.first().kind == OffloadKind::Cuda;
        let whole = self.definitions(|choice| {
            is_cuda(choice) && !choice.first().is_relocatable && !choice.is_at(&offsets)
        })?;
        let leftovers = self.definitions(|choice| is_cuda(choice) && choice.first().is_leftover())?;
        // A device link of PTX alone makes no images, and the driver links the leftovers.
        let driver_links = linked.iter().filter(|container| !container.is_empty()).count() < offsets.len();
        absent.retain(|name| {
            let is_left_over = leftovers.iter().any(|container| container.defines(name));
            // A plain word that matches a pattern may be any string.
            let is_mangled = name.starts_with(b"_Z") || name.starts_with(b"__nv_static_");
            let is_lost = if is_left_over { !driver_links } else { is_mangled };
            is_lost && !whole.iter().any(|container| container.defines(name))
        });
        if absent.is_empty() {
            return Ok(());
        }
        if linked.iter().chain(&whole).any(|container| container.has_unreadable) {
            findings.cannot_check(self.origin, Unchecked::UnreadableImage);
        } else if self.has_emptied {
            findings.cannot_check(self.origin, Unchecked::EmptiedContainers);
        } else if offsets.len() > 1 {
            // One link's pattern may match a kernel that another link was right to drop.
            findings.cannot_check(self.origin, Unchecked::SeveralDeviceLinks);
        } else {
            findings.add_loss(self.origin, OffloadKind::Cuda, Fault::NoDefinition, absent);
        }
        Ok(())
    }

    /// Requires each registered name that is in some images of a container to be in all of them.
    fn compare_images(&self, containers: &[Definitions<'a>], findings: &mut Findings<'a>) -> Result<()> {
        let uneven: BTreeSet<&[u8]> = containers.iter().flat_map(Definitions::uneven_names).collect();
        if !uneven.is_empty() {
            let strings = self.strings()?;
            for name in uneven.into_iter().filter_map(|name| strings.get(name)) {
                require_of_best(containers, name, findings);
            }
        }
        Ok(())
    }

    fn definitions(&self, is_wanted: impl Fn(&Choice) -> bool) -> Result<Vec<Definitions<'a>>> {
        let wanted: Vec<&Choice> = self.choices.iter().filter(|choice| is_wanted(choice)).collect();
        definitions::read(&wanted, self.jobs)
    }

    fn strings(&self) -> Result<BTreeSet<&'a [u8]>> {
        host_entries::strings(self.elf).with_context(|| self.origin.to_string())
    }
}

/// Of the containers that define `name`, takes the one with the fewest gaps and records those. Returns
/// whether there is one.
fn require_of_best<'a>(containers: &[Definitions<'a>], name: &'a [u8], findings: &mut Findings<'a>) -> bool {
    let definers = containers.iter().filter(|container| container.defines(name));
    let best = definers.min_by_key(|container| container.images_without(name).count());
    best.inspect(|container| findings.require(container, name)).is_some()
}
