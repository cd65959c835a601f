//! A private folder for a link's intermediate files.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::cleanup::Guard;
use crate::origin::printable_path;

/// Removed when dropped, or when a signal ends the program.
pub struct Scratch {
    folder: TempDir,
    _guard: Guard,
}

impl Scratch {
    pub fn new() -> Result<Scratch> {
        let parent = std::env::temp_dir();
        let mut builder = tempfile::Builder::new();
        builder.prefix("fatlink-").permissions(Permissions::from_mode(0o700));
        // Canonical, since linkers tidy the paths that they write into dependency files.
        let (folder, guard) =
            Guard::create(|| builder.tempdir_in(parent.canonicalize()?)).with_context(|| {
                format!(
                    "cannot make a temporary folder in {} (set TMPDIR to choose another)",
                    printable_path(&parent)
                )
            })?;
        Ok(Scratch { folder, _guard: guard })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
