//! Gives each test a folder of its own, and runs programs and the files of `scripts/` in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use tempfile::TempDir;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Sandbox {
    folder: TempDir,
}

#[must_use]
pub struct Outcome {
    command: String,
    status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox { folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> Outcome {
        let output = Command::new(program)
            .args(arguments)
            .current_dir(self.folder.path())
            .env("FATLINK_BIN", Path::new(env!("CARGO_BIN_EXE_fatlink")).parent().unwrap())
            .env("FATLINK_CASE_FOLDER", self.folder.path())
            .env_remove("FATLINK_KEEP")
            .stdin(Stdio::null())
            .output()
            .unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Outcome {
            command: format!("{program} {arguments:?}"),
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Runs `tests/suite/scripts/NAME`. Its files stay in the folder for the next script.
    pub fn script(&self, name: &str, arguments: &[&str]) -> Outcome {
        self.run(&format!("{ROOT}/tests/suite/scripts/{name}"), arguments)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("FATLINK_KEEP").is_some() {
            self.folder.disable_cleanup(true);
            println!("kept {}", self.folder.path().display());
        }
    }
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        self.status.success()
    }

    #[track_caller]
    pub fn exits(self, expected: i32) -> Outcome {
        let Outcome { command, status, stdout, stderr } = &self;
        assert_eq!(status.code(), Some(expected), "{command}\nstdout:\n{stdout}\nstderr:\n{stderr}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) {
        drop(self.exits(0));
    }

    /// Checks for exactly this status, no panic, and each of `expected` in the messages, which it returns.
    #[track_caller]
    pub fn fails_with(self, status: i32, expected: &[&str]) -> String {
        let messages = self.exits(status).stderr;
        assert!(!messages.contains("panicked"), "{messages}");
        assert_contains(&messages, expected);
        messages
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &[&str]) {
    assert!(!expected.is_empty(), "nothing to look for");
    for part in expected {
        assert!(!part.is_empty() && text.contains(part), "no {part:?} in:\n{text}");
    }
}
