//! What device code is for: its runtime, its processor, and which processors can use it.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use anyhow::{Result, ensure};

use crate::origin::Printable;

/// The runtime that loads an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OffloadKind {
    /// Library code that any runtime's image may link.
    None,
    /// OpenMP's `libomptarget`.
    OpenMp,
    /// NVIDIA's CUDA runtime.
    Cuda,
    /// AMD's HIP runtime.
    Hip,
    /// A SYCL runtime.
    Sycl,
    /// One that a package gives a number and we have no name for.
    Unknown(u16),
}

/// A major release of LLVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32);

impl Release {
    /// The release whose conventions apply when nothing names another.
    pub const DEFAULT: Release = Release(22);

    /// Reads the number at the start of `text`, as in `22.1.8`.
    pub fn parse(text: &[u8]) -> Option<Release> {
        let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        str::from_utf8(&text[..digits]).ok()?.parse().ok().map(Release)
    }
}

impl OffloadKind {
    const NAMED: [OffloadKind; 5] = [Self::None, Self::OpenMp, Self::Cuda, Self::Hip, Self::Sycl];

    pub(crate) fn from_name(name: &[u8]) -> Option<OffloadKind> {
        Self::NAMED.into_iter().find(|kind| kind.to_string().as_bytes() == name)
    }

    pub(crate) fn from_number(number: u16) -> OffloadKind {
        match number {
            0 => Self::None,
            1 => Self::OpenMp,
            2 => Self::Cuda,
            3 | 4 => Self::Hip,
            8 => Self::Sycl,
            other => Self::Unknown(other),
        }
    }

    /// LLVM 21 turned the numbers into bit flags, which moved HIP.
    pub(crate) fn number(self, release: Release) -> u16 {
        match self {
            Self::None => 0,
            Self::OpenMp => 1,
            Self::Cuda => 2,
            Self::Hip if release <= Release(20) => 3,
            Self::Hip => 4,
            Self::Sycl => 8,
            Self::Unknown(number) => number,
        }
    }
}

impl Display for OffloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::OpenMp => f.write_str("openmp"),
            Self::Cuda => f.write_str("cuda"),
            Self::Hip => f.write_str("hip"),
            Self::Sycl => f.write_str("sycl"),
            Self::Unknown(number) => write!(f, "{number}"),
        }
    }
}

/// The kind of processor that a triple names, which decides how its code is linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Nvidia,
    Amd,
    Spirv,
    Cpu,
}

impl Family {
    pub fn of(triple: &str) -> Option<Family> {
        match processor_of(triple) {
            "nvptx" | "nvptx64" => Some(Family::Nvidia),
            "amdgcn" => Some(Family::Amd),
            name if name.starts_with("spir") => Some(Family::Spirv),
            "x86_64" | "i386" | "i686" | "aarch64" | "aarch64_be" | "powerpc64" | "powerpc64le" | "s390x"
            | "loongarch64" | "riscv64" => Some(Family::Cpu),
            _ => None,
        }
    }
}

/// The first part of a triple, under one name for each processor.
pub fn processor_of(triple: &str) -> &str {
    match triple.split('-').next().unwrap_or_default() {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        "ppc64" => "powerpc64",
        "ppc64le" => "powerpc64le",
        "systemz" => "s390x",
        name => name,
    }
}

/// An NVIDIA architecture such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sm {
    pub number: u32,
    pub variant: SmVariant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SmVariant {
    Plain,
    /// `f`: uses features of one family of GPUs.
    Family,
    /// `a`: uses features of exactly one GPU.
    Specific,
}

impl Sm {
    pub fn parse(arch: &str) -> Option<Sm> {
        let name = arch.strip_prefix("sm_").or_else(|| arch.strip_prefix("compute_"))?;
        let (digits, variant) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(digits), _) => (digits, SmVariant::Specific),
            (_, Some(digits)) => (digits, SmVariant::Family),
            _ => (name, SmVariant::Plain),
        };
        let number = u32::from(digits.parse::<u16>().ok()?);
        Some(Sm { number, variant })
    }

    /// How far machine code for `self` is from `gpu`, if it is valid there at all.
    fn distance_to(self, gpu: Sm) -> Option<u32> {
        // Tegra parts run no other GPU's machine code, and no other GPU runs theirs.
        let is_tegra = |sm: Sm| matches!(sm.number, 53 | 62 | 72 | 87 | 88 | 101 | 110);
        let same_generation = self.number / 10 == gpu.number / 10 && !is_tegra(self) && !is_tegra(gpu);
        let number_fits = self.number == gpu.number
            || (self.number < gpu.number && same_generation && self.variant != SmVariant::Specific);
        // Every later GPU of a family has the family's features.
        let variant_fits = self.variant <= gpu.variant || self.number < gpu.number;
        (number_fits && variant_fits)
            .then(|| 3 * (gpu.number - self.number) + gpu.variant as u32 - self.variant as u32)
    }
}

