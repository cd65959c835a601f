//! The commands that link the images for one GPU.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use bstr::ByteSlice;

use super::names::Names;
use super::tools::Tools;
use super::{DeviceLink, KeptPtx, Staged, bundle};
use crate::args::linker::{Item, LinkLine};
use crate::args::os_string;
use crate::format::bitcode::Bitcode;
use crate::format::{Format, elf, response, symbols};
use crate::input::host::Host;
use crate::input::load::Object;
use crate::input::request::Request;
use crate::input::search::SearchPath;
use crate::input::walk::Part;
use crate::origin::printable_path;
use crate::select::{Group, Selection, Source};
use crate::sys::file::folder_of;
use crate::sys::process::Command;
use crate::target::{Family, Release, Sm, Target};

const LONG_LINE: usize = 16 << 10;

/// What all the device links of a plan share.
pub struct Context<'a> {
    request: &'a Request,
    selection: &'a Selection<'a>,
    host: Host,
    ptx: Option<&'a KeptPtx>,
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

    /// nvlink drops the kernels that nvcc's host code never names. That is wrong if other code may
    /// name them: code that we link, or code that is linked against our output later.
    fn keeps_all_kernels(&self) -> bool {
        let takes_device_symbol = |name: &[u8]| {
            name.starts_with(b"cuda")
                && ["Launch", "Kernel", "Func", "Symbol"].iter().any(|part| name.contains_str(part))
        };
        let may_name_kernels = |object: &Object| {
            let Object { part, .. } = object;
            // Code that a CUDA compiler saw has host information, or is self-contained.
            !elf::is_shared(&part.data)
                && symbols::read(&part.data).is_ok_and(|symbols| {
                    let mut undefined = symbols.iter().filter(|symbol| !symbol.is_definition());
                    undefined.clone().any(|symbol| takes_device_symbol(symbol.name))
                        && !undefined.any(|symbol| symbol.name.starts_with(b"__cudaRegister"))
                })
        };
        *self.keeps_all_kernels.get_or_init(|| {
            let (line, selection) = (&self.request.line, self.selection);
            let others = selection
                .host_objects
                .iter()
                .map(|&id| &selection.inputs.objects[id])
                .filter(|object| !object.may_offload());
            line.shared || line.relocatable || { others }.any(may_name_kernels)
        })
    }
}

/// What the commands of one device link are made from.
struct Job<'a> {
    context: &'a Context<'a>,
    request: &'a Request,
    group: &'a Group<'a>,
    family: Family,
    objects: Vec<PathBuf>,
    has_bitcode: bool,
}

pub fn plan(context: &Context, group: &Group, names: &mut Names, tools: &mut Tools) -> Result<DeviceLink> {
    let target = &group.target;
    let family = target.family().with_context(|| format!("cannot link device code for {target}"))?;
    let first = &group.members[0].0.part.origin;
    ensure!(
        family == Family::Cpu || !target.is_generic(),
        "{first}: the image for {target} names no GPU; pack it with arch="
    );
    let label = if target.is_generic() { target.processor() } else { &target.arch }.as_bytes();

    let output = names.file(&[label], "img");
    let fatbin_entry = bundle::fatbin_entry(context.request, group, tools)?;
    let mut link = DeviceLink {
        target: target.clone(),
        inputs: Vec::new(),
        input_list: None,
        commands: Vec::new(),
        output: output.clone(),
        fatbin_entry,
    };
    let has_bitcode = group.members.iter().any(|(_, image)| image.format() == Format::Bitcode);
    let mut job = Job { context, request: context.request, group, family, objects: Vec::new(), has_bitcode };
    if family == Family::Nvidia
        && let Some(option) = job.redirections()?.first()
    {
        bail!(
            "{} redirects the host to a function that {target} has too, but nvlink cannot redirect the device",
            printable_path(option)
        );
    }
    let is_direct = job.nvlink_suffices();
    for (source, image) in &group.members {
        let Part { origin, data: object, .. } = source.part;
        let name = [label, origin.name().file_stem().unwrap_or_default().as_bytes()];
        if is_direct && is_read_whole(source) {
            let path = names.file(&name, "o");
            job.objects.push(path.clone());
            link.inputs.push(Staged {
                path,
                origin: origin.clone(),
                data: object.clone(),
                is_whole_file: origin.members.is_empty(),
            });
            continue;
        }
        ensure!(
            !image.is_lto_ir(),
            "{origin}: nvcc's -dlto code cannot be linked with clang's bitcode, with device libraries, or after ld -r"
        );

        let (format, data) =
            (image.format(), image.data().with_context(|| format!("{origin}: the image for {target}"))?);
        let staged =
            |path: PathBuf| Staged { path, origin: origin.clone(), data: data.clone(), is_whole_file: false };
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
            link.inputs.push(staged(output));
            return Ok(link);
        }
        let path = names.file(&name, extension);
        if format == Format::Ptx {
            let cubin = names.file(&name, "cubin");
            link.commands.push(job.ptxas(&path, &cubin, tools)?);
            job.objects.push(cubin);
        } else {
            job.objects.push(path.clone());
        }
        link.inputs.push(staged(path));
    }
    if is_direct {
        link.commands.push(job.nvlink(&output, tools)?);
        return Ok(link);
    }

    // For a long line clang writes a response file in a syntax that its nvlink wrapper misreads.
    if job.objects.iter().map(|path| path.as_os_str().len()).sum::<usize>() > LONG_LINE {
        let list = names.file(&[label], "rsp");
        let text = response::join(job.objects.iter().map(|path| path.as_os_str().as_bytes()));
        job.objects = vec![os_string(&[b"-Wl,@", list.as_os_str().as_bytes()].concat()).into()];
        link.input_list = Some((list, text.into()));
    }
    match context.ptx.filter(|ptx| ptx.text.is_none() && Sm::parse(&target.arch) == Some(ptx.sm)) {
        None => link.commands.push(job.clang(&output, tools)?),
        // LTO stops at the PTX that is to be kept, and we take it from there.
        Some(ptx) => {
            let mut lto = job.clang(&ptx.path, tools)?;
            lto.arg("-Wl,--lto-emit-asm");
            let cubin = names.file(&[label, b"lto"], "cubin");
            link.commands.extend([lto, job.ptxas(&ptx.path, &cubin, tools)?]);
            job.objects = vec![cubin];
            link.commands.push(job.nvlink(&output, tools)?);
        }
    }
    Ok(link)
}

/// Whether nvlink gets the object itself, from which it also learns which kernels the host names.
/// Of several modules in one object it would read only the first.
fn is_read_whole(source: &Source) -> bool {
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

    fn nvlink(&self, output: &Path, tools: &mut Tools) -> Result<Command> {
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
            let has_other_code = self.group.members.iter().any(|(source, _)| !is_read_whole(source));
            command
                .args((has_other_code || self.context.keeps_all_kernels()).then_some("--ignore-host-info"));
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

    fn clang(&self, output: &Path, tools: &mut Tools) -> Result<Command> {
        let Request { options, line, .. } = self.request;
        let target = self.target();
        let clang = tools.clang()?;
        let is_old = clang.release.is_some_and(|release| release <= Release(19));
        let mut command = Command::new(&clang.path);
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
    fn redirections(&self) -> Result<Vec<OsString>> {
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
