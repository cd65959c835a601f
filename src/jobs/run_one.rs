//! Does one job whose inputs exist, or fetches its outputs from the cache.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use bstr::ByteSlice;

use super::cache::Cache;
use super::file::File;
use super::graph::{Caching, Input, Job};
use super::key::{Key, KeyBuilder, dates_are_current};
use crate::bytes::Rope;
use crate::origin::printable_path;
use crate::sys::children::Batch;
use crate::sys::parallel::JobLimit;
use crate::sys::path::folder_prefix;
use crate::sys::process::Command;
use crate::sys::{changes, file, report, trace};

/// Stands for the scratch folder in cached messages. No path can hold it.
const SCRATCH_MARK: &str = "\0";

/// Gets a command and its job's inputs. Adds to a key the command and all else that it reads, or says why
/// it cannot.
type Identify<'a> = dyn Fn(&Command, &[Arc<File>], &mut KeyBuilder) -> Result<()> + Sync + 'a;

pub struct Settings<'a> {
    pub limit: JobLimit,
    /// Returns the bytes of memory that the jobs may use together.
    pub memory: fn() -> u64,
    /// The folder of the graph's files, and of the commands' own temporary files. Its name is left out of
    /// keys and messages.
    pub scratch: &'a Path,
    pub cache: Option<Cache>,
    pub identify: &'a Identify<'a>,
    /// Print each command as it starts, and what the cache did.
    pub verbose: bool,
    /// The progress bar's label.
    pub activity: &'static str,
}

pub enum Failure {
    /// A command failed. Its messages end the job's [`Log::messages`], from the offset `printed`.
    Exit {
        tool: String,
        status: ExitStatus,
        printed: usize,
    },
    Error(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Error(error)
    }
}

/// What a job has to say. It is shown after the run, so that its place does not depend on timing.
#[derive(Default)]
pub struct Log {
    pub messages: Vec<u8>,
    /// "hit", "miss", or why the cache was not used.
    pub cache_notes: Vec<String>,
    pub was_stored: bool,
    pub duration: Duration,
}

pub struct Attempt<'a, 'job> {
    pub job: &'a Job<'job>,
    pub inputs: &'a [Arc<File>],
    pub settings: &'a Settings<'a>,
    pub batch: &'a Batch,
    pub log: Log,
}

impl Attempt<'_, '_> {
    /// Returns the job's outputs.
    pub fn perform(&mut self) -> Result<Vec<File>, Failure> {
        let Attempt { job, settings, .. } = *self;
        let Some(cache) = settings.cache.as_ref().filter(|_| !matches!(job.caching, Caching::NotWorthwhile))
        else {
            return self.compute();
        };
        let key = match trace::span(format_args!("look up: {}", job.subject), || self.key()) {
            Ok(key) => key,
            Err(reason) => {
                self.log.cache_notes.push(format!("not cached, because {reason:#}"));
                return self.compute();
            }
        };
        if let Some(outputs) = self.restore(cache, &key) {
            self.log.cache_notes.push("hit".to_owned());
            return Ok(outputs);
        }
        self.log.cache_notes.push("miss".to_owned());
        let outputs = self.compute()?;
        match trace::span(format_args!("store: {}", job.subject), || self.store(cache, &key, &outputs)) {
            Ok(()) => self.log.was_stored = true,
            Err(error) => self.log.cache_notes.push(format!("not stored, because {error:#}")),
        }
        Ok(outputs)
    }

