//! `fatlink cache`: shows and clears the cache of device links.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::HumanBytes;

use crate::jobs::cache::{Cache, FOLDER_VARIABLE};
use crate::origin::printable_path;

#[derive(clap::Args)]
pub struct Arguments {
    /// The cache's folder [default: $FATLINK_CACHE]
    folder: Option<PathBuf>,
    /// Remove every entry. Other files in the folder stay
    #[arg(long)]
    clear: bool,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let cache = Cache::open(arguments.folder.as_deref())?;
    let cache =
        cache.with_context(|| format!("the cache is off; set {FOLDER_VARIABLE} to a folder, or name one"))?;
    for stored in cache.contents().iter().filter(|_| arguments.clear) {
        match std::fs::remove_file(&stored.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result.with_context(|| format!("cannot remove {}", printable_path(&stored.path)))?,
        }
    }
    let contents = cache.contents();
    let size = HumanBytes(contents.iter().map(|stored| stored.size).sum());
    let (folder, entries, limit) = (printable_path(&cache.folder), contents.len(), HumanBytes(cache.limit));
    writeln!(io::stdout(), "folder:  {folder}\nentries: {entries}\nsize:    {size}\nlimit:   {limit}")?;
    Ok(0)
}
