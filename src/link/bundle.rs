//! For each runtime, a job that puts the linked images into its container and writes the registration object.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::device::{LinkedImage, check_not_truncated, nvptx};
use super::nvcc;
use super::plan_builder::{PlanBuilder, binding_heading};
use super::selection::Selection;
use crate::bytes::{Bytes, Rope};
use crate::format::entries::Table;
use crate::format::hooks::Hook;
use crate::format::openmp_names::PrivateName;
use crate::format::package::PackagedImage;
use crate::format::{bundle, fatbin};
use crate::jobs::{Binding, Caching, Function, Job};
use crate::link::register::{Payload, Registration, Runtime};
use crate::sys::file;
use crate::sys::process::Command;
use crate::target::{Family, OffloadKind, Sm, Target};

/// What a runtime's job will make.
pub struct Bundled {
    pub runtime: Runtime,
    /// Absent under `--emit-fatbin-only`.
    pub registration: Option<Registration>,
    /// The registration object, or the bare container under `--emit-fatbin-only` and for a device-link object.
    pub output: PathBuf,
}

/// Makes the container from the contents of the job's inputs.
type Pack<'a> = Box<dyn Fn(&[Rope]) -> Result<Payload> + Send + Sync + 'a>;

pub fn plan<'a>(builder: &mut PlanBuilder<'a>, linked: &[LinkedImage<'a>]) -> Result<Vec<Bundled>> {
    let (options, line) = (&builder.request.options, &builder.request.line);
    let table_suffix = line.relocatable.then(|| table_suffix(linked));
    let mut bundles: Vec<Bundled> = Vec::new();
    let binaries = Runtime::ALL.map(|runtime| (runtime, false)).into_iter().chain([(Runtime::Cuda, true)]);
    for (runtime, is_separate) in binaries {
        let kind = runtime.kind();
        let images: Vec<&LinkedImage> = linked
            .iter()
            .filter(|image| image.group.kinds.contains(&kind) && image.group.is_separate == is_separate)
            .collect();
        // With no image, the driver links nvcc's modules when the program starts.
        let has_only_modules = (runtime, is_separate) == (Runtime::Cuda, false)
            && linked.is_empty()
            && options.for_nvcc.is_some()
            && !builder.selection.taken.is_empty();
        if images.is_empty() && !has_only_modules {
            continue;
        }
        let mut job = Job::new(kind.to_string(), format!("bundling the {kind} images"));
        job.caching = Caching::NotWorthwhile;
        let pack = match runtime {
            Runtime::OpenMp => packages(&mut job, &images),
            Runtime::Hip => hip_bundle(&mut job, &images, builder)?,
            Runtime::Cuda => fat_binary(&mut job, &images, builder)?,
        };
        let (registration, output) = if options.emit_fatbin_only {
            (None, line.output.clone())
        } else {
            let registration = Registration {
                table_suffix: table_suffix.clone(),
                ..registration(runtime, is_separate, builder)?
            };
            let name = if is_separate { "nvcc".to_owned() } else { kind.to_string() };
            let output = match options.for_nvcc {
                Some(_) => builder.names.file(&[name.as_bytes(), b"images"], "fatbin"),
                None => builder.names.file(&[name.as_bytes(), b"register"], "o"),
            };
            (Some(registration), output)
        };

        let to_register = registration.clone().filter(|_| options.for_nvcc.is_none());
        let compute = move |inputs: &[Rope], messages: &mut Vec<u8>| {
            let payload = pack(inputs)?;
            let Some(registration) = &to_register else { return Ok(vec![payload.data]) };
            if options.print_registration {
                messages.extend(registration.listing(&payload).bytes());
            }
            Ok(vec![registration.object(payload)?])
        };
        job.function =
            Some(Function { name: "bundle", parameters: String::new(), compute: Box::new(compute) });
        job.binding = Some(Binding { heading: heading(&images), product: output.clone() });
        job.outputs.push(output.clone());
        builder.graph.add(job);
        bundles.push(Bundled { runtime, registration, output });
    }
    Ok(bundles)
}

fn heading(images: &[&LinkedImage]) -> String {
    let targets = images.iter().map(|image| &image.group.target);
    let mut triples: Vec<&str> = targets.clone().map(|target| target.triple.as_str()).collect();
    triples.dedup();
    binding_heading(
        "bundle",
        &triples.join(","),
        &targets.map(Target::arch_or_generic).collect::<Vec<&str>>().join(","),
    )
}

