//! The steps that make the image for one GPU.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

use super::commands::{Context, Job, is_read_whole};
use super::names::Names;
use super::tools::Tools;
use super::{DeviceLink, Staged, bundle};
use crate::args::linker::{Item, LinkLine};
use crate::args::os_string;
use crate::format::{Format, elf, response};
use crate::input::part::Part;
use crate::input::request::Request;
use crate::input::search::SearchPath;
use crate::origin::printable_path;
use crate::select::{Group, Selection};
use crate::target::{Family, Sm};

const LONG_LINE: usize = 16 << 10;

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
    let needs_image = fatbin_entry.is_none() || group.kinds.len() > 1;
    let mut link = DeviceLink { fatbin_entry, needs_image, ..DeviceLink::new(target, output.clone()) };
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
            let is_whole_file = origin.members.is_empty();
            link.inputs.push(Staged { is_whole_file, ..Staged::new(path, source.part, object) });
            continue;
        }
        ensure!(
            !image.is_lto_ir(),
            "{origin}: nvcc's -dlto code cannot be linked with clang's bitcode, with device libraries, or after ld -r"
        );

        let (format, data) =
            (image.format(), image.data().with_context(|| format!("{origin}: the image for {target}"))?);
        let staged = |path: PathBuf| Staged::new(path, source.part, data);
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
            let commands = vec![job.ptxas(&path, &cubin, tools)?];
            link.assemblies.push(DeviceLink {
                inputs: vec![staged(path)],
                commands,
                ..DeviceLink::new(target, cubin.clone())
            });
            job.objects.push(cubin);
        } else {
            job.objects.push(path.clone());
            link.inputs.push(staged(path));
        }
    }
    if is_direct {
        link.commands.push(job.nvlink(&output, tools)?);
        return Ok(link);
    }

    // For a long line clang writes a response file in a syntax that its nvlink wrapper misreads.
    if job.objects.iter().map(|path| path.as_os_str().len()).sum::<usize>() > LONG_LINE {
        let list = names.file(&[label], "rsp");
        let text = response::join(job.objects.iter().map(|path| path.as_os_str().as_bytes()));
        job.objects = vec![os_string(&[b"--for-linker=@", list.as_os_str().as_bytes()].concat()).into()];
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
            link.kept_ptx = Some(ptx.path.clone());
            job.objects = vec![cubin];
            link.commands.push(job.nvlink(&output, tools)?);
        }
    }
    Ok(link)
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
