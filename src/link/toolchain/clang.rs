//! Finds the clang that matches the inputs, and works out its release without running it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::caller::{self, Driver};
use super::{find_in, folders_in, named_program, variable, versioned};
use crate::origin::printable_path;
use crate::sys::path::folder_of;
use crate::target::Release;

pub const VARIABLE: &str = "FATLINK_CLANG";

#[derive(Clone, Debug)]
pub struct Clang {
    pub path: PathBuf,
    pub release: Option<Release>,
    /// How it was found, for messages.
    pub source: &'static str,
}

impl Clang {
    fn at(path: PathBuf, source: &'static str) -> Clang {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let by_name = || Release::parse(real.file_name()?.as_bytes().rsplit(|&byte| byte == b'-').next()?);
        let by_headers =
            || Some(Release(versioned(&folder_of(&real).join("../lib/clang"), "").first()?.0[0]));
        Clang { release: by_name().or_else(by_headers), path, source }
    }

    /// The clang that is this process's parent, or that is installed beside the flang that is.
    pub fn caller() -> Option<Clang> {
        let at = |path: PathBuf| Clang::at(path, "the compiler that started the link");
        match caller::driver()? {
            Driver::Clang(path) => Some(at(path)),
            Driver::Flang(path) => {
                let folder = folder_of(&path).to_owned();
                let of_same_release = at(path).release.map(|Release(number)| format!("clang-{number}"));
                let mut names = of_same_release.into_iter().chain(["clang".to_owned()]);
                names.find_map(|name| find_in([&folder], name)).map(at)
            }
        }
    }

    /// The clang that the user chose with `--clang-path` or, failing that, `FATLINK_CLANG`.
    pub fn chosen(option: Option<&Path>) -> Result<Option<Clang>> {
        let Some(name) = option.map(Path::to_owned).or_else(|| variable(VARIABLE)) else { return Ok(None) };
        let source = if option.is_some() { "--clang-path" } else { VARIABLE };
        let path = named_program(&name)
            .with_context(|| format!("clang {} not found; {source} names it", printable_path(&name)))?;
        Ok(Some(Clang::at(path, source)))
    }

    /// Finds a clang new enough to read bitcode from release `producer`, preferring the calling clang.
    pub fn find(option: Option<&Path>, producer: Option<Release>) -> Result<Clang> {
        if let Some(chosen) = Clang::chosen(option)? {
            return Ok(chosen);
        }
        let path = folders_in("PATH");
        let of_producer = || {
            let Release(number) = producer?;
            let found = find_in(&path, format!("clang-{number}"))
                .or_else(|| find_in([&format!("/usr/lib/llvm-{number}/bin").into()], "clang"));
            Some(Clang::at(found?, "the release that wrote the bitcode"))
        };
        let in_path = |program: PathBuf| Clang::at(program, "PATH");
        let any_release =
            path.iter().flat_map(|folder| versioned(folder, "clang-")).map(|(_, program)| in_path(program));
        let others = std::iter::once_with(of_producer)
            .chain(std::iter::once_with(|| find_in(&path, "clang").map(in_path)))
            .flatten();
        let mut candidates = Clang::caller().into_iter().chain(others).chain(any_release);
        candidates.find(|clang| clang.release.is_none_or(|release| Some(release) >= producer)).with_context(|| {
            let wanted = producer.map_or("clang".to_owned(), |Release(number)| format!("clang {number} or later"));
            format!("{wanted} not found; looked at the program that started this link, in PATH and in /usr/lib/llvm-*; name one with --clang-path or {VARIABLE}")
        })
    }

    pub fn folder(&self) -> PathBuf {
        folder_of(&self.path.canonicalize().unwrap_or_else(|_| self.path.clone())).to_owned()
    }
}

/// Finds LLVM's `clang-linker-wrapper`, for the links that fatlink hands over to it.
pub fn llvm_wrapper(option: Option<&Path>) -> Option<PathBuf> {
    let beside_clang = Clang::find(option, None).ok().map(|clang| clang.folder());
    find_in(beside_clang.iter().chain(&folders_in("PATH")), "clang-linker-wrapper")
}
