//! Starts a program without copying our address space.
//!
//! `std` forks for a child that must run code of ours before the exec, and `posix_spawn` cannot run any. The
//! fork is a sizeable part of what fatlink adds to a small link.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::{io, ptr};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};

/// For signal handlers and `execvp`, which also copies the argument pointers to the stack to run a script.
const STACK_SIZE: usize = 64 << 10;

struct Start<'a> {
    argv: &'a [*const c_char],
    prepare: &'a dyn Fn() -> io::Result<()>,
    error: Option<io::Error>,
}

/// Starts the command's program with its arguments, and with our environment and streams.
///
/// # Safety
/// `prepare` runs in the child, in our memory. It may only make system calls.
pub unsafe fn spawn(command: &Command, prepare: &dyn Fn() -> io::Result<()>) -> io::Result<Pid> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words: Vec<CString> = words.map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
    let argv: Vec<*const c_char> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    let mut start = Start { argv: &argv, prepare, error: None };
    let mut stack: Vec<u128> = Vec::with_capacity((STACK_SIZE + size_of_val(&argv[..])) / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: this thread sleeps until the child has exec'd or exited, so `start` and `stack` outlive its use of them.
    let id = unsafe { libc::clone(in_child, top.cast(), flags, (&raw mut start).cast()) };
    let pid = Pid::from_raw(id.max(0)).ok_or_else(io::Error::last_os_error)?;
    let Some(error) = start.error else { return Ok(pid) };
    retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?;
    Err(error)
}

extern "C" fn in_child(start: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Start`, whose `argv` has strings and then a null pointer.
    unsafe {
        let start = &mut *start.cast::<Start>();
        start.error = Some((start.prepare)().err().unwrap_or_else(|| {
            libc::execvp(start.argv[0], start.argv.as_ptr());
            io::Error::last_os_error()
        }));
    }
    127
}
