//! Starts tools, and ends them together with the processes that they have started.
//!
//! The tools stay in our process group, so that a terminal or a build system that stops or kills the
//! group reaches them too. The price is that we must find their processes one by one.

use std::io;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{Stat, all_processes};
use rustc_hash::FxHashSet;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

/// How long a tool gets to remove its own files before it is killed.
const GRACE: Duration = Duration::from_secs(2);
/// A process that waits for a dead file server cannot even be killed.
const GIVE_UP: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

pub(super) struct Children {
    /// Each running tool, with the ID of its batch.
    started: Vec<(Pid, u64)>,
    /// The children that we had before we started any, such as the `tee` of `2> >(tee log)`.
    inherited: Option<Vec<Pid>>,
}

/// No child starts while this lock is held.
pub(super) fn lock() -> MutexGuard<'static, Children> {
    static CHILDREN: Mutex<Children> = Mutex::new(Children { started: Vec::new(), inherited: None });
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tools that are cancelled together.
pub struct Batch {
    id: u64,
    has_started: AtomicBool,
    is_cancelled: AtomicBool,
}

impl Batch {
    pub fn new() -> Batch {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Batch { id, has_started: AtomicBool::new(false), is_cancelled: AtomicBool::new(false) }
    }

    pub(super) fn run(&self, command: &mut Command) -> io::Result<ExitStatus> {
        let mut child = {
            let mut children = lock();
            if self.is_cancelled.load(Ordering::Relaxed) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            children.inherited.get_or_insert_with(|| {
                // When a tool dies, its children become ours, so that we can still find them.
                let _ = process::set_child_subreaper(Some(process::getpid()));
                if has_exited(WaitId::All).is_some() { descendants(&[]) } else { Vec::new() }
            });
            let child = command.spawn()?;
            children.started.push((Pid::from_child(&child), self.id));
            self.has_started.store(true, Ordering::Relaxed);
            child
        };
        let status = child.wait();
        lock().started.retain(|&(pid, _)| pid != Pid::from_child(&child));
        status
    }

    /// Ends this batch's tools and their descendants, and lets it start no more. Processes that a dead
    /// tool left behind end too. Returns true only to the first caller.
    pub fn cancel(&self) -> bool {
        let children = lock();
        let is_first = !self.is_cancelled.swap(true, Ordering::Relaxed);
        if is_first && self.has_started.load(Ordering::Relaxed) {
            children.end(|batch| batch == self.id);
        }
        is_first
    }
}

impl Children {
    pub(super) fn end_all(&self) {
        self.end(|_| true);
    }

    fn end(&self, is_doomed: impl Fn(u64) -> bool) {
        let Some(inherited) = &self.inherited else { return };
        let tools = |doomed: bool| -> Vec<Pid> {
            let chosen = self.started.iter().filter(|&&(_, batch)| is_doomed(batch) == doomed);
            chosen.map(|&(pid, _)| pid).collect()
        };
        let (doomed, spared) = (tools(true), [inherited.clone(), tools(false)].concat());
        let running = || -> Vec<Pid> {
            // We know our own children even where /proc is not mounted.
            let own = doomed.iter().copied().filter(|&pid| has_exited(WaitId::Pid(pid)) == Some(false));
            own.chain(descendants(&spared)).collect()
        };

        let start = Instant::now();
        let mut asked: FxHashSet<Pid> = FxHashSet::default();
        while let running @ [_, ..] = &running()[..]
            && start.elapsed() < GIVE_UP
        {
            for &pid in running {
                if start.elapsed() > GRACE {
                    let _ = process::kill_process(pid, Signal::KILL);
                } else if asked.insert(pid) {
                    let _ = process::kill_process(pid, Signal::TERM);
                }
            }
            thread::sleep(POLL);
        }
    }
}

/// Whether a child has exited, without reaping it. `None` if there is no such child.
fn has_exited(child: WaitId) -> Option<bool> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    process::waitid(child, peek).ok().map(|status| status.is_some())
}

/// Our living descendants, except the `spared` processes and their descendants. Daemons, such as a
/// compiler cache's, are left out too: they have a session of their own.
fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let all = all_processes().into_iter().flatten().flatten().filter_map(|process| process.stat().ok());
    let all: Vec<Stat> = all.filter(|stat| !spared.iter().any(|pid| pid.as_raw_pid() == stat.pid)).collect();
    let us = all.iter().find(|stat| stat.pid == process::getpid().as_raw_pid());
    let mut family: Vec<&Stat> = Vec::from_iter(us);
    let mut next: usize = 0;
    while let Some(&parent) = family.get(next) {
        family.extend(all.iter().filter(|stat| stat.ppid == parent.pid && stat.session == parent.session));
        next += 1;
    }
    let is_alive = |stat: &&Stat| stat.state != 'Z' || stat.num_threads > 1;
    family.into_iter().skip(1).filter(is_alive).filter_map(|stat| Pid::from_raw(stat.pid)).collect()
}
