//! `fatlink shims`: a folder of symlinks to fatlink's programs, under the names that compilers look for.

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
        &["clang-linker-wrapper", "ld", "ld.bfd", "ld.fatlink", "ld.gold", "ld.lld", "ld.mold", "ld.wild"],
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

/// The folder that fatlink was started from, without resolving symlinks where possible. A package manager may
/// fill it with symlinks into a versioned folder that the next upgrade removes. Compilers silently skip a
/// dangling shim, so the shims must point to those symlinks and not to the versioned folder.
fn installation() -> Result<PathBuf> {
    let us = env::current_exe().context("cannot find where fatlink is installed")?;
    let real = folder_of(&us);
    let is_complete = |folder: &PathBuf| {
        let resolved = |folder: &Path, program: &str| folder.join(program).canonicalize().ok();
        SHIMS.iter().all(|(program, _)| resolved(folder, program) == resolved(real, program))
    };
    let started = env::args_os().next().and_then(|name| which::which(name).ok());
    // A path with `..` in it would work only as long as the current working directory exists.
    let is_cwd_independent =
        |path: &PathBuf| path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
    let reached = started.filter(is_cwd_independent).map(|path| folder_of(&path).components().collect());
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

/// Fills the default shim folder. Each installation has its own, which keeps its name across in-place
/// upgrades. It is not under the cache folder, because builds record its path and compilers silently ignore a
/// `-B` folder that has been deleted.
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
    // Fall back rather than fail: `-B"$(fatlink shims)"` would become a bare `-B`, and build without fatlink.
    data.and_then(|data| fill_below(data.join("fatlink"))).or_else(|error| {
        let shared = format!("/var/tmp/fatlink-{}", geteuid().as_raw());
        report::message("fatlink", "warning", format_args!("{error:#}; using {shared}"));
        fill_below(shared.into())
    })
}

/// Creates `folder` so that other users cannot write to it or replace it, since that would let them choose
/// the programs that a build runs.
fn make_private(folder: &Path) -> Result<()> {
    let ours = geteuid().as_raw();
    // Refuse another user's home, as under `sudo -E`: a root-owned folder there would lock the user out.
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

/// Creates all the symlinks, or none if an unrelated file has one of their names.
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
    // Install each symlink by rename, so that concurrent builds never find one missing.
    for (link, target) in missing {
        let made = tempfile::Builder::new().make_in(folder, |path| symlink(&target, path));
        made.and_then(|made| Ok(made.persist(&link)?)).with_context(|| cannot_make(&link))?;
    }
    Ok(())
}

fn cannot_make(path: &Path) -> String {
    format!("cannot make {}", printable_path(path))
}
