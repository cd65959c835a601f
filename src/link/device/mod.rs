//! Turns each GPU's group of images into jobs.
//!
//! A kind of processor is one file here, with a `plan` function that is called from [`plan`] below. `common`
//! has what those files share, `clang` the parts of a link through clang, and `cache_key` the keys of their commands.
//! `split` divides a link's bitcode into shards.

mod amdgpu;
mod cache_key;
mod clang;
mod common;
mod cpu;
mod nvlink_args;
pub mod nvptx;
mod shard_report;
mod split;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::args::linker::{Item, LinkLine};
use super::args::request::Request;
use super::args::search::SearchPath;
use super::plan_builder::PlanBuilder;
use super::selection::Selection;
use crate::target::Family;
pub use cache_key::Identifier;
pub use common::{LinkedImage, check_not_truncated, list_definitions};
pub use shard_report::ShardReport;

/// Adds the device links to the builder's graph, and returns what each will make.
pub fn plan<'a>(builder: &mut PlanBuilder<'a>) -> Result<Vec<LinkedImage<'a>>> {
    let nvptx = nvptx::Linker::new(builder)?;
    let mut images: Vec<LinkedImage> = Vec::new();
    for group in &builder.selection.groups {
        images.push(match group.target.family() {
            Some(Family::Nvidia) => nvptx.plan(builder, group)?,
            Some(Family::Amd) => amdgpu::plan(builder, group)?,
            Some(Family::Cpu) => cpu::plan(builder, group)?,
            Some(Family::Spirv) | None => bail!("cannot link device code for {}", group.target),
        });
    }
    Ok(images)
}

/// The files that only the device links read, for the dependency file.
pub fn dependencies(request: &Request, selection: &Selection) -> Vec<PathBuf> {
    let mut files: BTreeSet<PathBuf> =
        selection.inputs.package_args.iter().map(|&arg| request.line.args[arg].clone().into()).collect();
    for group in &selection.groups {
        let args = request.options.device_linker.for_target(&group.target);
        let line = LinkLine::parse(args.into_iter().map(OsStr::to_owned).collect());
        let search = SearchPath::new(&line, None);
        files.extend(line.items.iter().filter_map(|item| match item {
            Item::File { arg, .. } => Some(PathBuf::from(&line.args[*arg])).filter(|path| path.is_file()),
            Item::Library { name, .. } => {
                search.libraries(name.as_bytes(), group.target.family() != Some(Family::Cpu)).next()
            }
            _ => None,
        }));
        // The host linker lists a thin archive's members only if it takes them itself.
        files.extend(
            group.images().filter_map(|image| image.holder.part.own_file.as_deref()).map(Path::to_owned),
        );
    }
    files.into_iter().collect()
}
