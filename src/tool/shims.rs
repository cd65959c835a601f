//! `fatlink shims`: a folder of links to our programs, under the names that compilers look for.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, path};

use anyhow::{Context, Result, ensure};

use crate::origin::printable_path;
use crate::sys::file::folder_of;
use crate::toolchain::WRAPPER_PROGRAM;

const SHIMS: [(&str, &[&str]); 2] = [
    ("fatlink-pack", &["clang-offload-packager", "llvm-offload-binary"]),
    (
        WRAPPER_PROGRAM,
        &["clang-linker-wrapper", "ld", "ld.bfd", "ld.fatlink", "ld.gold", "ld.lld", "ld.mold"],
    ),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put the links [default: under $XDG_CACHE_HOME or ~/.cache]
    folder: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let us = env::current_exe().context("cannot find where fatlink is installed")?;
    let programs = folder_of(&us);
    let (folder, mode) = match arguments.folder {
        Some(folder) => (path::absolute(folder)?, 0o777),
        None => (default_folder(programs)?, 0o700),
    };
    DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(&folder)
        .with_context(|| format!("cannot make {}", printable_path(&folder)))?;
    for (program, names) in SHIMS {
        let target = programs.join(program);
        ensure!(
            target.is_file(),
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

/// One folder for each installation, which stays the same when that is upgraded in place.
fn default_folder(programs: &Path) -> Result<PathBuf> {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = configured
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder; name a folder for the links")?;
    let installation = blake3::hash(programs.as_os_str().as_bytes()).to_hex();
    Ok(cache.join("fatlink").join(format!("shims-{}", &installation[..12])))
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
