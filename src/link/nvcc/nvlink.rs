//! The options that nvlink needs for nvcc's objects.

use std::cell::OnceCell;

use anyhow::Result;

use super::liveness;
use super::modules::{is_lto_ir, is_read_whole, module_of};
use crate::link::planner::Planner;
use crate::link::selection::Group;
use crate::sys::process::Command;

/// Remembers what is the same for all the GPUs of a link.
#[derive(Default)]
pub struct NvlinkOptions {
    keeps_all_kernels: OnceCell<bool>,
}

impl NvlinkOptions {
    pub fn add_to(&self, nvlink: &mut Command, group: &Group, planner: &mut Planner) -> Result<()> {
        if group.images().any(|image| module_of(image).is_some()) {
            let cpu = match planner.host.processor {
                "powerpc64le" => "PPC64LE".to_owned(),
                name => name.to_uppercase(),
            };
            nvlink.joined("-cpu-arch=", cpu);
            // Only an object that nvlink reads whole tells it which kernels the host names.
            let has_other_code = group.members.iter().any(|member| !is_read_whole(member.source.offload));
            let decide = || liveness::keeps_all_kernels(&planner.request.line, planner.selection, group);
            if has_other_code || *self.keeps_all_kernels.get_or_init(decide) {
                nvlink.arg("--ignore-host-info");
            }
        }
        if group.images().any(is_lto_ir) {
            let root = planner.tools.toolkit()?.root;
            nvlink.arg("-dlto").joined("-nvvmpath=", root.join("nvvm"));
            // For LTO nvlink insists on the device runtime, and then drops it if nothing uses it.
            if !group.images().any(|image| image.origin().file.ends_with("libcudadevrt.a")) {
                nvlink.joined("-L", root.join("lib64")).joined("-L", root.join("lib")).arg("-lcudadevrt");
            }
        }
        Ok(())
    }
}
