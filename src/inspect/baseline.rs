//! What got worse since an earlier release. Kernels are matched by name and not by file, since the names of
//! wheels and libraries change with their versions.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::Names;
use super::check::{Checker, FileReport, Report};
use super::decode;
use super::emptied::Earlier;
use super::findings::Findings;
use super::gpu::Gpu;
use super::inventory::Inventory;
use crate::format::demangle::demangle_without_module;
use crate::input::image::DeviceImage;
use crate::origin::Origin;

/// These mark an identifier with a hash of its source file's path or contents, or with a library's version.
const GENERATED_NAMES: [&str; 11] = [
    "_GLOBAL__N",
    "_INTERNAL_",
    "__intern__",
    "__static__",
    ".intern.",
    ".static.",
    "CUB_",
    "THRUST_",
    "__omp_offloading_",
    "__cudaRegisterLinkedBinary",
    "__hip_",
];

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
    /// The file had code for the GPU, and no file has taken its place.
    Gone,
    /// The link lost these: see [`Findings`].
    Lost,
}

/// The GPUs that `inventory` has code for.
pub fn gpus_of(inventory: &Inventory) -> Vec<Gpu> {
    let targets: BTreeSet<_> = inventory.images().map(|image| &image.target).collect();
    let mut names: Vec<String> = targets.into_iter().flat_map(|target| target.gpus()).collect();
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
    let has_emptied = new.inventory.members().any(|member| member.emptied().next().is_some());
    if has_emptied {
        new.earlier = Earlier::with_strings_of(old.inventory)?;
    }
    let mut found: Vec<Regression> = Vec::new();
    let mut missing_everywhere: Option<Names> = None;
    for gpu in gpus.iter().flat_map(|gpu| gpu.settings(images.iter().copied())) {
        let before = old.report(gpu.clone())?;
        let missing: Names = before.files.iter().flat_map(missing_names).cloned().collect();
        new.earlier.kernels.extend(before.files.iter().flat_map(|file| &file.missing.kernels).cloned());
        missing_everywhere = Some(missing_everywhere.map(|earlier| &earlier & &missing).unwrap_or(missing));
        // Nothing ran, so nothing can be worse.
        if !before.files.iter().any(FileReport::has_code) {
            continue;
        }
        if has_emptied {
            let jit = before.all(|file| &file.jit).into_iter().map(|gap| &gap.choice);
            let kernels = old.exports_for(&gpu, jit.chain(before.all(|file| &file.native)))?.kernels;
            new.earlier.kernels.extend(kernels);
        }
        let after = new.report(gpu.clone())?;
        let kinds = [
            (Worse::Missing, newly_missing(&before, &after)),
            (Worse::Jit, newly_jit((old, &before), (new, &after), no_jit)?),
            (Worse::Gone, gone(&before, &after)),
        ];
        for (kind, files) in kinds {
            found.extend(files.into_iter().map(|(origin, names)| Regression {
                gpu: Some(gpu.clone()),
                kind,
                origin,
                names,
            }));
        }
    }

    // Pruning turns a kernel that the kept GPUs lacked into one that no image has.
    let [lost_before, lost] =
        [old.findings, new.findings].map(|findings| lost_names(findings, gpus.is_empty()));
    let mut excused = Excuses::of(
        lost_before.iter().flat_map(|(_, names)| names).chain(missing_everywhere.iter().flatten()),
    );
    for (origin, names) in lost {
        let names = excused.apply(&names);
        found.extend((!names.is_empty()).then_some(Regression {
            gpu: None,
            kind: Worse::Lost,
            origin,
            names,
        }));
    }
    Ok(found)
}

fn lost_names<'a>(findings: &Findings<'a>, with_incomplete: bool) -> Vec<(&'a Origin, Names)> {
    let losses = findings.losses.iter().map(|loss| (loss.origin, &loss.names));
    let incomplete = findings
        .incomplete
        .values()
        .filter(|_| with_incomplete)
        .map(|(image, names)| (image.origin(), names));
    let owned = |names: &BTreeSet<&[u8]>| names.iter().map(|name| name.to_vec()).collect();
    losses.chain(incomplete).map(|(origin, names)| (origin, owned(names))).collect()
}

fn missing_names<'r>(file: &'r FileReport) -> impl Iterator<Item = &'r Vec<u8>> {
    file.missing.kernels.iter().chain(&file.missing.variables)
}

fn newly_missing<'a>(before: &Report, after: &Report<'a>) -> Vec<(&'a Origin, Names)> {
    let mut excused = Excuses::of(before.files.iter().flat_map(missing_names));
    let mut unnamed: usize = before.files.iter().map(|file| file.missing.unnamed).sum();
    let never_ran: FxHashSet<&[u8]> =
        before.files.iter().filter(|file| file.missing.everything).map(|file| stem(file.origin)).collect();
    let ran: FxHashSet<&[u8]> =
        before.files.iter().filter(|file| file.has_code()).map(|file| stem(file.origin)).collect();
    let mut worse: Vec<(&Origin, Names)> = Vec::new();
    for file in &after.files {
        let names = excused.apply(missing_names(file));
        let has_more_unnamed = file.missing.unnamed > unnamed;
        unnamed = unnamed.saturating_sub(file.missing.unnamed);
        let (is_dead, stem) = (file.missing.everything, stem(file.origin));
        let was_dead = never_ran.contains(stem) && !ran.contains(stem);
        let has_died = is_dead && ran.contains(stem) && !never_ran.contains(stem);
        if (!names.is_empty() || has_more_unnamed || has_died) && !(is_dead && was_dead) {
            worse.push((file.origin, names));
        }
    }
    worse
}

