//! Carries out a plan.

mod bundle;
mod device;
mod diagnose;
mod host;
mod identity;

use std::path::Path;

use anyhow::Result;

use crate::input::request::Request;
use crate::plan::Plan;
use crate::sys::{report, trace};
pub use device::stage;
pub use host::{Outcome, link as link_host};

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
