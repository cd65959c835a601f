//! Leaves no process and no file behind when a signal ends the program.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;
use std::{io, ptr, thread};

use anyhow::{Context, Result};
use memmap2::MmapMut;
use signal_hook::consts::{SIGABRT, SIGBUS, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

use super::inherited::is_ignored;
use super::{changes, children, guard, report};

static IS_SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Resets two signals to their defaults. Reading a truncated mapped file raises SIGBUS, and Rust's own
/// handler would then kill the process. An ignored SIGCHLD would lose the exit status of child processes.
pub fn reset() {
    for signal in [SIGBUS, SIGCHLD] {
        // SAFETY: the default action is always valid.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Installs handlers so that a fatal signal first cleans up and prints an error in the name of `program`.
/// This starts a thread. Later calls do nothing.
pub fn watch(program: &'static str) -> Result<()> {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if IS_WATCHING.swap(true, Ordering::SeqCst) {
        return Ok(());
    }
    install(program).context("cannot watch for signals")
}

fn install(program: &'static str) -> io::Result<()> {
    const STACK_SIZE: usize = 256 << 10;
    // With a SIGXFSZ handler installed, a write past `ulimit -f` returns an error, as on a full disk.
    if !is_ignored(SIGXFSZ) {
        flag::register(SIGXFSZ, Arc::default())?;
    }
    let mut wanted: Vec<i32> = vec![SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGBUS, SIGABRT];
    wanted.retain(|&signal| !is_ignored(signal));
    for &signal in &wanted {
        flag::register(signal, Arc::clone(&IS_SIGNALLED))?;
    }
    let mut signals = Signals::new(&wanted)?;
    if wanted.contains(&SIGABRT) {
        delay_abort()?;
    }
    let watch = move || signals.forever().for_each(|signal| shut_down(program, signal));
    thread::Builder::new().stack_size(STACK_SIZE).spawn(watch).map(drop)
}

/// A failed allocation aborts, and so does a panic in a release build. `abort` kills the process once the
/// handlers of SIGABRT return, so this adds a last one that waits for the signal thread. The wait is limited,
/// since the aborting thread may hold a lock that the cleanup needs.
fn delay_abort() -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(5);
    /// Never touched, and given up so that the cleanup can allocate under a memory limit.
    const RESERVE: usize = 4 << 20;
    static IS_RELEASED: AtomicBool = AtomicBool::new(false);
    let reserve = Box::leak(Box::new(MmapMut::map_anon(RESERVE)?)).as_mut_ptr().expose_provenance();
    let wait = move || {
        if !IS_RELEASED.swap(true, Ordering::SeqCst) {
            // SAFETY: nothing refers to the mapping, and it is unmapped only once.
            unsafe { libc::munmap(ptr::with_exposed_provenance_mut(reserve), RESERVE) };
        }
        thread::sleep(PATIENCE);
    };
    // SAFETY: `wait` only makes system calls, and takes no lock.
    unsafe { low_level::register(SIGABRT, wait) }.map(drop)
}

fn shut_down(program: &'static str, signal: i32) {
    // Both locks are held to the end, so that nothing new is started meanwhile.
    let (children, mut files) = (children::lock(), guard::lock());
    children.end_all();
    files.undo_all();
    let cause = match signal {
        SIGBUS => changes::verify().map_or_else(
            |changed| changed.to_string(),
            |()| "a file became unreadable while it was in use".into(),
        ),
        _ => format!("stopped by {}", low_level::signal_name(signal).unwrap_or_default()),
    };
    // Print from another thread, with a timeout, since standard error may be a pipe that nobody reads.
    let (said, has_said) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || {
        report::message(program, "error", cause);
        drop(said);
    });
    let _ = has_said.recv_timeout(Duration::from_secs(1));
    if signal != SIGBUS {
        let _ = low_level::emulate_default_handler(signal);
    }
    low_level::exit(1);
}

/// Blocks forever if a signal has arrived, leaving the signal thread to end the program. Any error at that
/// point was caused by the signal, and is not worth reporting.
pub fn block_if_signalled() {
    while IS_SIGNALLED.load(Ordering::SeqCst) {
        thread::park();
    }
}