fn newly_jit<'a>(
    (old, before): (&mut Checker, &Report),
    (new, after): (&mut Checker, &Report<'a>),
    no_jit: bool,
) -> Result<Vec<(&'a Origin, Names)>> {
    let mut worse: Vec<(&Origin, Names)> = Vec::new();
    if after.files.iter().all(|file| file.jit.is_empty()) {
        return Ok(worse);
    }
    let jit_kernels = |checker: &mut Checker, file: &FileReport| -> Result<Names> {
        Ok(checker.exports_for(&after.gpu, file.jit.iter().map(|gap| &gap.choice))?.kernels)
    };
    let were_jit: Vec<Names> =
        before.files.iter().map(|file| jit_kernels(old, file)).collect::<Result<_>>()?;
    let mut excused =
        Excuses::of(were_jit.iter().flatten().chain(before.files.iter().flat_map(missing_names)));
    let had_no_jit = before.files.iter().all(|file| file.jit.is_empty());
    let mut were_native: Option<FxHashSet<String>> = None;
    for file in after.files.iter().filter(|file| !file.jit.is_empty()) {
        let kernels = jit_kernels(new, file)?;
        let mut names = excused.apply(&kernels);
        // A release that already needed the JIT compiler may add kernels that need it.
        if !names.is_empty() && !no_jit && !had_no_jit {
            if were_native.is_none() {
                let native = old.exports_for(&before.gpu, before.all(|file| &file.native))?.kernels;
                were_native = Some(native.iter().map(|name| stable_name(name)).collect());
            }
            names.retain(|name| {
                were_native.as_ref().is_some_and(|native| native.contains(&stable_name(name)))
            });
        }
        let is_unreadable =
            file.jit.iter().any(|gap| gap.choice.images.iter().all(|image| !decode::has_symbols(image)));
        if !names.is_empty() || (had_no_jit && is_unreadable) {
            worse.push((file.origin, names));
        }
    }
    Ok(worse)
}

/// The files that had code for the GPU and have no namesake now, unless as many files were added.
fn gone<'a>(before: &Report<'a>, after: &Report<'a>) -> Vec<(&'a Origin, Names)> {
    // A file that is still there but has nothing for the GPU is reported for what it lacks.
    let is_present = |file: &&FileReport| file.has_code() || file.missing.everything;
    let [old_stems, new_stems]: [FxHashSet<&[u8]>; 2] = [before, after]
        .map(|report| report.files.iter().filter(is_present).map(|file| stem(file.origin)).collect());
    let added = after.files.iter().filter(is_present).filter(|file| !old_stems.contains(stem(file.origin)));
    let removed =
        before.files.iter().filter(|file| file.has_code() && !new_stems.contains(stem(file.origin)));
    let removed: Vec<(&Origin, Names)> = removed.map(|file| (file.origin, Names::new())).collect();
    if removed.len() > added.count() { removed } else { Vec::new() }
}

/// A file's name up to its version, or the hash that auditwheel adds: `libfoo` of `libfoo-1a2b3c4d.so.2`.
fn stem(origin: &Origin) -> &[u8] {
    let name = origin.name().file_name().unwrap_or_default().as_bytes();
    name.split(|byte| b".-".contains(byte)).next().unwrap_or_default()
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

/// A name without the hashes and version numbers that differ from build to build.
fn stable_name(name: &[u8]) -> String {
    let is_separator = |character: char| !character.is_ascii_alphanumeric();
    let is_number =
        |word: &&str| word.trim_end_matches(is_separator).bytes().all(|byte| byte.is_ascii_hexdigit());
    let readable = demangle_without_module(name);
    let identifiers =
        readable.split_inclusive(|character| is_separator(character) && !"_.".contains(character));
    let stable = |identifier: &str| match GENERATED_NAMES.iter().any(|marker| identifier.contains(marker)) {
        true => identifier.split_inclusive(is_separator).filter(|word| !is_number(word)).collect(),
        false => identifier.to_owned(),
    };
    identifiers.map(stable).collect::<Vec<String>>().concat()
}

#[cfg(test)]
mod tests {
    use super::stable_name;

    #[test]
    fn only_generated_numbers_are_left_out_of_names() {
        for (old, new, is_same) in [
            (
                "__nv_static_23__be8cfbee_4_s_cu__Z2fnv__Z2stv",
                "__nv_static_23__0a1b2c3d_4_s_cu__Z2fnv__Z2stv",
                true,
            ),
            ("_ZN3cub21CUB_200700_SM_800_9004scanEv", "_ZN3cub17CUB_200802_SM_9004scanEv", true),
            ("_ZL3ownv__intern__1f2e3d4c5b6a7988", "_ZL3ownv__intern__88796a5b4c3d2e1f", true),
            ("__omp_offloading_fe00_1a2b3c_top_l4", "__omp_offloading_803_99aa_top_l4", true),
            (
                "__nv_static_23__be8cfbee_4_s_cu__Z2fnv__Z2stv",
                "__nv_static_23__be8cfbee_4_s_cu__Z2fnv__Z2suv",
                false,
            ),
            (
                "__nv_static_9__1a2b3c4d__ZN19_GLOBAL__N_1a2b3c4d1kEv",
                "__nv_static_9__ffeeddcc__ZN19_GLOBAL__N_ffeeddcc1kEv",
                true,
            ),
            ("gemm_128_64", "gemm_256_64", false),
            ("_Z4gemmILi128EEvv", "_Z4gemmILi256EEvv", false),
        ] {
            assert_eq!(
                stable_name(old.as_bytes()) == stable_name(new.as_bytes()),
                is_same,
                "{old} and {new}"
            );
        }
    }
}
