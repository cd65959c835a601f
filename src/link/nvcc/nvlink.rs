//! The options that nvlink needs for nvcc's objects.

use std::cell::OnceCell;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::liveness;
use super::modules::{is_device_runtime, is_from_nvcc, is_lto_ir, nvlink_takes_host_object};
use crate::link::objects::ObjectId;
use crate::link::plan_builder::PlanBuilder;
use crate::link::selection::{Group, Member};
use crate::sys::path::folder_of;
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
            let decide = || liveness::keeps_all_kernels(builder.request, builder.selection, group);
            if has_other_code
                || lacks_an_object
                || !group.rebinding.is_empty()
                || *self.keeps_all_kernels.get_or_init(decide)
            {
                nvlink.arg("--ignore-host-info");
            }
        }
        let nvvm = match &builder.request.options.for_nvcc {
            Some(link) => link.nvvm.clone(),
            None if group.images().any(is_lto_ir) => Some(builder.tools.toolkit()?.root.join("nvvm")),
            None => None,
        };
        let has_lto_ir = |member: &Member| member.source.offload.images.iter().any(is_lto_ir);
        if let Some(nvvm) = nvvm.filter(|_| group.members.iter().any(has_lto_ir)) {
            nvlink.arg("-dlto").joined("-nvvmpath=", nvvm);
            // For LTO nvlink insists on the device runtime, and then drops it if nothing uses it.
            if !group.members.iter().any(|member| is_device_runtime(member.source.object)) {
                let root = builder.tools.toolkit()?.root;
                let on_line =
                    builder.selection.inputs.objects.iter().find(|object| is_device_runtime(object));
                let folders = on_line.map_or_else(
                    || vec![root.join("lib64"), root.join("lib")],
                    |runtime| vec![folder_of(&runtime.part.origin.file).to_owned()],
                );
                folders.iter().for_each(|folder| _ = nvlink.joined("-L", folder));
                nvlink.arg("-lcudadevrt");
            }
        }
        Ok(())
    }
}
