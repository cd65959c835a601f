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
        &[
            "clang-linker-wrapper",
            "ld",
            "ld.bfd",
            "ld.fatlink",
            "ld.gold",
            "ld.lld",
            "ld.mold",
            "ld.wild",
            "nvcc",
        ],
    ),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put the links [default: the installation's libexec/fatlink if it has them, else under $XDG_DATA_HOME or ~/.local/share]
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
pub fn installation() -> Result<PathBuf> {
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

/// Fills the default shim folder, or failing that the next best. Failing is the last resort, because
/// `-B"$(fatlink shims)"` would become a bare `-B`, and build without fatlink.
fn fill_default_folder(programs: &Path) -> Result<PathBuf> {
    if let Some(folder) = installed_folder(programs) {
        return Ok(folder);
    }
    let fill_private = |folder: PathBuf| -> Result<PathBuf> {
        make_private(&folder).with_context(|| cannot_make(&folder))?;
        fill(&folder, programs).map(|()| folder)
    };
    let error = match home_folder(programs).and_then(fill_private) {
        Ok(folder) => return Ok(folder),
        Err(error) => error,
    };
    // Unlike a temporary folder, this one lasts as long as the programs, and every node of a cluster sees it.
    if let Some(folder) = libexec_folder(programs)
        && fill_installation(&folder, programs).is_ok()
    {
        return Ok(folder);
    }
    let mut temporary = temporary_folders(programs).into_iter();
    let Some(folder) = temporary.find_map(|folder| fill_private(folder).ok()) else {
        bail!("{error:#}; name a folder that you can write to, or set XDG_DATA_HOME to one");
    };
    report::message(
        "fatlink",
        "warning",
        format_args!("{error:#}; using {}", printable_path(folder_of(&folder))),
    );
    Ok(folder)
}

/// The default shim folder, if it has been made.
pub fn existing_folder(programs: &Path) -> Option<PathBuf> {
    let mut private = home_folder(programs).into_iter().chain(temporary_folders(programs));
    installed_folder(programs).or_else(|| private.find(|folder| is_filled(folder, programs)))
}

/// The shim folders in the home folder whose programs are gone, each with where those were.
pub fn dangling_folders() -> Vec<(PathBuf, PathBuf)> {
    let folders =
        data_folder().into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let dangling = |folder: PathBuf| {
        let target = fs::read_link(folder.join("ld")).ok().filter(|target| !folder.join(target).exists())?;
        Some((folder, folder_of(&target).to_owned()))
    };
    folders.filter_map(dangling).collect()
}

/// Not the cache folder, because builds record the shims' path and compilers silently ignore a `-B` folder
/// that has been deleted.
fn data_folder() -> Result<PathBuf> {
    let configured = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = configured.or_else(|| Some(env::home_dir()?.join(".local/share")));
    Ok(data.context("there is no home folder")?.join("fatlink"))
}

/// Each installation has its own folder, which keeps its name across in-place upgrades.
fn folder_name(programs: &Path) -> String {
    format!("shims-{}", &blake3::hash(programs.as_os_str().as_bytes()).to_hex()[..12])
}

fn home_folder(programs: &Path) -> Result<PathBuf> {
    Ok(data_folder()?.join(folder_name(programs)))
}

fn temporary_folders(programs: &Path) -> [PathBuf; 2] {
    let user = format!("fatlink-{}", geteuid().as_raw());
    ["/var/tmp", "/tmp"].map(|parent| Path::new(parent).join(&user).join(folder_name(programs)))
}

fn libexec_folder(programs: &Path) -> Option<PathBuf> {
    programs.ends_with("bin").then(|| programs.with_file_name("libexec/fatlink"))
}

/// The shims that came with the programs, if they belong to root or to the owner of those, and are not open to all.
fn installed_folder(programs: &Path) -> Option<PathBuf> {
    let folder = libexec_folder(programs)?;
    let owners = [0, programs.metadata().ok()?.uid()];
    let is_trusted = |path: &Path| {
        path.symlink_metadata().is_ok_and(|found| owners.contains(&found.uid()) && found.mode() & 0o002 == 0)
    };
    (is_trusted(folder_of(&folder)) && is_trusted(&folder) && is_filled(&folder, programs)).then_some(folder)
}

/// Puts the shims into an installation of the user's own, such as a Python environment.
fn fill_installation(folder: &Path, programs: &Path) -> Result<()> {
    ensure!(programs.metadata()?.uid() == geteuid().as_raw(), "it is another user's");
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    fill(folder, programs)?;
    installed_folder(programs).map(drop).context("other users can change it")
}

fn is_filled(folder: &Path, programs: &Path) -> bool {
    SHIMS.iter().all(|(program, names)| {
        let real = programs.join(program).canonicalize().ok();
        real.is_some() && names.iter().all(|name| folder.join(name).canonicalize().ok() == real)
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
