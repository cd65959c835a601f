//! Device links for NVIDIA GPUs: ptxas assembles PTX and nvlink links cubins. With bitcode or device
//! libraries, clang runs those two tools.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::clang::ClangLink;
use super::common::{DeviceLink, LinkedImage, Role, check_not_truncated, given, list_definitions};
use super::shard_report::ShardReport;
use super::{cache_key, nvlink_args, split};
use crate::bytes::{Bytes, Rope};
use crate::format::bitcode::{self, Bitcode};
use crate::format::fatbin::{self, Codec, Compression};
use crate::format::symbols::State;
use crate::format::{Format, cubin, ptx};
use crate::input::image::DeviceImage;
use crate::jobs::{Caching, Function, Given, Input, Job, RelevantParts};
use crate::link::nvcc::{self, NvlinkOptions};
use crate::link::objects::ObjectId;
use crate::link::plan_builder::{NEWEST_TESTED_CUDA, PlanBuilder};
use crate::link::selection::{Group, Member};
use crate::origin::printable_path;
use crate::sys::process::Command;
use crate::sys::{file, output};
use crate::target::{OffloadKind, Sm, SmVariant};

/// nvlink goes by the extension, and silently skips files whose extension it does not know.
const EXTENSIONS: [(Format, &str); 3] =
    [(Format::Cubin, "cubin"), (Format::Ptx, "ptx"), (Format::Bitcode, "o")];

/// The zstd level of `fatbinary` in CUDA 13.
const DEFAULT_LEVEL: i32 = 5;

/// What the links for all NVIDIA GPUs share.
pub struct Linker {
    kept_ptx: Option<KeptPtx>,
    nvcc: NvlinkOptions,
    /// nvlink reads the same parts of one of nvcc's objects for every GPU.
    read_by_nvlink: FxHashMap<ObjectId, Arc<RelevantParts>>,
}

/// The PTX of the whole program, from which the driver can compile for later GPUs.
struct KeptPtx {
    /// The link that supplies it.
    link: Sm,
    sm: Sm,
    /// Given if the user packaged it, and made if it comes from that link's LTO.
    file: Input,
}

impl Linker {
    pub fn new(builder: &mut PlanBuilder) -> Result<Linker> {
        let parts =
            |member: &Member| (member.source.id, Arc::new(RelevantParts::new(cache_key::read_by_nvlink)));
        let members = builder.selection.groups.iter().flat_map(|group| &group.members);
        let read_by_nvlink = members.filter(|member| nvcc::is_from_nvcc(member.image)).map(parts).collect();
        Ok(Linker { kept_ptx: choose_ptx(builder)?, nvcc: NvlinkOptions::default(), read_by_nvlink })
    }

