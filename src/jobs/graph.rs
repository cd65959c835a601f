//! Jobs, and the files that connect them. A file's path is its name in the graph.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::relevant::RelevantParts;
use crate::bytes::{Bytes, Rope};
use crate::origin::Origin;
use crate::sys::process::Command;

#[derive(Clone)]
pub enum Input {
    Given(Arc<Given>),
    /// The output of another job, which need not be in the graph yet.
    Made(PathBuf),
}

/// Input bytes that are known before the run. They are written to `path` only when a command needs them.
pub struct Given {
    pub path: PathBuf,
    pub data: Bytes,
    /// Bytes that replace those of `data` at these offsets, in order. Many jobs can so share one large input.
    pub patches: Vec<(usize, Bytes)>,
    /// What the user calls the bytes, and the file that holds them. `None` for generated text,
    /// such as a response file.
    pub source: Option<(Origin, Arc<Path>)>,
    /// The bytes are the whole of the user's file, so a symbolic link to that file will do.
    pub is_whole_file: bool,
    /// For the cache key, if the commands read only some of the bytes.
    pub relevant: Option<Arc<RelevantParts>>,
}

impl Input {
    pub fn path(&self) -> &Path {
        match self {
            Input::Given(given) => &given.path,
            Input::Made(path) => path,
        }
    }
}

impl From<Given> for Input {
    fn from(given: Given) -> Input {
        Input::Given(Arc::new(given))
    }
}

impl Given {
    pub fn generated(path: PathBuf, text: Vec<u8>) -> Given {
        Given {
            path,
            data: text.into(),
            patches: Vec::new(),
            source: None,
            is_whole_file: false,
            relevant: None,
        }
    }

    pub(super) fn contents(&self) -> Rope {
        let mut contents = Rope::default();
        for (offset, patch) in &self.patches {
            contents.push(self.data.share(&self.data[contents.len() as usize..*offset]));
            contents.push(patch.clone());
        }
        contents.push(self.data.share(&self.data[contents.len() as usize..]));
        contents
    }

    pub fn origin(&self) -> Option<&Origin> {
        self.source.as_ref().map(|(origin, _)| origin)
    }
}

type Compute<'a> = dyn Fn(&[Rope], &mut Vec<u8>) -> Result<Vec<Rope>> + Send + Sync + 'a;
type FollowUp<'a> = dyn Fn(&[Rope]) -> Result<Vec<Job<'a>>> + Send + Sync + 'a;
type Advice<'a> = dyn Fn(&[u8]) -> Vec<String> + Send + Sync + 'a;

/// Work that is done in this process.
pub struct Function<'a> {
    /// Names the work in a trace.
    pub name: &'static str,
    /// For the cache key: everything but the job's inputs and commands that affects the result.
    pub parameters: String,
    /// Gets the contents of the job's inputs and a buffer for messages, and returns those of its outputs.
    pub compute: Box<Compute<'a>>,
}

pub enum Caching {
    Allowed,
    /// The job is quicker than a look-up.
    NotWorthwhile,
    /// The key could not cover all that the job reads, for this reason.
    Impossible(String),
}

/// How `--print-bindings` shows a job. A job without one counts as part of the job that reads its output.
pub struct Binding {
    /// The start of the line, up to the tool.
    pub heading: String,
    /// The file to show as the job's result.
    pub product: PathBuf,
}

