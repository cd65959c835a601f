//! Gathers one runtime's linked images, and writes them out with their registration.

use std::path::Path;

use anyhow::{Result, ensure};

use super::device::Linked;
use super::diagnose;
use crate::args::wrapper::Options;
use crate::bytes::{Bytes, Rope};
use crate::format::package::PackagedImage;
use crate::format::{bundle, fatbin};
use crate::plan::{Bundle, Container, KeptPtx, Plan};
use crate::register::Payload;
use crate::sys::{file, output, report, trace};
use crate::target::{OffloadKind, Target};

/// Writes the objects that the host link needs, or else the fat binary itself.
pub fn bundle_and_register(
    plan: &Plan,
    linked: Vec<Linked>,
    options: &Options,
    scratch: &Path,
) -> Result<()> {
    plan.bundles.iter().try_for_each(|bundle| {
        trace::span(format_args!("bundle {}", bundle.runtime.kind()), || {
            write(bundle, plan, &linked, options, scratch)
        })
    })
}

fn write(bundle: &Bundle, plan: &Plan, linked: &[Linked], options: &Options, scratch: &Path) -> Result<()> {
    let images: Vec<(&Target, Bytes)> = bundle
        .devices
        .iter()
        .map(|&index| (&plan.devices[index].target, linked[index].image.clone()))
        .collect();
    if let Some(KeptPtx { path, text: Some(text), .. }) = &bundle.ptx {
        output::write(path, text.clone())?;
    }
    let whole = |data: Rope| Payload { data, images: Vec::new() };
    let payload = match &bundle.container {
        Container::Packages => packages(&images),
        Container::Fatbin { codec } => {
            let mut entries: Vec<Rope> =
                bundle.devices.iter().filter_map(|&index| linked[index].fatbin_entry.clone()).collect();
            if let Some(ptx) = &bundle.ptx {
                entries.push(fatbin::ptx_entry(&file::read(&ptx.path)?, *codec)?);
            }
            whole(fatbin::container(entries))
        }
        Container::FatbinByTool { command, output } => {
            if options.verbose {
                report::line(command.shell_line());
            }
            let (status, messages) = command.capture(Some(scratch))?;
            report::relay(&messages);
            ensure!(status.success(), "{} failed ({status})", command.name());
            let fatbin = file::read(output)?;
            diagnose::check_whole(&fatbin, output)?;
            whole(fatbin.into())
        }
        Container::HipBundle { compression_level: None } => whole(bundle::write(&images)),
        Container::HipBundle { compression_level: Some(level) } => {
            whole(bundle::compress(&bundle::write(&images), *level)?)
        }
    };
    let Some(registration) = &bundle.registration else {
        return output::deliver([(&bundle.output, payload.data)]);
    };
    if options.print_registration {
        report::raw(registration.listing(&payload).as_bytes());
    }
    output::write(&bundle.output, registration.object(payload)?)
}

/// OpenMP's images stay in packages, so that tools can list them in the finished program.
fn packages(images: &[(&Target, Bytes)]) -> Payload {
    let mut payload = Payload { data: Rope::default(), images: Vec::new() };
    for (target, image) in images {
        let (container, offset) = PackagedImage::new(OffloadKind::OpenMp, target, image.clone()).write();
        let start = payload.data.len() + offset;
        payload.images.push(start..start + image.len() as u64);
        payload.data.append(container);
    }
    payload
}
