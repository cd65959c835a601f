//! Runs the host linker, checks its output and finishes it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::thread;

use anyhow::{Context, Result, ensure};

use super::diagnose;
use crate::format::elf::Editor;
use crate::format::{Format, depfile, package};
use crate::input::request::Request;
use crate::origin::printable_path;
use crate::plan::{Bundle, HostLink, Plan};
use crate::register::HUGE_PAYLOAD;
use crate::select::check::Expectation;
use crate::select::{Corrections, Selection};
use crate::sys::unfinished::Unfinished;
use crate::sys::{changes, children, file, output, process, report, scratch, trace};
use crate::toolchain::WRAPPER_PROGRAM;

pub enum Outcome {
    Linked,
    /// With the linker's exit code.
    Failed(u8),
    /// The linker took other archive members than we did.
    Mispredicted(Corrections),
}

/// Leaves an output behind only if it is right.
pub fn link_host_and_check(plan: &Plan, request: &Request, selection: &Selection) -> Result<Outcome> {
    let Some(host) = &plan.host else { return Ok(Outcome::Linked) };
    if request.line.relocatable && !plan.bundles.is_empty() && host.output != Path::new("/dev/null") {
        let is_stream =
            host.output == Path::new("-") || matches!(output::regular_file_for(&host.output), Ok(None));
        ensure!(
            !is_stream,
            "{}: with device code, -r needs a regular file to write to",
            printable_path(&host.output)
        );
    }
    let unchecked = Unfinished::new(&host.output)?;
    let (status, expectation) = thread::scope(|scope| {
        let beside = scope.spawn(|| {
            if !request.options.save_temps {
                trace::span("clean up", || remove_device_files(plan));
            }
            scratch::remove_abandoned();
            Expectation::new(selection)
        });
        (run(plan, host, request), beside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let status = status?;
    trace::span("check", changes::verify)?;
    if !status.success() {
        // A linker that exits has said why. One that is killed cannot.
        if status.signal().is_some() {
            report::message(
                WRAPPER_PROGRAM,
                "error",
                format_args!("{} was killed ({status})", host.command.name()),
            );
        } else {
            for advice in diagnose::missing_runtimes(plan, selection.inputs, &request.line) {
                report::message(WRAPPER_PROGRAM, "note", advice);
            }
        }
        return Ok(Outcome::Failed(process::exit_code(status)));
    }

    trace::span("check", || {
        if host.output.is_file() {
            let made = file::read(&host.output)?;
            // A linker can be told to write other formats, and nothing at all.
            if Format::of(&made) == Format::Elf {
                diagnose::check_whole(&made, &host.output)?;
            }
            let corrections = expectation?.compare(&made)?;
            if !corrections.is_empty() {
                return Ok(Outcome::Mispredicted(corrections));
            }
        }
        finish(plan, host, request)?;
        unchecked.keep();
        Ok(Outcome::Linked)
    })
}

fn run(plan: &Plan, host: &HostLink, request: &Request) -> Result<ExitStatus> {
    let is_huge =
        |bundle: &Bundle| bundle.output.metadata().is_ok_and(|metadata| metadata.len() > HUGE_PAYLOAD);
    let mut command = host.command.clone();
    command.args(host.arg_if_huge.as_ref().filter(|_| plan.bundles.iter().any(is_huge)));
    if request.options.verbose {
        report::line(command.shell_line());
    }
    let status = trace::span("link host", || command.run())?;
    if status.signal().is_some() {
        children::stop();
    }
    Ok(status)
}

/// Freeing what only the device links needed takes a while, so it happens beside the host link.
fn remove_device_files(plan: &Plan) {
    for link in &plan.devices {
        for path in link.all_inputs().map(|input| &input.path).chain([&link.output]) {
            let _ = fs::remove_file(path);
        }
    }
}

fn finish(plan: &Plan, host: &HostLink, request: &Request) -> Result<()> {
    if request.line.relocatable && !plan.bundles.is_empty() && host.output.is_file() {
        seal(plan, &host.output).with_context(|| printable_path(&host.output).to_string())?;
    }
    if let Some(path) = request.line.dependency_file.as_deref().filter(|path| path.is_file()) {
        // A build system would take our vanished objects for a reason to link again.
        let ours: Vec<&[u8]> =
            plan.bundles.iter().map(|bundle| bundle.output.as_os_str().as_bytes()).collect();
        let added: Vec<&[u8]> =
            host.device_dependencies.iter().map(|path| path.as_os_str().as_bytes()).collect();
        output::replace(path, depfile::amend(&file::read(path)?, &ours, &added))?;
    }
    Ok(())
}

/// A relocatable output registers itself. So that no later link does it again, its packages go,
/// and its entries move to the sections that only its own constructor walks.
fn seal(plan: &Plan, output: &Path) -> Result<()> {
    let data = file::read(output)?;
    let mut editor = Editor::new(&data)?;
    for index in editor.find(|_, section| section.kind == package::SECTION_TYPE && !section.is_allocated()) {
        editor.remove(index);
    }
    for registration in plan.bundles.iter().filter_map(|bundle| bundle.registration.as_ref()) {
        for table in &registration.tables {
            let name =
                format!("{}{}", table.section, registration.table_suffix.as_deref().unwrap_or_default());
            for index in editor.find(|elf, section| elf.is_named(section, table.section)) {
                editor.rename(index, &name);
                editor.retain(index);
            }
        }
    }
    output::replace(output, editor.finish()?)
}
