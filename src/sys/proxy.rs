//! Runs a child so that, to whoever started us, it looks as if we had exec'd it.
//!
//! The child inherits our descriptors, ignored signals and signal mask. It gets the signals that ask us to
//! stop, it dies if we do, and if a signal kills it the same signal kills us. Nothing is cleaned up or printed.

use std::ffi::c_void;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{io, mem, ptr};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::{inherited, signals, vfork};

/// The child's process ID. Until there is a child: zero, or minus the signal that is waiting for it.
static CHILD: AtomicI32 = AtomicI32::new(0);

pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    let us = process::getpid();
    let prepare = || {
        inherited::restore();
        die_with(us)
    };
    let forwarding = Forwarding::start();
    // The signal thread, if there is one, may be acting on a signal that came earlier.
    signals::block_if_signalled();
    // SAFETY: `prepare` only makes system calls.
    let pid = unsafe { vfork::spawn(command, &prepare) }?;
    if let waiting @ ..0 = CHILD.swap(pid.as_raw_pid(), Ordering::SeqCst) {
        send(pid.as_raw_pid(), -waiting);
    }
    // Stop forwarding before the child is reaped, after which its ID could be another process's.
    retry_on_intr(|| process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT))?;
    drop(forwarding);
    let ended = retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()))?;
    let status = ExitStatus::from_raw(ended.ok_or(Errno::CHILD)?.1.as_raw());
    if let Some(signal) = status.signal() {
        die_of(signal);
    }
    Ok(status)
}

fn die_with(parent: Pid) -> io::Result<()> {
    // A sandbox may refuse this, which is no reason to fail a link.
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
}

/// Forwards signals until dropped. Holds the actions that they had before.
struct Forwarding(Vec<(i32, libc::sigaction)>);

impl Forwarding {
    fn start() -> Forwarding {
        // SAFETY: zeros are a valid `sigaction`, and `forward` only uses an atomic and `kill`.
        let replace = |signal: i32| unsafe {
            let (mut new, mut old): (libc::sigaction, libc::sigaction) = mem::zeroed();
            new.sa_sigaction = forward as *const () as usize;
            new.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &raw const new, &raw mut old);
            (signal, old)
        };
        let signals = [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter();
        Forwarding(signals.filter(|&signal| !inherited::is_ignored(signal)).map(replace).collect())
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        for (signal, old) in &self.0 {
            // SAFETY: the action came from `sigaction`.
            unsafe { libc::sigaction(*signal, old, ptr::null_mut()) };
        }
        // If the child never started, a signal that was waiting for it is ours after all.
        if let waiting @ ..0 = CHILD.swap(0, Ordering::SeqCst) {
            send(process::getpid().as_raw_pid(), -waiting);
        }
    }
}

extern "C" fn forward(signal: i32, info: &libc::siginfo_t, _: *mut c_void) {
    let keep_for_later = |child: i32| (child <= 0).then_some(-signal);
    // A terminal sends these to the whole group. A second one could interrupt the child's own cleanup.
    let is_from_keyboard = matches!(signal, SIGINT | SIGQUIT) && info.si_code == libc::SI_KERNEL;
    if let Err(child) = CHILD.fetch_update(Ordering::SeqCst, Ordering::SeqCst, keep_for_later)
        && !is_from_keyboard
    {
        send(child, signal);
    }
}

fn send(pid: i32, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid, signal) };
}

/// Returns only in the first process of a container, which cannot kill itself.
fn die_of(signal: i32) {
    // A core dump of ours could replace the child's.
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: the default action is always valid, and `only` is initialised before it is used.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        let mut only: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&raw mut only);
        libc::sigaddset(&raw mut only, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const only, ptr::null_mut());
        libc::raise(signal);
    }
}
