//! Runs the device links, one job for each GPU. A job extracts its own inputs, links and
//! compresses, so that no stage waits for all of the one before.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{self, Path};

use anyhow::{Context, Result, bail};

use super::diagnose;
use crate::args::wrapper::Options;
use crate::bytes::{Bytes, Rope};
use crate::format::fatbin;
use crate::plan::{DeviceLink, Plan, Staged};
use crate::sys::{file, parallel, report, trace};

pub struct Linked {
    pub image: Bytes,
    pub fatbin_entry: Option<Rope>,
}

/// Returns the images in the plan's order. Messages come whole and in that order too.
pub fn link_all(plan: &Plan, options: &Options, scratch: &Path) -> Result<Vec<Linked>> {
    let size = |link: &DeviceLink| link.inputs.iter().map(|input| input.data.len()).sum();
    let job = |link: &DeviceLink| {
        let mut log: Vec<u8> = Vec::new();
        (link_one(link, options, scratch, &mut log), log)
    };
    let outcomes = parallel::run_jobs(&plan.devices, options.jobs, size, job, |(result, _)| result.is_err());
    let mut images: Vec<Linked> = Vec::new();
    // One fault usually fails the link for every GPU alike; the first tells the story.
    for (result, log) in outcomes.into_iter().flatten() {
        report::raw(&log);
        images.push(result?);
    }
    Ok(images)
}

/// Writes the inputs where the link's commands expect them.
pub fn stage(link: &DeviceLink) -> Result<()> {
    for Staged { path, origin, data, is_whole_file } in &link.inputs {
        // A kept file of an earlier link may be a link to the user's object.
        let _ = fs::remove_file(path);
        if !(*is_whole_file && path::absolute(&origin.file).and_then(|file| symlink(file, path)).is_ok()) {
            file::write(path, &data.clone().into())?;
        }
    }
    link.input_list.iter().try_for_each(|(path, data)| file::write(path, &data.clone().into()))
}

fn link_one(link: &DeviceLink, options: &Options, scratch: &Path, log: &mut Vec<u8>) -> Result<Linked> {
    let target = &link.target;
    trace::span(format_args!("extract {target}"), || stage(link))?;
    for command in &link.commands {
        if options.verbose {
            log.extend(command.shell_line());
            log.push(b'\n');
        }
        let (status, output) =
            trace::span(format_args!("{} {target}", command.name()), || command.capture(Some(scratch)))
                .with_context(|| format!("device link for {target} failed"))?;
        // Verbose tools print commands, in which the real names matter.
        log.extend(if options.verbose {
            output.clone()
        } else {
            diagnose::in_users_terms(&output, link, scratch)
        });
        if !status.success() {
            bail!(diagnose::device_failure(link, command, status, &output));
        }
    }
    let image =
        file::read(&link.output).with_context(|| format!("device link for {target} made no image"))?;
    let entry = link.fatbin_entry.map(|(sm, compression)| {
        trace::span(format_args!("compress {target}"), || fatbin::cubin_entry(&image, sm, compression))
    });
    Ok(Linked { fatbin_entry: entry.transpose().with_context(|| format!("the image for {target}"))?, image })
}
