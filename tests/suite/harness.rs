//! Runs shell scripts as a user would, each test in a folder of its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::TempDir;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const LINKERS: [&str; 4] = ["bfd", "gold", "lld", "mold"];

static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Command::new("bash")
        .args(["-c", "source scripts/env.sh; printf %s \"$FATLINK_TOOLS\""])
        .current_dir(ROOT)
        .output();
    let tools = PathBuf::from(String::from_utf8(output.unwrap().stdout).unwrap());
    assert!(
        tools.join("openmp-19").is_dir(),
        "the tools are not in {tools:?}; run scripts/test, which installs them"
    );
    tools
});

/// Holds the shims and the recording runtime, which all tests share.
static SHARED: LazyLock<PathBuf> = LazyLock::new(|| {
    let shared = PathBuf::from(env!("CARGO_TARGET_TMPDIR"));
    let script = "\"$0\" shims shims && gcc -shared -fPIC \"$1/fixtures/recorder.c\" -o recorder.$$ && mv recorder.$$ librecorder.so";
    let made = Command::new("bash")
        .args(["-c", script, env!("CARGO_BIN_EXE_fatlink"), ROOT])
        .current_dir(&shared)
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
    shared
});

pub struct Sandbox {
    folder: TempDir,
    words: String,
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// A folder in which `setup` has run.
    #[track_caller]
    pub fn new(setup: &str) -> Sandbox {
        let sandbox = Sandbox { folder: tempfile::tempdir().unwrap(), words: String::new() };
        fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox.ok(setup);
        sandbox
    }

    /// Shell definitions that every later script starts with.
    pub fn with_words(self, words: &str) -> Sandbox {
        Sandbox { words: self.words + words + "\n", ..self }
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

    /// Runs `script` after `prelude.sh`. It stops at the first command that fails.
    pub fn run(&self, script: &str) -> Outcome {
        let programs = Path::new(env!("CARGO_BIN_EXE_fatlink")).parent().unwrap().display();
        // A background job or `nohup` would hand on signals that are ignored.
        let mut command = Command::new("env");
        command
            .args([
                "--default-signal",
                "bash",
                "-c",
                &format!("source \"$ROOT/tests/suite/prelude.sh\"\n{}{script}", self.words),
            ])
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .env(
                "PATH",
                format!(
                    "{programs}:/usr/lib/llvm-22/bin:{}/cmake/bin:{}",
                    TOOLS.display(),
                    env::var("PATH").unwrap()
                ),
            )
            .env("ROOT", ROOT)
            .env("TOOLS", &*TOOLS)
            .env("SHIMS", SHARED.join("shims"))
            .env("RECORDER", SHARED.join("librecorder.so"))
            .env("TMPDIR", self.path("tmp"))
            .env("XDG_DATA_HOME", self.path("data"))
            .env("FATLINK_TOOLS", &*TOOLS)
            .env("OMP_TARGET_OFFLOAD", "mandatory")
            .env("LC_ALL", "C");
        for name in [
            "CUDA_PATH",
            "CUDA_HOME",
            "CUDA_ROOT",
            "CUDAToolkit_ROOT",
            "FATLINK_CACHE",
            "FATLINK_CACHE_SIZE",
            "FATLINK_CLANG",
            "FATLINK_LINKER",
            "MAKEFLAGS",
            "CARGO_MAKEFLAGS",
        ] {
            command.env_remove(name);
        }
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Outcome { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let Outcome { code, stdout, stderr } = self.run(script);
        assert_eq!(code, Some(0), "script:\n{script}\nstdout:\n{stdout}\nstderr:\n{stderr}");
        stdout
    }

    /// Runs a script that must succeed and print exactly `expected`.
    #[track_caller]
    pub fn prints(&self, script: &str, expected: &str) {
        assert_eq!(self.ok(script), expected, "script:\n{script}");
    }

    /// Runs a script that must fail, without a panic, with each of `expected` in its messages.
    #[track_caller]
    pub fn fails(&self, script: &str, expected: &[&str]) -> String {
        let Outcome { code, stdout, stderr } = self.run(script);
        assert!(
            code != Some(0) && !stderr.contains("panicked"),
            "{code:?} from:\n{script}\nstdout:\n{stdout}\nstderr:\n{stderr}"
        );
        assert_contains(&stderr, expected);
        stderr
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &[&str]) {
    for part in expected {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// The first block of code in `language` after `heading`, in a page of the docs.
pub fn code_block(page: &str, heading: &str, language: &str) -> String {
    let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    let after = |text: &str, marker: String| text.split_once(&marker).unwrap().1.to_owned();
    let block = after(&after(&text, format!("\n{heading}\n")), format!("```{language}\n"));
    block.split_once("```").unwrap().0.to_owned()
}