impl Display for Sm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.variant {
            SmVariant::Plain => "",
            SmVariant::Family => "f",
            SmVariant::Specific => "a",
        };
        write!(f, "sm_{}{suffix}", self.number)
    }
}

/// A triple and an architecture, spelled as the compiler spelled them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub triple: String,
    pub arch: String,
}

impl Target {
    pub fn family(&self) -> Option<Family> {
        Family::of(&self.triple)
    }

    pub fn processor(&self) -> &str {
        processor_of(&self.triple)
    }

    /// Both names go into command lines, and compilers build the paths of their tools from them.
    pub fn check_spelling(&self) -> Result<()> {
        const MAX_LENGTH: usize = 128;
        for (what, name) in [("triple", &self.triple), ("architecture", &self.arch)] {
            ensure!(
                name.len() <= MAX_LENGTH,
                "the {what} is {} bytes long; the limit is {MAX_LENGTH}",
                name.len()
            );
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:+-".contains(&byte));
            ensure!(
                is_plain && !name.starts_with('-'),
                "'{}' is no valid {what}",
                Printable(name.as_bytes())
            );
        }
        Ok(())
    }

    /// Whether the code is for no architecture in particular.
    pub fn is_generic(&self) -> bool {
        matches!(self.arch.as_str(), "" | "generic")
    }

    /// The one compatibility rule: whether code built for `self` may go into an image for `gpu`,
    /// and if so how loose the fit is. Zero is an exact fit.
    pub fn distance_to(&self, gpu: &Target) -> Option<u32> {
        if self.processor() != gpu.processor() {
            return None;
        }
        if self.is_generic() {
            return Some(if gpu.is_generic() { 0 } else { GENERIC });
        }
        if self.arch == gpu.arch {
            return Some(0);
        }
        match self.family()? {
            Family::Nvidia => Sm::parse(&self.arch)?.distance_to(Sm::parse(&gpu.arch)?),
            Family::Amd => target_id_distance(&self.arch, &gpu.arch),
            Family::Spirv | Family::Cpu => None,
        }
    }
}

/// How ready code is to run, the readiest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// Machine code, or what a link turns into machine code for the same target.
    Machine,
    /// PTX and its like, which the driver compiles for the GPU at hand.
    Portable,
}

impl Target {
    /// The same rule, for a real GPU in place of a link's target: whether this code runs there,
    /// and how many steps older than the GPU it is. A GPU has all the `a` and `f` features of its
    /// number, takes portable code from earlier generations, and runs AMD's generic targets.
    pub fn runs_on(&self, form: Form, gpu: &Target) -> Option<u32> {
        match (self.family()?, gpu.family()?) {
            (Family::Nvidia, Family::Nvidia) if !self.is_generic() => {
                let code = Sm::parse(&self.arch)?;
                let gpu = Sm { variant: SmVariant::Specific, ..Sm::parse(&gpu.arch)? };
                let is_unbound = form == Form::Portable && code.variant == SmVariant::Plain;
                gpu.number.checked_sub(code.number).filter(|_| is_unbound || code.distance_to(gpu).is_some())
            }
            (Family::Amd, Family::Amd) if !self.is_generic() => {
                let (processor, features) = split_target_id(&gpu.arch);
                let as_generic = || {
                    let (generic, _) =
                        AMD_GENERIC_TARGETS.iter().find(|(_, all)| all.contains(&processor))?;
                    Some(GENERIC / 2 + target_id_distance(&self.arch, &format!("{generic}{features}"))?)
                };
                self.distance_to(gpu).or_else(as_generic)
            }
            (Family::Spirv, Family::Amd) => self.triple.ends_with("-amd-amdhsa").then_some(GENERIC),
            _ => self.distance_to(gpu),
        }
    }
}

impl Target {
    /// [`Target::distance_to`] for code in any form. A link compiles portable code as a GPU would.
    pub fn link_distance(&self, form: Form, gpu: &Target) -> Option<u32> {
        let is_plain_ptx =
            form == Form::Portable && Sm::parse(&self.arch).is_some_and(|sm| sm.variant == SmVariant::Plain);
        let compiled = || Some(3 * self.runs_on(form, gpu).filter(|_| is_plain_ptx)?);
        self.distance_to(gpu).or_else(compiled)
    }

    /// The AMD target that sets the features of both, if they are for one processor and agree.
    pub fn with_features_of(&self, other: &Target) -> Option<Target> {
        let (processor, _) = split_target_id(&self.arch);
        let features: BTreeSet<&str> =
            [self, other].iter().flat_map(|target| target.arch.split(':').skip(1)).collect();
        let names: BTreeSet<&str> =
            features.iter().map(|feature| feature.trim_end_matches(['+', '-'])).collect();
        let agree = self.family() == Some(Family::Amd)
            && processor == split_target_id(&other.arch).0
            && names.len() == features.len();
        let arch: Vec<&str> = [processor].into_iter().chain(features).collect();
        agree.then(|| Target { triple: self.triple.clone(), arch: arch.join(":") })
    }

