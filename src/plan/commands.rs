//! The command lines of ptxas, nvlink and clang.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::tools::Tools;
use super::{KeptPtx, bundle, liveness};
use crate::args::os_string;
use crate::format::bitcode::Bitcode;
use crate::format::{Format, symbols};
use crate::input::host::Host;
use crate::input::request::Request;
use crate::select::{Group, Selection, Source};
use crate::sys::path::{as_operand, folder_of};
use crate::sys::process::Command;
use crate::target::{Family, Release, Target};

/// What all the device links of a plan share.
pub struct Context<'a> {
    pub request: &'a Request,
    selection: &'a Selection<'a>,
    host: Host,
    pub ptx: Option<&'a KeptPtx>,
    keeps_all_kernels: OnceCell<bool>,
}

impl<'a> Context<'a> {
    pub fn new(
        request: &'a Request,
        selection: &'a Selection<'a>,
        host: Host,
        ptx: Option<&'a KeptPtx>,
    ) -> Context<'a> {
        Context { request, selection, host, ptx, keeps_all_kernels: OnceCell::new() }
    }
}

/// What the commands of one device link are made from.
pub struct Job<'a> {
    pub context: &'a Context<'a>,
    pub request: &'a Request,
    pub group: &'a Group<'a>,
    pub family: Family,
    pub objects: Vec<PathBuf>,
    pub has_bitcode: bool,
}

/// Whether nvlink gets the object itself, from which it also learns which kernels the host names.
/// Of several modules in one object it would read only the first.
pub fn is_read_whole(source: &Source) -> bool {
    source.offload.images.iter().all(|image| image.module() == Some(0))
}

