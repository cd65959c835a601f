//! The commands that link the images for one GPU.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::names::Names;
use super::tools::Tools;
use super::{DeviceLink, Staged, bundle};
use crate::args::linker::{Item, LinkLine};
use crate::args::os_string;
use crate::format::{Format, elf, response};
use crate::input::host::Host;
use crate::input::load::Inputs;
use crate::input::request::Request;
use crate::input::search::SearchPath;
use crate::select::{Group, Selection};
use crate::sys::file::folder_of;
use crate::sys::process::Command;
use crate::target::{Family, Release, Target};

const LONG_LINE: usize = 16 << 10;

/// What the commands of one device link are made from.
struct Job<'a> {
    request: &'a Request,
    group: &'a Group<'a>,
    family: Family,
    objects: Vec<PathBuf>,
    has_bitcode: bool,
    output: &'a Path,
}

pub fn plan(
    request: &Request,
    inputs: &Inputs,
    host: Host,
    group: &Group,
    names: &mut Names,
    tools: &mut Tools,
) -> Result<DeviceLink> {
    let target = &group.target;
    let family = target.family().with_context(|| format!("cannot link device code for {target}"))?;
    let first = &group.members[0].0.part.origin;
    ensure!(
        family == Family::Cpu || !target.is_generic(),
        "{first}: the image for {target} names no GPU; pack it with arch="
    );
    let label = if target.is_generic() { target.processor() } else { &target.arch }.as_bytes();

    let mut link = DeviceLink {
        target: target.clone(),
        inputs: Vec::new(),
        input_list: None,
        commands: Vec::new(),
        output: names.file(&[label], "img"),
        fatbin_entry: bundle::fatbin_entry(request, group, tools)?,
    };
    let output = link.output.clone();
    let mut job = Job { request, group, family, objects: Vec::new(), has_bitcode: false, output: &output };
    for (source, image) in &group.members {
        let (origin, data) = (&source.part.origin, &image.entry.image);
        let format = Format::of(data);
        // nvlink goes by the extension, and passes over what it does not know in silence.
        let extension = match (family, format) {
            (Family::Nvidia, Format::Cubin) => "cubin",
            (Family::Nvidia, Format::Ptx) => "ptx",
            (_, Format::Bitcode) | (Family::Amd, Format::AmdCodeObject) | (Family::Cpu, Format::Elf) => "o",
            _ => bail!(
                "{origin}: the image for {target} is {format} data, which cannot be linked for {}",
                target.processor()
            ),
        };
        if elf::is_linked(data) {
            ensure!(
                group.members.len() == 1,
                "{origin}: the image for {target} is linked already, and cannot be linked with the other device code; compile it as relocatable (-fgpu-rdc, or ptxas -c)"
            );
            link.inputs.push(Staged { path: output.clone(), origin: origin.clone(), data: data.clone() });
            return Ok(link);
        }
        let name = [label, origin.name().file_stem().unwrap_or_default().as_bytes()];
        let path = names.file(&name, extension);
        if format == Format::Ptx {
            let cubin = names.file(&name, "cubin");
            link.commands.push(job.ptxas(&path, &cubin, tools)?);
            job.objects.push(cubin);
        } else {
            job.objects.push(path.clone());
        }
        job.has_bitcode |= format == Format::Bitcode;
        link.inputs.push(Staged { path, origin: origin.clone(), data: data.clone() });
    }
    if job.nvlink_suffices() {
        link.commands.push(job.nvlink(tools)?);
        return Ok(link);
    }
    // For a long line clang writes a response file in a syntax that its nvlink wrapper misreads.
    if job.objects.iter().map(|path| path.as_os_str().len()).sum::<usize>() > LONG_LINE {
        let list = names.file(&[label], "rsp");
        let text = response::join(job.objects.iter().map(|path| path.as_os_str().as_bytes()));
        job.objects = vec![os_string(&[b"-Wl,@", list.as_os_str().as_bytes()].concat()).into()];
        link.input_list = Some((list, text.into()));
    }
    link.commands.push(job.clang(inputs, host, tools)?);
    Ok(link)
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

    fn ptxas(&self, ptx: &Path, cubin: &Path, tools: &mut Tools) -> Result<Command> {
        let mut command = Command::new(tools.cuda_tool("ptxas")?);
        command.args(["-c", "-arch", &self.sm()?, "-o"]).args([cubin, ptx]);
        command.args(
            self.compiler_args().windows(2).filter(|pair| pair[0] == "-Xcuda-ptxas").map(|pair| pair[1]),
        );
        Ok(command)
    }

    /// nvlink reads neither bitcode nor archives of cubins, and knows no option for LTO.
    fn nvlink_suffices(&self) -> bool {
        const FOR_CLANG: [&str; 7] = ["-l", "--library", "-plugin", "--plugin", "--lto", "-mllvm", "-Wl,"];
        let needs_clang = |arg: &&OsStr| {
            FOR_CLANG.iter().any(|prefix| arg.as_bytes().starts_with(prefix.as_bytes()))
                || Path::new(arg).is_file()
        };
        self.family == Family::Nvidia && !self.has_bitcode && !self.linker_args().iter().any(needs_clang)
    }

    fn nvlink(&self, tools: &mut Tools) -> Result<Command> {
        let mut command = Command::new(tools.cuda_tool("nvlink")?);
        command.response_option = "--options-file=";
        command
            .arg("-o")
            .arg(self.output)
            .args(["-arch", &self.sm()?])
            .args(self.linker_args())
            .args(&self.objects);
        Ok(command)
    }

    fn clang(&self, inputs: &Inputs, host: Host, tools: &mut Tools) -> Result<Command> {
        let Request { options, line, .. } = self.request;
        let target = self.target();
        let clang = tools.clang()?;
        let is_old = clang.release.is_some_and(|release| release <= Release(19));
        let mut command = Command::new(&clang.path);
        command.arg("--no-default-config").joined("--target=", &target.triple).arg("-o").arg(self.output);
        // Reports that the user asked for, such as optimization records, must outlive the link.
        let mut reports: OsString = line.output.clone().into();
        reports.push(".");
        reports.push(self.output.file_name().unwrap_or_default());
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
        } else {
            command.arg("-Wl,--no-undefined");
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
            self.add_cpu_libraries(&mut command, inputs, host);
        }
        command.args((options.embed_bitcode && self.has_bitcode).then_some("-Wl,--lto-emit-llvm"));
        for arg in self.linker_args() {
            // Up to release 19 these are arguments of clang itself.
            command.args((!is_old).then_some("-Xlinker")).arg(arg);
        }
        command.args(self.compiler_args());
        Ok(command)
    }

    /// Later releases of clang work these out from the options that the driver passes.
    fn features(&self) -> BTreeSet<&[u8]> {
        let lists = self.group.members.iter().map(|(_, image)| image.entry.value(b"feature"));
        lists
            .flat_map(|list| list.split(|&byte| byte == b','))
            .filter(|feature| !feature.is_empty())
            .collect()
    }

    /// Code for a CPU becomes a shared library. On the host's own kind of CPU it may call into the
    /// host's libraries, and is linked by the host's linker.
    fn add_cpu_libraries(&self, command: &mut Command, inputs: &Inputs, host: Host) {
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
                    .joined("-L", folder_of(&library.path))
                    .joined("-l:", library.path.file_name().unwrap_or_default());
            } else {
                command.arg("-Xlinker").arg(&library.path);
            }
        }
        command.arg("-Wl,--end-group");
    }
}

/// The files that the device linkers are told to read beside the images, for the dependency file.
pub fn dependencies(request: &Request, selection: &Selection) -> Vec<PathBuf> {
    let mut files: BTreeSet<PathBuf> =
        selection.inputs.package_args.iter().map(|&arg| request.line.args[arg].clone().into()).collect();
    for group in &selection.groups {
        let line = LinkLine::parse(
            request
                .options
                .device_linker
                .for_target(&group.target)
                .into_iter()
                .map(OsStr::to_owned)
                .collect(),
        );
        let search = SearchPath::new(&line, None);
        files.extend(line.items.iter().filter_map(|item| match item {
            Item::File { arg, .. } => Some(PathBuf::from(&line.args[*arg])).filter(|path| path.is_file()),
            Item::Library { name, .. } => {
                search.libraries(name.as_bytes(), group.target.family() != Some(Family::Cpu)).next()
            }
            _ => None,
        }));
        // The linker lists a thin archive's members only if it takes them itself.
        let members = group.members.iter().filter_map(|(source, _)| source.part.own_file.as_deref());
        files.extend(members.map(Path::to_owned));
    }
    files.into_iter().collect()
}