    /// Whether a link that has an image for `self` must make none for `other`, whose code goes
    /// into ours: because no GPU would choose that image, or a HIP bundle cannot hold both.
    pub fn supersedes(&self, other: &Target) -> bool {
        let covers_same_gpus = match (Sm::parse(&self.arch), Sm::parse(&other.arch)) {
            (Some(ours), Some(theirs)) => {
                ours.number == theirs.number && (ours.variant == SmVariant::Family || ours.number == 90)
            }
            _ => true,
        };
        covers_same_gpus && other.distance_to(self).is_some_and(|distance| distance > 0)
    }
}

/// How loosely code for no architecture in particular fits.
const GENERIC: u32 = 1000;

const AMD_GENERIC_TARGETS: [(&str, &[&str]); 6] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx1010", "gfx1011", "gfx1012", "gfx1013"]),
    ("gfx10-3-generic", &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"]),
    (
        "gfx11-generic",
        &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"],
    ),
    ("gfx12-generic", &["gfx1200", "gfx1201"]),
];

/// An AMD target ID's processor, and its features with their leading colons.
pub fn split_target_id(id: &str) -> (&str, &str) {
    id.split_at(id.find(':').unwrap_or(id.len()))
}

/// A feature that an AMD target ID leaves out may be on or off; one that it names must match.
fn target_id_distance(code: &str, gpu: &str) -> Option<u32> {
    let code: Vec<&str> = code.split(':').collect();
    let gpu: Vec<&str> = gpu.split(':').collect();
    let fits = code[0] == gpu[0] && code.iter().all(|part| gpu.contains(part));
    fits.then(|| gpu.len().saturating_sub(code.len()) as u32)
}

impl Display for Target {
    /// The architecture where there is one, since that is how users name a GPU.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.is_generic() { &self.triple } else { &self.arch };
        Printable(name.as_bytes()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(triple: &str, code: &str, gpu: &str) -> bool {
        let target = |arch: &str| Target { triple: triple.into(), arch: arch.into() };
        target(code).distance_to(&target(gpu)).is_some()
    }

    #[test]
    fn nvidia_code_fits_later_gpus_of_its_generation() {
        for (code, gpu, expected) in [
            ("sm_80", "sm_86", true),
            ("sm_86", "sm_80", false),
            ("sm_80", "sm_87", false),
            ("sm_80", "sm_90", false),
            ("sm_90", "sm_90a", true),
            ("sm_90a", "sm_90", false),
            ("sm_100a", "sm_103a", false),
            ("sm_100f", "sm_103f", true),
            ("sm_100f", "sm_103", true),
            ("generic", "sm_90", true),
        ] {
            assert_eq!(fits("nvptx64-nvidia-cuda", code, gpu), expected, "{code} on {gpu}");
        }
    }

    #[test]
    fn amd_features_left_out_match_either_setting() {
        for (code, gpu, expected) in [
            ("gfx90a", "gfx90a:xnack+", true),
            ("gfx90a:xnack+", "gfx90a", false),
            ("gfx90a:xnack+", "gfx90a:xnack-", false),
            ("gfx90a:xnack+", "gfx90a:sramecc-:xnack+", true),
            ("gfx908", "gfx90a", false),
        ] {
            assert_eq!(fits("amdgcn-amd-amdhsa", code, gpu), expected, "{code} on {gpu}");
        }
    }

    #[test]
    fn real_gpus_also_run_suffixed_portable_and_generic_code() {
        use Form::{Machine, Portable};
        for (code, form, gpu, expected) in [
            ("sm_90a", Machine, "sm_90", true),
            ("sm_90a", Portable, "sm_100", false),
            ("sm_80", Machine, "sm_90", false),
            ("sm_80", Portable, "sm_120", true),
            ("sm_80", Portable, "sm_87", true),
            ("sm_90", Portable, "sm_89", false),
            ("sm_100f", Machine, "sm_103", true),
            ("sm_100f", Portable, "sm_120", false),
            ("sm_100a", Machine, "sm_103", false),
            ("gfx11-generic", Machine, "gfx1151", true),
            ("gfx9-generic", Machine, "gfx90a", false),
            ("gfx9-generic:xnack-", Machine, "gfx906:sramecc+:xnack-", true),
            ("gfx9-generic:xnack-", Machine, "gfx906:xnack+", false),
            ("sm_80", Portable, "gfx90a", false),
        ] {
            let target = |arch: &str| {
                let triple =
                    if arch.starts_with("sm_") { "nvptx64-nvidia-cuda" } else { "amdgcn-amd-amdhsa" };
                Target { triple: triple.into(), arch: arch.into() }
            };
            assert_eq!(target(code).runs_on(form, &target(gpu)).is_some(), expected, "{code} on {gpu}");
        }
    }
}
