//! `fatlink shims`: a folder of links to our programs, under the names that compilers look for.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::{env, path};

use anyhow::{Context, Error, Result, ensure};
use rustix::process::geteuid;

use super::Program;
use crate::origin::printable_path;
use crate::sys::path::folder_of;

const SHIMS: [(&str, &[&str]); 2] = [
    (Program::Pack.name(), &["clang-offload-packager", "llvm-offload-binary"]),
    (
        Program::Link.name(),
        &["clang-linker-wrapper", "ld", "ld.bfd", "ld.fatlink", "ld.gold", "ld.lld", "ld.mold"],
    ),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put the links [default: under $XDG_DATA_HOME or ~/.local/share]
    folder: Option<PathBuf>,

    /// Make relative links, which can be moved together with the programs, as from a package's staging folder
    #[arg(long, requires = "folder")]
    relative: bool,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let programs = &installation()?;
    let folder = match &arguments.folder {
        Some(folder) => path::absolute(folder)?,
        None => default_folder(programs)?,
    };
    let made = if arguments.folder.is_some() {
        fs::create_dir_all(&folder).map_err(Error::from)
    } else {
        make_private(&folder)
    };
    made.with_context(|| format!("cannot make {}", printable_path(&folder)))?;
    let way_there = match arguments.relative {
        true => pathdiff::diff_paths(programs.canonicalize()?, folder.canonicalize()?),
        false => None,
    };
    for (program, names) in SHIMS {
        let target = way_there.as_ref().unwrap_or(programs).join(program);
        ensure!(
            programs.join(program).is_file(),
            "{program} not found; it belongs beside fatlink, in {}",
            printable_path(programs)
        );
        for link in names.iter().map(|name| folder.join(name)) {
            place(&link, &target).with_context(|| format!("cannot make {}", printable_path(&link)))?;
        }
    }
    io::stdout().write_all(&[folder.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(0)
}

/// The folder of our programs, as the user reaches it. A package manager may put links there to a
/// folder for each version, and remove that at the next upgrade. Compilers pass over a dead shim in
/// silence, so ours must lead to those links.
fn installation() -> Result<PathBuf> {
    let us = env::current_exe().context("cannot find where fatlink is installed")?;
    let real = folder_of(&us);
    let is_complete = |folder: &PathBuf| {
        let resolved = |folder: &Path, program: &str| folder.join(program).canonicalize().ok();
        SHIMS.iter().all(|(program, _)| resolved(folder, program) == resolved(real, program))
    };
    let started = env::args_os().next().and_then(|name| which::which(name).ok());
    // With `..` in it, the path would work only while the folder that we were started in exists.
    let is_lasting =
        |path: &PathBuf| path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
    let reached = started.filter(is_lasting).map(|path| folder_of(&path).components().collect());
    Ok(reached.filter(is_complete).unwrap_or_else(|| real.to_owned()))
}

/// Whoever can write to the folder, or replace it, chooses the programs that a build runs.
fn make_private(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    for path in [folder_of(folder), folder] {
        let found = path.metadata()?;
        ensure!(
            [0, geteuid().as_raw()].contains(&found.uid()),
            "{} belongs to another user; set XDG_DATA_HOME, or name a folder",
            printable_path(path)
        );
        if found.mode() & 0o022 != 0 {
            fs::set_permissions(path, Permissions::from_mode(found.mode() & !0o022))?;
        }
    }
    Ok(())
}

/// One folder for each installation, which stays the same when that is upgraded in place. It is not
/// among the caches: builds remember it, and compilers pass over a folder that has gone in silence.
fn default_folder(programs: &Path) -> Result<PathBuf> {
    let configured = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = configured
        .or_else(|| Some(env::home_dir()?.join(".local/share")))
        .context("there is no home folder; name a folder for the links")?;
    let installation = blake3::hash(programs.as_os_str().as_bytes()).to_hex();
    Ok(data.join("fatlink").join(format!("shims-{}", &installation[..12])))
}

/// Renames a new link into place, so that builds running meanwhile never miss it.
fn place(link: &Path, target: &Path) -> Result<()> {
    if link.symlink_metadata().is_ok() {
        let current = fs::read_link(link).unwrap_or_default();
        if current == target {
            return Ok(());
        }
        ensure!(current.file_name() == target.file_name(), "something that is not fatlink's has that name");
    }
    tempfile::Builder::new().make_in(folder_of(link), |path| symlink(target, path))?.persist(link)?;
    Ok(())
}