    /// Inputs count by their contents, whichever job made them.
    fn key(&self) -> Result<Key> {
        let job = self.job;
        if let Caching::Impossible(reason) = &job.caching {
            bail!("{reason}");
        }
        for input in &job.inputs {
            if let Input::Given(given) = input {
                given.relevant.iter().for_each(|parts| parts.prepare(&given.data));
            }
        }
        let mut key = KeyBuilder::new();
        let base_name = |path: &Path| path.file_name().unwrap_or_default().as_bytes().to_vec();
        key.field(job.inputs.len().to_le_bytes());
        for (input, file) in job.inputs.iter().zip(self.inputs) {
            // Tools copy the names of their inputs into their outputs.
            key.field(base_name(&file.path));
            match input {
                Input::Given(text) if text.source.is_none() => {
                    key.field(text.data.replace(folder_prefix(self.settings.scratch), ""))
                }
                Input::Given(given) => {
                    let of_parts = given.relevant.as_ref().and_then(|parts| parts.digest(&given.data));
                    key.field(of_parts.unwrap_or_else(|| *file.digest()).as_bytes())
                }
                Input::Made(_) => key.field(file.digest().as_bytes()),
            };
        }
        key.field(job.outputs.len().to_le_bytes());
        job.outputs.iter().for_each(|path| _ = key.field(base_name(path)));
        let function = job.function.as_ref().map(|function| (function.name, &function.parameters));
        key.field(format!("{function:?}"));
        job.commands
            .iter()
            .try_for_each(|command| (self.settings.identify)(command, self.inputs, &mut key))?;
        Ok(key.finish())
    }

    /// An entry holds the outputs, the messages and [`Key::dates`].
    fn restore(&mut self, cache: &Cache, key: &Key) -> Option<Vec<File>> {
        let mut blobs = cache.get(key, self.job.outputs.len() + 2)?;
        blobs.pop().filter(|dates| dates_are_current(dates))?;
        self.log.messages = blobs.pop()?.replace(SCRATCH_MARK, folder_prefix(self.settings.scratch));
        Some(
            self.job
                .outputs
                .iter()
                .zip(blobs)
                .map(|(path, blob)| File::new(path, blob.into(), false))
                .collect(),
        )
    }

    fn store(&self, cache: &Cache, key: &Key, outputs: &[File]) -> Result<()> {
        // The key stands for the inputs as they were when we read them.
        let mut sources = self.job.given_inputs().filter_map(|given| given.source.as_ref());
        sources.try_for_each(|(_, file)| changes::verify_one(file))?;
        let messages =
            Rope::from(self.log.messages.replace(folder_prefix(self.settings.scratch), SCRATCH_MARK));
        cache.put(
            key,
            outputs.iter().map(|file| file.contents.clone()).chain([messages, key.dates()?.into()]).collect(),
        )
    }

    fn compute(&mut self) -> Result<Vec<File>, Failure> {
        let job = self.job;
        if !job.commands.is_empty() {
            let write_inputs = || self.inputs.iter().try_for_each(|file| file.put_on_disk());
            trace::span(format_args!("extract: {}", job.subject), write_inputs)?;
        }
        job.commands.iter().try_for_each(|command| self.run(command))?;
        Ok(self.collect_outputs()?)
    }

    fn run(&mut self, command: &Command) -> Result<(), Failure> {
        if self.settings.verbose {
            report::line(command.shell_line());
        }
        let capture = || command.capture(self.batch, Some(self.settings.scratch));
        let (status, output) =
            trace::span(format_args!("{}: {}", command.name(), self.job.subject), capture)?;
        let printed = self.log.messages.len();
        self.log.messages.extend(output);
        let tool = match command.launcher.first() {
            Some(launcher) => format!("{} through {}", command.name(), printable_path(launcher)),
            None => command.name(),
        };
        if status.success() { Ok(()) } else { Err(Failure::Exit { tool, status, printed }) }
    }

    fn collect_outputs(&mut self) -> Result<Vec<File>> {
        let job = self.job;
        let Some(function) = &job.function else {
            let read = |path: &PathBuf| {
                let contents = file::read(path)?;
                job.check.map_or(Ok(()), |check| check(&contents, path))?;
                Ok(File::new(path, contents.into(), true))
            };
            return job.outputs.iter().map(read).collect();
        };
        let inputs: Vec<Rope> = self.inputs.iter().map(|file| file.contents.clone()).collect();
        let compute = || (function.compute)(&inputs, &mut self.log.messages);
        let outputs = trace::span(format_args!("{}: {}", function.name, job.subject), compute)?;
        ensure!(outputs.len() == job.outputs.len(), "{} made {} outputs", function.name, outputs.len());
        Ok(job.outputs.iter().zip(outputs).map(|(path, contents)| File::new(path, contents, false)).collect())
    }
}
