//! `fatlink shims`: a folder of links to our programs, under the names that compilers look for.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::{env, path};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;

use super::Program;
use crate::origin::printable_path;
use crate::sys::path::folder_of;
use crate::sys::{output, report};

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
    let programs = installation()?;
    if let Some((program, _)) = SHIMS.iter().find(|(program, _)| !programs.join(program).is_file()) {
        bail!("{program} not found; it belongs beside fatlink, in {}", printable_path(&programs));
    }
    let folder = match arguments.folder {
        Some(folder) => fill_chosen_folder(&folder, programs, arguments.relative)?,
        None => fill_default_folder(&programs)?,
    };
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

fn fill_chosen_folder(folder: &Path, mut programs: PathBuf, relative: bool) -> Result<PathBuf> {
    let folder = path::absolute(folder)?;
    output::make_folder(&folder)?;
    if relative {
        programs = pathdiff::diff_paths(programs.canonicalize()?, folder.canonicalize()?).unwrap_or(programs);
    }
    fill(&folder, &programs).map(|()| folder)
}

/// One folder for each installation, which stays the same when that is upgraded in place. It is not
/// among the caches: builds remember it, and compilers pass over a folder that has gone in silence.
fn fill_default_folder(programs: &Path) -> Result<PathBuf> {
    let installation = blake3::hash(programs.as_os_str().as_bytes()).to_hex();
    let fill_below = |parent: PathBuf| -> Result<PathBuf> {
        let folder = parent.join(format!("shims-{}", &installation[..12]));
        make_private(&folder).with_context(|| cannot_make(&folder))?;
        fill(&folder, programs).map(|()| folder)
    };
    let configured = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data =
        configured.or_else(|| Some(env::home_dir()?.join(".local/share"))).context("there is no home folder");
    // If we failed, a shell would go on with a bare `-B`, and so without us.
    data.and_then(|data| fill_below(data.join("fatlink"))).or_else(|error| {
        let shared = format!("/var/tmp/fatlink-{}", geteuid().as_raw());
        report::message("fatlink", "warning", format_args!("{error:#}; using {shared}"));
        fill_below(shared.into())
    })
}

/// Whoever can write to the folder, or replace it, chooses the programs that a build runs.
fn make_private(folder: &Path) -> Result<()> {
    let ours = geteuid().as_raw();
    // As under `sudo -E`: what root made in a user's home would lock the user out.
    let nearest = folder.ancestors().find_map(|path| path.metadata().ok());
    let is_open_to_us = |found: Metadata| [0, ours].contains(&found.uid()) || found.mode() & 0o002 != 0;
    ensure!(nearest.is_none_or(is_open_to_us), "it would lie in another user's folder");
    for path in [folder_of(folder), folder] {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let (link, found) = (path.symlink_metadata()?, path.metadata()?);
        ensure!(
            [link.uid(), found.uid()].iter().all(|owner| [0, ours].contains(owner)),
            "{} belongs to another user",
            printable_path(path)
        );
        if found.mode() & 0o022 != 0 {
            fs::set_permissions(path, Permissions::from_mode(found.mode() & !0o022))?;
        }
    }
    Ok(())
}

/// Makes all the links, or none if something else has one of their names.
fn fill(folder: &Path, programs: &Path) -> Result<()> {
    let mut missing: Vec<(PathBuf, PathBuf)> = Vec::new();
    for (program, names) in SHIMS {
        let target = programs.join(program);
        for link in names.iter().map(|name| folder.join(name)) {
            let current = link.symlink_metadata().ok().map(|_| fs::read_link(&link).unwrap_or_default());
            ensure!(
                current.as_ref().is_none_or(|current| current.ends_with(program)),
                "{}: something that is not fatlink's has that name",
                cannot_make(&link)
            );
            missing.extend((current.as_ref() != Some(&target)).then(|| (link, target.clone())));
        }
    }
    // By rename, so that builds running meanwhile never miss one.
    for (link, target) in missing {
        let made = tempfile::Builder::new().make_in(folder, |path| symlink(&target, path));
        made.and_then(|made| Ok(made.persist(&link)?)).with_context(|| cannot_make(&link))?;
    }
    Ok(())
}

fn cannot_make(path: &Path) -> String {
    format!("cannot make {}", printable_path(path))
}
