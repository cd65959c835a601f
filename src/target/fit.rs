//! The one rule for which code fits which GPU. The linker and the inspector both use it.

use std::collections::BTreeSet;

use super::{Family, Sm, SmVariant, Target, amd, split_target_id};

/// How far an image has been compiled, which decides how closely it is tied to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Machine,
    /// LLVM bitcode.
    Bitcode,
    /// PTX, NVIDIA's LTO IR or SPIR-V, which can be compiled for later GPUs.
    Portable,
}

/// What is to use the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumer {
    /// A device link. Its image must work on every GPU that the link's target stands for.
    Link,
    /// A real GPU, which has all the `a` and `f` features of its number.
    Gpu,
}

/// The distance of code that is for no architecture in particular.
const GENERIC: u32 = 1000;

impl Target {
    /// Whether code built for `self` fits `gpu`, and if so its distance from it. Zero is an exact fit,
    /// and of several images the closest is the best.
    pub fn fit(&self, form: Form, gpu: &Target, consumer: Consumer) -> Option<u32> {
        if self.is_amd_spirv() && consumer == Consumer::Gpu {
            return (gpu.family() == Some(Family::Amd)).then_some(GENERIC);
        }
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
            Family::Nvidia => nvidia_fit(Sm::parse(&self.arch)?, form, Sm::parse(&gpu.arch)?, consumer),
            Family::Amd => amd_fit(&self.arch, form, &gpu.arch, consumer),
            Family::Spirv | Family::Cpu => None,
        }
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

    /// Whether an image for `self` replaces the image for `other` and takes in its code. It does if
    /// no GPU would choose the other image, or if a HIP bundle cannot hold both.
    pub fn supersedes(&self, other: &Target) -> bool {
        let covers_same_gpus = match (Sm::parse(&self.arch), Sm::parse(&other.arch)) {
            (Some(ours), Some(theirs)) => {
                ours.number == theirs.number && (ours.variant == SmVariant::Family || ours.number == 90)
            }
            _ => true,
        };
        covers_same_gpus
            && other.fit(Form::Machine, self, Consumer::Link).is_some_and(|distance| distance > 0)
    }
}

fn nvidia_fit(code: Sm, form: Form, gpu: Sm, consumer: Consumer) -> Option<u32> {
    // CUDA 13 renamed sm_101 to sm_110. Code under the GPU's own name is the closer fit.
    if consumer == Consumer::Gpu && matches!((code.number, gpu.number), (101, 110) | (110, 101)) {
        return Some(1);
    }
    let steps = gpu.number.checked_sub(code.number)?;
    // Tegra parts run no other GPU's machine code, and no other GPU runs theirs.
    let is_tegra = |sm: Sm| matches!(sm.number, 53 | 62 | 72 | 87 | 88 | 101 | 110);
    let same_generation = code.number / 10 == gpu.number / 10 && !is_tegra(code) && !is_tegra(gpu);
    let fits = match code.variant {
        _ if steps == 0 => consumer == Consumer::Gpu || code.variant <= gpu.variant,
        SmVariant::Plain => same_generation || form == Form::Portable,
        // Every later GPU of a family has the family's features.
        SmVariant::Family => same_generation,
        SmVariant::Specific => false,
    };
    fits.then(|| match consumer {
        Consumer::Gpu => steps,
        // Among images with the same number, a link prefers the variant nearest to its own.
        Consumer::Link => 3 * steps + gpu.variant as u32 - code.variant as u32,
    })
}

fn amd_fit(code: &str, form: Form, gpu: &str, consumer: Consumer) -> Option<u32> {
    let (code_processor, code_features) = split_target_id(code);
    let (processor, features) = split_target_id(gpu);
    // A GPU runs its generic target's machine code, but lld does not link that with the GPU's own.
    let takes_generic = consumer == Consumer::Gpu || form != Form::Machine;
    let processor_distance = match code_processor == processor {
        true => 0,
        false if takes_generic && amd::covers(code_processor, processor) => GENERIC / 2,
        false => return None,
    };
    // A feature that the code leaves out may be on or off. One that it names must match.
    let needed: Vec<&str> = code_features.split(':').collect();
    let offered: Vec<&str> = features.split(':').collect();
    let fits = needed.iter().all(|feature| offered.contains(feature));
    fits.then(|| processor_distance + offered.len().saturating_sub(needed.len()) as u32)
}

#[cfg(test)]
mod tests {
    use super::Form::{Bitcode, Machine, Portable};
    use super::*;

    fn fits(code: &str, form: Form, gpu: &str, consumer: Consumer) -> bool {
        let target = |arch: &str| {
            let triple = if !arch.starts_with("sm_") && arch != "generic" {
                "amdgcn-amd-amdhsa"
            } else {
                "nvptx64-nvidia-cuda"
            };
            Target { triple: triple.into(), arch: arch.into() }
        };
        target(code).fit(form, &target(gpu), consumer).is_some()
    }

    #[test]
    fn nvidia_code_links_for_later_gpus_of_its_generation() {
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
            assert_eq!(fits(code, Machine, gpu, Consumer::Link), expected, "{code} on {gpu}");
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
            assert_eq!(fits(code, Machine, gpu, Consumer::Link), expected, "{code} on {gpu}");
        }
    }

    #[test]
    fn real_gpus_also_run_suffixed_portable_and_generic_code() {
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
            ("sm_101", Machine, "sm_110", true),
            ("sm_110a", Machine, "sm_101", true),
            ("sm_101", Machine, "sm_103", false),
            ("amdgcnspirv", Bitcode, "gfx1100", true),
            ("gfx11-generic", Machine, "gfx1151", true),
            ("gfx9-generic", Machine, "gfx90a", false),
            ("gfx9-generic:xnack-", Machine, "gfx906:sramecc+:xnack-", true),
            ("gfx9-generic:xnack-", Machine, "gfx906:xnack+", false),
            ("sm_80", Portable, "gfx90a", false),
        ] {
            assert_eq!(fits(code, form, gpu, Consumer::Gpu), expected, "{code} on {gpu}");
        }
    }

    #[test]
    fn a_gpu_runs_whatever_can_be_linked_for_it() {
        let names = [
            "sm_75",
            "sm_80",
            "sm_86",
            "sm_87",
            "sm_90",
            "sm_90a",
            "sm_100",
            "sm_100f",
            "sm_103a",
            "generic",
            "gfx90a",
            "gfx90a:xnack+",
            "gfx11-generic",
            "gfx1100",
        ];
        let mut linkable: usize = 0;
        for (code, gpu) in names.iter().flat_map(|code| names.map(|gpu| (code, gpu))) {
            for form in [Machine, Bitcode, Portable] {
                if fits(code, form, gpu, Consumer::Link) {
                    linkable += 1;
                    assert!(fits(code, form, gpu, Consumer::Gpu), "{code} as {form:?} on {gpu}");
                }
            }
        }
        assert!(linkable > 3 * names.len());
        assert!(fits("gfx11-generic", Bitcode, "gfx1100", Consumer::Link));
        assert!(!fits("gfx11-generic", Machine, "gfx1100", Consumer::Link));
    }
}
