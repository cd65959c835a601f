//! Spreading work over the machine's cores.

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::thread;

use rayon::prelude::*;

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
    /// Our own slot and those that make or ninja has free; without a jobserver, all cores.
    #[default]
    Jobserver,
}

// SAFETY: the descriptors that make names are ours to use; `true` checks that they are pipes,
// and we open no pipes of our own that could have taken their numbers.
static JOBSERVER: LazyLock<Option<jobserver::Client>> =
    LazyLock::new(|| unsafe { jobserver::Client::from_env_ext(true) }.client.ok());

/// Runs `work` on each job, the largest first. After a failure no new job starts, and those
/// that never did have no result.
pub fn run_jobs<T: Sync, U: Send + Sync>(
    jobs: &[T],
    limit: JobLimit,
    size: impl Fn(&T) -> usize,
    work: impl Fn(&T) -> U + Sync,
    is_failure: impl Fn(&U) -> bool + Sync,
) -> Vec<Option<U>> {
    let mut order: Vec<usize> = (0..jobs.len()).collect();
    order.sort_by_key(|&index| Reverse(size(&jobs[index])));
    let results: Vec<OnceLock<U>> = jobs.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let failed = AtomicBool::new(false);
    let run_next = || {
        let index =
            order.get(next.fetch_add(1, Ordering::Relaxed)).filter(|_| !failed.load(Ordering::Relaxed));
        index
            .inspect(|&&index| {
                _ = failed.fetch_or(
                    is_failure(results[index].get_or_init(|| work(&jobs[index]))),
                    Ordering::Relaxed,
                )
            })
            .is_some()
    };

    let (workers, jobserver) = match limit {
        _ if jobs.len() < 2 => (1, None),
        JobLimit::Fixed(count) => (count.get(), None),
        JobLimit::AllCores => (cores(), None),
        JobLimit::Jobserver => (cores(), JOBSERVER.as_ref()),
    };
    thread::scope(|scope| {
        let mut started: usize = 1;
        loop {
            // Slots come free while we work, so we ask again before each job of our own.
            while started < workers && next.load(Ordering::Relaxed) + 1 < jobs.len() && started < jobs.len() {
                let slot = match jobserver.map(jobserver::Client::try_acquire) {
                    None => None,
                    Some(Ok(Some(slot))) => Some(slot),
                    Some(_) => break,
                };
                started += 1;
                // If no thread can be started, this one does all the work.
                let _ = thread::Builder::new().spawn_scoped(scope, || {
                    while run_next() {}
                    drop(slot);
                });
            }
            if !run_next() {
                break;
            }
        }
    });
    results.into_iter().map(OnceLock::into_inner).collect()
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}
