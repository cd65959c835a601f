//! Tracks which files exist, and so which jobs can start. The longest of those starts first.
//! It also tracks which files are no longer needed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::file::File;
use super::graph::{Graph, Input, Job};
use super::litter::Litter;
use super::run_one::{Failure, Log};
use crate::sys::parallel::WorkQueue;

/// A job whose inputs exist.
pub struct Task<'a> {
    pub index: usize,
    pub job: Arc<Job<'a>>,
    pub inputs: Vec<Arc<File>>,
}

pub enum Work<'a> {
    Run(Task<'a>),
    /// A task of its own, so that the schedule is not locked meanwhile.
    Remove(Litter),
}

pub enum Ending<'a> {
    /// With the outputs, and the jobs to add.
    Done(Vec<File>, Vec<Job<'a>>),
    Failed(Failure),
    /// Another job failed first, and this one was stopped.
    Cancelled,
}

pub struct JobState {
    /// Sorts jobs for showing their messages: the position of the job that added this one, then this
    /// one's place among the added. Unlike the index, it does not depend on timing.
    pub position: Vec<usize>,
    pub missing_inputs: usize,
    pub log: Log,
}

#[derive(Default)]
pub struct Schedule<'a> {
    pub graph: Graph<'a>,
    pub states: Vec<JobState>,
    pub files: FxHashMap<PathBuf, Arc<File>>,
    /// For each file that does not exist yet, the jobs that read it.
    readers: FxHashMap<PathBuf, Vec<usize>>,
    /// By [`Job::cost`].
    ready: BinaryHeap<(u64, Reverse<usize>)>,
    pub failure: Option<(usize, Failure)>,
    /// How many unfinished jobs may add jobs, and how many have commands.
    pending_follow_ups: usize,
    pending_commands: usize,
    /// Made files and byproducts that only a job that is added later could need.
    spare: FxHashSet<PathBuf>,
    pub litter: Litter,
    /// How many bytes of litter may wait for the end of the run.
    litter_allowance: u64,
    /// The memory that the jobs may use, and how much of it the running jobs have claimed.
    memory: u64,
    memory_claimed: u64,
}

impl<'a> Schedule<'a> {
    pub fn new(graph: Graph<'a>, litter_allowance: u64, memory: u64) -> Schedule<'a> {
        let mut schedule = Schedule { graph, litter_allowance, memory, ..Schedule::default() };
        schedule.admit_new_jobs(&[]);
        schedule
    }

    /// Takes in the jobs of the graph that have no state yet.
    fn admit_new_jobs(&mut self, parent: &[usize]) {
        for (place, index) in (self.states.len()..self.graph.jobs.len()).enumerate() {
            let mut missing_inputs: usize = 0;
            let job = &self.graph.jobs[index];
            self.pending_follow_ups += usize::from(job.follow_up.is_some());
            self.pending_commands += usize::from(!job.commands.is_empty());
            for input in &job.inputs {
                if let Input::Given(given) = input {
                    self.files.entry(given.path.clone()).or_insert_with(|| File::given(given).into());
                }
                match self.files.get(input.path()) {
                    Some(file) => file.add_reader(),
                    None => {
                        missing_inputs += 1;
                        self.readers.entry(input.path().to_owned()).or_default().push(index);
                    }
                }
            }
            self.states.push(JobState {
                position: [parent, &[place]].concat(),
                missing_inputs,
                log: Log::default(),
            });
            self.start_if_ready(index);
        }
    }

    fn inputs_of(&self, index: usize) -> impl Iterator<Item = &Arc<File>> {
        self.graph.jobs[index].inputs.iter().map(|input| &self.files[input.path()])
    }

    fn start_if_ready(&mut self, index: usize) {
        if self.states[index].missing_inputs == 0 && self.failure.is_none() {
            let size = || self.inputs_of(index).map(|file| file.contents.len()).sum();
            self.ready.push((self.graph.jobs[index].cost.unwrap_or_else(size), Reverse(index)));
        }
    }

    /// Adds to the litter what is no longer needed, now that a job is done.
    fn release_files_of(&mut self, index: usize) {
        let job = &self.graph.jobs[index];
        self.pending_follow_ups -= usize::from(job.follow_up.is_some());
        self.pending_commands -= usize::from(!job.commands.is_empty());
        for input in &job.inputs {
            let file = &self.files[input.path()];
            match input {
                _ if !file.remove_reader() => {}
                Input::Given(_) => self.litter.add_file(file.clone()),
                Input::Made(path) => _ = self.spare.insert(path.clone()),
            }
        }
        // A byproduct may also be an input or an output, and then it lasts as long as that does.
        self.spare.extend(job.byproducts.iter().filter(|path| !self.files.contains_key(*path)).cloned());
        if self.pending_follow_ups > 0 {
            return;
        }
        for path in self.spare.drain() {
            match self.files.entry(path) {
                Entry::Occupied(file) if file.get().has_readers() => {}
                Entry::Occupied(file) => self.litter.add_file(file.remove()),
                Entry::Vacant(byproduct) => self.litter.add_byproduct(byproduct.into_key()),
            }
        }
    }

    /// After the last command the run is all but over, and its caller can remove the rest at a better time.
    fn should_remove_litter(&self) -> bool {
        self.litter.exceeds(self.litter_allowance) && self.pending_commands + self.pending_follow_ups > 0
    }
}

impl<'a> WorkQueue for Schedule<'a> {
    type Task = Work<'a>;
    /// `None` after a removal.
    type Outcome = Option<(usize, Log, Ending<'a>)>;

    fn has_ready_task(&self) -> bool {
        // One job may always run, however much it needs.
        let fits = |index: usize| {
            self.memory_claimed == 0 || self.memory_claimed + self.graph.jobs[index].memory <= self.memory
        };
        self.ready.peek().is_some_and(|&(_, Reverse(index))| fits(index))
    }

    fn take_task(&mut self) -> Option<Work<'a>> {
        if self.should_remove_litter() {
            return Some(Work::Remove(std::mem::take(&mut self.litter)));
        }
        let (_, Reverse(index)) = self.has_ready_task().then(|| self.ready.pop())??;
        self.memory_claimed += self.graph.jobs[index].memory;
        Some(Work::Run(Task {
            index,
            job: self.graph.jobs[index].clone(),
            inputs: self.inputs_of(index).cloned().collect(),
        }))
    }

    fn finish_task(&mut self, outcome: Self::Outcome) {
        let Some((index, log, ending)) = outcome else { return };
        self.states[index].log = log;
        self.memory_claimed -= self.graph.jobs[index].memory;
        match ending {
            Ending::Done(outputs, added) => {
                for file in outputs {
                    let readers = self.readers.remove(&file.path).unwrap_or_default();
                    readers.iter().for_each(|_| file.add_reader());
                    self.files.insert(file.path.clone(), Arc::new(file));
                    for reader in readers {
                        self.states[reader].missing_inputs -= 1;
                        self.start_if_ready(reader);
                    }
                }
                added.into_iter().for_each(|job| self.graph.add(job));
                self.admit_new_jobs(&self.states[index].position.clone());
                self.release_files_of(index);
            }
            Ending::Failed(failure) => {
                self.ready.clear();
                self.failure = Some((index, failure));
            }
            Ending::Cancelled => self.ready.clear(),
        }
    }
}
