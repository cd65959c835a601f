//! Device links for AMD GPUs: clang runs lld on bitcode and relocatable code objects.

use anyhow::Result;

use super::clang::ClangLink;
use super::common::{DeviceLink, LinkedImage};
use crate::format::Format;
use crate::link::plan_builder::PlanBuilder;
use crate::link::selection::Group;

pub fn plan<'a>(builder: &mut PlanBuilder<'a>, group: &'a Group<'a>) -> Result<LinkedImage<'a>> {
    let mut link = DeviceLink::new(builder, group)?;
    for member in &group.members {
        let file = link.extract(builder, member, &[(Format::Bitcode, "o"), (Format::AmdCodeObject, "o")])?;
        link.add_object(file);
    }
    if !link.is_already_linked() {
        let mut clang = ClangLink::new(&link, builder, &link.output, "-mcpu=")?;
        clang.add_elf_linker_options(&link)?;
        clang.add_objects(&mut link, builder);
        link.job.commands.push(clang.finish(&link));
    }
    Ok(link.finish(builder))
}
