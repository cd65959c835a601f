//! `fatlink doctor`: which tools a link would use and why, and what is missing or mismatched.

mod clang;
mod cuda;
mod installation;
mod report;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::HumanBytes;
use rustix::fs::{Access, access};

use crate::jobs::cache::{Cache, FOLDER_VARIABLE, LIMIT_VARIABLE};
use crate::link::args::request::Request;
use crate::link::load::load;
use crate::link::survey::Survey;
use crate::link::toolchain::linker::{self, Flavor};
use crate::link::toolchain::{WRAPPER_PROGRAM, banner, variable};
use crate::origin::{name_some, printable_path};
use report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// The inputs and options of a link, as for fatlink-ld. The choice of tools depends on them
    #[arg(value_name = "LINKER-ARGUMENTS", allow_hyphen_values = true, value_hint = clap::ValueHint::FilePath)]
    link: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let request = Request::parse(Path::new(WRAPPER_PROGRAM), arguments.link)?;
    let mut report = Report::default();
    installation::check(&mut report)?;
    let survey = survey(&mut report, &request);
    check_linker(&mut report, &request);
    clang::check(&mut report, &request, &survey);
    cuda::check(&mut report, &request, &survey);
    check_cache(&mut report, &request);
    check_temporary_folder(&mut report);
    report.print()?;
    Ok(report.has_errors().into())
}

fn survey(report: &mut Report, request: &Request) -> Survey {
    let surveyed = load(&request.line, request.linker().ok(), &[]).and_then(|inputs| {
        if !inputs.missing.is_empty() {
            let missing = name_some(&inputs.missing);
            report.error(format!("cannot find {missing}"), "give the path, or a library's folder with -L");
        }
        Survey::of(request, &inputs)
    });
    surveyed.unwrap_or_else(|error| {
        report.refusal(&error);
        Survey::without_inputs(request)
    })
}

fn check_linker(report: &mut Report, request: &Request) {
    let cure = format!("install binutils, or name a linker with {}", linker::VARIABLE);
    let linker = match request.linker() {
        Ok(linker) => linker,
        Err(error) => {
            report.row("linker", "none");
            return report.error(format!("{error:#}"), cure);
        }
    };
    report.found("linker", &linker.path, linker.source);
    let banner = match banner(&linker.path) {
        Ok(banner) => banner,
        Err(error) => return report.error(format!("{error:#}"), cure),
    };
    if let Some(flavor) = Flavor::of_banner(&banner).filter(|&flavor| flavor != linker.flavor()) {
        report.warning(
            format!(
                "{} is {}, but by its file name fatlink takes it for {}, whose rules for archives and options differ",
                printable_path(&linker.path),
                flavor.program(),
                linker.flavor().program()
            ),
            format!("set {} to a file named {}", linker::VARIABLE, flavor.program()),
        );
    }
    report.detail(banner);
}

fn check_cache(report: &mut Report, request: &Request) {
    let option = request.options.cache.as_deref();
    match Cache::open(option) {
        Ok(None) => report.row("cache", format!("off; set {FOLDER_VARIABLE} to a folder to relink faster")),
        Ok(Some(cache)) => {
            report.found("cache", &cache.folder, option.map_or(FOLDER_VARIABLE, |_| "--device-cache"));
            let size = HumanBytes(cache.contents().iter().map(|stored| stored.size).sum());
            report.detail(format!("{size} of {} used", HumanBytes(cache.limit)));
            let folder = std::path::absolute(&cache.folder).unwrap_or(cache.folder);
            // A link makes the folder.
            if !folder.ancestors().find(|path| path.exists()).is_some_and(is_writable_folder) {
                report.warning(
                    format!(
                        "cannot write to {}, so links store nothing in the cache",
                        printable_path(&folder)
                    ),
                    format!("set {FOLDER_VARIABLE} to a folder of your own"),
                );
            }
        }
        Err(error) => {
            report.row("cache", "unusable");
            report.error(format!("{error:#}"), format!("correct or unset {LIMIT_VARIABLE}"));
        }
    }
}

fn check_temporary_folder(report: &mut Report) {
    let folder: PathBuf = variable("TMPDIR").unwrap_or("/tmp".into());
    if !is_writable_folder(&folder) {
        report.error(
            format!("cannot write temporary files to {}", printable_path(&folder)),
            "set TMPDIR to a folder that you can write to",
        );
    }
}

fn is_writable_folder(path: &Path) -> bool {
    path.is_dir() && access(path, Access::WRITE_OK | Access::EXEC_OK).is_ok()
}
