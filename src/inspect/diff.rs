//! Compares two builds: their targets, their kernels and each kernel's resource usage.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::decode;
use super::inventory::Inventory;
use crate::format::kernel::Kernel;
use crate::input::image::DeviceImage;
use crate::sys::parallel::JobLimit;

/// An architecture and a format, so that PTX and machine code for the same GPU are compared separately.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key {
    pub arch: String,
    pub format: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub images: u64,
    pub kernels: u64,
    pub size: u64,
    pub stored_size: u64,
}

/// A target or kernel that differs between the builds. `old` or `new` is `None` if that build lacks it.
pub struct Change<T> {
    pub key: Key,
    pub old: Option<T>,
    pub new: Option<T>,
}

pub struct Difference {
    pub targets: Vec<Change<Totals>>,
    /// Only for the targets that both sides have.
    pub kernels: Vec<Change<Kernel>>,
}

#[derive(Default)]
struct Side {
    totals: Totals,
    kernels: BTreeMap<Vec<u8>, Kernel>,
}

pub fn compare(old: &Inventory, new: &Inventory, jobs: JobLimit) -> Result<Difference> {
    let mut difference = Difference { targets: Vec::new(), kernels: Vec::new() };
    let (old, new) = (summarise(old, jobs)?, summarise(new, jobs)?);
    for (key, old, new) in pair_up(&old, &new) {
        let [before, after] = [old, new].map(|side| side.map(|side| side.totals));
        if before != after {
            difference.targets.push(Change { key: key.clone(), old: before, new: after });
        }
        if let (Some(old), Some(new)) = (old, new) {
            let changed = pair_up(&old.kernels, &new.kernels).filter(|(_, old, new)| old != new);
            difference.kernels.extend(changed.map(|(_, old, new)| Change {
                key: key.clone(),
                old: old.cloned(),
                new: new.cloned(),
            }));
        }
    }
    Ok(difference)
}

fn pair_up<'a, K: Ord, V>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<&K> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| (key, old.get(key), new.get(key)))
}

fn summarise(inventory: &Inventory, jobs: JobLimit) -> Result<BTreeMap<Key, Side>> {
    let images: Vec<&DeviceImage> = inventory.images().collect();
    let kernels = decode::each(&images, jobs, |image, data| decode::kernels(image, &data))?;
    let mut sides: BTreeMap<Key, Side> = BTreeMap::new();
    for (image, kernels) in images.into_iter().zip(kernels) {
        let leftover = if image.is_leftover() { " (leftover)" } else { "" };
        let key = Key { arch: image.target.to_string(), format: format!("{}{leftover}", image.format) };
        let side = sides.entry(key).or_default();
        for kernel in kernels {
            // A template instance may be in many images. Keep the copy that uses the most resources.
            let demand = |kernel: &Kernel| (kernel.registers, kernel.stack, kernel.shared, kernel.code_size);
            if side.kernels.get(&kernel.name).is_none_or(|known| demand(known) < demand(&kernel)) {
                side.kernels.insert(kernel.name.clone(), kernel);
            }
        }
        side.totals.images += 1;
        side.totals.kernels = side.kernels.len() as u64;
        side.totals.size = side.totals.size.saturating_add(image.size);
        side.totals.stored_size += image.stored_size;
    }
    Ok(sides)
}
