//! For each runtime: the container that its images go into, and how they are registered.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::names::Names;
use super::tools::Tools;
use super::{Bundle, Container, DeviceLink, KeptPtx};
use crate::format::bundle::DEFAULT_LEVEL;
use crate::format::entries::Table;
use crate::format::fatbin::{Codec, Compression};
use crate::format::hooks::Hook;
use crate::input::host::Host;
use crate::input::request::Request;
use crate::origin::name_some;
use crate::register::{Cpu, Registration, Runtime};
use crate::select::{Group, Selection, Source};
use crate::sys::process::Command;
use crate::target::{Family, OffloadKind, Sm};

/// A later toolkit may have changed the fat binary, so its own `fatbinary` writes it.
pub const NEWEST_TESTED_CUDA: u32 = 13;

/// That of `fatbinary` in CUDA 13.
const DEFAULT_CUDA_LEVEL: i32 = 5;

pub fn sm_of(group: &Group) -> Result<Sm> {
    Sm::parse(&group.target.arch).with_context(|| {
        format!("{}: {} is no NVIDIA architecture", group.members[0].0.part.origin, group.target)
    })
}

fn uses_fatbinary(request: &Request, tools: &mut Tools) -> Result<bool> {
    let options = &request.options;
    Ok(options.use_fatbinary
        || !options.fatbinary_args.is_empty()
        || tools.cuda_major()? > NEWEST_TESTED_CUDA)
}

/// How the group's image becomes an entry of a fat binary, if it does and we write that.
pub fn fatbin_entry(
    request: &Request,
    group: &Group,
    tools: &mut Tools,
) -> Result<Option<(Sm, Compression)>> {
    let is_cuda = group.kinds.contains(&OffloadKind::Cuda) && group.target.family() == Some(Family::Nvidia);
    if !is_cuda || uses_fatbinary(request, tools)? {
        return Ok(None);
    }
    Ok(Some((sm_of(group)?, Compression { is_debug: is_debug(group), ..compression(request, tools)? })))
}

fn is_debug(group: &Group) -> bool {
    group.members.iter().any(|(_, image)| image.is_debug())
}

fn compression(request: &Request, tools: &mut Tools) -> Result<Compression> {
    let asked = Compression {
        codec: Codec::Zstd { level: request.options.compression_level.unwrap_or(DEFAULT_CUDA_LEVEL) },
        above_size: 0,
        is_debug: false,
    };
    Ok(if request.options.compress { asked } else { Compression::toolkit_default(tools.cuda_major()?) })
}

pub fn plan(
    request: &Request,
    selection: &Selection,
    host: Host,
    links: &[DeviceLink],
    mut ptx: Option<KeptPtx>,
    names: &mut Names,
    tools: &mut Tools,
) -> Result<Vec<Bundle>> {
    let Request { options, line, .. } = request;
    let table_suffix = line.relocatable.then(|| table_suffix(links));
    let mut bundles: Vec<Bundle> = Vec::new();
    for runtime in Runtime::ALL {
        let kind = runtime.kind();
        let devices: Vec<usize> =
            (0..links.len()).filter(|&index| selection.groups[index].kinds.contains(&kind)).collect();
        if devices.is_empty() {
            continue;
        }
        let groups: Vec<&Group> = devices.iter().map(|&index| &selection.groups[index]).collect();
        let only_for = |family: Family| -> Result<()> {
            ensure!(
                !options.embed_bitcode,
                "--embed-bitcode is for OpenMP; the {kind} runtime cannot load bitcode"
            );
            match groups.iter().find(|group| group.target.family() != Some(family)) {
                Some(group) => bail!(
                    "{}: the {kind} runtime cannot load code for {}",
                    group.members[0].0.part.origin,
                    group.target
                ),
                None => Ok(()),
            }
        };
        let ptx = ptx.take_if(|_| runtime == Runtime::Cuda);
        let container = match runtime {
            Runtime::OpenMp => Container::Packages,
            Runtime::Hip => {
                only_for(Family::Amd)?;
                Container::HipBundle {
                    compression_level: options
                        .compress
                        .then(|| options.compression_level.unwrap_or(DEFAULT_LEVEL)),
                }
            }
            Runtime::Cuda => {
                only_for(Family::Nvidia)?;
                if uses_fatbinary(request, tools)? {
                    let output = names.file(&[b"cuda"], "fatbin");
                    let mut command = Command::new(tools.cuda_tool("fatbinary")?);
                    command
                        .args(["-64", "--create"])
                        .arg(&output)
                        .args(options.compress.then_some("--compress-all"));
                    command
                        .args(groups.iter().any(|group| is_debug(group)).then_some("-g"))
                        .args(&options.fatbinary_args);
                    for (group, &index) in groups.iter().zip(&devices) {
                        command.arg(fatbinary_image("elf", sm_of(group)?, &links[index].output));
                    }
                    command.args(ptx.iter().map(|ptx| fatbinary_image("ptx", ptx.sm, &ptx.path)));
                    Container::FatbinByTool { command, output }
                } else {
                    Container::Fatbin { codec: compression(request, tools)?.codec }
                }
            }
        };
        let (registration, output) = if options.emit_fatbin_only {
            (None, line.output.clone())
        } else {
            let cpu = Cpu::of_machine(host.machine).with_context(|| {
                format!(
                    "cannot register device code on {} hosts, only on x86-64, AArch64 and ppc64le",
                    host.processor
                )
            })?;
            let registration = Registration {
                table_suffix: table_suffix.clone(),
                ..registration(runtime, cpu, selection, line.gc_sections)?
            };
            (Some(registration), names.file(&[kind.to_string().as_bytes(), b"register"], "o"))
        };
        bundles.push(Bundle { runtime, devices, container, ptx, registration, output });
    }
    Ok(bundles)
}

