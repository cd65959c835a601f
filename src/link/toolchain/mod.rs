//! Finds the programs that a link runs.

pub mod caller;
pub mod clang;
pub mod cuda;
pub mod linker;

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::origin::{Printable, printable_path};
use crate::sys::process::Command;

/// The file name of the linker wrapper, which every linker shim is a symlink to.
pub const WRAPPER_PROGRAM: &str = "fatlink-ld";

/// What messages call the command that stands in for nvcc.
pub const NVCC_PROGRAM: &str = "fatlink nvcc";

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Whether `path` resolves to this program, or to one that the shims of any fatlink installation lead to.
fn is_fatlink(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| {
        real.ends_with(WRAPPER_PROGRAM)
            || real.ends_with("fatlink")
            || env::current_exe().is_ok_and(|us| us == real)
    })
}

/// Runs `program --version`, and returns the line that names its version.
pub fn banner(program: &Path) -> Result<String> {
    let (status, output) = Command::new(program).arg("--version").query()?;
    let of_nvidia = output.lines().find(|line| line.starts_with(b"Cuda compilation tools"));
    let line = of_nvidia.or(output.lines().next()).map(|line| Printable(line).to_string());
    ensure!(
        status.success(),
        "{} --version fails: {}",
        printable_path(program),
        line.unwrap_or(status.to_string())
    );
    line.with_context(|| format!("{} --version prints nothing", printable_path(program)))
}

pub fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn folders_in(name: &str) -> Vec<PathBuf> {
    env::var_os(name).map(|list| env::split_paths(&list).collect()).unwrap_or_default()
}

/// The first program called `name` in `folders` that is not a fatlink shim.
pub fn find_in<'a>(
    folders: impl IntoIterator<Item = &'a PathBuf>,
    name: impl AsRef<OsStr>,
) -> Option<PathBuf> {
    folders
        .into_iter()
        .map(|folder| folder.join(name.as_ref()))
        .find(|path| is_executable(path) && !is_fatlink(path))
}

/// A program that the user named: a path, or a bare name to look up in `PATH`.
pub fn named_program(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        is_executable(name).then(|| name.to_owned())
    } else {
        find_in(&folders_in("PATH"), name)
    }
}

/// The entries of `folder` named `prefix` and then a version, newest first.
fn versioned(folder: &Path, prefix: &str) -> Vec<(Vec<u32>, PathBuf)> {
    let version_of = |name: &OsStr| -> Option<Vec<u32>> {
        name.to_str()?.strip_prefix(prefix)?.split('.').map(|part| part.parse().ok()).collect()
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<(Vec<u32>, PathBuf)> =
        entries.filter_map(|entry| Some((version_of(&entry.file_name())?, entry.path()))).collect();
    found.sort_by(|a, b| b.cmp(a));
    found
}
