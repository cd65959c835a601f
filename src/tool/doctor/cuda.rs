//! Checks the CUDA toolkit of device links, and the nvcc that compiles for them.

use std::path::Path;

use anyhow::{Context, Result};

use super::report::Report;
use crate::link::args::request::Request;
use crate::link::survey::Survey;
use crate::link::toolchain::cuda::{Toolkit, VARIABLES};
use crate::link::toolchain::{banner, named_program, variable};
use crate::origin::printable_path;
use crate::target::{CudaVersion, Family};

const INSTALL: &str =
    "set CUDA_PATH to a toolkit, or run `pip install nvidia-cuda-nvcc` in fatlink's environment";

pub fn check(report: &mut Report, request: &Request, survey: &Survey) {
    let is_needed = survey.families.contains(&Family::Nvidia) || request.options.cuda_path().is_some();
    let version = match &survey.toolkit {
        Ok(toolkit) => check_toolkit(report, toolkit, is_needed),
        Err(error) => {
            report.row("CUDA", "none; only links for NVIDIA GPUs need it");
            if is_needed {
                report.error(format!("{error:#}"), INSTALL);
            }
            None
        }
    };
    survey.warnings.iter().for_each(|warning| report.link_warning(warning));
    for (name, root) in VARIABLES.into_iter().filter_map(|name| Some((name, variable(name)?))) {
        let named = Toolkit { root, source: name };
        if named.tool("nvlink").is_err() {
            report.warning(
                format!("{name} is passed over, since {} has no nvlink", printable_path(&named.bin())),
                "set it to the folder that holds bin/nvlink, or unset it",
            );
        }
    }
    check_nvcc(report, survey, version);
}

/// Returns the version of its nvlink.
fn check_toolkit(report: &mut Report, toolkit: &Toolkit, is_needed: bool) -> Option<CudaVersion> {
    report.found("CUDA", &toolkit.root, toolkit.source);
    let mut version_of = |name: &str| {
        let found = toolkit.tool(name).and_then(|path| describe(&path));
        found.inspect_err(|error| report.problem(is_needed, format!("{error:#}"), INSTALL)).ok()
    };
    let (nvlink, banner) = version_of("nvlink")?;
    let ptxas = version_of("ptxas").map(|(version, _)| version);
    report.detail(banner);
    for (part, version) in [("ptxas", ptxas), ("headers", toolkit.version().ok())] {
        if let Some(version) = version.filter(|&version| version != nvlink) {
            report.warning(
                format!("the toolkit mixes the nvlink of {nvlink} with the {part} of {version}"),
                "install all its packages in one version; with pip, nvidia-cuda-nvcc and nvidia-cuda-runtime",
            );
        }
    }
    Some(nvlink)
}

fn check_nvcc(report: &mut Report, survey: &Survey, nvlink: Option<CudaVersion>) {
    match Toolkit::nvcc() {
        Ok(path) => {
            report.row("nvcc", printable_path(&path).to_string());
            if let Ok((_, banner)) =
                describe(&path).inspect_err(|error| report.warning(format!("{error:#}"), INSTALL))
            {
                report.detail(banner);
            }
        }
        Err(_) => report.row("nvcc", "none; only `fatlink nvcc` needs it"),
    }
    // A build that calls nvcc by name compiles with this one, unless the shims come first.
    if let Some(path) = named_program(Path::new("nvcc"))
        && let Ok((version, _)) = describe(&path)
        && let Some(older) = nvlink.filter(|&nvlink| nvlink < version)
        // With inputs, the choice of the toolkit has gone by what really compiled them.
        && survey.families.is_empty()
    {
        report.warning(
            format!("the nvcc in PATH is from {version}, and the nvlink of {older} may refuse its objects"),
            format!("set CUDA_PATH to the toolkit of {}", printable_path(&path)),
        );
    }
}

fn describe(tool: &Path) -> Result<(CudaVersion, String)> {
    let banner = banner(tool)?;
    let version = CudaVersion::of_banner(banner.as_bytes());
    Ok((
        version.with_context(|| format!("{} --version names no CUDA release", printable_path(tool)))?,
        banner,
    ))
}