    pub fn plan<'a>(&self, builder: &mut PlanBuilder<'a>, group: &'a Group<'a>) -> Result<LinkedImage<'a>> {
        let mut link = DeviceLink::new(builder, group)?;
        let sm = sm_of(group)?;
        if let Some(option) = link.redirections()?.first() {
            bail!(
                "{} redirects the host to a function that {} has too, but nvlink cannot redirect the device",
                printable_path(option),
                group.target
            );
        }
        let is_direct = !link.has_bitcode && nvlink_args::of_user(&link).is_some();
        for (index, member) in group.members.iter().enumerate() {
            let rebinding = group.rebinding.get(&index);
            if is_direct && rebinding.is_none() && nvcc::nvlink_takes_host_object(member.source.offload) {
                let part = &member.source.object.part;
                let object = given(link.member_file(builder, member, "o"), part, &part.data);
                link.sources.push(part.data.clone());
                let relevant = self.read_by_nvlink.get(&member.source.id).cloned();
                link.add_object(Given { is_whole_file: part.origin.members.is_empty(), relevant, ..object });
                continue;
            }
            ensure!(
                !nvcc::is_lto_ir(member.image),
                "{}: nvcc's -dlto code cannot be linked with clang's bitcode, with device libraries, or after ld -r",
                member.source.origin()
            );
            let mut file = link.extract(builder, member, &EXTENSIONS)?;
            if let Some(states) = rebinding {
                file.data = rebind(&file.data, states).with_context(|| member.image.description())?;
            }
            if member.image.is(Format::Ptx) {
                let cubin = assemble(&link, builder, member, file)?;
                link.add_object(cubin);
            } else {
                link.add_object(file);
            }
        }

        let ptx = self
            .kept_ptx
            .as_ref()
            .filter(|ptx| ptx.link == sm && !group.is_separate && group.kinds.contains(&OffloadKind::Cuda));
        let lto_ptx = ptx.filter(|ptx| matches!(ptx.file, Input::Made(_))).map(|ptx| ptx.file.path());
        match lto_ptx {
            _ if link.is_already_linked() => {}
            None if is_direct => self.add_nvlink(&mut link, builder)?,
            None if split::into_shards(&mut link, builder, "cubin", compile_shard)? => {
                self.add_nvlink(&mut link, builder)?
            }
            None => add_clang(&mut link, builder, None)?,
            Some(path) => {
                let reason = "its PTX is to be kept, as one module".to_owned();
                link.report = Some(ShardReport::Whole { target: link.target().to_string(), reason });
                add_clang(&mut link, builder, Some(path))?;
                let cubin = link.file(builder, Some(b"lto"), "cubin");
                link.job.commands.push(ptxas(&link, builder, path, &cubin)?);
                link.objects = vec![cubin];
                self.add_nvlink(&mut link, builder)?;
            }
        }
        let mut linked = finish(link, builder, lto_ptx)?;
        linked.ptx = ptx.map(|ptx| (ptx.sm, ptx.file.clone()));
        Ok(linked)
    }

    fn add_nvlink(&self, link: &mut DeviceLink, builder: &mut PlanBuilder) -> Result<()> {
        let mut command = Command::new(builder.tools.cuda_tool("nvlink")?);
        command.response_option = "--options-file=";
        command.arg("-o").arg(&link.output).args(["-arch", &sm_of(link.group)?.to_string()]);
        self.nvcc.add_to(&mut command, link.group, builder)?;
        command.args(link.request.line.fatal_warnings.then_some("--warning-as-error"));
        // With bitcode, clang has had the user's arguments.
        command.args(
            nvlink_args::of_user(link)
                .filter(|_| !link.has_bitcode && link.role == Role::Whole)
                .unwrap_or_default(),
        );
        command.args(&link.objects);
        link.job.commands.push(command);
        Ok(())
    }
}

pub fn sm_of(group: &Group) -> Result<Sm> {
    Sm::parse(&group.target.arch)
        .with_context(|| format!("{}: {} is no NVIDIA architecture", group.first_origin(), group.target))
}

fn rebind(image: &[u8], states: &BTreeMap<&[u8], State>) -> Result<Bytes> {
    Ok(match Format::of(image) {
        Format::Ptx => ptx::rebind(image, states).into(),
        Format::Bitcode => bitcode::make_strong(image, |name| states.contains_key(name))?.into(),
        _ => cubin::rebind(image, states)?.into(),
    })
}

fn ptxas(link: &DeviceLink, builder: &mut PlanBuilder, ptx: &Path, cubin: &Path) -> Result<Command> {
    let mut command = Command::new(builder.tools.cuda_tool("ptxas")?);
    command.args(["-c", "-arch", &sm_of(link.group)?.to_string(), "-o"]).args([cubin, ptx]);
    command
        .args(link.compiler_args().windows(2).filter(|pair| pair[0] == "-Xcuda-ptxas").map(|pair| pair[1]));
    Ok(command)
}

/// Adds a job that turns a member's PTX into a cubin, and returns the cubin.
fn assemble<'a>(
    link: &DeviceLink,
    builder: &mut PlanBuilder<'a>,
    member: &Member,
    ptx: Given,
) -> Result<Input> {
    let cubin = link.member_file(builder, member, "cubin");
    let mut job = Job::new(link.job.subject.clone(), link.job.title.clone());
    job.commands.push(ptxas(link, builder, &ptx.path, &cubin)?);
    job.inputs.push(ptx.into());
    job.outputs.push(cubin.clone());
    job.check = Some(check_not_truncated);
    builder.graph.add(job);
    Ok(Input::Made(cubin))
}

