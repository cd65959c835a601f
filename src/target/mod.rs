//! What device code is for: its runtime, its triple and its architecture.

pub mod amd;
mod fit;
pub mod known;

use std::fmt::{self, Display};

use anyhow::{Result, ensure};
use bstr::ByteSlice;

use crate::origin::Printable;
pub use fit::{Consumer, Form};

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
    /// A runtime that a package identifies by a number unknown to fatlink.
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

/// A release of the CUDA toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

impl CudaVersion {
    /// Reads the text with which NVIDIA's tools describe themselves, which has `release 12.9,` in it.
    pub fn of_banner(text: &[u8]) -> Option<CudaVersion> {
        let mut numbers = text.split_once_str("release ")?.1.split(|byte| !byte.is_ascii_digit());
        let mut next = || numbers.next()?.to_str().ok()?.parse().ok();
        Some(CudaVersion { major: next()?, minor: next()? })
    }
}

impl Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CUDA {}.{}", self.major, self.minor)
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
    /// The vendor of a GPU that the user names.
    pub fn of_arch(arch: &str) -> Option<Family> {
        if arch.starts_with("gfx") { Some(Family::Amd) } else { Sm::parse(arch).map(|_| Family::Nvidia) }
    }

    pub fn of(triple: &str) -> Option<Family> {
        match processor_of(triple) {
            "nvptx" | "nvptx64" => Some(Family::Nvidia),
            amd::OLD_NAME => Some(Family::Amd),
            name if name.starts_with("spir") => Some(Family::Spirv),
            "x86_64" | "i386" | "i686" | "aarch64" | "aarch64_be" | "powerpc64" | "powerpc64le" | "s390x"
            | "loongarch64" | "riscv64" => Some(Family::Cpu),
            _ => None,
        }
    }
}

/// The first part of a triple, with aliases such as `amd64` replaced by the usual name.
pub fn processor_of(triple: &str) -> &str {
    match triple.split('-').next().unwrap_or_default() {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        "ppc64" => "powerpc64",
        "ppc64le" => "powerpc64le",
        "systemz" => "s390x",
        name if amd::subarchitecture(name).is_some() => amd::OLD_NAME,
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

    /// Whether this is AMD's flavour of SPIR-V, which the HIP runtime compiles at start-up for any AMD GPU.
    /// Clang's old driver gives it the triple of AMD's machine code in relocatable objects.
    pub fn is_amd_spirv(&self) -> bool {
        self.arch == "amdgcnspirv"
            || (self.family() == Some(Family::Spirv) && self.triple.ends_with("-amd-amdhsa"))
    }

    /// Whose GPUs run the code, if it is for those of one vendor.
    pub fn vendor(&self) -> Option<Family> {
        if self.is_amd_spirv() {
            return Some(Family::Amd);
        }
        self.family().filter(|family| matches!(family, Family::Nvidia | Family::Amd))
    }

    /// The names of the GPUs that the target stands for: `sm_90` for `sm_90a`, and a generic target's family.
    pub fn gpus(&self) -> Vec<String> {
        let (processor, features) = split_target_id(&self.arch);
        match Sm::parse(processor) {
            Some(sm) => vec![Sm { variant: SmVariant::Plain, ..sm }.to_string()],
            None if processor.ends_with("-generic") => amd::processors()
                .filter(|name| amd::covers(processor, name))
                .map(|name| format!("{name}{features}"))
                .collect(),
            None => Vec::from_iter(processor.starts_with("gfx").then(|| self.arch.clone())),
        }
    }

    pub fn processor(&self) -> &str {
        processor_of(&self.triple)
    }

    /// The target of a link for this one. AMD's triple gets the one spelling that every clang and runtime knows,
    /// without a subarchitecture, which would only repeat the architecture.
    pub fn for_link(&self) -> Target {
        let triple = match self.triple.split_once('-') {
            Some((_, rest)) if self.family() == Some(Family::Amd) => {
                format!("{}-{}", amd::OLD_NAME, rest.trim_end_matches("-unknown").trim_end_matches('-'))
            }
            _ => self.triple.clone(),
        };
        Target { triple, arch: self.arch.clone() }
    }

    /// Whether an option that is limited to `triple` applies to this target.
    pub fn is_within(&self, triple: &str) -> bool {
        let subarchitecture = triple.split('-').next().and_then(amd::subarchitecture);
        processor_of(triple) == self.processor()
            && subarchitecture
                .is_none_or(|name| amd::subarchitecture_includes(name, split_target_id(&self.arch).0))
    }

    /// Refuses odd characters, since the triple and the architecture go into command lines and
    /// compilers build the paths of their tools from them.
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

    pub fn arch_or_generic(&self) -> &str {
        if self.is_generic() { "generic" } else { &self.arch }
    }

    /// Whether the code is for no architecture in particular.
    pub fn is_generic(&self) -> bool {
        matches!(self.arch.as_str(), "" | "generic")
    }
}

/// An AMD target ID's processor, and its features with their leading colons.
pub fn split_target_id(id: &str) -> (&str, &str) {
    id.split_at(id.find(':').unwrap_or(id.len()))
}

impl Display for Target {
    /// The architecture where there is one, since that is how users name a GPU.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.is_generic() { &self.triple } else { &self.arch };
        Printable(name.as_bytes()).fmt(f)
    }
}
