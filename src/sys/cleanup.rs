//! Leaves no process and no file behind when a signal, or a failure, ends the program early.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::{fs, io, thread};

use signal_hook::consts::{SIGBUS, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

use super::changes::{self, Stamp};
use super::{descendants, report};

#[derive(Clone, PartialEq)]
enum Leftover {
    Temporary(PathBuf),
    /// What a child is writing, and the version of that file from before it started.
    Output(PathBuf, Option<Stamp>),
}

struct State {
    leftovers: Vec<Leftover>,
    is_stopping: bool,
}

/// Whoever holds this lock sees no child start and no file appear.
fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State { leftovers: Vec::new(), is_stopping: false });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

static IS_SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on a signal cleans up and says so before it ends `program`.
pub fn watch_signals(program: &'static str) -> io::Result<()> {
    const STACK_SIZE: usize = 256 << 10;
    // A mapped file that is cut short raises SIGBUS, on which Rust's own handler would end us.
    // SAFETY: the default action is always valid.
    unsafe { libc::signal(SIGBUS, libc::SIG_DFL) };
    // With any handler, a write past `ulimit -f` fails as it does on a full disk.
    if !is_ignored(SIGXFSZ) {
        flag::register(SIGXFSZ, Arc::default())?;
    }
    let mut wanted: Vec<i32> = vec![SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGBUS];
    wanted.retain(|&signal| !is_ignored(signal));
    for &signal in &wanted {
        flag::register(signal, Arc::clone(&IS_SIGNALLED))?;
    }
    let mut signals = Signals::new(wanted)?;
    let watch = move || signals.forever().for_each(|signal| shut_down(program, signal));
    thread::Builder::new().stack_size(STACK_SIZE).spawn(watch).map(drop)
}

/// `nohup` and background jobs ignore a signal so that we survive it.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, `sigaction` only fills in `current`, for which zeros are valid.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

fn shut_down(program: &str, signal: i32) {
    let state = state();
    descendants::end_all();
    state.leftovers.iter().for_each(Leftover::remove);
    if signal == SIGBUS {
        let cause = changes::verify().err().map(|changed| changed.to_string());
        report::message(
            program,
            "error",
            cause.unwrap_or("a file became unreadable while it was in use".into()),
        );
        low_level::exit(1);
    }
    report::message(
        program,
        "error",
        format_args!("stopped by {}", low_level::signal_name(signal).unwrap_or_default()),
    );
    let _ = low_level::emulate_default_handler(signal);
}

/// After a signal, never returns: whatever fails then is its doing, and not worth a message.
pub fn yield_to_signal() {
    while IS_SIGNALLED.load(Ordering::SeqCst) {
        thread::park();
    }
}

/// Ends the children and theirs, and lets no more start. True only for the first caller.
pub fn stop_children() -> bool {
    let mut state = state();
    descendants::end_all();
    !std::mem::replace(&mut state.is_stopping, true)
}

pub fn run_child(command: &mut Command) -> io::Result<ExitStatus> {
    descendants::adopt_orphans();
    let mut child = match state() {
        state if state.is_stopping => return Err(io::ErrorKind::Interrupted.into()),
        _locked => command.spawn()?,
    };
    let status = child.wait();
    yield_to_signal();
    status
}

/// Runs `work` with no moment in it for a signal.
pub fn without_interruption<T>(work: impl FnOnce() -> T) -> T {
    let _locked = state();
    work()
}

/// Of the name itself: a link such as `/dev/stdout` is never ours to remove.
fn stamp_of_output(path: &Path) -> Option<Stamp> {
    Stamp::of(&path.symlink_metadata().ok()?)
}

impl Leftover {
    fn remove(&self) {
        match self {
            Leftover::Temporary(path) => {
                // Other threads may still be adding files; under a new name the folder gets no more.
                let mut doomed = path.clone().into_os_string();
                doomed.push("~");
                let doomed: &Path = if fs::rename(path, &doomed).is_ok() { doomed.as_ref() } else { path };
                let _ = fs::remove_file(doomed).or_else(|_| fs::remove_dir_all(doomed));
            }
            Leftover::Output(path, before) => {
                if stamp_of_output(path).is_some_and(|now| Some(now) != *before) {
                    let _ = fs::remove_file(path);
                }
            }
        }
    }
}

/// Removes a file or folder when dropped or on a signal, unless it has been told to keep it.
pub struct Guard(Option<Leftover>);

impl Guard {
    /// Calls `create` and guards the path that it returns, with no moment in between for a signal.
    pub fn create<T>(create: impl FnOnce() -> io::Result<(T, PathBuf)>) -> io::Result<(T, Guard)> {
        let mut state = state();
        let (created, path) = create()?;
        Ok((created, Guard::new(&mut state, Leftover::Temporary(path))))
    }

    /// Guards what a child is about to write. An older file that it never touches stays.
    pub fn output(path: &Path) -> Guard {
        changes::allow(path);
        Guard::new(&mut state(), Leftover::Output(path.to_owned(), stamp_of_output(path)))
    }

    fn new(state: &mut State, leftover: Leftover) -> Guard {
        state.leftovers.push(leftover.clone());
        Guard(Some(leftover))
    }

    pub fn keep(mut self) {
        self.release(|_| {});
    }

    fn release(&mut self, last: fn(&Leftover)) {
        let Some(leftover) = self.0.take() else { return };
        let mut state = state();
        last(&leftover);
        if let Some(index) = state.leftovers.iter().rposition(|known| *known == leftover) {
            state.leftovers.remove(index);
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.release(Leftover::remove);
    }
}
