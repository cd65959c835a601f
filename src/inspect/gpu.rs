//! A GPU named by the user, and the sets of alternative images that a runtime chooses from.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::catalog::Catalog;
use super::inventory::Member;
use super::{decode, host_entries};
use crate::format::symbols::{self, State};
use crate::format::{Format, amdgpu, cubin, cuda_records, elf};
use crate::input::image::{DeviceImage, ImageFormat};
use crate::input::walk::Contents;
use crate::origin::Printable;
use crate::sys::parallel::JobLimit;
use crate::target::{Consumer, Form, OffloadKind, Sm, SmVariant, Target, known, split_target_id};

const AMD_FEATURES: [&str; 2] = ["sramecc", "xnack"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu(pub Target);

impl FromStr for Gpu {
    type Err = String;

    fn from_str(name: &str) -> Result<Gpu, String> {
        let (processor, features) = split_target_id(name);
        let is_amd_model =
            |model: &str| model.len() >= 3 && model.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_setting =
            |text: &str| text.strip_suffix(['+', '-']).is_some_and(|name| AMD_FEATURES.contains(&name));
        let triple = match processor.strip_prefix("gfx") {
            Some(model) if is_amd_model(model) && features.split(':').skip(1).all(is_setting) => {
                amdgpu::TRIPLE
            }
            None if name.starts_with("sm_") && Sm::parse(name).is_some_and(|sm| sm.number >= 10) => {
                cubin::TRIPLE
            }
            _ => {
                let nearest = known::nearest(name).into_iter().next().filter(|near| {
                    *near != processor && strsim::levenshtein(near, &processor.to_lowercase()) <= 1
                });
                let hint = nearest.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                return Err(format!("name a GPU as in sm_89, gfx1100 or gfx90a:sramecc+:xnack-{hint}"));
            }
        };
        Ok(Gpu(Target { triple: triple.to_owned(), arch: name.to_owned() }))
    }
}

impl Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether code is ready to run. `Native` sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    /// Machine code, or what the device link will turn into machine code.
    Native,
    /// The driver compiles it when the program starts.
    Jit,
}

impl Readiness {
    /// `None` if no GPU is known to make use of the image.
    pub fn of(image: &DeviceImage) -> Option<Readiness> {
        // nvcc leaves its PTX in the program, so that is for the driver too.
        let awaits_link =
            image.is_relocatable && (image.form() == Form::Bitcode || image.packaged().is_some());
        match image.format {
            ImageFormat::Numbered(_) | ImageFormat::Known(Format::Unknown) => None,
            ImageFormat::LtoIr if elf::is_linked(&image.holder.part.data) => None,
            ImageFormat::Known(Format::Spirv) => Some(Readiness::Jit),
            _ if image.target.is_amd_spirv() => Some(Readiness::Jit),
            _ if image.form() == Form::Machine || awaits_link => Some(Readiness::Native),
            _ => Some(Readiness::Jit),
        }
    }
}

impl Gpu {
    /// Every GPU that fatlink knows, each vendor's from old to new.
    pub fn known() -> impl Iterator<Item = Gpu> {
        let is_plain = |name: &String| Sm::parse(name).is_none_or(|sm| sm.variant == SmVariant::Plain);
        known::names().filter(is_plain).filter_map(|name| name.parse().ok())
    }

    /// Refuses a name that no GPU has. One that is newer than fatlink passes if any of `images` is built for it.
    pub fn ensure_exists<'a>(&self, mut images: impl Iterator<Item = &'a DeviceImage>) -> Result<()> {
        let (name, _) = split_target_id(&self.0.arch);
        let is_for_it = |image: &DeviceImage| {
            split_target_id(&image.target.arch).0 == name || image.target.gpus().iter().any(|gpu| gpu == name)
        };
        ensure!(
            known::is_known(name) || images.any(is_for_it),
            "no GPU is called {name}, and no image is built for it; did you mean {}?",
            known::nearest(name).join(" or ")
        );
        Ok(())
    }

    /// If the image runs on this GPU: how ready it is, and its distance from the GPU.
    pub fn fit(&self, image: &DeviceImage) -> Option<(Readiness, u32)> {
        Some((Readiness::of(image)?, image.fit(&self.0, Consumer::Gpu)?))
    }

    /// Expands this GPU into every on/off combination of the AMD features that its name leaves unspecified
    /// and that one of its images depends on.
    pub fn settings<'a>(&self, images: impl Iterator<Item = &'a DeviceImage> + Clone) -> Vec<Gpu> {
        let with =
            |gpu: &Gpu, features: &str| Gpu(Target { arch: format!("{gpu}{features}"), ..gpu.0.clone() });
        let mut settings: Vec<Gpu> = vec![self.clone()];
        for feature in AMD_FEATURES.into_iter().filter(|feature| !self.0.arch.contains(feature)) {
            let depends = |image: &DeviceImage| {
                let (_, needed) = split_target_id(&image.target.arch);
                needed.contains(feature) && with(self, needed).fit(image).is_some()
            };
            if images.clone().any(depends) {
                let both = |gpu: &Gpu| ['-', '+'].map(|sign| with(gpu, &format!(":{feature}{sign}")));
                settings = settings.iter().flat_map(both).collect();
            }
        }
        settings
    }
}

/// The same code, built for several targets. A GPU needs one of the images.
pub struct Choice<'a> {
    pub images: Vec<&'a DeviceImage>,
}

