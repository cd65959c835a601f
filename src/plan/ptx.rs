//! Decides whether the CUDA fat binary also holds PTX, so that later GPUs can run the program.
//! The driver compiles PTX but does not link it, so only the PTX of the whole program will do.

use anyhow::Result;

use super::KeptPtx;
use super::names::Names;
use crate::format::Format;
use crate::input::image::Image;
use crate::input::request::Request;
use crate::select::{Group, Selection};
use crate::target::{OffloadKind, Sm, SmVariant};

/// The best PTX is for the latest architecture that is not tied to one GPU or family.
fn preference(sm: Sm) -> (bool, u32) {
    (sm.variant == SmVariant::Plain, sm.number)
}

pub fn choose(
    request: &Request,
    selection: &Selection,
    names: &mut Names,
    warnings: &mut Vec<String>,
) -> Result<Option<KeptPtx>> {
    let cuda_groups = selection.groups.iter().filter(|group| group.kinds.contains(&OffloadKind::Cuda));
    let groups: Vec<(Sm, &Group)> =
        cuda_groups.filter_map(|group| Some((Sm::parse(&group.target.arch)?, group))).collect();
    let Some(&(sm, latest)) = groups.iter().max_by_key(|(sm, _)| preference(*sm)) else { return Ok(None) };

    let source = latest.members[0].0;
    let is_one_module =
        groups.iter().all(|(_, group)| matches!(&group.members[..], [(only, _)] if only.id == source.id));
    let packaged = source
        .offload
        .images
        .iter()
        .filter(|image| is_one_module && image.module().is_none() && image.format() == Format::Ptx);
    let packaged: Vec<(Sm, &Image)> =
        packaged.filter_map(|image| Some((Sm::parse(&image.target.arch)?, image))).collect();
    if let Some(&(sm, image)) = packaged.iter().max_by_key(|(sm, _)| preference(*sm)) {
        return Ok(Some(KeptPtx {
            sm,
            path: names.file(&[b"cuda"], "ptx"),
            text: Some(image.data()?.clone()),
        }));
    }
    if !request.options.embed_ptx {
        return Ok(None);
    }
    match latest.members.iter().find(|(_, image)| image.format() != Format::Bitcode) {
        None => Ok(Some(KeptPtx { sm, path: names.file(&[b"cuda"], "ptx"), text: None })),
        Some((source, _)) => {
            warnings.push(format!(
                "--embed-ptx has no effect, since {} holds no bitcode for {sm}; compile with -foffload-lto",
                source.part.origin
            ));
            Ok(None)
        }
    }
}
