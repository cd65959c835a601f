//! The parts of a device link through clang. Each kind of processor adds its own options between them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::common::DeviceLink;
use crate::format::response;
use crate::jobs::Given;
use crate::link::plan_builder::PlanBuilder;
use crate::sys::path::os_string;
use crate::sys::process::Command;
use crate::target::Release;

const LONG_LINE: usize = 16 << 10;

pub struct ClangLink {
    pub command: Command,
    /// Release 19 or earlier.
    pub is_old: bool,
}

impl ClangLink {
    /// `arch_option` goes in front of the architecture, as in `-mcpu=`.
    pub fn new(
        link: &DeviceLink,
        builder: &mut PlanBuilder,
        output: &Path,
        arch_option: &str,
    ) -> Result<ClangLink> {
        let (clang, target) = (builder.tools.clang()?, link.target());
        let mut command = Command { is_driver: true, ..Command::new(&clang.path) };
        command.arg("--no-default-config").joined("--target=", &target.triple).arg("-o").arg(output);
        // Reports that the user asked for, such as optimization records, must outlive the scratch folder.
        let mut reports: OsString = link.request.line.output.clone().into();
        reports.extend([".".as_ref(), output.file_name().unwrap_or_default(), ".".as_ref()]);
        command.arg("-dumpdir").arg(reports);
        if !target.is_generic() {
            command.joined(arch_option, &target.arch);
        }
        Ok(ClangLink { command, is_old: clang.release.is_some_and(|release| release <= Release(19)) })
    }

    /// For an ELF linker such as lld: LTO, and the host's rules for resolving symbols.
    pub fn add_elf_linker_options(&mut self, link: &DeviceLink) -> Result<()> {
        self.command.args(link.has_bitcode.then_some("-flto"));
        self.command.args(link.request.line.allows_duplicates.then_some("-Wl,--allow-multiple-definition"));
        for option in link.redirections()? {
            self.command.arg("-Xlinker").arg(option);
        }
        Ok(())
    }

    /// The command that makes an ELF linker compile a shard's bitcode into its object, and link nothing.
    pub fn for_elf_shard(
        shard: &mut DeviceLink,
        builder: &mut PlanBuilder,
        arch_option: &str,
    ) -> Result<ClangLink> {
        // The linker may create its output before it learns that there is none to write.
        let unused = shard.output.with_extension("none");
        let mut clang = ClangLink::new(shard, builder, &unused, arch_option)?;
        clang
            .command
            .args(["-flto", "-Wl,-plugin-opt=thinlto-index-only", "-Xlinker"])
            .joined("-plugin-opt=obj-path=", &shard.output);
        // That option also writes an empty index beside each input.
        let indices = shard.objects.iter().map(|path| path.with_extension("o.thinlto.bc"));
        shard.job.byproducts.extend(indices.chain([unused]));
        Ok(clang)
    }

    /// Adds the options for LLVM, and then the link's objects.
    pub fn add_objects(&mut self, link: &mut DeviceLink) {
        if link.has_bitcode {
            // Later releases work out the target's features from the options that the driver passes.
            let features = if self.is_old { recorded_features(link) } else { BTreeSet::new() };
            let features = features.into_iter().map(|feature| os_string(&[b"-mattr=", feature].concat()));
            for arg in link.request.options.llvm.iter().cloned().chain(features) {
                self.command.arg("-Xlinker").joined("--plugin-opt=", arg);
            }
        }
        if link.objects.iter().map(|path| path.as_os_str().len()).sum::<usize>() <= LONG_LINE {
            self.command.args(&link.objects);
            return;
        }
        // For a long line clang would write a response file in a syntax that its nvlink wrapper misreads.
        let path = link.output.with_extension("rsp");
        let text = response::join(link.objects.iter().map(|path| path.as_os_str().as_bytes()));
        self.command.joined("--for-linker=@", &path);
        link.job.inputs.push(Given::generated(path, text).into());
    }

    /// Adds the user's arguments, which come last so that they override ours.
    pub fn finish(mut self, link: &DeviceLink) -> Command {
        let stops_at_bitcode = link.request.options.embed_bitcode && link.has_bitcode;
        self.command.args(stops_at_bitcode.then_some("-Wl,--lto-emit-llvm"));
        for arg in link.linker_args() {
            // Up to release 19 these are arguments of clang itself.
            self.command.args((!self.is_old).then_some("-Xlinker")).arg(arg);
        }
        self.command.args(link.compiler_args());
        self.command
    }
}

/// The target features that clang 19 records in packages, for LTO.
fn recorded_features<'a>(link: &DeviceLink<'a>) -> BTreeSet<&'a [u8]> {
    let lists = link.group.images().filter_map(|image| Some(image.packaged()?.value(b"feature")));
    lists.flat_map(|list| list.split(|&byte| byte == b',')).filter(|feature| !feature.is_empty()).collect()
}
