//! Tracks which files exist, and so which jobs can start. The longest of those starts first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::file::File;
use super::graph::{Graph, Input, Job};
use super::run_one::{Failure, Log};
use crate::sys::parallel::WorkQueue;

/// A job whose inputs exist.
pub struct Task<'a> {
    pub index: usize,
    pub job: Arc<Job<'a>>,
    pub inputs: Vec<Arc<File>>,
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
    /// The size of a job's inputs stands in for the time that it takes.
    ready: BinaryHeap<(u64, Reverse<usize>)>,
    pub failure: Option<(usize, Failure)>,
}

impl<'a> Schedule<'a> {
    pub fn new(graph: Graph<'a>) -> Schedule<'a> {
        let mut schedule = Schedule { graph, ..Schedule::default() };
        schedule.admit_new_jobs(&[]);
        schedule
    }

    /// Takes in the jobs of the graph that have no state yet.
    fn admit_new_jobs(&mut self, parent: &[usize]) {
        for (place, index) in (self.states.len()..self.graph.jobs.len()).enumerate() {
            let mut missing_inputs: usize = 0;
            for input in &self.graph.jobs[index].inputs {
                match input {
                    _ if self.files.contains_key(input.path()) => {}
                    Input::Given(given) => {
                        _ = self.files.insert(given.path.clone(), File::given(given).into())
                    }
                    Input::Made(path) => {
                        missing_inputs += 1;
                        self.readers.entry(path.clone()).or_default().push(index);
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
            let size: u64 = self.inputs_of(index).map(|file| file.contents.len()).sum();
            self.ready.push((size, Reverse(index)));
        }
    }
}

impl<'a> WorkQueue for Schedule<'a> {
    type Task = Task<'a>;
    type Outcome = (usize, Log, Ending<'a>);

    fn has_ready_task(&self) -> bool {
        !self.ready.is_empty()
    }

    fn take_task(&mut self) -> Option<Task<'a>> {
        let (_, Reverse(index)) = self.ready.pop()?;
        Some(Task {
            index,
            job: self.graph.jobs[index].clone(),
            inputs: self.inputs_of(index).cloned().collect(),
        })
    }

    fn finish_task(&mut self, (index, log, ending): Self::Outcome) {
        self.states[index].log = log;
        match ending {
            Ending::Done(outputs, added) => {
                for file in outputs {
                    let readers = self.readers.remove(&file.path).unwrap_or_default();
                    self.files.insert(file.path.clone(), Arc::new(file));
                    for reader in readers {
                        self.states[reader].missing_inputs -= 1;
                        self.start_if_ready(reader);
                    }
                }
                added.into_iter().for_each(|job| self.graph.add(job));
                self.admit_new_jobs(&self.states[index].position.clone());
            }
            Ending::Failed(failure) => {
                self.ready.clear();
                self.failure = Some((index, failure));
            }
            Ending::Cancelled => self.ready.clear(),
        }
    }
}
