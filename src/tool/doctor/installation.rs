//! Checks fatlink's own programs and shims.

use std::env;
use std::path::Path;

use anyhow::Result;

use super::report::Report;
use crate::link::toolchain::{WRAPPER_PROGRAM, banner};
use crate::origin::printable_path;
use crate::sys::path::folder_of;
use crate::tool::{Program, shims};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn check(report: &mut Report) -> Result<()> {
    let programs = shims::installation()?;
    report.row("fatlink", format!("{VERSION} for {}, in {}", env::consts::ARCH, printable_path(&programs)));
    for program in [Program::Pack, Program::Embed, Program::Link].map(Program::name) {
        let cure = "install fatlink again; its four programs belong in one folder";
        match banner(&programs.join(program)) {
            Ok(banner) if banner == format!("{program} {VERSION}") => {}
            Ok(banner) => {
                report.error(format!("{program} is not of version {VERSION}: it says {banner}"), cure)
            }
            Err(error) => report.error(format!("{error:#}"), cure),
        }
    }
    let real = |path: &Path| path.canonicalize().ok();
    if let Ok(first) = which::which(WRAPPER_PROGRAM)
        && real(&first) != real(&programs.join(WRAPPER_PROGRAM))
    {
        report.warning(
            format!(
                "PATH leads to another installation of fatlink, in {}",
                printable_path(folder_of(&first))
            ),
            format!("remove that one, or put {} before it in PATH", printable_path(&programs)),
        );
    }

    match shims::existing_folder(&programs) {
        Some(folder) => report.row("shims", printable_path(&folder).to_string()),
        None => report.row("shims", "not made yet; `fatlink shims` makes them"),
    }
    for (folder, gone) in shims::dangling_folders() {
        report.warning(
            format!(
                "the shims in {} lead to {}, where fatlink is gone; a build that still names them links without it",
                printable_path(&folder),
                printable_path(&gone)
            ),
            "give such builds the folder that `fatlink shims` prints now, and remove the old one",
        );
    }
    Ok(())
}
