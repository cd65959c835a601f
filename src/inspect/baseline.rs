//! What got worse since an earlier release. Each file is compared with its counterpart, kernel by kernel.

use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::Names;
use super::check::{Checker, FileReport};
use super::emptied::Earlier;
use super::gpu::{Choice, Gpu};
use super::inventory::{File, Inventory};
use super::stable_name::stable_name;
use super::{counterparts, decode};
use crate::input::image::DeviceImage;
use crate::origin::Origin;
use crate::target::split_target_id;

pub struct Regression<'a> {
    /// `None` if it is the same for every GPU.
    pub gpu: Option<Gpu>,
    pub kind: Worse,
    /// A file of the new release, or with [`Worse::Gone`] of the old one.
    pub origin: &'a Origin,
    /// Empty if the code has no names that fatlink can read.
    pub names: Names,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Worse {
    /// There is no code for these kernels or variables.
    Missing,
    Jit,
    /// The file had code for the GPU, and is gone or has none now.
    Gone,
    /// The link lost these: see [`super::findings::Findings`].
    Lost,
}

/// The GPUs that `inventory` has code for: those that its images are named after, and the known ones that they fit.
pub fn gpus_of(inventory: &Inventory) -> Vec<Gpu> {
    let choices = inventory.members().flat_map(Choice::all_in).filter(|choice| !choice.is_placeholder());
    let images: Vec<&DeviceImage> = choices.flat_map(|choice| choice.images).collect();
    let targets: BTreeSet<_> = images.iter().map(|image| &image.target).collect();
    let mut names: Vec<String> = targets.into_iter().flat_map(|target| target.gpus()).collect();
    for gpu in Gpu::known().filter(|gpu| images.iter().any(|image| gpu.fit(image).is_some())) {
        names.push(gpu.to_string());
    }
    // A name without features stands for every setting of them.
    let plain: FxHashSet<String> = names.iter().filter(|name| !name.contains(':')).cloned().collect();
    names.retain(|name| !name.contains(':') || !plain.contains(split_target_id(name).0));
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    names.dedup();
    names.iter().filter_map(|name| name.parse().ok()).collect()
}

/// What got worse for `gpus`. With `no_jit`, a new kernel that needs a JIT compile counts too.
pub fn compare<'a>(
    old: &mut Checker<'a>,
    new: &mut Checker<'a>,
    gpus: &[Gpu],
    no_jit: bool,
) -> Result<Vec<Regression<'a>>> {
    let images: Vec<&DeviceImage> = old.inventory.images().chain(new.inventory.images()).collect();
    let counterparts = counterparts::find(old, new)?;
    let pairs = || counterparts.iter().enumerate().filter_map(|(now, then)| Some((now, (*then)?)));
    let has_emptied = |file: &File| file.members.iter().any(|member| member.emptied().next().is_some());
    let emptied: Vec<(usize, usize)> = pairs().filter(|&(now, _)| has_emptied(new.files[now])).collect();
    for &(now, then) in &emptied {
        new.earlier[now] = Earlier::with_strings_of(old.files[then])?;
    }
    let mut found: Vec<Regression> = Vec::new();
    let mut missing_everywhere: Vec<Option<Names>> = vec![None; old.files.len()];
    for gpu in gpus.iter().flat_map(|gpu| gpu.settings(images.iter().copied())) {
        let before = old.report(gpu.clone())?.files;
        for (file, everywhere) in before.iter().zip(&mut missing_everywhere) {
            let missing: Names = missing_names(file).cloned().collect();
            *everywhere = Some(everywhere.as_ref().map(|earlier| earlier & &missing).unwrap_or(missing));
        }
        for &(now, then) in &emptied {
            let file = &before[then];
            let usable = file.jit.iter().map(|gap| &gap.choice).chain(&file.native);
            new.earlier[now].kernels.extend(old.exports_for(&gpu, usable)?.kernels);
            new.earlier[now].kernels.extend(file.missing.kernels.iter().cloned());
        }
        // Nothing ran, so nothing can be worse.
        if !before.iter().any(FileReport::has_code) {
            continue;
        }
        let after = new.report(gpu.clone())?.files;
        let mut add = |kind: Worse, origin: &'a Origin, names: Option<Names>| {
            found.extend(names.map(|names| Regression { gpu: Some(gpu.clone()), kind, origin, names }));
        };
        for (file, then) in after.iter().zip(&counterparts) {
            let earlier = then.map(|then| &before[then]);
            add(Worse::Missing, file.origin, newly_missing(earlier, file));
            // A file that already needed the JIT compiler may add kernels that need it. A new file goes by the release.
            let had_jit =
                earlier.map_or(&before[..], std::slice::from_ref).iter().any(|file| !file.jit.is_empty());
            let rules = JitRules { had_jit, no_jit };
            add(Worse::Jit, file.origin, newly_jit(&gpu, (old, earlier), (new, file), rules)?);
        }
        // A file that has device code, but none for the GPU, was reported for what it lacks.
        let remaining: FxHashSet<usize> = pairs()
            .filter(|&(now, _)| after[now].has_code() || after[now].missing.everything)
            .map(|(_, then)| then)
            .collect();
        for (index, file) in before.iter().enumerate() {
            add(Worse::Gone, file.origin, (file.has_code() && !remaining.contains(&index)).then(Names::new));
        }
    }

    for (now, &then) in counterparts.iter().enumerate() {
        let lost_before = then.map(|then| lost_names(old, then, gpus.is_empty())).unwrap_or_default();
        // Pruning turns a kernel that the kept GPUs lacked into one that no image has.
        let missing = then.and_then(|then| missing_everywhere[then].as_ref()).into_iter().flatten();
        let mut excused = Excuses::of(lost_before.iter().flat_map(|(_, names)| names).chain(missing));
        for (origin, names) in lost_names(new, now, gpus.is_empty()) {
            let names = excused.apply(&names);
            found.extend((!names.is_empty()).then_some(Regression {
                gpu: None,
                kind: Worse::Lost,
                origin,
                names,
            }));
        }
    }
    Ok(found)
}

