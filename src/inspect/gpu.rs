//! A GPU named by the user, and the sets of alternative images that a runtime chooses from.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::image::{Image, ImageFormat};
use super::inventory::Member;
use super::{decode, host_entries};
use crate::format::stored::Method;
use crate::format::symbols::{self, State};
use crate::format::{Format, amdgpu, cubin, cuda_records, elf};
use crate::input::containers::Contents;
use crate::origin::Printable;
use crate::sys::parallel::JobLimit;
use crate::target::{Form, OffloadKind, Sm, Target, split_target_id};

const AMD_FEATURES: [&str; 2] = ["sramecc", "xnack"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu(pub Target);

impl FromStr for Gpu {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Gpu, &'static str> {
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
            _ => return Err("name a GPU as in sm_89, gfx1100 or gfx90a:sramecc+:xnack-"),
        };
        Ok(Gpu(Target { triple: triple.to_owned(), arch: name.to_owned() }))
    }
}

impl Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Gpu {
    /// If the image runs on this GPU: its form, and how many steps older than the GPU its target is.
    pub fn fit(&self, image: &Image) -> Option<(Form, u32)> {
        let form = image.form()?;
        Some((form, image.target.runs_on(form, &self.0)?))
    }

    /// Expands this GPU into every on/off combination of the AMD features that its name leaves unspecified
    /// and that one of its images depends on.
    pub fn settings<'a>(&self, images: impl Iterator<Item = &'a Image> + Clone) -> Vec<Gpu> {
        let with =
            |gpu: &Gpu, features: &str| Gpu(Target { arch: format!("{gpu}{features}"), ..gpu.0.clone() });
        let mut settings: Vec<Gpu> = vec![self.clone()];
        for feature in AMD_FEATURES.into_iter().filter(|feature| !self.0.arch.contains(feature)) {
            let depends = |image: &Image| {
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
    pub images: Vec<&'a Image>,
}

impl<'a> Choice<'a> {
    pub fn all_in(member: &'a Member) -> Vec<Choice<'a>> {
        let is_section =
            |image: &Image| matches!(image.holder.container.contents, Contents::BundleSection(_));
        let together =
            |a: &Image, b: &Image| Arc::ptr_eq(&a.holder, &b.holder) || (is_section(a) && is_section(b));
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

    pub fn first(&self) -> &'a Image {
        self.images[0]
    }

    /// The best form of code that these images offer `gpu`: machine code, or else portable code.
    pub fn form_for(&self, gpu: &Gpu) -> Option<Form> {
        self.images.iter().filter_map(|image| gpu.fit(image)).map(|(form, _)| form).min()
    }

    /// The images that `gpu` would use. A link uses every image that fits; a runtime loads only the closest.
    pub fn used_by(&self, gpu: &Gpu) -> Vec<&'a Image> {
        let closest = self.images.iter().filter_map(|image| gpu.fit(image)).min();
        let is_used =
            |image: &&Image| gpu.fit(image).is_some_and(|fit| image.is_relocatable || Some(fit) == closest);
        self.images.iter().copied().filter(is_used).collect()
    }

    /// Whether all the images are empty cubins. nvcc adds such a container to every program, even when its
    /// device link had nothing to link.
    pub fn holds_nothing(&self) -> bool {
        let is_empty = |image: &&Image| {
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

    /// The kernels that the host can launch and that these images have, but those in `subset` lack. Such gaps
    /// come from linking objects built for different GPUs, in a final link or with `ld -r`.
    pub fn kernels_beyond(&self, subset: &[&Image]) -> Result<Vec<Vec<u8>>> {
        let part = &self.first().holder.part;
        let entries = host_entries::read(&part.data).with_context(|| part.origin.to_string())?;
        let is_linked_by_hooks = || {
            let offsets = if elf::is_linked(&part.data) {
                cuda_records::device_linked_fatbins(&part.data).unwrap_or_default()
            } else {
                Vec::new()
            };
            self.first().holder.offset().is_some_and(|offset| offsets.contains(&offset))
        };
        // nvcc's kernels have no offload entries, so assume that the host can launch any of them.
        let launches_any = self.images.len() > 1 && is_linked_by_hooks();
        if (entries.is_empty() && !launches_any) || subset.iter().any(|image| image.method == Method::Opaque)
        {
            return Ok(Vec::new());
        }
        let kernels =
            decode::each(&self.images, JobLimit::AllCores, |image, data| decode::kernels(image, &data))?;
        let (mut inside, mut outside): (BTreeSet<Vec<u8>>, BTreeSet<Vec<u8>>) = Default::default();
        for (image, kernels) in self.images.iter().zip(kernels) {
            let is_inside = subset.iter().any(|other| other.number == image.number);
            let names = if is_inside { &mut inside } else { &mut outside };
            names.extend(kernels.into_iter().map(|kernel| kernel.name));
        }
        let launched: BTreeSet<&[u8]> = entries.iter().map(|entry| entry.name).collect();
        Ok(outside
            .difference(&inside)
            .filter(|name| launches_any || launched.contains(&name[..]))
            .cloned()
            .collect())
    }

    /// The images' targets for messages, such as `sm_80` and `sm_90 ptx`.
    pub fn targets(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for image in &self.images {
            let name = match image.form() {
                Some(Form::Machine) => image.target.to_string(),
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