/// Makes the images the job's inputs, and returns their targets.
fn read_images<'a>(job: &mut Job, images: &[&LinkedImage<'a>]) -> Vec<&'a Target> {
    job.inputs.extend(images.iter().filter_map(|linked| linked.image.clone()));
    images.iter().map(|linked| &linked.group.target).collect()
}

fn only_for(family: Family, kind: OffloadKind, images: &[&LinkedImage], builder: &PlanBuilder) -> Result<()> {
    ensure!(
        !builder.request.options.embed_bitcode,
        "--embed-bitcode is for OpenMP; the {kind} runtime cannot load bitcode"
    );
    match images.iter().map(|image| image.group).find(|group| group.target.family() != Some(family)) {
        Some(group) => {
            bail!("{}: the {kind} runtime cannot load code for {}", group.first_origin(), group.target)
        }
        None => Ok(()),
    }
}

fn single_container(data: Rope) -> Payload {
    Payload { data, images: Vec::new() }
}

/// OpenMP's images stay in packages, so that tools can list them in the finished program.
fn packages<'a>(job: &mut Job, images: &[&LinkedImage<'a>]) -> Pack<'a> {
    let targets = read_images(job, images);
    Box::new(move |images| {
        let mut payload = single_container(Rope::default());
        for (target, image) in targets.iter().zip(images) {
            let (package, offset) = PackagedImage::new(OffloadKind::OpenMp, target, image.to_bytes()).write();
            let start = payload.data.len() + offset;
            payload.images.push(start..start + image.len());
            payload.data.append(package);
        }
        Ok(payload)
    })
}

fn hip_bundle<'a>(job: &mut Job, images: &[&LinkedImage<'a>], builder: &PlanBuilder) -> Result<Pack<'a>> {
    only_for(Family::Amd, OffloadKind::Hip, images, builder)?;
    let options = &builder.request.options;
    let level = options.compress.then(|| options.compression_level.unwrap_or(bundle::DEFAULT_LEVEL));
    let targets = read_images(job, images);
    Ok(Box::new(move |images| {
        let images: Vec<(&Target, Bytes)> =
            targets.iter().copied().zip(images.iter().map(Rope::to_bytes)).collect();
        let plain = bundle::write(&images);
        Ok(single_container(match level {
            Some(level) => bundle::compress(&plain, level)?,
            None => plain,
        }))
    }))
}

fn fat_binary<'a>(job: &mut Job, images: &[&LinkedImage<'a>], builder: &mut PlanBuilder) -> Result<Pack<'a>> {
    only_for(Family::Nvidia, OffloadKind::Cuda, images, builder)?;
    let ptx = images.iter().find_map(|image| image.ptx.clone());
    if images.is_empty() || !nvptx::uses_fatbinary(builder)? {
        let (count, codec) = (images.len(), nvptx::compression(builder)?.codec);
        job.inputs.extend(images.iter().filter_map(|image| image.fatbin_entry.clone()));
        job.inputs.extend(ptx.map(|(_, file)| file));
        return Ok(Box::new(move |inputs| {
            let (cubins, ptx) = inputs.split_at(count);
            let ptx = ptx.first().map(|text| fatbin::ptx_entry(&text.to_bytes(), codec)).transpose()?;
            Ok(single_container(fatbin::container(cubins.iter().cloned().chain(ptx).collect())))
        }));
    }

    let options = &builder.request.options;
    let output = builder.names.file(&[b"cuda"], "fatbin");
    let mut command = Command::new(builder.tools.cuda_tool("fatbinary")?);
    command.args(["-64", "--create"]).arg(&output).args(options.compress.then_some("--compress-all"));
    command.args(images.iter().any(|image| nvptx::is_debug(image.group)).then_some("-g"));
    command.args(&options.fatbinary_args);
    read_images(job, images);
    for (image, file) in images.iter().zip(&job.inputs) {
        command.arg(fatbinary_image("elf", nvptx::sm_of(image.group)?, file.path()));
    }
    if let Some((sm, file)) = ptx {
        command.arg(fatbinary_image("ptx", sm, file.path()));
        job.inputs.push(file);
    }
    job.commands.push(command);
    Ok(Box::new(move |_| {
        let fatbin = file::read(&output)?;
        check_not_truncated(&fatbin, &output)?;
        Ok(single_container(fatbin.into()))
    }))
}