fn lost_names<'a>(checker: &Checker<'a>, file: usize, with_incomplete: bool) -> Vec<(&'a Origin, Names)> {
    let (findings, file) = (checker.findings, &checker.files[file].part.origin);
    let losses = findings.losses.iter().map(|loss| (loss.origin, &loss.names));
    let incomplete = findings
        .incomplete
        .values()
        .filter(|_| with_incomplete)
        .map(|(image, names)| (image.origin(), names));
    let in_file = losses
        .chain(incomplete)
        .filter(|(origin, _)| origin.file == file.file && origin.members.starts_with(&file.members));
    let owned = |names: &BTreeSet<&[u8]>| names.iter().map(|name| name.to_vec()).collect();
    in_file.map(|(origin, names)| (origin, owned(names))).collect()
}

fn missing_names<'r>(file: &'r FileReport) -> impl Iterator<Item = &'r Vec<u8>> {
    file.missing.kernels.iter().chain(&file.missing.variables)
}

/// `None` if nothing is worse.
fn newly_missing(before: Option<&FileReport>, after: &FileReport) -> Option<Names> {
    let is_dead = after.missing.everything;
    if is_dead && before.is_some_and(|file| file.missing.everything) {
        return None;
    }
    let names = Excuses::of(before.into_iter().flat_map(missing_names)).apply(missing_names(after));
    let has_more_unnamed = after.missing.unnamed > before.map_or(0, |file| file.missing.unnamed);
    let has_died = is_dead && before.is_some_and(FileReport::has_code);
    (!names.is_empty() || has_more_unnamed || has_died).then_some(names)
}

struct JitRules {
    had_jit: bool,
    no_jit: bool,
}

/// `None` if nothing is worse.
fn newly_jit(
    gpu: &Gpu,
    (old, before): (&mut Checker, Option<&FileReport>),
    (new, after): (&mut Checker, &FileReport),
    JitRules { had_jit, no_jit }: JitRules,
) -> Result<Option<Names>> {
    if after.jit.is_empty() {
        return Ok(None);
    }
    let jit_kernels = |checker: &mut Checker, file: &FileReport| -> Result<Names> {
        Ok(checker.exports_for(gpu, file.jit.iter().map(|gap| &gap.choice))?.kernels)
    };
    let were_jit = before.map(|file| jit_kernels(old, file)).transpose()?.unwrap_or_default();
    let mut excused = Excuses::of(were_jit.iter().chain(before.into_iter().flat_map(missing_names)));
    let mut names = excused.apply(&jit_kernels(new, after)?);
    if !names.is_empty() && !no_jit && had_jit {
        let native = old.exports_for(gpu, before.into_iter().flat_map(|file| &file.native))?.kernels;
        let were_native: FxHashSet<String> = native.iter().map(|name| stable_name(name)).collect();
        names.retain(|name| were_native.contains(&stable_name(name)));
    }
    let is_unreadable =
        after.jit.iter().any(|gap| gap.choice.images.iter().all(|image| !decode::has_symbols(image)));
    Ok((!names.is_empty() || (!had_jit && is_unreadable)).then_some(names))
}

/// The names that the old release already fell short in, each as often as it did.
struct Excuses(FxHashMap<String, usize>);

impl Excuses {
    fn of<'n>(names: impl IntoIterator<Item = &'n Vec<u8>>) -> Excuses {
        let mut counts: FxHashMap<String, usize> = FxHashMap::default();
        names.into_iter().for_each(|name| *counts.entry(stable_name(name)).or_default() += 1);
        Excuses(counts)
    }

    /// Uses up an excuse for each of `names` that has one, and returns the others.
    fn apply<'n>(&mut self, names: impl IntoIterator<Item = &'n Vec<u8>>) -> Names {
        let is_unexcused = |name: &&Vec<u8>| {
            let left = self.0.get_mut(&stable_name(name)).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_none()
        };
        names.into_iter().filter(is_unexcused).cloned().collect()
    }
}