pub struct Job<'a> {
    /// What the job is for, such as a GPU's name.
    pub subject: String,
    /// What the job does, to be followed by "failed" in an error.
    pub title: String,
    pub inputs: Vec<Input>,
    /// These run in order, once the inputs are on disk.
    pub commands: Vec<Command>,
    /// Runs after the commands. Without a function, the outputs are read from where the commands left them.
    pub function: Option<Function<'a>>,
    pub outputs: Vec<PathBuf>,
    /// Other files that the commands write. They stay for as long as jobs may be added, but a cache hit
    /// does not write them.
    pub byproducts: Vec<PathBuf>,
    /// Checks each output that is read from disk.
    pub check: Option<fn(&Bytes, &Path) -> Result<()>>,
    pub caching: Caching,
    /// Gets the contents of the outputs, also after a cache hit, and returns jobs to add to the graph.
    pub follow_up: Option<Box<FollowUp<'a>>>,
    /// Gets what a failed command printed, and returns notes for the error.
    pub advice: Option<Box<Advice<'a>>>,
    pub binding: Option<Binding>,
    /// How long it takes, as the bytes of input that would take as long. By default, the size of its inputs.
    pub cost: Option<u64>,
    /// The bytes of memory that it needs. It waits while the running jobs leave less than that.
    pub memory: u64,
    /// It is one of several jobs with this title, and a message that they share is shown only once.
    pub is_part: bool,
}

impl Job<'_> {
    /// A job that does nothing yet.
    pub fn new(subject: String, title: String) -> Self {
        Job {
            subject,
            title,
            inputs: Vec::new(),
            commands: Vec::new(),
            function: None,
            outputs: Vec::new(),
            byproducts: Vec::new(),
            check: None,
            caching: Caching::Allowed,
            follow_up: None,
            advice: None,
            binding: None,
            cost: None,
            memory: 0,
            is_part: false,
        }
    }

    /// The program that makes the outputs.
    pub fn tool(&self) -> String {
        self.commands.last().map_or("fatlink".to_owned(), Command::name)
    }

    pub(super) fn given_inputs(&self) -> impl Iterator<Item = &Arc<Given>> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Given(given) => Some(given),
            Input::Made(_) => None,
        })
    }
}

#[derive(Clone, Default)]
pub struct Graph<'a> {
    pub(super) jobs: Vec<Arc<Job<'a>>>,
    /// The index of the job that makes each file.
    producers: FxHashMap<PathBuf, usize>,
}

impl<'a> Graph<'a> {
    /// Messages and dry runs show jobs in the order in which they were added.
    pub fn add(&mut self, job: Job<'a>) {
        for output in &job.outputs {
            let earlier = self.producers.insert(output.clone(), self.jobs.len());
            debug_assert!(earlier.is_none(), "two jobs make {output:?}");
        }
        self.jobs.push(Arc::new(job));
    }

    pub(super) fn producer(&self, input: &Input) -> Option<&Job<'a>> {
        let Input::Made(path) = input else { return None };
        Some(&self.jobs[*self.producers.get(path)?])
    }

    /// The user's files that an input comes from.
    pub(super) fn origins<'b>(&'b self, input: &'b Input) -> Vec<&'b Origin> {
        match input {
            Input::Given(given) => Vec::from_iter(given.origin()),
            Input::Made(_) => {
                let sources = self.producer(input).map(|job| self.sources(job)).unwrap_or_default();
                sources.into_iter().filter_map(Given::origin).collect()
            }
        }
    }

    /// `job`, and then the jobs that it depends on, nearest first.
    pub(super) fn with_ancestors<'b>(&'b self, job: &'b Job<'a>) -> Vec<&'b Job<'a>> {
        let mut seen: FxHashSet<*const Job> = FxHashSet::default();
        let mut jobs: Vec<&Job> = vec![job];
        let mut next: usize = 0;
        while let Some(&job) = jobs.get(next) {
            let producers = job.inputs.iter().filter_map(|input| self.producer(input));
            jobs.extend(producers.filter(|&producer| seen.insert(producer)));
            next += 1;
        }
        jobs
    }

    /// The user's bytes that `job` is made from: its own inputs first, then those of the jobs before it.
    pub(super) fn sources<'b>(&'b self, job: &'b Job<'a>) -> Vec<&'b Given> {
        let mut seen: FxHashSet<&Origin> = FxHashSet::default();
        let given = self.with_ancestors(job).into_iter().flat_map(Job::given_inputs).map(|given| &**given);
        given.filter(|given| given.origin().is_some_and(|origin| seen.insert(origin))).collect()
    }
}
