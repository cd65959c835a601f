//! Which tools a link would use, found without linking.

use std::path::Path;

use anyhow::Result;

use super::args::request::Request;
use super::objects::Inputs;
use super::plan_builder::PlanBuilder;
use super::select::select;
use super::selection::{Corrections, Group};
use super::toolchain::caller;
use super::toolchain::clang::Clang;
use super::toolchain::cuda::{Clues, Toolkit};
use crate::format::Format;
use crate::target::{Family, Release};

pub struct Survey {
    pub clang: Result<Clang>,
    pub toolkit: Result<Toolkit>,
    /// The families of processors that the link has device code for.
    pub families: Vec<Family>,
    pub has_bitcode: bool,
    /// The newest release that wrote some of that bitcode.
    pub producer: Option<Release>,
    /// What the link would warn of about its tools.
    pub warnings: Vec<String>,
}

impl Survey {
    /// The tools that suit the device code of `inputs`. Fails if the link would fail before it looks for any.
    pub fn of(request: &Request, inputs: &Inputs) -> Result<Survey> {
        let selection = select(inputs, request, &Corrections::new())?;
        let mut tools = PlanBuilder::new(request, &selection, Path::new("")).tools;
        let groups = &selection.groups;
        Ok(Survey {
            clang: tools.clang(),
            toolkit: tools.toolkit(),
            families: groups.iter().filter_map(|group| Family::of(&group.target.triple)).collect(),
            has_bitcode: groups.iter().flat_map(Group::images).any(|image| image.is(Format::Bitcode)),
            producer: tools.bitcode_producer(),
            warnings: tools.warnings,
        })
    }

    /// The tools that the options and the environment alone lead to.
    pub fn without_inputs(request: &Request) -> Survey {
        let toolkit = request.options.cuda_path().map(Path::to_owned).or_else(caller::cuda_path);
        Survey {
            clang: Clang::find(request.options.clang_path.as_deref(), None),
            toolkit: Toolkit::find(toolkit.as_deref(), &Clues::default()),
            families: Vec::new(),
            has_bitcode: false,
            producer: None,
            warnings: Vec::new(),
        }
    }
}
