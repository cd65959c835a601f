//! The linker wrapper: parse, scan, select, plan, link devices, bundle, register, link the host, verify.

// A module imports only from those declared above it; `tests/suite/layers.rs` checks that.
pub mod toolchain;

pub mod args;

mod handover;
pub mod objects;
pub mod register;

mod selection;

mod plan_builder;

mod nvcc;

mod device;
pub mod load;
mod select;
mod verify;

mod bundle;

mod host;

mod plan;

#[cfg(test)]
mod testing;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::origin::name_some;
use crate::sys::scratch::Scratch;
use crate::sys::{output, report, signals, trace};
use args::request::Request;
use host::Outcome;
use objects::Inputs;
use plan::Plan;
use selection::Corrections;
use toolchain::WRAPPER_PROGRAM;

/// Each wrong prediction of the host's archive members costs one more link.
const MAX_ATTEMPTS: usize = 3;

/// Returns the exit status.
pub fn run(invoked_as: &Path, args: Vec<OsString>) -> Result<u8> {
    let request = Request::parse(invoked_as, args)?;
    if !request.is_for_elf() {
        return Err(handover::to_llvm(&request, "links for Windows and macOS"));
    }
    if request.line.prints_info_only && !request.only_prints_plan() {
        return Err(handover::to_linker(&request));
    }
    traced(&request, || {
        let may_be_plain = !request.only_prints_plan() && !request.options.emit_fatbin_only;
        let (line, linker) = (&request.line, request.linker().ok());
        if may_be_plain && !trace::span("probe", || load::may_have_device_code(line, linker)) {
            return handover::run_linker(&request);
        }
        signals::watch(WRAPPER_PROGRAM)?;
        let inputs = trace::span("scan", || load::load(line, linker))?;
        if may_be_plain && inputs.has_registration() {
            return Err(handover::to_linker(&request));
        }
        if may_be_plain && !inputs.may_need_wrapper(line) {
            drop(inputs);
            return handover::run_linker(&request);
        }
        link_with_retries(&request, &inputs)
    })
}

fn link(request: &Request, inputs: &Inputs, corrections: &Corrections) -> Result<Outcome> {
    let selection = trace::span("select", || select::select(inputs, request, corrections))?;
    if selection.has_sycl() {
        return Err(handover::to_llvm(request, "SYCL and SPIR-V links"));
    }
    if request.options.print_selection {
        selection.explain().iter().for_each(report::line);
    }

    let scratch = Scratch::new(selection.scratch_size())?;
    let plan = trace::span("plan", || Plan::new(request, &selection, scratch.path()))?;
    warn(&plan, request)?;
    if request.only_prints_plan() {
        return print(&plan, request).map(|()| Outcome::Linked);
    }
    plan.run()
}

fn link_with_retries(request: &Request, inputs: &Inputs) -> Result<u8> {
    let mut corrections = Corrections::new();
    let mut attempts: usize = 0;
    loop {
        let more = match link(request, inputs, &corrections)? {
            Outcome::Linked => return Ok(0),
            Outcome::Failed(code) => return Ok(code),
            Outcome::Mispredicted(more) => more,
        };
        let disputed = name_some(more.keys().map(|&id| &inputs.objects[id].part.origin));
        attempts += 1;
        ensure!(
            attempts < MAX_ATTEMPTS,
            "cannot tell whether the linker takes {disputed}; name the objects that you want on the command line"
        );
        if request.options.verbose || request.options.print_selection {
            report::message(
                WRAPPER_PROGRAM,
                "note",
                format_args!("the linker chose otherwise for {disputed}; linking again"),
            );
        }
        corrections.extend(more);
    }
}

/// Reports how long the phases of `work` took, if asked to, whether or not it succeeds.
fn traced(request: &Request, work: impl FnOnce() -> Result<u8>) -> Result<u8> {
    let options = &request.options;
    if options.time_trace.is_some() || options.print_timings {
        trace::enable();
    }
    let result = work();
    if let Some(path) = &options.time_trace {
        output::replace(path, trace::to_json())?;
    }
    if options.print_timings {
        report::raw(&trace::to_table()?);
    }
    result
}

fn warn(plan: &Plan, request: &Request) -> Result<()> {
    if let (true, Some(warning)) = (request.line.fatal_warnings, plan.warnings.first()) {
        bail!("{warning} (an error because of --fatal-warnings)");
    }
    plan.warnings.iter().for_each(|warning| report::message(WRAPPER_PROGRAM, "warning", warning));
    Ok(())
}

fn print(plan: &Plan, request: &Request) -> Result<()> {
    if request.options.print_bindings {
        plan.bindings().iter().for_each(report::line);
    }
    if request.options.dry_run {
        plan.script().iter().for_each(report::line);
    }
    // With their inputs extracted, the printed device commands can be run as they stand.
    if request.options.save_temps {
        plan.graph.extract_inputs()?;
    }
    Ok(())
}
