//! The `fatlink` commands that inspect files. Each parses its arguments, calls `inspect`, and prints.

pub mod check;
pub mod diff;
pub mod extract;
mod findings;
pub mod ls;
pub mod prune;
mod regressions;
pub mod size;
pub mod terminal;
mod verdicts;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::inspect::inventory::Inventory;
use crate::sys::parallel::JobLimit;
use crate::sys::report;

#[derive(clap::Args)]
struct Files {
    /// Objects, archives, bitcode, programs, libraries, containers, wheels, or folders of them
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
}

/// How inputs are read.
#[derive(clap::Args)]
struct Reading {
    /// Also search other sections and data for device code, which reads the whole file (size always does)
    #[arg(long)]
    hidden: bool,
    /// How many images to decode at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Reading {
    /// Reports the inputs that cannot be read, and goes on with the rest.
    fn inventory(&self, paths: &[PathBuf]) -> Inventory {
        let inventory = Inventory::read(paths, self.hidden);
        inventory.errors.iter().for_each(report_error);
        inventory
    }

    fn jobs(&self) -> JobLimit {
        self.jobs.map_or(JobLimit::AllCores, JobLimit::Fixed)
    }
}

/// How many rows of a long list are shown.
#[derive(clap::Args)]
struct Top {
    /// Show at most this many rows of each list; 0 shows all [default: 20]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
}

impl Top {
    const ON_TERMINAL: usize = 20;

    fn limit_or(&self, default: usize) -> usize {
        match self.top {
            Some(0) => usize::MAX,
            top => top.unwrap_or(default),
        }
    }

    fn limit(&self) -> usize {
        self.limit_or(Self::ON_TERMINAL)
    }
}

fn report_error(error: &anyhow::Error) {
    report::error("fatlink", error);
}

fn status(inventory: &Inventory) -> u8 {
    u8::from(!inventory.errors.is_empty())
}
