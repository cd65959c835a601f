//! Commands as values: the same one is printed by a dry run and started by a real one.

use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, ExitStatus, Stdio};

use anyhow::{Context, Error, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use super::children::Batch;
use super::{inherited, proxy, signals};
use crate::format::response;
use crate::origin::printable_path;

#[derive(Clone, Debug)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// A folder to put at the front of the child's `PATH`.
    pub path_prefix: Option<PathBuf>,
    /// What goes in front of a response file's name, for a line too long for the system.
    pub response_option: &'static str,
    /// The program is a compiler driver: it only runs other programs, and lists them when given `-###`.
    pub is_driver: bool,
    /// A command line that runs the program, such as a scheduler's.
    pub launcher: Vec<OsString>,
}

impl Command {
    pub fn new(program: impl Into<PathBuf>) -> Command {
        Command {
            program: program.into(),
            args: Vec::new(),
            path_prefix: None,
            response_option: "@",
            is_driver: false,
            launcher: Vec::new(),
        }
    }

    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Command {
        self.args([arg])
    }

    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Command {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Adds one argument made of an option and its value.
    pub fn joined(&mut self, option: &str, value: impl AsRef<OsStr>) -> &mut Command {
        let mut arg = OsString::from(option);
        arg.push(value);
        self.arg(arg)
    }

    pub fn name(&self) -> String {
        printable_path(self.program.file_name().unwrap_or_default()).to_string()
    }

    /// The command as a POSIX shell would need it typed.
    pub fn shell_line(&self) -> Vec<u8> {
        let mut words: Vec<Vec<u8>> = Vec::new();
        if let Some(folder) = &self.path_prefix {
            words.push([b"PATH=", &shell_word(folder.as_os_str())[..], b":\"$PATH\""].concat());
        }
        words.extend(self.launcher.iter().map(|word| shell_word(word)));
        words.push(shell_word(self.program.as_os_str()));
        words.extend(self.args.iter().map(|arg| shell_word(arg)));
        words.join(&b' ')
    }

    /// Runs with our own standard streams. If a signal kills the command, its children are ended too.
    pub fn run(&self) -> Result<ExitStatus> {
        self.run_with(|_| Ok(()))
    }

    /// Like [`Command::run`], but collects the standard error.
    pub fn run_collecting_errors(&self) -> Result<(ExitStatus, Vec<u8>)> {
        let log = Log::new()?;
        let status = self.run_with(|command| Ok(_ = command.stderr(log.0.try_clone()?)))?;
        Ok((status, log.contents()?))
    }

    fn run_with(&self, redirect: impl Fn(&mut process::Command) -> io::Result<()>) -> Result<ExitStatus> {
        let batch = Batch::new();
        let status = self.start(|command| redirect(command).and_then(|()| run_child(command, &batch)))?;
        if status.signal().is_some() {
            batch.cancel();
        }
        Ok(status)
    }

    /// Runs a quick command for what it prints, on either stream.
    pub fn query(&self) -> Result<(ExitStatus, Vec<u8>)> {
        self.capture(&Batch::new(), None)
    }

    /// Runs with both output streams collected, and with the child's temporary files in `temp`.
    pub fn capture(&self, batch: &Batch, temp: Option<&Path>) -> Result<(ExitStatus, Vec<u8>)> {
        let log = Log::new()?;
        let status = self.start(|command| {
            command.stdin(Stdio::null()).stdout(log.0.try_clone()?).stderr(log.0.try_clone()?);
            run_child(command.envs(temp.map(|temp| ("TMPDIR", temp))), batch)
        })?;
        Ok((status, log.contents()?))
    }

    /// Like [`Command::exec`] to whoever started us, but returns the exit code. See [`proxy`].
    pub fn run_as_proxy(&self) -> Result<u8> {
        self.start(proxy::run).map(exit_code)
    }

    /// Replaces this process with the command, so it returns only if the exec fails.
    pub fn exec(&self) -> Error {
        signals::block_if_signalled();
        let Err(error) = self.start(|command| Err::<Infallible, _>(inherited::pass_on(command).exec()));
        error
    }

    fn start<T>(&self, launch: impl Fn(&mut process::Command) -> io::Result<T>) -> Result<T> {
        let launch_with = |args: &[OsString]| {
            let mut command = process::Command::new(self.first_word());
            if let Some((_, launcher_args)) = self.launcher.split_first() {
                command.args(launcher_args).arg(&self.program);
            }
            if let Some(folder) = &self.path_prefix {
                let mut path = folder.clone().into_os_string();
                path.push(":");
                path.push(env::var_os("PATH").unwrap_or_default());
                command.env("PATH", path);
            }
            launch(command.args(args))
        };
        let with_response_file = || {
            // The child inherits the file, so there is nothing to remove, even after `exec`.
            let mut file = File::from(memfd_create("arguments", MemfdFlags::empty())?);
            file.write_all(&response::join(self.args.iter().map(|arg| arg.as_bytes())))?;
            launch_with(&[format!("{}/proc/self/fd/{}", self.response_option, file.as_raw_fd()).into()])
        };
        match launch_with(&self.args) {
            Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => with_response_file(),
            result => result,
        }
        .with_context(|| format!("cannot run {}", printable_path(self.first_word())))
    }

    fn first_word(&self) -> &OsStr {
        self.launcher.first().map_or(self.program.as_os_str(), |word| word)
    }
}

/// Quotes a word for a POSIX shell.
pub fn shell_word(word: &OsStr) -> Vec<u8> {
    // The one thing that cannot be quoted is NUL, which no argument can hold.
    shlex::bytes::Quoter::new().allow_nul(true).quote(word.as_bytes()).unwrap_or_default().into_owned()
}

/// A file in memory for a child to print to. Unlike a pipe, it needs no reader while the child runs.
struct Log(File);

impl Log {
    fn new() -> io::Result<Log> {
        Ok(Log(memfd_create("log", MemfdFlags::CLOEXEC)?.into()))
    }

    fn contents(mut self) -> io::Result<Vec<u8>> {
        let mut contents: Vec<u8> = Vec::new();
        self.0.rewind()?;
        self.0.read_to_end(&mut contents)?;
        Ok(contents)
    }
}

fn run_child(command: &mut process::Command, batch: &Batch) -> io::Result<ExitStatus> {
    let status = batch.run(command);
    signals::block_if_signalled();
    status
}

/// A child's status as a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// The program that started us.
pub fn parent_program() -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())).ok()
}

pub fn parent_arguments() -> Vec<OsString> {
    let line =
        std::fs::read(format!("/proc/{}/cmdline", std::os::unix::process::parent_id())).unwrap_or_default();
    line.split(|&byte| byte == 0).map(|arg| OsStr::from_bytes(arg).to_owned()).collect()
}