/// A comma ends the file's name, unless that is quoted.
fn fatbinary_image(kind: &str, sm: Sm, file: &Path) -> OsString {
    let quote = if file.as_os_str().as_encoded_bytes().contains(&b',') { "\"" } else { "" };
    let number = sm.to_string().replace("sm_", "");
    let mut option = OsString::from(format!("--image3=kind={kind},sm={number},file={quote}"));
    option.extend([file.as_os_str(), quote.as_ref()]);
    option
}

/// Keeps the entries of one relocatable output apart from those of any other.
fn table_suffix(links: &[DeviceLink]) -> String {
    let mut hasher = blake3::Hasher::new();
    for input in links.iter().flat_map(DeviceLink::all_inputs) {
        hasher.update(&input.data);
    }
    format!("_{}", &hasher.finalize().to_hex()[..16])
}

fn registration(
    runtime: Runtime,
    cpu: &'static Cpu,
    selection: &Selection,
    retain: bool,
) -> Result<Registration> {
    let kind = runtime.kind();
    let mut registration = Registration::new(runtime, cpu);
    // Each object's tables, and whether it may add another runtime's entries to them.
    let mut met: Vec<(&Table, bool)> = Vec::new();
    for source in &selection.taken {
        let Source { offload, part, .. } = source;
        // An object's entries are for the runtimes of its images; without images, they may be for any.
        let kinds = || offload.images.iter().map(|image| image.kind);
        let may_be_ours =
            offload.images.is_empty() || kinds().any(|other| other == kind || other == OffloadKind::None);
        for table in offload.tables.iter().filter(|table| table.serves(kind)) {
            met.push((
                table,
                table.owner.is_none() && (offload.images.is_empty() || kinds().any(|other| other != kind)),
            ));
            if may_be_ours && !registration.tables.iter().any(|known| known.section == table.section) {
                registration.tables.push(*table);
            }
        }
        let is_ours = |hook: &&Vec<u8>| {
            (Hook::of(hook) == Some(Hook::Cuda)) == (runtime == Runtime::Cuda) && runtime != Runtime::OpenMp
        };
        registration.hooks.extend(offload.hooks.iter().filter(is_ours).cloned());
        if retain {
            let symbols = offload.entry_symbols(&part.data).with_context(|| part.origin.to_string())?;
            registration.retained.extend(symbols.into_iter().map(<[u8]>::to_vec));
        }
    }
    registration.retained.sort();
    registration.retained.dedup();

    let mut seen: FxHashSet<Vec<u8>> = FxHashSet::default();
    for hook in &registration.hooks {
        // Two constructors would call one hook, and the count of modules would never come out.
        if !seen.insert(hook.clone()) && runtime == Runtime::Cuda {
            let users = selection.taken.iter().filter(|source| source.offload.hooks.contains(hook));
            bail!(
                "{} have the same module ID; was one source file linked twice?",
                name_some(users.map(|source| &source.part.origin))
            );
        }
    }
    registration.hooks.retain(|hook| seen.remove(hook));

    met.retain(|(table, _)| registration.tables.iter().any(|walked| walked.section == table.section));
    registration.is_mixed =
        met.iter().any(|&(table, has_foreign_entries)| has_foreign_entries || table != met[0].0);
    Ok(registration)
}
