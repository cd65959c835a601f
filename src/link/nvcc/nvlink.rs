//! The options that nvlink needs for nvcc's objects.

use std::cell::OnceCell;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::liveness;
use super::modules::{is_from_nvcc, is_lto_ir, nvlink_takes_host_object};
use crate::link::objects::ObjectId;
use crate::link::plan_builder::PlanBuilder;
use crate::link::selection::Group;
use crate::sys::process::Command;

/// Remembers what is the same for all the GPUs of a link.
#[derive(Default)]
pub struct NvlinkOptions {
    keeps_all_kernels: OnceCell<bool>,
}

impl NvlinkOptions {
    pub fn add_to(&self, nvlink: &mut Command, group: &Group, builder: &mut PlanBuilder) -> Result<()> {
        if group.images().any(is_from_nvcc) {
            let cpu = match builder.host.processor {
                "powerpc64le" => "PPC64LE".to_owned(),
                name => name.to_uppercase(),
            };
            nvlink.joined("-cpu-arch=", cpu);
            // Only an object that nvlink reads whole tells it which kernels the host names.
            let has_other_code =
                group.members.iter().any(|member| !nvlink_takes_host_object(member.source.offload));
            // An object that lacks this GPU is not given to nvlink, but may still launch the others' kernels.
            let linked: FxHashSet<ObjectId> = group.members.iter().map(|member| member.source.id).collect();
            let mut of_nvcc = builder
                .selection
                .taken
                .iter()
                .filter(|source| source.offload.images.iter().any(is_from_nvcc));
            let lacks_an_object = of_nvcc.any(|source| !linked.contains(&source.id));
            let decide = || liveness::keeps_all_kernels(&builder.request.line, builder.selection, group);
            if has_other_code
                || lacks_an_object
                || !group.rebinding.is_empty()
                || *self.keeps_all_kernels.get_or_init(decide)
            {
                nvlink.arg("--ignore-host-info");
            }
        }
        if group.images().any(is_lto_ir) {
            let root = builder.tools.toolkit()?.root;
            nvlink.arg("-dlto").joined("-nvvmpath=", root.join("nvvm"));
            // For LTO nvlink insists on the device runtime, and then drops it if nothing uses it.
            if !group.images().any(|image| image.origin().file.ends_with("libcudadevrt.a")) {
                nvlink.joined("-L", root.join("lib64")).joined("-L", root.join("lib")).arg("-lcudadevrt");
            }
        }
        Ok(())
    }
}
