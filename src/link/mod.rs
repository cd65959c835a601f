//! The linker wrapper: parse, scan, select, plan, link devices, bundle, register, link the host, verify.

// A module imports only from those declared above it; `tests/suite/layers.rs` checks that.
pub mod toolchain;

pub mod args;

mod handover;
pub mod objects;
pub mod register;

mod stand_in;

mod selection;

mod plan_builder;

mod nvcc;

mod device;
pub mod load;
mod select;
mod verify;

mod bundle;

mod host;

mod device_link_object;

mod plan;

pub mod survey;

mod reproduce;

pub mod nvcc_driver;

#[cfg(test)]
mod testing;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::origin::{name_some, printable_path};
use crate::sys::changes::Stamp;
use crate::sys::scratch::Scratch;
use crate::sys::{output, report, signals, trace};
use args::request::Request;
use host::Outcome;
use objects::Inputs;
use plan::Plan;
use selection::Corrections;
use toolchain::WRAPPER_PROGRAM;

/// Each wrong prediction of the host's archive members costs one more link.
const MAX_ATTEMPTS: usize = 4;

/// Returns the exit status.
pub fn run(invoked_as: &Path, args: Vec<OsString>) -> Result<u8> {
    let request = Request::parse(invoked_as, args)?;
    if !request.is_for_elf() {
        return Err(handover::to_llvm(&request, "links for Windows and macOS"));
    }
    if request.line.prints_info_only && !request.only_prints_plan() {
        return Err(handover::to_linker(&request));
    }
    reproduce::pack_if_asked(&request)?;
    traced(&request, || {
        let may_be_plain = !request.only_prints_plan() && !request.options.emit_fatbin_only;
        let (line, linker) = (&request.line, request.linker().ok());
        let explains = request.options.print_selection;
        let seems_plain =
            may_be_plain && !explains && !trace::span("probe", || load::may_have_device_code(line, linker));
        if seems_plain && let Some(status) = link_without_device_code(&request)? {
            return Ok(status);
        }
        signals::watch(WRAPPER_PROGRAM)?;
        let inputs = trace::span("scan", || load::load(line, linker, &[]))?;
        if may_be_plain && inputs.has_registration() {
            if explains {
                report::line(
                    "left  all device code: already device-linked by the wrapper that called fatlink",
                );
            }
            return Err(handover::to_linker(&request));
        }
        if may_be_plain
            && !seems_plain
            && !explains
            && !inputs.may_need_wrapper(line)
            && let Some(status) = link_without_device_code(&request)?
        {
            return Ok(status);
        }
        link_with_retries(&request, inputs)
    })
}

/// Runs the linker as it is, and returns its status. `None` if its output shows device code that we did not
/// see. That output is removed.
fn link_without_device_code(request: &Request) -> Result<Option<u8>> {
    let (line, linker) = (&request.line, request.linker().ok());
    let path = &line.output;
    let before = Stamp::at(path);
    let status = handover::run_linker(request)?;
    if status == 0 && load::script_may_hide_inputs(line, linker) {
        let mut command = handover::linker_command(request)?;
        let is_stream = load::is_stream(path);
        command.args(["-o", "/dev/null"].into_iter().filter(|_| is_stream));
        let mut added = verify::files_with_device_code(&command)?;
        if !added.is_empty() {
            let known = load::load(line, linker, &[])?.files;
            added.retain(|path| {
                !known.iter().any(|file| file.path.canonicalize().is_ok_and(|real| real == *path))
            });
        }
        if let Some(file) = added.first() {
            ensure!(
                !is_stream,
                "the linker added {}, which has device code, and {} cannot be written again; name that input on the command line",
                printable_path(file),
                printable_path(path)
            );
            return remove_output(path).map(|()| None);
        }
    }
    // The output may be a stream, or a script may have named another.
    if status != 0
        || Stamp::at(path).is_none_or(|after| Some(after) == before)
        || !(verify::shows_device_code(path) || load::finds_hidden_device_code(line, linker))
    {
        return Ok(Some(status));
    }
    remove_output(path).map(|()| None)
}

fn remove_output(path: &Path) -> Result<()> {
    // Linkers differ in whether they replace a symbolic link or write through it.
    let written = output::regular_file_for(path).ok().flatten();
    written
        .map_or(Ok(()), std::fs::remove_file)
        .with_context(|| format!("cannot remove {}", printable_path(path)))
}

fn link(request: &Request, inputs: &Inputs, corrections: &Corrections) -> Result<Outcome> {
    let selection = trace::span("select", || select::select(inputs, request, corrections))?;
    if selection.has_sycl() {
        return Err(handover::to_llvm(request, "SYCL and SPIR-V links"));
    }
    if request.options.print_selection {
        selection.explain().iter().for_each(report::line);
    }

    let scratch = match request.options.launcher.is_empty() {
        true => Scratch::new(selection.scratch_size())?,
        false => Scratch::shared(&request.line.output)?,
    };
    let plan = trace::span("plan", || Plan::new(request, &selection, scratch.path()))?;
    request.warn(&plan.warnings)?;
    if request.only_prints_plan() {
        return print(&plan, request).map(|()| Outcome::Linked);
    }
    plan.run()
}

fn link_with_retries(request: &Request, mut inputs: Inputs) -> Result<u8> {
    let mut corrections = Corrections::new();
    let mut unseen: Vec<PathBuf> = Vec::new();
    let mut attempts: usize = 0;
    loop {
        let (more, files) = match link(request, &inputs, &corrections)? {
            Outcome::Linked => return Ok(0),
            Outcome::Failed(code) => return Ok(code),
            Outcome::Mispredicted(more, files) => (more, files),
        };
        let members = more.keys().map(|&id| inputs.objects[id].part.origin.to_string());
        let disputed = name_some(members.chain(files.iter().map(|path| printable_path(path).to_string())));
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
        if !files.is_empty() {
            unseen.extend(files);
            inputs = trace::span("scan", || load::load(&request.line, request.linker().ok(), &unseen))?;
        }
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

fn print(plan: &Plan, request: &Request) -> Result<()> {
    if request.options.print_bindings {
        plan.bindings().iter().for_each(report::line);
    }
    plan.report_shards(None);
    if request.options.dry_run {
        plan.script().iter().for_each(report::line);
    }
    // With their inputs extracted, the printed device commands can be run as they stand.
    if request.options.save_temps {
        plan.graph.extract_inputs()?;
    }
    Ok(())
}
