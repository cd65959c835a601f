//! Ends all that we have started: the tools, and the tools that those have started.
//!
//! They stay in our process group, so that a terminal or a build system that stops or kills the
//! group reaches them too. So we have to find them one by one.

use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{Stat, all_processes};
use rustc_hash::FxHashSet;
use rustix::process::{self, Pid, Signal};

/// How long they get to remove their own files.
const GRACE: Duration = Duration::from_secs(2);
/// A process that waits for a dead file server cannot even be killed.
const GIVE_UP: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

/// Makes the children of a tool that dies ours, so that we can still find them.
pub fn adopt_orphans() {
    let _ = process::set_child_subreaper(Some(process::getpid()));
}

pub fn end_all() {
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

/// Leaves out daemons, such as a compiler cache's, which have a session of their own.
fn running() -> Vec<Pid> {
    let all = all_processes().into_iter().flatten().flatten();
    let all: Vec<Stat> = all.filter_map(|process| process.stat().ok()).collect();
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