/// With `ptx`, LTO stops there instead of making the image.
fn add_clang(link: &mut DeviceLink, builder: &mut PlanBuilder, ptx: Option<&Path>) -> Result<()> {
    let mut clang = ClangLink::new(link, builder, ptx.unwrap_or(&link.output), "-march=")?;
    // The nvlink wrapper of release 19 does LTO unasked. If asked, it takes the plugin for an input.
    clang.command.args((link.has_bitcode && !clang.is_old).then_some("-flto"));
    // Some releases heed `--cuda-path` and others only `PATH`, so both must name the same toolkit.
    builder.tools.cuda_tool("nvlink")?;
    let toolkit = builder.tools.toolkit()?;
    clang.command.joined("--cuda-path=", &toolkit.root).arg("-Wno-unknown-cuda-version");
    clang.command.path_prefix = Some(toolkit.bin());
    // ptxas refuses to optimize code with full debug information, so it has to be told.
    clang.command.args(has_debug_bitcode(link)?.then_some("-Wl,-g"));
    clang.command.args(link.request.line.fatal_warnings.then_some("-Wl,--warning-as-error"));
    clang.add_objects(link);
    let mut command = clang.finish(link);
    command.args(ptx.map(|_| "-Wl,--lto-emit-asm"));
    link.job.commands.push(command);
    Ok(())
}

fn compile_shard(shard: &mut DeviceLink, builder: &mut PlanBuilder) -> Result<()> {
    let ptx = shard.output.with_extension("ptx");
    add_clang(shard, builder, Some(&ptx))?;
    let mut assemble = ptxas(shard, builder, &ptx, &shard.output)?;
    // As clang's nvlink wrapper would in a whole link.
    assemble.args(has_debug_bitcode(shard)?.then_some("-O0"));
    shard.job.commands.push(assemble);
    shard.job.byproducts.push(ptx);
    Ok(())
}

fn has_debug_bitcode(link: &DeviceLink) -> Result<bool> {
    for input in &link.job.inputs {
        let Input::Given(given) = input else { continue };
        let Given { data, source: Some((origin, _)), .. } = &**given else { continue };
        let has_debug_info = || Bitcode::parse(data)?.has_debug_info();
        if Format::of(data) == Format::Bitcode
            && has_debug_info().with_context(|| format!("{origin}: the image for {}", link.target()))?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Adds the job to the graph. Its outputs are the list of definitions and, each only if it is needed, the
/// fat binary entry, the image and the PTX of LTO.
fn finish<'a>(
    mut link: DeviceLink<'a>,
    builder: &mut PlanBuilder<'a>,
    lto_ptx: Option<&Path>,
) -> Result<LinkedImage<'a>> {
    let group = link.group;
    let entry = match group.kinds.contains(&OffloadKind::Cuda) && !uses_fatbinary(builder)? {
        true => Some((sm_of(group)?, Compression { is_debug: is_debug(group), ..compression(builder)? })),
        false => None,
    };
    let entry_path = entry.map(|_| link.file(builder, None, "entry"));
    let image = (entry.is_none() || group.kinds.len() > 1).then(|| link.image());
    let makes_image = image.is_some() && !link.is_already_linked();
    let sources = std::mem::take(&mut link.sources);
    link.job.byproducts.push(link.output.clone());

    let (read_image, path, lto_ptx) = (link.image_reader(), link.output.clone(), lto_ptx.map(Path::to_owned));
    let definitions = link.file(builder, None, "names");
    link.job.outputs.push(definitions.clone());
    link.job.outputs.extend(
        entry_path.clone().into_iter().chain(makes_image.then(|| path.clone())).chain(lto_ptx.clone()),
    );
    let was_linked_by_clang = link.job.commands.last().is_some_and(|command| command.is_driver);
    let compute = move |inputs: &[Rope], _: &mut Vec<u8>| {
        let mut image = read_image(inputs)?;
        if was_linked_by_clang && Format::of(&image) == Format::Cubin {
            image = cubin::without_random_names(&image)?.into();
            // For `--save-temps`.
            output::write(&path, image.clone())?;
        }
        let entry =
            entry.map(|(sm, compression)| fatbin::cubin_entry(&image, sm, compression)).transpose()?;
        let ptx = lto_ptx.as_deref().map(file::read).transpose()?;
        let names = list_definitions(&image)?;
        Ok([names]
            .into_iter()
            .chain(entry)
            .chain(makes_image.then(|| image.into()))
            .chain(ptx.map(Rope::from))
            .collect())
    };
    link.job.function =
        Some(Function { name: "compress", parameters: format!("{entry:?}"), compute: Box::new(compute) });
    if link.job.commands.is_empty() && entry.is_none() {
        link.job.caching = Caching::NotWorthwhile;
    }
    builder.graph.add(link.job);
    Ok(LinkedImage {
        group,
        image,
        fatbin_entry: entry_path.map(Input::Made),
        ptx: None,
        definitions,
        sources,
        report: link.report,
    })
}

