//! Device links for AMD GPUs: clang runs lld on bitcode and relocatable code objects.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};

use super::clang::ClangLink;
use super::common::{DeviceLink, LinkedImage};
use super::split;
use crate::format::Format;
use crate::input::image::{DeviceImage, Producer};
use crate::link::plan_builder::PlanBuilder;
use crate::link::selection::Group;
use crate::link::toolchain::caller;
use crate::target::{OffloadKind, Release};

pub fn plan<'a>(builder: &mut PlanBuilder<'a>, group: &'a Group<'a>) -> Result<LinkedImage<'a>> {
    let mut link = DeviceLink::new(builder, group)?;
    ensure!(
        !group.target.is_generic() || loads_without_arch(&link),
        "{}: the image for {} names no GPU; pack it with arch=",
        group.first_origin(),
        group.target
    );
    for member in &group.members {
        let file = link.extract(builder, member, &[(Format::Bitcode, "o"), (Format::AmdCodeObject, "o")])?;
        link.add_object(file);
    }
    if !link.is_already_linked() {
        split::into_shards(&mut link, builder, "o", compile_shard)?;
        let mut clang = ClangLink::new(&link, builder, &link.output, "-mcpu=")?;
        clang.add_elf_linker_options(&link)?;
        clang.command.arg("-Wl,--no-undefined");
        if link.has_bitcode {
            link_like_old_driver(&mut clang, group, builder.tools.clang()?.release);
        }
        clang.add_objects(&mut link);
        link.job.commands.push(clang.finish(&link));
    }
    Ok(link.finish(builder))
}

fn compile_shard(shard: &mut DeviceLink, builder: &mut PlanBuilder) -> Result<()> {
    let mut clang = ClangLink::for_elf_shard(shard, builder, "-mcpu=")?;
    if has_old_driver_code(shard.group) {
        clang.command.args(caller::optimization_option());
    }
    clang.add_objects(shard);
    shard.job.commands.push(clang.finish(shard));
    Ok(())
}

fn is_old(image: &DeviceImage) -> bool {
    image.producer == Producer::OldClang
}

fn has_old_driver_code(group: &Group) -> bool {
    group.images().any(is_old) && group.kinds == [OffloadKind::Hip]
}

/// HIP finds an image by the architecture in the bundle. OpenMP goes by the code object's header, which names a
/// GPU unless LTO ran without one, and compiles bitcode for the GPU that it finds.
fn loads_without_arch(link: &DeviceLink) -> bool {
    let names_gpu = link.compiler_args().iter().any(|arg| arg.as_bytes().starts_with(b"-mcpu="));
    link.group.kinds == [OffloadKind::OpenMp]
        && (!link.has_bitcode || link.request.options.embed_bitcode || names_gpu)
}

/// Adds what `clang --hip-link` gives lld for the old driver's objects. The new driver passes its own choices
/// with `--device-compiler`, and those override these.
fn link_like_old_driver(clang: &mut ClangLink, group: &Group, release: Option<Release>) {
    if !has_old_driver_code(group) {
        return;
    }
    // This drops every variable that no device code uses. Only the old driver is known to mark all that the host
    // looks up as used.
    if group.images().all(is_old) {
        clang.command.arg("-Wl,-plugin-opt=-amdgpu-internalize-symbols");
    }
    // Clang turns this into one level for LTO's optimizer and one for its code generator.
    clang.command.args(caller::optimization_option());
    clang.command.args(matches!(release, Some(Release(21 | 22))).then_some("-flto-partitions=8"));
}
