//! Device links for OpenMP's CPU device: clang links the code into a shared library.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::clang::ClangLink;
use super::common::{DeviceLink, LinkedImage};
use crate::format::Format;
use crate::jobs::Caching;
use crate::link::plan_builder::PlanBuilder;
use crate::link::selection::Group;
use crate::sys::path::{as_operand, folder_of};
use crate::sys::process::Command;

pub fn plan<'a>(builder: &mut PlanBuilder<'a>, group: &'a Group<'a>) -> Result<LinkedImage<'a>> {
    let mut link = DeviceLink::new(builder, group)?;
    for member in &group.members {
        let file = link.extract(builder, member, &[(Format::Bitcode, "o"), (Format::Elf, "o")])?;
        link.add_object(file);
    }
    if !link.is_already_linked() {
        let mut clang = ClangLink::new(&link, builder, &link.output, "-march=")?;
        clang.add_elf_linker_options(&link)?;
        clang.add_objects(&mut link, builder);
        clang.command.args(["-shared", "-Wl,-Bsymbolic"]);
        if group.target.processor() == builder.host.processor {
            link_like_host(&mut clang.command, builder);
        }
        link.job.commands.push(clang.finish(&link));
        link.job.caching =
            Caching::Impossible("code for a CPU is linked against the host's libraries".to_owned());
    }
    Ok(link.finish(builder))
}

/// Code for the host's own kind of CPU may call the host's libraries, and is linked by the host's linker.
fn link_like_host(command: &mut Command, builder: &PlanBuilder) {
    let line = &builder.request.line;
    if let Ok(linker) = builder.request.linker() {
        command.joined("--ld-path=", &linker.path);
    }
    if let Some(sysroot) = &line.sysroot {
        command.joined("--sysroot=", sysroot);
    }
    for rpath in &line.rpaths {
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(rpath);
    }
    command.arg("-Wl,--as-needed,--start-group");
    let mut seen: BTreeSet<&Path> = BTreeSet::new();
    for library in builder.selection.inputs.libraries.iter().filter(|library| seen.insert(&library.path)) {
        // A library without a soname is recorded under the name that the command line gave it.
        if library.was_searched && library.path.extension().is_some_and(|extension| extension == "so") {
            command
                .joined("-L", as_operand(folder_of(&library.path)))
                .joined("-l:", library.path.file_name().unwrap_or_default());
        } else {
            command.arg("-Xlinker").arg(as_operand(&library.path));
        }
    }
    command.arg("-Wl,--end-group");
}
