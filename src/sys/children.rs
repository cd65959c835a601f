//! Starts tools, and ends all that we have started: those, and the tools that they have started.
//!
//! They stay in our process group, so that a terminal or a build system that stops or kills the
//! group reaches them too. So we have to find them one by one.

use std::io;
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{Stat, all_processes};
use rustc_hash::FxHashSet;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

/// How long they get to remove their own files.
const GRACE: Duration = Duration::from_secs(2);
/// A process that waits for a dead file server cannot even be killed.
const GIVE_UP: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

pub(super) struct Children {
    started: Vec<Pid>,
    /// Those that we had before we started any, such as the `tee` of `2> >(tee log)`.
    inherited: Option<Vec<Pid>>,
    is_stopping: bool,
}

/// Whoever holds this lock sees no child start.
pub(super) fn lock() -> MutexGuard<'static, Children> {
    static CHILDREN: Mutex<Children> =
        Mutex::new(Children { started: Vec::new(), inherited: None, is_stopping: false });
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn run(command: &mut Command) -> io::Result<ExitStatus> {
    let mut child = {
        let mut children = lock();
        if children.is_stopping {
            return Err(io::ErrorKind::Interrupted.into());
        }
        children.inherited.get_or_insert_with(|| {
            // The children of a tool that dies become ours, so that we can still find them.
            let _ = process::set_child_subreaper(Some(process::getpid()));
            if has_exited(WaitId::All).is_some() { descendants(&[]) } else { Vec::new() }
        });
        let child = command.spawn()?;
        children.started.push(Pid::from_child(&child));
        child
    };
    let status = child.wait();
    lock().started.retain(|&pid| pid != Pid::from_child(&child));
    status
}

/// Ends the children and theirs, and lets no more start. True only for the first caller.
pub fn stop() -> bool {
    let mut children = lock();
    children.end_all();
    !std::mem::replace(&mut children.is_stopping, true)
}

impl Children {
    pub(super) fn end_all(&self) {
        let start = Instant::now();
        let mut asked: FxHashSet<Pid> = FxHashSet::default();
        while let running @ [_, ..] = &self.running()[..]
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

    fn running(&self) -> Vec<Pid> {
        let Some(inherited) = &self.inherited else { return Vec::new() };
        // These we know even where /proc is not mounted.
        let started = self.started.iter().copied().filter(|&pid| has_exited(WaitId::Pid(pid)) == Some(false));
        started.chain(descendants(inherited)).collect()
    }
}

/// None if there is no such child.
fn has_exited(child: WaitId) -> Option<bool> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    process::waitid(child, peek).ok().map(|status| status.is_some())
}

/// Leaves out the `spared` and theirs, and daemons, such as a compiler cache's, which have a session
/// of their own.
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
