//! Runs the device links, one job for each GPU. A job extracts its own inputs, links and
//! compresses, so that no stage waits for all of the one before.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{self, Path};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::diagnose;
use super::identity::Identifier;
use crate::args::wrapper::Options;
use crate::bytes::{Bytes, Rope};
use crate::cache::{Cache, Key};
use crate::format::{Format, cubin, fatbin};
use crate::input::inputs::Inputs;
use crate::input::request::Request;
use crate::plan::{DeviceLink, Plan, Staged};
use crate::sys::progress::Progress;
use crate::sys::{changes, children, file, output, parallel, report, trace};

/// Stands for the scratch folder in stored messages. No path can hold it.
const SCRATCH_MARK: &str = "\0";

pub struct Linked {
    /// Empty if the link has no need of it beside the entry.
    pub image: Bytes,
    pub fatbin_entry: Option<Rope>,
    /// What the tools printed.
    messages: Vec<u8>,
}

/// One link or assembly, and what is known of it so far.
struct Job<'a> {
    link: &'a DeviceLink,
    key: Option<Key>,
    linked: Option<Linked>,
}

struct Runner<'a> {
    options: &'a Options,
    scratch: &'a Path,
    scratch_prefix: &'a [u8],
    cache: Option<Cache>,
    identifier: Identifier<'a>,
}

/// Returns the images in the plan's order. Messages come whole and in that order too.
pub fn link_devices(plan: &Plan, request: &Request, inputs: &Inputs, scratch: &Path) -> Result<Vec<Linked>> {
    if request.options.verbose {
        plan.tool_notes.iter().for_each(|note| report::line(format!("# {note}")));
    }
    // The tools read these by themselves. What is no binary may be the value of an option, and an output.
    for path in plan.host.iter().flat_map(|host| &host.device_dependencies) {
        if Format::of(&file::read_input(path)?) == Format::Unknown {
            changes::forget(path);
        }
    }
    link_all(plan, &request.options, scratch).map_err(|error| diagnose::with_unread_inputs(error, inputs))
}

fn link_all(plan: &Plan, options: &Options, scratch: &Path) -> Result<Vec<Linked>> {
    let prefix = scratch.join("");
    let scratch_prefix = prefix.as_os_str().as_bytes();
    // A hit would leave out the files that the user wants kept.
    let cache = Cache::open(options.cache.as_deref())?.filter(|_| !options.save_temps);
    let runner =
        Runner { options, scratch, scratch_prefix, cache, identifier: Identifier::new(scratch_prefix) };

    let mut links = runner.look_up(plan.devices.iter().collect());
    let missed = || links.iter().filter(|job| job.linked.is_none());
    let has_misses = missed().next().is_some();
    let mut assemblies = runner.look_up(missed().flat_map(|job| &job.link.assemblies).collect());
    runner.run(&mut assemblies, &[], "assembling PTX")?;
    runner.run(&mut links, &assemblies, "linking device code")?;
    if let Some(cache) = runner.cache.as_ref().filter(|_| has_misses) {
        cache.evict();
    }
    for Job { link, linked, .. } in &links {
        linked.iter().for_each(|linked| runner.show(&linked.messages, link));
    }
    Ok(links.into_iter().filter_map(|job| job.linked).collect())
}

/// Writes the inputs where the link's commands expect them.
pub fn stage(link: &DeviceLink) -> Result<()> {
    for Staged { path, file, data, is_whole_file, .. } in &link.inputs {
        // A kept file of an earlier link may be a link to the user's object.
        let _ = fs::remove_file(path);
        if !(*is_whole_file && path::absolute(file).and_then(|file| symlink(file, path)).is_ok()) {
            output::write(path, data.clone())?;
        }
    }
    link.input_list.iter().try_for_each(|(path, data)| output::write(path, data.clone()))
}

fn read_image(link: &DeviceLink) -> Result<Bytes> {
    let image = file::read(&link.output)?;
    if link.commands.is_empty() {
        return Ok(image);
    }
    diagnose::check_whole(&image, &link.output)?;
    if Format::of(&image) != Format::Cubin || !link.commands.last().is_some_and(|command| command.is_driver) {
        return Ok(image);
    }
    let image = Bytes::from(cubin::without_random_names(&image)?);
    output::write(&link.output, image.clone())?;
    Ok(image)
}

fn size(link: &DeviceLink) -> usize {
    link.all_inputs().map(|input| input.data.len()).sum()
}

impl<'a> Runner<'a> {
    fn explain(&self, link: &DeviceLink, what: impl std::fmt::Display) {
        if self.options.verbose {
            report::line(format!("# cache: {} for {}: {what}", link.tool(), link.target));
        }
    }

    fn show(&self, messages: &[u8], link: &DeviceLink) {
        // Verbose tools print commands, in which the real names matter.
        if self.options.verbose {
            report::relay(messages)
        } else {
            report::relay(&diagnose::in_users_terms(messages, link, self.scratch))
        }
    }

