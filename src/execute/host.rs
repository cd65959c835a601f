//! What is left to do once the host linker has run.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result};

use crate::format::elf::Editor;
use crate::format::{depfile, package};
use crate::input::request::Request;
use crate::origin::printable_path;
use crate::plan::{HostLink, Plan};
use crate::sys::process::{self, Command};
use crate::sys::{file, report};
use crate::toolchain::WRAPPER_PROGRAM;

/// A linker that exits has said why. One that is killed cannot.
pub fn exit_code(command: &Command, status: ExitStatus) -> u8 {
    if status.signal().is_some() {
        report::message(WRAPPER_PROGRAM, "error", format_args!("{} was killed ({status})", command.name()));
    }
    process::exit_code(status)
}

pub fn finish(plan: &Plan, host: &HostLink, request: &Request) -> Result<()> {
    if request.line.relocatable && !plan.bundles.is_empty() && host.output.is_file() {
        seal(plan, &host.output).with_context(|| printable_path(&host.output).to_string())?;
    }
    if let Some(path) = request.line.dependency_file.as_deref().filter(|path| path.is_file()) {
        // A build system would take our vanished objects for a reason to link again.
        let ours: Vec<&[u8]> =
            plan.bundles.iter().map(|bundle| bundle.output.as_os_str().as_bytes()).collect();
        let added: Vec<&[u8]> =
            host.device_dependencies.iter().map(|path| path.as_os_str().as_bytes()).collect();
        file::replace(path, &depfile::amend(&file::read(path)?, &ours, &added).into())?;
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
    file::replace(output, &editor.finish()?)
}
