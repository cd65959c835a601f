//! `fatlink-ld`: parse, scan, select, plan, link devices, bundle, register, link the host, check.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::args::linker::LinkLine;
use crate::execute::{self, Outcome};
use crate::input::load::{self, Element, Inputs};
use crate::input::request::Request;
use crate::origin::name_some;
use crate::plan::Plan;
use crate::select::{self, Corrections, Group};
use crate::sys::process::Command;
use crate::sys::scratch::Scratch;
use crate::sys::{file, report, trace};
use crate::target::{Family, OffloadKind};
use crate::toolchain::{WRAPPER_PROGRAM, clang};

/// Each wrong prediction of the host's archive members costs one more link.
const MAX_ATTEMPTS: usize = 3;

pub fn run(mut args: impl Iterator<Item = OsString>) -> Result<u8> {
    let invoked_as = PathBuf::from(args.next().unwrap_or_default());
    let args: Vec<OsString> = args.collect();
    if let Some(text) = about(&invoked_as, &args)? {
        std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes())?;
        return Ok(0);
    }

    let request = Request::parse(&invoked_as, args.clone())?;
    if request.options.host_triple.as_deref().is_some_and(is_not_elf) {
        return Err(leave_to_llvm(&request, &args, "links for Windows and macOS"));
    }
    if request.line.only_informs && !request.is_rehearsal() {
        return Err(become_linker(&request));
    }
    if request.options.time_trace.is_some() || request.options.print_timings {
        trace::enable();
    }
    let inputs = trace::span("scan", || load::load(&request.line, request.linker().ok()))?;
    if !needs_us(&inputs, &request.line) && !request.is_rehearsal() && !request.options.emit_fatbin_only {
        return Err(become_linker(&request));
    }
    let result = link(&request, &inputs, &args);
    if let Some(path) = &request.options.time_trace {
        file::replace(path, &trace::to_json().into())?;
    }
    if request.options.print_timings {
        report::raw(&trace::to_table()?);
    }
    result
}

fn link(request: &Request, inputs: &Inputs, args: &[OsString]) -> Result<u8> {
    let mut corrections = Corrections::new();
    for attempt in 1.. {
        let selection = trace::span("select", || select::select(inputs, request, &corrections))?;
        if selection.groups.iter().any(is_sycl) {
            return Err(leave_to_llvm(request, args, "SYCL and SPIR-V links"));
        }
        if request.options.print_selection {
            selection.explain().iter().for_each(report::line);
        }

        // The images are there once as they are extracted, and once linked.
        let scratch = Scratch::new(
            2 * selection.taken.iter().map(|source| source.part.data.len() as u64).sum::<u64>(),
        )?;
        let plan = trace::span("plan", || Plan::new(request, &selection, scratch.path()))?;
        warn(&plan, request)?;
        if request.is_rehearsal() {
            return rehearse(&plan, request).map(|()| 0);
        }

        execute::link_devices(&plan, request, scratch.path())
            .map_err(|error| with_missing_inputs(error, inputs))?;
        let Some(host) = &plan.host else { break };
        let more = match execute::link_host(&plan, host, request, &selection)? {
            Outcome::Linked => break,
            Outcome::Failed(code) => return Ok(code),
            Outcome::Mispredicted(more) => more,
        };

        let disputed = name_some(more.keys().map(|&id| &inputs.objects[id].part.origin));
        ensure!(
            attempt < MAX_ATTEMPTS,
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
    Ok(0)
}

fn is_sycl(group: &Group) -> bool {
    group.kinds.contains(&OffloadKind::Sycl) || group.target.family() == Some(Family::Spirv)
}

/// An input that we could not read is the likely cause of a failed device link.
fn with_missing_inputs(error: anyhow::Error, inputs: &Inputs) -> anyhow::Error {
    match &inputs.missing[..] {
        [] => error,
        missing => error.context(format!("cannot find or read {}", missing.join(", "))),
    }
}

/// False when there is surely no device code, or when another wrapper has linked it and called us
/// as its linker.
fn needs_us(inputs: &Inputs, line: &LinkLine) -> bool {
    let may_have_unseen_inputs = !inputs.missing.is_empty() || inputs.has_layout_script || line.remaps_inputs;
    let has_work = inputs.objects.iter().any(|object| object.may_offload())
        || (line.folds_all_functions && inputs.has_cuda_stubs());
    let is_registration = |element: &Element| match element {
        Element::Object(id) => inputs.objects[*id].offload().is_ok_and(|offload| offload.is_registration),
        _ => false,
    };
    (has_work || may_have_unseen_inputs) && !inputs.sequence.iter().any(is_registration)
}

fn become_linker(request: &Request) -> anyhow::Error {
    let mut command = match request.linker() {
        Ok(linker) => Command::new(&linker.path),
        Err(error) => return error,
    };
    command.args(&request.line.args);
    if request.options.verbose {
        report::line(command.shell_line());
    }
    command.exec()
}

fn is_not_elf(triple: &str) -> bool {
    ["windows", "mingw", "cygwin", "uefi", "apple", "darwin"].iter().any(|system| triple.contains(system))
}

fn leave_to_llvm(request: &Request, args: &[OsString], what: &str) -> anyhow::Error {
    let Some(wrapper) = clang::llvm_wrapper(request.options.clang_path.as_deref()) else {
        return anyhow::anyhow!(
            "{what} need LLVM's clang-linker-wrapper, which is neither beside clang nor in PATH"
        );
    };
    let mut command = Command::new(wrapper);
    command.args(args);
    // The last one counts, and the first may lead back to us.
    if let Ok(linker) = request.linker() {
        command.joined("--linker-path=", &linker.path);
    }
    command.exec()
}

fn warn(plan: &Plan, request: &Request) -> Result<()> {
    if let (true, Some(warning)) = (request.line.fatal_warnings, plan.warnings.first()) {
        bail!("{warning} (an error because of --fatal-warnings)");
    }
    plan.warnings.iter().for_each(|warning| report::message(WRAPPER_PROGRAM, "warning", warning));
    Ok(())
}

fn rehearse(plan: &Plan, request: &Request) -> Result<()> {
    if request.options.print_bindings {
        plan.bindings().iter().for_each(report::line);
    }
    if request.options.dry_run {
        plan.script().iter().for_each(report::line);
    }
    // With the inputs there, the printed device commands can be run as they stand.
    let links = plan.devices.iter().flat_map(|link| link.assemblies.iter().chain([link]));
    links.filter(|_| request.options.save_temps).try_for_each(execute::stage)
}

/// Our own help and version. On any line that a compiler passes, those are the linker's.
fn about(invoked_as: &Path, args: &[OsString]) -> Result<Option<String>> {
    let name = invoked_as.file_name().context("started without a name")?;
    if name != WRAPPER_PROGRAM && name != "clang-linker-wrapper" {
        return Ok(None);
    }
    Ok(match args {
        [] => bail!("no input files; see --help"),
        [arg] if arg == "--help" || arg == "--help-hidden" => Some(include_str!("link-help.txt").to_owned()),
        [arg] if arg == "--version" => Some(format!("{WRAPPER_PROGRAM} {}\n", env!("CARGO_PKG_VERSION"))),
        _ => None,
    })
}
