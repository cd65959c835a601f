//! Device links for AMD GPUs: clang runs lld on bitcode and relocatable code objects.

use anyhow::Result;

use super::clang::ClangLink;
use super::link::{DeviceLink, LinkedImage};
use crate::format::Format;
use crate::link::planner::Planner;
use crate::link::selection::Group;

pub fn plan<'a>(planner: &mut Planner<'a>, group: &'a Group<'a>) -> Result<LinkedImage<'a>> {
    let mut link = DeviceLink::new(planner, group)?;
    for member in &group.members {
        let file = link.extract(planner, member, &[(Format::Bitcode, "o"), (Format::AmdCodeObject, "o")])?;
        link.add_object(file);
    }
    if !link.is_finished() {
        let mut clang = ClangLink::new(&link, planner, &link.output, "-mcpu=")?;
        clang.add_elf_linker_options(&link)?;
        clang.add_objects(&mut link, planner);
        link.job.commands.push(clang.finish(&link));
    }
    Ok(link.finish(planner))
}
