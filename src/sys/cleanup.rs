//! Stops our children and removes our temporary files when a signal ends the program.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::process::{Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

struct Owned {
    children: Vec<Pid>,
    paths: Vec<PathBuf>,
    is_stopping: bool,
}

impl Owned {
    /// A child that leads a process group takes its own children with it.
    fn terminate_children(&self) {
        for &child in &self.children {
            let _ = rustix::process::kill_process_group(child, Signal::TERM)
                .or_else(|_| rustix::process::kill_process(child, Signal::TERM));
        }
    }
}

static OWNED: Mutex<Owned> =
    Mutex::new(Owned { children: Vec::new(), paths: Vec::new(), is_stopping: false });

fn owned() -> MutexGuard<'static, Owned> {
    static WATCH: Once = Once::new();
    WATCH.call_once(|| {
        let wanted = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal));
        // Without the watcher a link still works; it only cleans up less well.
        if let Ok(mut signals) = Signals::new(wanted) {
            let _ = std::thread::Builder::new().spawn(move || signals.forever().for_each(shut_down));
        }
    });
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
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

/// Keeps the lock to the end, so that nothing new is started meanwhile.
fn shut_down(signal: i32) {
    let owned = owned();
    owned.terminate_children();
    for &child in &owned.children {
        let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
    }
    for path in &owned.paths {
        // Other threads may still be adding files; under a new name the folder gets no more.
        let mut doomed = path.clone().into_os_string();
        doomed.push("~");
        if fs::rename(path, &doomed).is_ok() {
            let _ = fs::remove_file(&doomed).or_else(|_| fs::remove_dir_all(&doomed));
        }
    }
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

/// Stops the children, and lets no more start. True only for the first caller.
pub fn stop_children() -> bool {
    let mut owned = owned();
    owned.terminate_children();
    !std::mem::replace(&mut owned.is_stopping, true)
}

/// Runs a child that a signal to us also stops.
pub fn run_child(command: &mut Command) -> io::Result<ExitStatus> {
    let mut child: Child = {
        let mut owned = owned();
        if owned.is_stopping {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let child = command.spawn()?;
        owned.children.push(Pid::from_child(&child));
        child
    };
    let status = child.wait();
    owned().children.retain(|&pid| pid != Pid::from_child(&child));
    status
}

/// While this lives, a signal removes the temporary file or folder.
pub struct Guard(PathBuf);

impl Guard {
    /// Calls `create` and guards what it made, with no moment in between for a signal.
    pub fn create<T: AsRef<Path>>(create: impl FnOnce() -> io::Result<T>) -> io::Result<(T, Guard)> {
        let mut owned = owned();
        let created = create()?;
        let path = created.as_ref().to_owned();
        owned.paths.push(path.clone());
        Ok((created, Guard(path)))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        owned().paths.retain(|path| *path != self.0);
    }
}
