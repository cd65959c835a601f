//! Checks the clang of device links, and the linkers that it would run.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use bstr::ByteSlice;

use super::report::Report;
use crate::link::args::request::Request;
use crate::link::survey::Survey;
use crate::link::toolchain::clang::{Clang, VARIABLE};
use crate::link::toolchain::{banner, named_program, variable};
use crate::origin::printable_path;
use crate::sys::path::os_string;
use crate::sys::process::Command;
use crate::target::{Family, Release};

const TESTED: RangeInclusive<u32> = 19..=23;

pub fn check(report: &mut Report, request: &Request, survey: &Survey) {
    let has = |family: Family| survey.families.contains(&family);
    let is_needed = survey.has_bitcode || has(Family::Amd) || has(Family::Cpu);
    let cure = format!("install the clang that compiled the objects, and name it with {VARIABLE}");
    let clang = match &survey.clang {
        Ok(clang) => clang,
        Err(error) => {
            report.row("clang", "none; only HIP, OpenMP on the CPU and device LTO need it");
            if is_needed || request.options.clang_path.is_some() || variable(VARIABLE).is_some() {
                report.error(format!("{error:#}"), cure);
            }
            return;
        }
    };
    report.found("clang", &clang.path, clang.source);
    match banner(&clang.path) {
        Ok(banner) => report.detail(banner),
        Err(error) => return report.problem(is_needed, format!("{error:#}"), cure),
    }
    let Some(Release(release)) = clang.release else { return };
    if !TESTED.contains(&release) {
        report.warning(
            format!(
                "fatlink is tested with clang {} to {}, and this is {release}",
                TESTED.start(),
                TESTED.end()
            ),
            format!("if a device link fails, name one of those with {VARIABLE}"),
        );
    }
    if let Some(Release(producer)) = survey.producer.filter(|&Release(producer)| producer > release) {
        report.error(
            format!("clang {release} cannot read the inputs' bitcode, which is from clang {producer}"),
            cure,
        );
    }

    // Without inputs, the link could be of any kind.
    let is_open = survey.families.is_empty();
    let needs_lld = has(Family::Amd);
    if needs_lld || is_open {
        let cure = format!("install lld {release} beside that clang; Debian calls it lld-{release}");
        let lld = program_of(clang, "ld.lld");
        match lld.as_deref().map(banner) {
            None => report.problem(
                needs_lld,
                format!("clang {release} finds no ld.lld, which links for AMD GPUs"),
                cure,
            ),
            Some(Err(error)) => report.problem(needs_lld, format!("{error:#}"), cure),
            Some(Ok(banner)) => {
                let of_lld =
                    banner.split_once("LLD ").and_then(|(_, version)| Release::parse(version.as_bytes()));
                if let Some(Release(older)) =
                    of_lld.filter(|&of_lld| of_lld < survey.producer.unwrap_or(Release(release)))
                {
                    let text = format!(
                        "clang {release} runs lld {older}, which cannot read newer bitcode for AMD GPUs"
                    );
                    report.problem(needs_lld && survey.has_bitcode, text, cure);
                }
            }
        }
    }
    let needs_wrapper = has(Family::Nvidia) && survey.has_bitcode;
    if (needs_wrapper || is_open) && program_of(clang, "clang-nvlink-wrapper").is_none() {
        report.problem(
            needs_wrapper,
            format!(
                "{} finds no clang-nvlink-wrapper, which does device LTO for NVIDIA GPUs",
                printable_path(&clang.path)
            ),
            format!("install it beside that clang; Debian has it in clang-tools-{release}"),
        );
    }
}

/// Asks clang where one of its tools is. It answers with the bare name if it finds none.
fn program_of(clang: &Clang, name: &str) -> Option<PathBuf> {
    let (_, answer) = Command::new(&clang.path).joined("-print-prog-name=", name).query().ok()?;
    named_program(os_string(answer.lines().next_back()?).as_ref())
}
