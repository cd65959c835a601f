//! Carries out a plan.

mod bundle;
mod device;
mod diagnose;
mod host;
mod identity;

use std::path::Path;

use anyhow::Result;

use crate::input::request::Request;
use crate::plan::{Bundle, HostLink, Plan};
use crate::register::HUGE_PAYLOAD;
use crate::sys::{report, trace};
pub use device::stage;
pub use diagnose::missing_runtimes;
pub use host::finish as finish_host_link;

/// Links the device code and writes what the host link needs, or else the fat binary itself.
pub fn link_devices(plan: &Plan, request: &Request, scratch: &Path) -> Result<()> {
    if request.options.verbose {
        plan.tool_notes.iter().for_each(|note| report::line(format!("# {note}")));
    }
    let images = trace::span("link devices", || device::link_all(plan, &request.options, scratch))?;
    for bundle in &plan.bundles {
        trace::span(format_args!("bundle {}", bundle.runtime.kind()), || {
            bundle::write(bundle, plan, &images, &request.options, scratch)
        })?;
    }
    Ok(())
}

/// Runs the host linker with our own standard streams, and returns its exit code.
pub fn link_host(plan: &Plan, host: &HostLink, request: &Request) -> Result<u8> {
    let is_huge =
        |bundle: &Bundle| bundle.output.metadata().is_ok_and(|metadata| metadata.len() > HUGE_PAYLOAD);
    let mut command = host.command.clone();
    command.args(host.arg_if_huge.as_ref().filter(|_| plan.bundles.iter().any(is_huge)));
    if request.options.verbose {
        report::line(command.shell_line());
    }
    trace::span("link host", || command.run()).map(|status| host::exit_code(&command, status))
}

/// Frees what only the device links needed. It takes a while, so it runs beside the host linker.
pub fn remove_device_files(plan: &Plan) {
    for link in &plan.devices {
        for path in link.all_inputs().map(|input| &input.path).chain([&link.output]) {
            let _ = std::fs::remove_file(path);
        }
    }
}
