//! Spreading work over the machine's cores.

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread::{self, Scope};

use rayon::prelude::*;

use super::guard::Guard;

/// Maps `items` in order, on several threads once there is enough work to pay for starting them.
pub fn map<'a, T: Sync, U: Send>(
    items: &'a [T],
    size: impl Fn(&T) -> usize,
    work: impl Fn(&'a T) -> U + Sync + Send,
) -> Vec<U> {
    const COST_PER_ITEM: usize = 16 << 10;
    const WORTH_THREADS: usize = 16 << 20;
    if items.iter().map(|item| COST_PER_ITEM + size(item)).sum::<usize>() < WORTH_THREADS {
        items.iter().map(work).collect()
    } else {
        items.par_iter().map(work).collect()
    }
}

/// How many child processes may run at once.
#[derive(Clone, Copy, Debug, Default)]
pub enum JobLimit {
    AllCores,
    Fixed(NonZeroUsize),
    /// One job, plus one for each free token of make's or ninja's jobserver. All cores if there is none.
    #[default]
    Jobserver,
}

// SAFETY: make hands us the descriptors that it names. `true` checks that they are pipes, and we open
// no pipes of our own that could have taken their numbers.
static JOBSERVER: LazyLock<Option<jobserver::Client>> =
    LazyLock::new(|| unsafe { jobserver::Client::from_env_ext(true) }.client.ok());

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get));

/// Tasks for [`drain`]. Finishing one may make others ready.
pub trait WorkQueue: Send {
    type Task;
    type Outcome;

    fn has_ready_task(&self) -> bool;
    fn take_task(&mut self) -> Option<Self::Task>;
    fn finish_task(&mut self, outcome: Self::Outcome);
}

/// Runs `work` on the queue's tasks, as many at a time as `limit` allows, until none is ready or running.
pub fn drain<Q: WorkQueue>(queue: Q, limit: JobLimit, work: impl Fn(Q::Task) -> Q::Outcome + Sync) -> Q {
    let shared = Mutex::new((queue, Workers { limit, count: 1, tokens: Vec::new() }));
    thread::scope(|scope| run_worker(scope, &shared, &work));
    shared.into_inner().unwrap_or_else(PoisonError::into_inner).0
}

/// A worker never waits: it ends when no task is ready, and starts another worker when several are.
fn run_worker<'scope, Q: WorkQueue>(
    scope: &'scope Scope<'scope, '_>,
    shared: &'scope Mutex<(Q, Workers)>,
    work: &'scope (impl Fn(Q::Task) -> Q::Outcome + Sync),
) {
    let mut outcome: Option<Q::Outcome> = None;
    loop {
        let task = {
            let (queue, workers) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
            outcome.into_iter().for_each(|outcome| queue.finish_task(outcome));
            let Some(task) = queue.take_task() else { return workers.remove() };
            if queue.has_ready_task()
                && workers.try_add()
                && thread::Builder::new().spawn_scoped(scope, || run_worker(scope, shared, work)).is_err()
            {
                // The workers that exist will do the rest.
                workers.remove();
            }
            task
        };
        outcome = Some(work(task));
    }
}

struct Workers {
    limit: JobLimit,
    count: usize,
    /// A jobserver token for each worker but the first. They are guarded so that a signal returns them.
    tokens: Vec<Guard>,
}

impl Workers {
    fn try_add(&mut self) -> bool {
        let (most, jobserver) = match self.limit {
            JobLimit::Fixed(count) => (count.get(), None),
            JobLimit::AllCores => (*CORES, None),
            JobLimit::Jobserver => (*CORES, JOBSERVER.as_ref()),
        };
        if self.count >= most {
            return false;
        }
        if let Some(jobserver) = jobserver {
            let Some(token) = Guard::holding(|| jobserver.try_acquire().ok()?) else { return false };
            self.tokens.push(token);
        }
        self.count += 1;
        true
    }

    fn remove(&mut self) {
        self.count -= 1;
        self.tokens.pop();
    }
}

/// Maps independent `items`, starting with the largest, and returns the results in their order.
/// No item is started after one has failed.
pub fn try_map<T: Sync, U: Send, E: Send>(
    items: &[T],
    limit: JobLimit,
    size: impl Fn(&T) -> usize,
    work: impl Fn(&T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    struct Independent<U, E> {
        /// The next to start is last.
        waiting: Vec<usize>,
        results: Vec<Option<Result<U, E>>>,
    }

    impl<U: Send, E: Send> WorkQueue for Independent<U, E> {
        type Task = usize;
        type Outcome = (usize, Result<U, E>);

        fn has_ready_task(&self) -> bool {
            !self.waiting.is_empty()
        }

        fn take_task(&mut self) -> Option<usize> {
            self.waiting.pop()
        }

        fn finish_task(&mut self, (index, result): Self::Outcome) {
            if result.is_err() {
                self.waiting.clear();
            }
            self.results[index] = Some(result);
        }
    }

    let mut waiting: Vec<usize> = (0..items.len()).collect();
    waiting.sort_by_cached_key(|&index| (size(&items[index]), Reverse(index)));
    let queue = Independent { waiting, results: items.iter().map(|_| None).collect() };
    drain(queue, limit, |index| (index, work(&items[index]))).results.into_iter().flatten().collect()
}
