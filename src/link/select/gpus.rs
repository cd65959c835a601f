//! Decides which GPUs get an image. That depends on which images there are, never on their order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::format::Format;
use crate::input::image::{DeviceImage, Producer};
use crate::link::nvcc;
use crate::link::selection::{Reason, Source};
use crate::origin::Printable;
use crate::target::{Consumer, Family, OffloadKind, Sm, SmVariant, Target};

const MAX_TARGETS: usize = 256;

/// `wanted` are the architectures that the user named with `--gpu`. They replace those that the inputs
/// have for the same vendor.
pub fn choose(taken: &[Source], wanted: &[String]) -> Result<Vec<Target>> {
    taken.iter().try_for_each(check)?;
    // PTX can be assembled for the GPUs of the other objects, so it asks for its own only if it fits none.
    let has_only_ptx = |source: &&Source| source.offload.images.iter().all(|image| image.is(Format::Ptx));
    let (ptx, others): (Vec<&Source>, Vec<&Source>) =
        taken.iter().filter(|source| asks_for_gpus(source)).partition(has_only_ptx);
    let mut gpus = Gpus::default();
    gpus.add_all(&others)?;
    let with_machine_code: Vec<&Target> = gpus.0.values().copied().collect();
    gpus.add_all(
        &ptx.into_iter().filter(|source| !serves_all(source, &with_machine_code)).collect::<Vec<&Source>>(),
    )?;

    let mut targets: Vec<Target> = gpus.0.into_values().map(Target::for_link).collect();
    if let Some(arch) = wanted.iter().find(|arch| Family::of_arch(arch).is_none()) {
        bail!("--gpu={}: name a GPU as in sm_90 or gfx90a", Printable(arch.as_bytes()));
    }
    for family in [Family::Nvidia, Family::Amd] {
        let named: Vec<&String> =
            wanted.iter().filter(|arch| Family::of_arch(arch) == Some(family)).collect();
        let Some(first) = named.first() else { continue };
        let Some(triple) =
            targets.iter().find(|target| target.family() == Some(family)).map(|target| target.triple.clone())
        else {
            bail!("--gpu={}: the inputs have no device code for that vendor", Printable(first.as_bytes()));
        };
        // A GPU runs the code for its own `a` and `f` variants as well.
        let mut chosen: Vec<Target> = Vec::new();
        for arch in named {
            let sm = Sm::parse(arch);
            let is_variant = |target: &&Target| {
                sm.is_some_and(|sm| Sm::parse(&target.arch).is_some_and(|other| other.number == sm.number))
            };
            let best = targets
                .iter()
                .filter(is_variant)
                .min_by_key(|target| Sm::parse(&target.arch).map(|sm| Reverse(sm.variant)));
            let as_named = || Target {
                triple: triple.clone(),
                arch: sm.map_or_else(|| arch.clone(), |sm| sm.to_string()),
            };
            chosen.push(
                best.filter(|_| sm.is_some_and(|sm| sm.variant == SmVariant::Plain))
                    .cloned()
                    .unwrap_or_else(as_named),
            );
        }
        targets.retain(|target| target.family() != Some(family));
        targets.extend(chosen);
    }
    within_limit(targets.len())?;
    let combined: Vec<Target> = targets
        .iter()
        .flat_map(|a| targets.iter().filter_map(|b| a.with_features_of(b).filter(|_| a.triple == b.triple)))
        .collect();
    targets.extend(combined);
    // LLVM orders the images of a fat binary by descending name.
    targets.sort_by(|a, b| b.cmp(a));
    targets.dedup();
    within_limit(targets.len())?;
    Ok(targets
        .iter()
        .filter(|target| !targets.iter().any(|other| other.supersedes(target)))
        .cloned()
        .collect())
}

fn asks_for_gpus(source: &Source) -> bool {
    // Without hooks, the code of clang's old driver is only device functions. It may already be part of a
    // device link by clang, of which it shows no sign.
    let is_library = source.offload.hooks.is_empty()
        && source.offload.images.iter().any(|image| image.producer == Producer::OldClang);
    !source.reason.is_for_device() && !is_library
}

/// Whether, for each kind of processor that it has code for, the object has code for one of `gpus`.
fn serves_all(source: &Source, gpus: &[&Target]) -> bool {
    let images = &source.offload.images;
    let fits = |gpu: &Target| images.iter().any(|image| image.fit(gpu, Consumer::Link).is_some());
    images.iter().all(|image| gpus.iter().any(|gpu| gpu.processor() == image.target.processor() && fits(gpu)))
}

fn within_limit(count: usize) -> Result<()> {
    ensure!(count <= MAX_TARGETS, "the inputs are for {count} different GPUs; the limit is {MAX_TARGETS}");
    Ok(())
}

fn check(source: &Source) -> Result<()> {
    let origin = source.origin();
    for DeviceImage { target, kind, .. } in &source.offload.images {
        // SYCL and SPIR-V links go to LLVM's wrapper, which checks their targets itself.
        if *kind != OffloadKind::Sycl && target.family() != Some(Family::Spirv) {
            target.check_spelling().with_context(|| origin.to_string())?;
        }
        match kind {
            OffloadKind::Unknown(number) => {
                bail!("{origin}: the image for {target} has unknown offload kind {number}")
            }
            _ if *kind != OffloadKind::None && target.family().is_none() => {
                bail!(
                    "{origin}: cannot link device code for the triple '{}'",
                    Printable(target.triple.as_bytes())
                )
            }
            _ => {}
        }
    }
    Ok(())
}

/// Targets by processor and architecture, so that spellings of one triple count once.
#[derive(Default)]
struct Gpus<'a>(BTreeMap<(&'a str, &'a str), &'a Target>);

impl<'a> Gpus<'a> {
    /// A library is often built for more GPUs than the program, and images for those would lack the
    /// program's own kernels. So an archive member adds GPUs only if it has nothing for the program's.
    fn add_all(&mut self, sources: &[&Source<'a>]) -> Result<()> {
        let is_named = |source: &Source| matches!(source.reason, Reason::Named);
        let mut of_program = Gpus::default();
        for source in sources.iter().filter(|source| is_named(source) && source.offload.registers_something())
        {
            of_program.add(source);
        }
        let of_program: Vec<&Target> = of_program.0.into_values().collect();
        within_limit(of_program.len())?;
        for source in sources.iter().filter(|source| is_named(source) || !serves_all(source, &of_program)) {
            self.add(source);
        }
        within_limit(self.0.len())
    }

    fn add(&mut self, source: &Source<'a>) {
        let asks_for_link = |image: &&DeviceImage| {
            image.kind != OffloadKind::None && !nvcc::is_fallback_ptx(image, source.offload)
        };
        for DeviceImage { target, .. } in source.offload.images.iter().filter(asks_for_link) {
            let arch = if target.is_generic() { "" } else { &target.arch };
            let spelling = self.0.entry((target.processor(), arch)).or_insert(target);
            *spelling = (*spelling).min(target);
        }
    }
}