impl<'a> Choice<'a> {
    pub fn all_in(member: &'a Member) -> Vec<Choice<'a>> {
        let is_section = |image: &DeviceImage| matches!(image.holder.contents, Contents::BundleSection(_));
        let together = |a: &DeviceImage, b: &DeviceImage| {
            Arc::ptr_eq(&a.holder, &b.holder) || (is_section(a) && is_section(b))
        };
        let mut choices: Vec<Choice> = Vec::new();
        for images in member.images.chunk_by(together) {
            let mut kinds: Vec<OffloadKind> = images.iter().map(|image| image.kind).collect();
            kinds.sort();
            kinds.dedup();
            let of_kind = |kind: OffloadKind| images.iter().filter(|image| image.kind == kind).collect();
            choices.extend(kinds.into_iter().map(|kind| Choice { images: of_kind(kind) }));
        }
        choices
    }

    pub fn first(&self) -> &'a DeviceImage {
        self.images[0]
    }

    /// Whether the container starts at one of these offsets in its part.
    pub fn is_at(&self, offsets: &[u64]) -> bool {
        self.first().holder.offset().is_some_and(|offset| offsets.contains(&offset))
    }

    /// How ready the best of these images is for `gpu`.
    pub fn readiness_for(&self, gpu: &Gpu) -> Option<Readiness> {
        self.images.iter().filter_map(|image| gpu.fit(image)).map(|(readiness, _)| readiness).min()
    }

    /// The images that `gpu` would use. A link uses every image that fits; a runtime loads only the closest.
    pub fn used_by(&self, gpu: &Gpu) -> Vec<&'a DeviceImage> {
        let closest = self.images.iter().filter_map(|image| gpu.fit(image)).min();
        let is_used = |image: &&DeviceImage| {
            gpu.fit(image).is_some_and(|fit| image.is_relocatable || Some(fit) == closest)
        };
        self.images.iter().copied().filter(is_used).collect()
    }

    /// Whether all the images are empty cubins. nvcc adds such a container to every program, even when its
    /// device link had nothing to link.
    pub fn holds_nothing(&self) -> bool {
        let is_empty = |image: &&DeviceImage| {
            let defines_nothing = |data: &[u8]| {
                symbols::read(data)
                    .is_ok_and(|symbols| symbols.iter().all(|symbol| symbol.state != State::Defined))
                    && decode::kernels(image, data).is_ok_and(|kernels| kernels.is_empty())
            };
            image.format == ImageFormat::Known(Format::Cubin)
                && image.read(&mut None).is_ok_and(|data| defines_nothing(&data))
        };
        self.images.iter().all(is_empty)
    }

    /// Like [`Choice::holds_nothing`], but quick: such images are tiny, and looking inside takes decompressing.
    pub fn is_placeholder(&self) -> bool {
        self.images.iter().all(|image| image.size < 16 << 10) && {
            let holds_nothing = self.holds_nothing();
            self.first().holder.bytes.release();
            holds_nothing
        }
    }

    /// The kernels that the host can launch and that these images have, but those in `subset` lack. Such gaps
    /// come from linking objects built for different GPUs, in a final link or with `ld -r`.
    pub fn kernels_missing_from(&self, subset: &[&DeviceImage]) -> Result<Vec<Vec<u8>>> {
        self.kernels_missing_by(&mut Catalog::new(JobLimit::AllCores), subset)
    }

    /// Like [`Choice::kernels_missing_from`], for a caller that asks about the same images again.
    pub fn kernels_missing_by(&self, catalog: &mut Catalog, subset: &[&DeviceImage]) -> Result<Vec<Vec<u8>>> {
        if subset.len() == self.images.len()
            && self.images.iter().zip(subset).all(|(a, b)| a.number == b.number)
        {
            return Ok(Vec::new());
        }
        let part = &self.first().holder.part;
        let entries = host_entries::read(&part.data).with_context(|| part.origin.to_string())?;
        let is_nvcc_device_linked = || {
            let offsets = if elf::is_linked(&part.data) {
                cuda_records::device_linked_fatbins(&part.data).unwrap_or_default()
            } else {
                Vec::new()
            };
            self.is_at(&offsets)
        };
        // nvcc's kernels have no offload entries, so assume that the host can launch any of them.
        let launches_any = self.images.len() > 1 && is_nvcc_device_linked();
        if (entries.is_empty() && !launches_any) || subset.iter().any(|image| !decode::has_symbols(image)) {
            return Ok(Vec::new());
        }
        let (all, inside) = (catalog.exports(&self.images)?.kernels, catalog.exports(subset)?.kernels);
        let launched: BTreeSet<&[u8]> = entries.iter().map(|entry| entry.name).collect();
        Ok(all
            .difference(&inside)
            .filter(|name| launches_any || launched.contains(&name[..]))
            .cloned()
            .collect())
    }

    /// The images' targets for messages, such as `sm_80` and `sm_90 ptx`.
    pub fn targets(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for image in &self.images {
            let name = match Readiness::of(image) {
                Some(Readiness::Native) => image.target.to_string(),
                _ => format!("{} {}", image.target, image.format),
            };
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }
}

impl Display for Choice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (self.first(), self.images[self.images.len() - 1]);
        write!(f, "{}", first.origin())?;
        match (first.number, last.number) {
            (first, last) if first == last => write!(f, ", image {first}")?,
            (first, last) => write!(f, ", images {first}-{last}")?,
        }
        match first.properties().into_iter().find(|(key, _)| *key == b"identifier") {
            Some((_, identifier)) => write!(f, " ({})", Printable(identifier)),
            None => Ok(()),
        }
    }
}