/// Whether NVIDIA's `fatbinary` writes the fat binary, instead of fatlink.
pub fn uses_fatbinary(builder: &mut PlanBuilder) -> Result<bool> {
    let options = &builder.request.options;
    Ok(options.use_fatbinary
        || !options.fatbinary_args.is_empty()
        || builder.tools.cuda_major()? > NEWEST_TESTED_CUDA)
}

pub fn is_debug(group: &Group) -> bool {
    group.images().any(DeviceImage::is_debug)
}

pub fn compression(builder: &mut PlanBuilder) -> Result<Compression> {
    let options = &builder.request.options;
    if !options.compress {
        let compresses_all = options.for_nvcc.as_ref().is_some_and(|link| link.compresses_all);
        let default = Compression::toolkit_default(builder.tools.cuda_major()?);
        return Ok(if compresses_all { Compression { above_size: 0, ..default } } else { default });
    }
    let codec = Codec::Zstd { level: options.compression_level.unwrap_or(DEFAULT_LEVEL) };
    Ok(Compression { codec, above_size: 0, is_debug: false })
}

/// Decides whether the fat binary also holds PTX. The driver compiles PTX but does not link it, so only the
/// PTX of the whole program will do.
fn choose_ptx(builder: &mut PlanBuilder) -> Result<Option<KeptPtx>> {
    // The best PTX is for the latest architecture that is not tied to one GPU or family.
    let preference = |sm: Sm| (sm.variant == SmVariant::Plain, sm.number);
    let cuda_groups = builder
        .selection
        .groups
        .iter()
        .filter(|group| group.kinds.contains(&OffloadKind::Cuda) && !group.is_separate);
    let groups: Vec<(Sm, &Group)> =
        cuda_groups.filter_map(|group| Some((Sm::parse(&group.target.arch)?, group))).collect();
    let Some(&(link, latest)) = groups.iter().max_by_key(|(sm, _)| preference(*sm)) else { return Ok(None) };
    let mut path = || -> PathBuf { builder.names.file(&[b"cuda"], "ptx") };

    let source = latest.members[0].source;
    let is_one_object =
        groups.iter().all(|(_, group)| matches!(&group.members[..], [only] if only.source.id == source.id));
    let is_whole_ptx =
        |image: &&DeviceImage| is_one_object && image.packaged().is_some() && image.is(Format::Ptx);
    let packaged = source.offload.images.iter().filter(is_whole_ptx);
    let packaged = packaged.filter_map(|image| Some((Sm::parse(&image.target.arch)?, image)));
    if let Some((sm, image)) = packaged.max_by_key(|(sm, _)| preference(*sm)) {
        return Ok(Some(KeptPtx {
            link,
            sm,
            file: given(path(), &source.object.part, image.data()?).into(),
        }));
    }
    if !builder.request.options.embed_ptx {
        return Ok(None);
    }
    let Some(machine_code) = latest.images().find(|image| !image.is(Format::Bitcode)) else {
        return Ok(Some(KeptPtx { link, sm: link, file: Input::Made(path()) }));
    };
    builder.warnings.push(format!(
        "--embed-ptx has no effect, since {} holds no bitcode for {link}; compile with -foffload-lto",
        machine_code.origin()
    ));
    Ok(None)
}