impl Job<'_> {
    fn target(&self) -> &Target {
        &self.group.target
    }

    fn linker_args(&self) -> Vec<&OsStr> {
        self.request.options.device_linker.for_target(self.target())
    }

    fn compiler_args(&self) -> Vec<&OsStr> {
        self.request.options.device_compiler.for_target(self.target())
    }

    fn sm(&self) -> Result<String> {
        bundle::sm_of(self.group).map(|sm| sm.to_string())
    }

    pub fn ptxas(&self, ptx: &Path, cubin: &Path, tools: &mut Tools) -> Result<Command> {
        let mut command = Command::new(tools.cuda_tool("ptxas")?);
        command.args(["-c", "-arch", &self.sm()?, "-o"]).args([cubin, ptx]);
        command.args(
            self.compiler_args().windows(2).filter(|pair| pair[0] == "-Xcuda-ptxas").map(|pair| pair[1]),
        );
        Ok(command)
    }

    /// nvlink reads neither bitcode nor archives of cubins, and knows no option for LTO.
    pub fn nvlink_suffices(&self) -> bool {
        const FOR_CLANG: [&str; 7] = ["-l", "--library", "-plugin", "--plugin", "--lto", "-mllvm", "-Wl,"];
        let needs_clang = |arg: &&OsStr| {
            FOR_CLANG.iter().any(|prefix| arg.as_bytes().starts_with(prefix.as_bytes()))
                || Path::new(arg).is_file()
        };
        self.family == Family::Nvidia && !self.has_bitcode && !self.linker_args().iter().any(needs_clang)
    }

    pub fn nvlink(&self, output: &Path, tools: &mut Tools) -> Result<Command> {
        let mut command = Command::new(tools.cuda_tool("nvlink")?);
        command.response_option = "--options-file=";
        command.arg("-o").arg(output).args(["-arch", &self.sm()?]);
        let images = || self.group.members.iter().map(|(_, image)| image);
        if images().any(|image| image.module().is_some()) {
            let cpu = match self.context.host.processor {
                "powerpc64le" => "PPC64LE".to_owned(),
                name => name.to_uppercase(),
            };
            command.joined("-cpu-arch=", cpu);
            let Context { selection, keeps_all_kernels, .. } = self.context;
            let decide = || liveness::keeps_all_kernels(&self.request.line, selection, self.group);
            let has_other_code = self.group.members.iter().any(|(source, _)| !is_read_whole(source));
            command.args(
                (has_other_code || *keeps_all_kernels.get_or_init(decide)).then_some("--ignore-host-info"),
            );
        }
        if images().any(|image| image.is_lto_ir()) {
            let root = tools.toolkit()?.root;
            command.arg("-dlto").joined("-nvvmpath=", root.join("nvvm"));
            // For LTO nvlink insists on the device runtime, and then drops it if nothing uses it.
            if !self
                .group
                .members
                .iter()
                .any(|(source, _)| source.part.origin.file.ends_with("libcudadevrt.a"))
            {
                command.joined("-L", root.join("lib64")).joined("-L", root.join("lib")).arg("-lcudadevrt");
            }
        }
        command.args(self.linker_args().into_iter().filter(|_| !self.has_bitcode)).args(&self.objects);
        Ok(command)
    }

    pub fn clang(&self, output: &Path, tools: &mut Tools) -> Result<Command> {
        let Request { options, line, .. } = self.request;
        let target = self.target();
        let clang = tools.clang()?;
        let is_old = clang.release.is_some_and(|release| release <= Release(19));
        let mut command = Command { is_driver: true, ..Command::new(&clang.path) };
        command.arg("--no-default-config").joined("--target=", &target.triple).arg("-o").arg(output);
        // Reports that the user asked for, such as optimization records, must outlive the link.
        let mut reports: OsString = line.output.clone().into();
        reports.push(".");
        reports.push(output.file_name().unwrap_or_default());
        reports.push(".");
        command.arg("-dumpdir").arg(reports);
        if !target.is_generic() {
            command.joined(if self.family == Family::Amd { "-mcpu=" } else { "-march=" }, &target.arch);
        }
        // The nvlink wrapper of release 19 does LTO unasked, and takes the plugin for an input if asked.
        let asks_for_lto = self.has_bitcode && !(is_old && self.family == Family::Nvidia);
        command.args(asks_for_lto.then_some("-flto"));

        if self.family == Family::Nvidia {
            // Some releases heed the option and others only the path; both must say one toolkit.
            tools.cuda_tool("nvlink")?;
            let toolkit = tools.toolkit()?;
            command.joined("--cuda-path=", &toolkit.root).arg("-Wno-unknown-cuda-version");
            command.path_prefix = Some(toolkit.bin());
            command.args(self.has_debug_bitcode().then_some("-Wl,-g"));
        } else {
            command
                .arg("-Wl,--no-undefined")
                .args(line.allows_duplicates.then_some("-Wl,--allow-multiple-definition"));
            for option in self.redirections()? {
                command.arg("-Xlinker").arg(option);
            }
        }
        let features = if is_old { self.features() } else { BTreeSet::new() };
        let llvm_args = options
            .llvm
            .iter()
            .cloned()
            .chain(features.into_iter().map(|feature| os_string(&[b"-mattr=", feature].concat())));
        for arg in llvm_args.filter(|_| self.has_bitcode) {
            command.arg("-Xlinker").joined("--plugin-opt=", arg);
        }
        command.args(&self.objects);
        if self.family == Family::Cpu {
            self.add_cpu_libraries(&mut command);
        }
        command.args((options.embed_bitcode && self.has_bitcode).then_some("-Wl,--lto-emit-llvm"));
        for arg in self.linker_args() {
            // Up to release 19 these are arguments of clang itself.
            command.args((!is_old).then_some("-Xlinker")).arg(arg);
        }
        command.args(self.compiler_args());
        Ok(command)
    }

    /// The host's `--wrap` and `--defsym` options that lead to code which the device has too.
    pub fn redirections(&self) -> Result<Vec<OsString>> {
        let line = &self.request.line;
        let wraps = line
            .wraps
            .iter()
            .map(|name| ([b"__wrap_", &name[..]].concat(), [b"--wrap=", &name[..]].concat()));
        let aliases = line
            .defsyms
            .iter()
            .map(|(name, value)| (value.clone(), [b"--defsym=", &name[..], b"=", value].concat()));
        let mut options: Vec<OsString> = Vec::new();
        for (destination, option) in wraps.chain(aliases) {
            for (_, image) in &self.group.members {
                let symbols = symbols::read(image.data()?).unwrap_or_default();
                if symbols.iter().any(|symbol| symbol.is_definition() && symbol.name == destination) {
                    options.push(os_string(&option));
                    break;
                }
            }
        }
        Ok(options)
    }

    /// ptxas refuses to optimize code with full debug information, so it has to be told.
    fn has_debug_bitcode(&self) -> bool {
        let mut bitcode = self.group.members.iter().filter(|(_, image)| image.format() == Format::Bitcode);
        bitcode.any(|(_, image)| {
            image.data().and_then(|data| Bitcode::parse(data)?.has_debug_info()).unwrap_or(false)
        })
    }

    /// Later releases of clang work these out from the options that the driver passes.
    fn features(&self) -> BTreeSet<&[u8]> {
        let lists = self.group.members.iter().map(|(_, image)| &image.features);
        lists
            .flat_map(|list| list.split(|&byte| byte == b','))
            .filter(|feature| !feature.is_empty())
            .collect()
    }

    /// Code for a CPU becomes a shared library. On the host's own kind of CPU it may call into the
    /// host's libraries, and is linked by the host's linker.
    fn add_cpu_libraries(&self, command: &mut Command) {
        let (inputs, host) = (self.context.selection.inputs, self.context.host);
        command.args(["-shared", "-Wl,-Bsymbolic"]);
        if self.target().processor() != host.processor {
            return;
        }
        let line = &self.request.line;
        if let Ok(linker) = self.request.linker() {
            command.joined("--ld-path=", &linker.path);
        }
        if let Some(sysroot) = &line.sysroot {
            command.joined("--sysroot=", sysroot);
        }
        for rpath in &line.rpaths {
            command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(rpath);
        }
        command.arg("-Wl,--as-needed,--start-group");
        let mut seen: BTreeSet<&Path> = BTreeSet::new();
        for library in inputs.libraries.iter().filter(|library| seen.insert(&library.path)) {
            // A library without a soname is recorded under the name that it was given by.
            if library.was_searched && library.path.extension().is_some_and(|extension| extension == "so") {
                command
                    .joined("-L", as_operand(folder_of(&library.path)))
                    .joined("-l:", library.path.file_name().unwrap_or_default());
            } else {
                command.arg("-Xlinker").arg(as_operand(&library.path));
            }
        }
        command.arg("-Wl,--end-group");
    }
}
