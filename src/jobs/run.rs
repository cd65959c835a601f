//! Carries out a graph, and reports in terms of the user's files rather than the scratch files.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::file::File;
use super::graph::{Given, Graph, Job};
use super::litter::{self, Litter};
use super::run_one::{Attempt, Failure, Log, Settings};
use super::schedule::{Ending, Schedule, Task, Work};
use crate::bytes::Rope;
use crate::origin::{name_some, printable_path};
use crate::sys::children::Batch;
use crate::sys::path::folder_prefix;
use crate::sys::progress::Progress;
use crate::sys::{parallel, report, trace};

/// The files of a finished run.
pub struct Products {
    files: FxHashMap<PathBuf, Arc<File>>,
    /// The inputs and byproducts of the jobs.
    intermediates: Vec<PathBuf>,
    /// How long each job took, and what the cache did for it, by its first output.
    records: FxHashMap<PathBuf, (Duration, Option<String>)>,
    /// Unmapping takes a while too, so it waits for [`Products::remove_intermediates`].
    _litter: Litter,
}

impl Products {
    /// `path` must be an output that no job reads. The others may have been freed.
    pub fn contents(&self, path: &Path) -> Rope {
        self.files[path].contents.clone()
    }

    /// Makes sure that an output is at its path. A function's output, or a cached one, may be only in memory.
    pub fn put_on_disk(&self, path: &Path) -> Result<()> {
        self.files[path].put_on_disk()
    }

    /// How long the job that made `path` took, and what the cache did for it if there is one.
    pub fn record(&self, path: &Path) -> Option<&(Duration, Option<String>)> {
        self.records.get(path)
    }

    /// Frees the memory and the disk space of all files but the graph's final outputs.
    pub fn remove_intermediates(self) {
        self.intermediates.iter().for_each(|path| _ = fs::remove_file(path));
    }
}

impl<'a> Graph<'a> {
    /// Runs all jobs, and those that they add. The first failure stops the other jobs of this run.
    pub fn run(&self, settings: &Settings) -> Result<Products> {
        let batch = Batch::new();
        // The bar counts the jobs that run tools. The others take next to no time.
        let count =
            |jobs: &mut dyn Iterator<Item = &Job>| jobs.filter(|job| !job.commands.is_empty()).count() as u64;
        let progress = Progress::counting(settings.activity, count(&mut self.jobs.iter().map(|job| &**job)));
        let work = |work: Work<'a>| {
            let task = match work {
                Work::Run(task) => task,
                Work::Remove(litter) => {
                    trace::span("clean up", || litter.remove(settings.scratch));
                    return None;
                }
            };
            let (log, ending) = finish(&task, settings, &batch);
            if let Ending::Done(_, added) = &ending {
                progress.add_to_total(count(&mut added.iter()));
            }
            progress.advance((!task.job.commands.is_empty()).into());
            Some((task.index, log, ending))
        };
        let memory = if self.jobs.iter().any(|job| job.memory > 0 || job.follow_up.is_some()) {
            (settings.memory)()
        } else {
            0
        };
        let schedule = Schedule::new(self.clone(), litter::allowance(settings.scratch), memory);
        let schedule = progress.ticking(|| parallel::drain(schedule, settings.limit, work));
        drop(progress);