fn fatbinary_image(kind: &str, sm: Sm, file: &Path) -> OsString {
    // A comma would end the file's name, unless that is quoted.
    let quote = if file.as_os_str().as_encoded_bytes().contains(&b',') { "\"" } else { "" };
    let number = sm.to_string().replace("sm_", "");
    let mut option = OsString::from(format!("--image3=kind={kind},sm={number},file={quote}"));
    option.extend([file.as_os_str(), quote.as_ref()]);
    option
}

/// Keeps the entries of one relocatable output apart from those of any other.
fn table_suffix(linked: &[LinkedImage]) -> String {
    let mut hasher = blake3::Hasher::new();
    linked.iter().flat_map(|image| &image.sources).for_each(|source| _ = hasher.update(source));
    format!("_{}", &hasher.finalize().to_hex()[..16])
}

fn registration(runtime: Runtime, is_separate: bool, builder: &PlanBuilder) -> Result<Registration> {
    let PlanBuilder { selection, request, .. } = builder;
    let mut registration = Registration::new(runtime, builder.cpu()?);
    if !is_separate {
        (registration.tables, registration.is_mixed) = tables_to_walk(runtime.kind(), selection);
    }

    if runtime == Runtime::Cuda {
        nvcc::refuse_duplicate_modules(&selection.taken)?;
    }
    let runtime_of =
        |hook: &[u8]| if Hook::of(hook) == Some(Hook::Cuda) { Runtime::Cuda } else { Runtime::Hip };
    let mut seen: FxHashSet<&[u8]> = FxHashSet::default();
    // If nvcc's code has a fat binary of its own, its hooks belong there.
    let has_hooks =
        runtime != Runtime::Cuda || is_separate == selection.groups.iter().any(|group| group.is_separate);
    for source in selection.taken.iter().filter(|_| has_hooks) {
        let hooks =
            source.offload.hooks.iter().filter(|hook| runtime_of(hook) == runtime && seen.insert(hook));
        let with_scope = |hook: &Vec<u8>| (hook.clone(), nvcc::hook_scope(hook, source, selection, request));
        registration.hooks.extend(hooks.map(with_scope));
    }
    registration.is_device_link_object = request.options.for_nvcc.is_some();

    if runtime == Runtime::OpenMp {
        registration.hidden = private_openmp_symbols(selection)?;
    }

    // A later link may collect garbage.
    let has_later_link = request.line.relocatable || registration.is_device_link_object;
    if (request.line.gc_sections || has_later_link) && !is_separate {
        for source in &selection.taken {
            registration.retained.extend(source.object.entry_symbols()?.into_iter().map(<[u8]>::to_vec));
        }
        registration.retained.sort();
        registration.retained.dedup();
    }
    Ok(registration)
}

/// If these were exported, the dynamic loader would bind all libraries that compile one private region to the first.
fn private_openmp_symbols(selection: &Selection) -> Result<Vec<Vec<u8>>> {
    let mut symbols: BTreeSet<&[u8]> = BTreeSet::new();
    for object in selection.host_objects.iter().map(|&id| &selection.inputs.objects[id]) {
        let offload = object.offload()?;
        if !offload.tables.is_empty() || offload.has_renamed_table {
            symbols.extend(PrivateName::all_in(object.symbols()?).iter().map(|name| name.symbol));
        }
    }
    Ok(symbols.into_iter().map(<[u8]>::to_vec).collect())
}

/// The tables that may hold entries for a runtime, and whether they mix layouts or hold other runtimes' too.
fn tables_to_walk(kind: OffloadKind, selection: &Selection) -> (Vec<Table>, bool) {
    let mut walked: Vec<Table> = Vec::new();
    // Each object's tables, and whether the object may add another runtime's entries to them.
    let mut met: Vec<(&Table, bool)> = Vec::new();
    for offload in selection.taken.iter().map(|source| source.offload) {
        // An object's entries are for the runtimes of its images. Without images, they may be for any.
        let kinds = || offload.images.iter().map(|image| image.kind);
        let may_be_ours =
            offload.images.is_empty() || kinds().any(|other| other == kind || other == OffloadKind::None);
        let may_be_others = offload.images.is_empty() || kinds().any(|other| other != kind);
        for table in offload.tables.iter().filter(|table| table.serves(kind)) {
            met.push((table, table.owner.is_none() && may_be_others));
            if may_be_ours && !walked.iter().any(|known| known.section == table.section) {
                walked.push(*table);
            }
        }
    }
    met.retain(|(table, _)| walked.iter().any(|known| known.section == table.section));
    let is_mixed = met.iter().any(|&(table, has_foreign_entries)| has_foreign_entries || table != met[0].0);
    (walked, is_mixed)
}
