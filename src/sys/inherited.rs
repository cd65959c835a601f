//! The signals that were ignored when this process started.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{SIGBUS, SIGCHLD, SIGPIPE};

/// The signals that fatlink or Rust's runtime changes even if they are ignored, and whether each was.
static OVERRIDDEN: [(i32, AtomicBool); 3] =
    [(SIGBUS, AtomicBool::new(false)), (SIGCHLD, AtomicBool::new(false)), (SIGPIPE, AtomicBool::new(false))];

/// A constructor, because Rust's runtime ignores SIGPIPE before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static RECORD: extern "C" fn() = record;

extern "C" fn record() {
    for (signal, was_ignored) in &OVERRIDDEN {
        was_ignored.store(is_ignored(*signal), Ordering::Relaxed);
    }
}

/// Whether `signal` is ignored, as under `nohup` or in a background job. It must then stay ignored.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, `sigaction` only fills in `current`, for which zeros are valid.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes `command` start with the same signals ignored as this process did.
pub fn pass_on(command: &mut Command) -> &mut Command {
    // SAFETY: `restore` neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(|| {
            restore();
            Ok(())
        })
    }
}

/// For a child, just before its exec.
pub fn restore() {
    for (signal, was_ignored) in &OVERRIDDEN {
        let action = if was_ignored.load(Ordering::Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: both actions are valid for each of these signals.
        unsafe { libc::signal(*signal, action) };
    }
}