        let Schedule { graph, states, files, litter, failure, .. } = schedule;
        if let Some(cache) =
            settings.cache.as_ref().filter(|_| states.iter().any(|state| state.log.was_stored))
        {
            cache.evict();
        }
        let mut ended: Vec<_> = graph.jobs.iter().zip(&states).collect();
        ended.sort_by_key(|(_, state)| &state.position);
        let mut shown = Shown::default();
        if let Some((index, failure)) = failure {
            // Which unrelated jobs had finished depends on timing, so their messages are left out.
            let failed = &graph.jobs[index];
            let related: FxHashSet<*const Job> =
                graph.with_ancestors(failed).into_iter().map(std::ptr::from_ref).collect();
            ended.retain(|(job, _)| related.contains(&Arc::as_ptr(job)));
            ended.iter().for_each(|(job, state)| graph.show(job, &state.log, settings, &mut shown));
            return Err(graph.explain(failed, &states[index].log, failure));
        }
        let mut intermediates: Vec<PathBuf> = Vec::new();
        let mut records = FxHashMap::default();
        for (job, state) in ended {
            if state.missing_inputs > 0
                && let Some(input) = job.inputs.iter().find(|input| !files.contains_key(input.path()))
            {
                bail!("{} never started, since no job made {}", job.title, printable_path(input.path()));
            }
            graph.show(job, &state.log, settings, &mut shown);
            let record = (state.log.duration, state.log.cache_notes.first().cloned());
            records.extend(job.outputs.first().map(|path| (path.clone(), record)));
            intermediates.extend(job.inputs.iter().map(|input| input.path().to_owned()));
            intermediates.extend(job.byproducts.iter().cloned());
        }
        Ok(Products { files, intermediates, records, _litter: litter })
    }

    /// Writes the given inputs of all jobs, so that the commands of a dry run can be run by hand.
    pub fn extract_inputs(&self) -> Result<()> {
        self.jobs
            .iter()
            .flat_map(|job| job.given_inputs())
            .try_for_each(|given| File::given(given).put_on_disk())
    }

    fn show(&self, job: &Job<'a>, log: &Log, settings: &Settings, shown: &mut Shown) {
        if settings.verbose {
            for note in &log.cache_notes {
                report::line(format!("# cache: {} for {}: {note}", job.tool(), job.subject));
            }
            // Verbose tools print commands, in which the real file names matter.
            report::relay(&log.messages);
        } else if !log.messages.is_empty() {
            let messages = self.with_users_names(&log.messages, job, settings.scratch);
            report::relay(&if job.is_part { shown.only_new(&job.title, &messages) } else { messages });
        }
    }

    /// Replaces the path of each input that comes from just one of the user's files by that file's name.
    fn with_users_names(&self, messages: &[u8], job: &Job<'a>, scratch: &Path) -> Vec<u8> {
        let mut text = messages.to_vec();
        for input in &job.inputs {
            if let [origin] = self.origins(input)[..] {
                text = text.replace(input.path().as_os_str().as_bytes(), origin.to_string());
            }
        }
        text.replace(folder_prefix(scratch), "")
    }

    fn explain(&self, job: &Job<'a>, log: &Log, failure: Failure) -> Error {
        match failure {
            Failure::Error(error) => error.context(format!("{} failed", job.title)),
            Failure::Exit { tool, status, printed } => {
                let origins = name_some(self.sources(job).into_iter().filter_map(Given::origin));
                let notes = job.advice.iter().flat_map(|advice| advice(&log.messages[printed..]));
                let notes: String = notes.map(|note| format!("\n  {note}")).collect();
                anyhow!("{} failed ({tool}, {status}); it linked {origins}{notes}", job.title)
            }
        }
    }
}

/// The messages that the parts of each title have shown.
#[derive(Default)]
struct Shown(FxHashSet<(String, Vec<u8>)>);

impl Shown {
    /// Leaves out what an earlier part has said. An indented line belongs to the message before it.
    fn only_new(&mut self, title: &str, text: &[u8]) -> Vec<u8> {
        let lines: Vec<&[u8]> = text.lines_with_terminator().collect();
        let continues = |_: &&[u8], line: &&[u8]| line.starts_with(b" ") || line.starts_with(b">>>");
        let messages = lines.chunk_by(continues).map(|lines| (title.to_owned(), lines.concat()));
        let new: Vec<(String, Vec<u8>)> = messages.filter(|message| !self.0.contains(message)).collect();
        let text = new.iter().flat_map(|(_, message)| message).copied().collect();
        self.0.extend(new);
        text
    }
}

fn finish<'a>(task: &Task<'a>, settings: &Settings, batch: &Batch) -> (Log, Ending<'a>) {
    let mut attempt = Attempt { job: &task.job, inputs: &task.inputs, settings, batch, log: Log::default() };
    let start = Instant::now();
    let result = attempt.perform().and_then(|outputs| {
        let Some(follow_up) = &task.job.follow_up else { return Ok(Ending::Done(outputs, Vec::new())) };
        let added = follow_up(&outputs.iter().map(|file| file.contents.clone()).collect::<Vec<Rope>>())?;
        Ok(Ending::Done(outputs, added))
    });
    // Report only the first failure. Cancelling caused the others.
    let fail = |failure: Failure| if batch.cancel() { Ending::Failed(failure) } else { Ending::Cancelled };
    (Log { duration: start.elapsed(), ..attempt.log }, result.unwrap_or_else(fail))
}