    fn look_up(&self, links: Vec<&'a DeviceLink>) -> Vec<Job<'a>> {
        let mut jobs: Vec<Job> = links.iter().map(|link| Job { link, key: None, linked: None }).collect();
        let Some(cache) = &self.cache else { return jobs };
        let find = |link: &&DeviceLink| {
            let key = trace::span(format_args!("look up: {}", link.target), || self.identifier.key(link))?;
            let linked = cache.get(&key).and_then(|blobs| self.restore(link, blobs).ok());
            Ok((key, linked))
        };
        let results: Vec<Option<Result<_>>> =
            parallel::run_jobs(&links, self.options.jobs, |link| size(link), find, |_| false);
        for (job, result) in jobs.iter_mut().zip(results.into_iter().flatten()) {
            match result {
                Ok((key, linked)) => {
                    self.explain(job.link, if linked.is_some() { "hit" } else { "miss" });
                    (job.key, job.linked) = (Some(key), linked);
                }
                Err(reason) => self.explain(job.link, format_args!("not cached, because {reason:#}")),
            }
        }
        jobs
    }

    fn restore(&self, link: &DeviceLink, [messages, image, entry, ptx]: [Bytes; 4]) -> Result<Linked> {
        if link.needs_image {
            output::write(&link.output, image.clone())?;
        }
        if let Some(path) = &link.kept_ptx {
            output::write(path, ptx)?;
        }
        Ok(Linked {
            image,
            fatbin_entry: link.fatbin_entry.map(|_| entry.into()),
            messages: messages.replace(SCRATCH_MARK, self.scratch_prefix),
        })
    }

    fn store(&self, cache: &Cache, key: &Key, link: &DeviceLink, linked: &Linked) -> Result<()> {
        // The key stands for the inputs as they were.
        link.all_inputs().try_for_each(|input| changes::verify_one(&input.file))?;
        let messages = linked.messages.replace(self.scratch_prefix, SCRATCH_MARK);
        let ptx = link.kept_ptx.as_deref().map(file::read).transpose()?.map(Rope::from);
        cache.put(
            key,
            [
                messages.into(),
                linked.image.clone().into(),
                linked.fatbin_entry.clone().unwrap_or_default(),
                ptx.unwrap_or_default(),
            ],
        )
    }

    /// Runs the jobs that are not done yet. The first failure stops the others.
    fn run(&self, jobs: &mut [Job], assemblies: &[Job], action: &'static str) -> Result<()> {
        let mut pending: Vec<&mut Job> = jobs.iter_mut().filter(|job| job.linked.is_none()).collect();
        let progress = Progress::new(action, pending.len() as u64);
        let work = |job: &&mut Job| {
            let is_own = |assembly: &&Job| {
                job.link.assemblies.as_ptr_range().contains(&std::ptr::from_ref(assembly.link))
            };
            let assembled = assemblies.iter().filter(is_own).filter_map(|assembly| assembly.linked.as_ref());
            let mut messages: Vec<u8> = assembled.flat_map(|linked| linked.messages.clone()).collect();
            let result = self.link(job.link, &mut messages);
            progress.advance(1);
            if let (Some(cache), Some(key), Ok(linked)) = (&self.cache, &job.key, &result)
                && let Err(error) = trace::span(format_args!("store: {}", job.link.target), || {
                    self.store(cache, key, job.link, linked)
                })
            {
                self.explain(job.link, format_args!("not stored, because {error:#}"));
            }
            // Those that fail after the first were stopped by it, and have nothing to tell.
            result.map_err(|error| children::stop().then_some((error, messages)))
        };
        let results = progress.ticking(|| {
            parallel::run_jobs(&pending, self.options.jobs, |job| size(job.link), work, Result::is_err)
        });
        drop(progress);
        for (job, result) in pending.iter_mut().zip(results) {
            match result {
                Some(Ok(linked)) => job.linked = Some(linked),
                Some(Err(Some((error, messages)))) => {
                    self.show(&messages, job.link);
                    return Err(error);
                }
                Some(Err(None)) | None => {}
            }
        }
        Ok(())
    }

    /// `messages` are left for the caller only on failure.
    fn link(&self, link: &DeviceLink, messages: &mut Vec<u8>) -> Result<Linked> {
        let target = &link.target;
        trace::span(format_args!("extract: {target}"), || stage(link))?;
        for command in &link.commands {
            if self.options.verbose {
                report::line(command.shell_line());
            }
            let (status, output) = trace::span(format_args!("{}: {target}", command.name()), || {
                command.capture(Some(self.scratch))
            })
            .with_context(|| format!("device link for {target} failed"))?;
            messages.extend(&output);
            if !status.success() {
                bail!(diagnose::device_failure(link, command, status, &output));
            }
        }
        let image = read_image(link).with_context(|| format!("device link for {target} made no image"))?;
        let compress = |(sm, compression)| {
            trace::span(format_args!("compress: {target}"), || fatbin::cubin_entry(&image, sm, compression))
        };
        let fatbin_entry =
            link.fatbin_entry.map(compress).transpose().with_context(|| format!("the image for {target}"))?;
        Ok(Linked {
            image: if link.needs_image { image } else { Vec::new().into() },
            fatbin_entry,
            messages: std::mem::take(messages),
        })
    }
}
