//! Finds the real host linker, skipping fatlink's shims.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::clang::Clang;
use super::{find_in, folders_in, is_fatlink, named_program, variable};
use crate::format::script;
use crate::origin::printable_path;
use crate::sys::path::os_string;
use crate::sys::process::Command;

pub const VARIABLE: &str = "FATLINK_LINKER";

/// Linkers differ in their options, in which archive members they take, and in where they look for libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Bfd,
    Gold,
    Lld,
    Mold,
    Wild,
}

impl Flavor {
    /// The name under which such a linker is usually installed.
    pub fn program(self) -> &'static str {
        match self {
            Flavor::Bfd => "ld.bfd",
            Flavor::Gold => "ld.gold",
            Flavor::Lld => "ld.lld",
            Flavor::Mold => "ld.mold",
            Flavor::Wild => "wild",
        }
    }

    /// Identifies a linker by the first line of its `--version`.
    pub fn of_banner(banner: &str) -> Option<Flavor> {
        // The others say that they are compatible with GNU ld.
        let known = [
            ("LLD", Flavor::Lld),
            ("mold", Flavor::Mold),
            ("Wild", Flavor::Wild),
            ("GNU gold", Flavor::Gold),
            ("GNU ld", Flavor::Bfd),
        ];
        known.into_iter().find(|(name, _)| banner.contains(name)).map(|(_, flavor)| flavor)
    }

    /// Identifies a linker by its file name after resolving symlinks, since `ld` may be any flavor.
    fn of(linker: &Path) -> Flavor {
        let real = linker.canonicalize().unwrap_or_else(|_| linker.to_owned());
        let name = real.file_name().unwrap_or_default().as_bytes();
        let known =
            [("lld", Flavor::Lld), ("mold", Flavor::Mold), ("gold", Flavor::Gold), ("wild", Flavor::Wild)];
        known.into_iter().find(|(part, _)| name.contains_str(part)).map_or(Flavor::Bfd, |(_, flavor)| flavor)
    }
}

#[derive(Clone, Debug)]
pub struct Linker {
    pub path: PathBuf,
    /// How it was found, for messages.
    pub source: &'static str,
    flavor: Flavor,
    default_dirs: OnceLock<Vec<OsString>>,
}

impl Linker {
    fn at(path: PathBuf, source: &'static str) -> Linker {
        Linker { flavor: Flavor::of(&path), path, source, default_dirs: OnceLock::new() }
    }

    /// Finds the linker that `requested` (`--linker-path`) names or, without it, the one named like
    /// `invoked_as` (`argv[0]`). Each of `triples` is tried as a prefix of that name, as in a cross
    /// toolchain.
    pub fn find(requested: Option<&Path>, invoked_as: &Path, triples: &[String]) -> Result<Linker> {
        let named = |name: &Path, source: &'static str| -> Result<Linker> {
            let path = named_program(name).filter(|path| !is_fatlink(path));
            let place = if name.components().count() > 1 { "" } else { " in PATH" };
            path.map(|path| Linker::at(path, source)).with_context(|| {
                format!("linker {} not found{place}; {source} names it", printable_path(name))
            })
        };
        if let Some(path) = requested.filter(|path| !is_fatlink(path)) {
            return named(path, "--linker-path");
        }

        // The compiler found a shim in place of the linker of this name, so continue the compiler's search.
        let own_name = requested.unwrap_or(invoked_as).file_name().unwrap_or_default().as_bytes();
        let name = match own_name.rsplit_once_str("ld.") {
            Some((_, flavor)) if flavor != b"fatlink" => os_string(&[b"ld.", flavor].concat()),
            _ => match variable(VARIABLE) {
                Some(chosen) => return named(&chosen, VARIABLE),
                None => "ld".into(),
            },
        };
        let places = [
            ("COMPILER_PATH", folders_in("COMPILER_PATH")),
            ("the compiler's folder", Vec::from_iter(Clang::caller().map(|clang| clang.folder()))),
            ("PATH", folders_in("PATH")),
        ];
        let find = |name: OsString| {
            places.iter().find_map(|(source, folders)| Some(Linker::at(find_in(folders, &name)?, source)))
        };
        let prefixed =
            triples.iter().map(|triple| os_string(&[triple.as_bytes(), b"-", name.as_bytes()].concat()));
        prefixed.chain([name.clone()]).find_map(find).with_context(|| {
            format!(
                "linker {} not found; looked in COMPILER_PATH, beside the compiler and in PATH",
                printable_path(&name)
            )
        })
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// A script that stands in for the linker may change its arguments.
    pub fn is_script(&self) -> bool {
        let mut start = [0; 4];
        File::open(&self.path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start != object::elf::ELFMAG
    }

    /// The folders that the linker searches after those on its command line. They are looked up once, since
    /// that may mean running the linker, and a link has only one emulation.
    pub fn default_search_dirs(&self, emulation: Option<&str>) -> &[OsString] {
        self.default_dirs.get_or_init(|| self.find_default_dirs(emulation))
    }

    fn find_default_dirs(&self, emulation: Option<&str>) -> Vec<OsString> {
        match self.flavor {
            Flavor::Lld | Flavor::Mold | Flavor::Wild => Vec::new(),
            Flavor::Gold => {
                let multiarch = format!("/{}-linux-gnu", std::env::consts::ARCH);
                [&multiarch[..], ""]
                    .iter()
                    .flat_map(|sub| ["=/lib", "=/usr/lib"].map(|dir| format!("{dir}{sub}").into()))
                    .collect()
            }
            // GNU ld has the folders in its default linker script, which `--verbose` prints.
            Flavor::Bfd => {
                let mut command = Command::new(&self.path);
                command.args(emulation.into_iter().flat_map(|name| ["-m", name])).arg("--verbose");
                let output = command.query().map(|(_, output)| output).unwrap_or_default();
                let lines = output.lines().filter(|line| line.starts_with(b"SEARCH_DIR"));
                lines.flat_map(script::search_dirs).map(os_string).collect()
            }
        }
    }
}
