//! The script that replays a packed link, and the description of the link for whoever reads it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, anyhow};

use super::VARIABLE;
use super::mirror::{ROOT_LINK, in_copy};
use crate::jobs::cache;
use crate::link::args::request::Request;
use crate::link::survey::Survey;
use crate::link::toolchain::{WRAPPER_PROGRAM, banner, caller, clang, cuda, linker};
use crate::origin::{Printable, printable_path};
use crate::sys::process::{Command, shell_word};

pub const WRAPPER_ARGUMENTS: &str = "wrapper.rsp";

/// Whose command line the link has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Linker,
    Nvcc,
}

impl Syntax {
    pub fn argument_file(self) -> &'static str {
        match self {
            Syntax::Linker => "linker.rsp",
            Syntax::Nvcc => "nvcc.rsp",
        }
    }
}

/// With those and [`cuda::VARIABLES`], all that is taken from the environment, since the rest may hold secrets.
const VARIABLES: [&str; 12] = [
    cache::FOLDER_VARIABLE,
    cache::LIMIT_VARIABLE,
    clang::VARIABLE,
    linker::VARIABLE,
    "PATH",
    "COMPILER_PATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "LD_RUN_PATH",
    "TMPDIR",
    "COLLECT_GCC",
    "COLLECT_GCC_OPTIONS",
];

/// A POSIX shell script. It takes each tool from where the link had it, if that exists.
pub fn script(
    syntax: Syntax,
    request: &Request,
    survey: &Survey,
    working_folder: &Path,
    library_path: &[PathBuf],
) -> Vec<u8> {
    let mut script = Script::default();
    script.line("#!/bin/sh", &[]);
    script.line("# Replays the link that link.txt describes. Arguments are added to its command line.", &[]);
    script.line("set -e", &[]);
    script.line(r#"here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd -P)"#, &[]);
    script.line(r#"cd "$here"/{}"#, &[in_copy(working_folder).as_ref()]);
    script
        .line(&format!("unset {VARIABLE} {} LIBRARY_PATH COLLECT_GCC_OPTIONS", cache::FOLDER_VARIABLE), &[]);
    if let Some(list) = env::join_paths(library_path).ok().filter(|list| !list.is_empty()) {
        script.line("export LIBRARY_PATH={}", &[&list]);
    }
    // gcc's LTO plugin needs both of its variables. fatlink reads the second for the compiler's -O level.
    if let (Some(gcc), Some(options)) = (env::var_os("COLLECT_GCC"), env::var_os("COLLECT_GCC_OPTIONS")) {
        script.line("export COLLECT_GCC={} COLLECT_GCC_OPTIONS={}", &[&gcc, &options]);
    } else if let Some(level) = caller::optimization_option() {
        script.line("export COLLECT_GCC_OPTIONS={}", &[format!("'{level}'").as_ref()]);
    }

    if let Ok(clang) = &survey.clang {
        let path = absolute(&clang.path);
        script.line(r#"if [ -x {} ]; then export FATLINK_CLANG={}; fi"#, &[&path, &path]);
    }
    if let Ok(toolkit) = &survey.toolkit {
        let root = absolute(&toolkit.root);
        // The option would hide the warnings about a toolkit that was searched for.
        let choice = match toolkit.source {
            "--cuda-path" if syntax == Syntax::Linker => r#"set -- --cuda-path={} "$@""#,
            _ => "export CUDA_PATH={}",
        };
        script.line(&format!("if [ -d {{}} ]; then {choice}; fi"), &[&root, &root]);
    }
    match syntax {
        Syntax::Linker => exec_linker(&mut script, request),
        Syntax::Nvcc => exec_nvcc(&mut script),
    }
    script.0
}

fn exec_nvcc(script: &mut Script) {
    for name in cuda::NVCC_VARIABLES {
        script.line(&format!("export {name}={{}}"), &[&env::var_os(name).unwrap_or_default()]);
    }
    // A comma in `$here` would end the option's value.
    script.line(
        &format!(r#"exec fatlink nvcc --options-file {ROOT_LINK}/../{} "$@""#, Syntax::Nvcc.argument_file()),
        &[],
    );
}

fn absolute(path: &Path) -> OsString {
    path::absolute(path).unwrap_or_else(|_| path.to_owned()).into_os_string()
}

fn exec_linker(script: &mut Script, request: &Request) {
    let found = request.linker().ok().map(|linker| &linker.path);
    let path = found.or(request.options.linker_path.as_ref()).map_or("ld".into(), |path| absolute(path));
    let is_cross = request.host.is_some_and(|host| !host.is_native());
    let name = Path::new(&path).file_name().filter(|_| is_cross || found.is_none());
    script.line("linker={}", &[&path]);
    script.line(r#"[ -x "$linker" ] || linker={}"#, &[name.unwrap_or(request.flavor().program().as_ref())]);
    script.line(
        &format!(
            r#"exec {WRAPPER_PROGRAM} @"$here"/{WRAPPER_ARGUMENTS} --linker-path="$linker" @"$here"/{} "$@""#,
            Syntax::Linker.argument_file()
        ),
        &[],
    );
}

#[derive(Default)]
struct Script(Vec<u8>);

impl Script {
    /// Adds a line, with a quoted word in place of each `{}`.
    fn line(&mut self, template: &str, words: &[&OsStr]) {
        let mut words = words.iter();
        for piece in template.split("{}") {
            self.0.extend(piece.as_bytes());
            self.0.extend(words.next().into_iter().flat_map(|word| shell_word(word)));
        }
        self.0.push(b'\n');
    }
}

pub fn description(request: &Request, survey: &Survey, working_folder: &Path) -> String {
    let tool = |found: Result<(PathBuf, &str)>| {
        let described = found.and_then(|(path, source)| {
            Ok(format!("{} (from {source}): {}", printable_path(&path), banner(&path)?))
        });
        described.unwrap_or_else(|error| format!("{error:#}"))
    };
    let copy = |error: &anyhow::Error| anyhow!("{error:#}");
    let linker = request.linker().map(|linker| (linker.path.clone(), linker.source));
    let clang = survey.clang.as_ref().map_err(copy).map(|clang| (clang.path.clone(), clang.source));
    let of_toolkit = |name: &str| {
        survey.toolkit.as_ref().map_err(copy).and_then(|toolkit| Ok((toolkit.tool(name)?, toolkit.source)))
    };
    let mut args = env::args_os();
    let mut command = Command::new(args.next().unwrap_or_default());
    command.args(args);
    let mut lines = vec![
        format!("fatlink: {} for {}", env!("CARGO_PKG_VERSION"), env::consts::ARCH),
        format!("linker: {}", tool(linker)),
        format!("clang: {}", tool(clang)),
        format!("nvlink: {}", tool(of_toolkit("nvlink"))),
        format!("ptxas: {}", tool(of_toolkit("ptxas"))),
        format!("folder: {}", printable_path(working_folder)),
        format!("command: {}", Printable(&command.shell_line())),
        "environment:".to_owned(),
    ];
    for name in VARIABLES.into_iter().chain(cuda::VARIABLES).chain(cuda::NVCC_VARIABLES) {
        lines.extend(env::var_os(name).map(|value| format!("  {name}={}", Printable(value.as_bytes()))));
    }
    lines.join("\n") + "\n"
}
