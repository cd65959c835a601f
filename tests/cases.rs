//! Runs each script in `tests/cases/AREA` as a test named `AREA/NAME`.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use libtest_mimic::{Arguments, Failed, Trial};
use walkdir::WalkDir;

fn run(script: &Path) -> Result<(), Failed> {
    let programs = Path::new(env!("CARGO_BIN_EXE_fatlink")).parent().unwrap();
    // A background job or `nohup` would leave some signals ignored.
    let output = Command::new("env")
        .arg("--default-signal")
        .arg(script)
        .env("FATLINK_BIN", programs)
        .stdin(Stdio::null())
        .output()?;
    if output.status.success() {
        return Ok(());
    }
    let messages = [output.stdout, output.stderr].concat();
    Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&messages)).into())
}

fn main() -> ExitCode {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let files = WalkDir::new(&cases).min_depth(2).max_depth(2).sort_by_file_name();
    // A file with an extension is shared by the cases of its area.
    let scripts = files.into_iter().map(|entry| entry.unwrap().into_path());
    let trials = scripts.filter(|path| path.is_file() && path.extension().is_none()).map(|script| {
        let name = script.strip_prefix(&cases).unwrap().display().to_string();
        let is_ignored = fs::read_to_string(&script).unwrap().contains("\n# ignored: ");
        Trial::test(name, move || run(&script)).with_ignored_flag(is_ignored)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
