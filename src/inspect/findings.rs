//! What a search for lost device code has found, and what it could not check.

use std::collections::{BTreeMap, BTreeSet};

use super::definitions::Definitions;
use crate::input::image::DeviceImage;
use crate::origin::Origin;
use crate::target::OffloadKind;

#[derive(Clone, Default)]
pub struct Findings<'a> {
    pub losses: Vec<Loss<'a>>,
    /// By image number, the registered names that an image lacks and other images of its container define.
    pub incomplete: BTreeMap<usize, (&'a DeviceImage, BTreeSet<&'a [u8]>)>,
    pub unchecked: BTreeMap<Unchecked, Vec<&'a Origin>>,
}

/// A fault that breaks the program on every GPU.
#[derive(Clone)]
pub struct Loss<'a> {
    pub origin: &'a Origin,
    pub kind: OffloadKind,
    pub fault: Fault,
    pub names: BTreeSet<&'a [u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// No container defines any entry of a table, as after a link with a plain linker.
    NoImage,
    /// The host registers these names, and no image defines them.
    NoDefinition,
    /// Different kernels or variables of the host have the same device name.
    SharedName,
    UndefinedHook,
}

/// Why the file alone does not show that nothing is lost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unchecked {
    AwaitsLink,
    NoEntries,
    NoHostReferences,
    SeveralDeviceLinks,
    AmbiguousContainer,
    UnreadableImage,
    HiddenImages,
    NoHostAddresses,
    EmptiedContainers,
}

impl<'a> Findings<'a> {
    pub fn is_clean(&self) -> bool {
        self.losses.is_empty() && self.incomplete.is_empty()
    }

    /// Only the findings that concern every GPU.
    pub fn for_all_gpus(&self) -> Findings<'a> {
        Findings { incomplete: BTreeMap::new(), ..self.clone() }
    }

    /// Does nothing if there are no names.
    pub(super) fn add_loss(
        &mut self,
        origin: &'a Origin,
        kind: OffloadKind,
        fault: Fault,
        names: BTreeSet<&'a [u8]>,
    ) {
        if !names.is_empty() {
            self.losses.push(Loss { origin, kind, fault, names });
        }
    }

    /// Records the images of `container` that lack `name`.
    pub(super) fn require(&mut self, container: &Definitions<'a>, name: &'a [u8]) {
        for image in container.images_without(name) {
            self.incomplete.entry(image.number).or_insert((image, BTreeSet::new())).1.insert(name);
        }
    }

    pub(super) fn cannot_check(&mut self, origin: &'a Origin, reason: Unchecked) {
        let origins = self.unchecked.entry(reason).or_default();
        if !origins.last().is_some_and(|last| std::ptr::eq(*last, origin)) {
            origins.push(origin);
        }
    }
}
