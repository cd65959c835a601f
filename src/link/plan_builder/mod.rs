//! What the steps of planning share: the request, the selection, the tools, and the graph so far.

mod names;
mod tools;

use std::path::Path;

use anyhow::{Context, Result};

use super::args::host_cpu::{Host, X86_64};
use super::args::request::Request;
use super::register::Cpu;
use super::selection::Selection;
use crate::jobs::Graph;
use crate::origin::Printable;
use names::Names;
pub use tools::NEWEST_TESTED_CUDA;
use tools::Tools;

pub struct PlanBuilder<'a> {
    pub request: &'a Request,
    pub selection: &'a Selection<'a>,
    pub host: Host,
    pub names: Names,
    pub tools: Tools<'a>,
    pub graph: Graph<'a>,
    pub warnings: Vec<String>,
}

impl<'a> PlanBuilder<'a> {
    /// Intermediate files go into `scratch`, unless the user wants them kept.
    pub fn new(request: &'a Request, selection: &'a Selection<'a>, scratch: &Path) -> PlanBuilder<'a> {
        let Request { options, line, .. } = request;
        PlanBuilder {
            request,
            selection,
            host: request.host.or_else(|| Host::of_machine(selection.inputs.machine?)).unwrap_or(X86_64),
            names: if options.save_temps { Names::beside(&line.output) } else { Names::inside(scratch) },
            tools: Tools::new(request, selection),
            graph: Graph::default(),
            warnings: selection.warnings.clone(),
        }
    }

    pub fn cpu(&self) -> Result<&'static Cpu> {
        Cpu::of_machine(self.host.machine).with_context(|| {
            format!(
                "cannot register device code on {} hosts, only on x86-64, AArch64 and ppc64le",
                self.host.processor
            )
        })
    }
}

/// The start of a step's line in `--print-bindings`.
pub fn binding_heading(step: &str, triple: &str, arch: &str) -> String {
    format!("{step}: triple={} arch={}", Printable(triple.as_bytes()), Printable(arch.as_bytes()))
}
