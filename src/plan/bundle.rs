//! For each runtime: the container that its images go into, and how they are registered.

use anyhow::{Context, Result, bail, ensure};

use super::names::Names;
use super::tools::Tools;
use super::{Bundle, Container, DeviceLink};
use crate::format::bundle::DEFAULT_LEVEL;
use crate::format::entries::Table;
use crate::format::fatbin::{Codec, Compression};
use crate::input::request::Request;
use crate::origin::name_some;
use crate::register::{Registration, Runtime};
use crate::select::{Group, Selection, Source};
use crate::sys::process::Command;
use crate::target::{Family, OffloadKind, Sm};

/// A later toolkit may have changed the fat binary, so its own `fatbinary` writes it.
pub const NEWEST_TESTED_CUDA: u32 = 13;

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
    let mut compression = Compression::toolkit_default(tools.cuda_major()?);
    if request.options.compress {
        let codec =
            request.options.compression_level.map_or(compression.codec, |level| Codec::Zstd { level });
        compression = Compression { codec, above_size: 0 };
    }
    Ok(Some((sm_of(group)?, compression)))
}

pub fn plan(
    request: &Request,
    selection: &Selection,
    links: &[DeviceLink],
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
                    command.args(&options.fatbinary_args);
                    for (group, &index) in groups.iter().zip(&devices) {
                        let sm = sm_of(group)?.to_string().replace("sm_", "");
                        command.joined(&format!("--image3=kind=elf,sm={sm},file="), &links[index].output);
                    }
                    Container::FatbinByTool { command, output }
                } else {
                    Container::Fatbin
                }
            }
        };
        let (registration, output) = if options.emit_fatbin_only {
            (None, line.output.clone())
        } else {
            let registration = registration(runtime, selection, line.gc_sections, table_suffix.clone())?;
            (Some(registration), names.file(&[kind.to_string().as_bytes(), b"register"], "o"))
        };
        bundles.push(Bundle { runtime, devices, container, registration, output });
    }
    Ok(bundles)
}

/// Keeps the entries of one relocatable output apart from those of any other.
fn table_suffix(links: &[DeviceLink]) -> String {
    let mut hasher = blake3::Hasher::new();
    for input in links.iter().flat_map(|link| &link.inputs) {
        hasher.update(&input.data);
    }
    format!("_{}", &hasher.finalize().to_hex()[..16])
}

fn registration(
    runtime: Runtime,
    selection: &Selection,
    retain: bool,
    table_suffix: Option<String>,
) -> Result<Registration> {
    let kind = runtime.kind();
    // An object's entries are for the runtimes of its images; without images, they may be for any.
    let may_be_for = |source: &Source, wanted: &dyn Fn(OffloadKind) -> bool| {
        source.offload.images.is_empty() || source.offload.images.iter().any(|image| wanted(image.kind))
    };
    let mut users: Vec<(Table, Vec<&Source>)> = Vec::new();
    for source in selection
        .taken
        .iter()
        .filter(|source| may_be_for(source, &|other| other == kind || other == OffloadKind::None))
    {
        for table in source.offload.tables.iter().filter(|table| table.serves(kind)) {
            match users.iter_mut().find(|(known, _)| known == table) {
                Some((_, sources)) => sources.push(source),
                None => users.push((*table, vec![source])),
            }
        }
    }

    // Two layouts in one section cannot be walked, and libomptarget knows only one layout.
    let clashes = |a: &Table, b: &Table| runtime == Runtime::OpenMp || a.section == b.section;
    for (index, (table, sources)) in users.iter().enumerate() {
        if let Some((other, others)) = users[..index].iter().find(|(other, _)| clashes(table, other)) {
            let origins = |sources: &[&Source]| name_some(sources.iter().map(|source| &source.part.origin));
            bail!(
                "cannot register {kind} code from {} ({}) together with code from {} ({}); compile them with one release",
                other.releases(),
                origins(others),
                table.releases(),
                origins(sources)
            );
        }
    }

    let mut retained: Vec<Vec<u8>> = Vec::new();
    for source in selection.taken.iter().filter(|_| retain) {
        let symbols = source
            .offload
            .entry_symbols(&source.part.data)
            .with_context(|| source.part.origin.to_string())?;
        retained.extend(symbols.into_iter().map(<[u8]>::to_vec));
    }
    retained.sort();
    retained.dedup();

    let mut tables: Vec<Table> = users.into_iter().map(|(table, _)| table).collect();
    let lacks_entries = tables.is_empty()
        && !selection.taken.iter().any(|source| source.offload.tables.contains(&Table::SHARED));
    if tables.is_empty() {
        tables.push(Table::SHARED);
    }
    let has_foreign_entries = selection.taken.iter().any(|source| {
        source.offload.tables.contains(&Table::SHARED) && may_be_for(source, &|other| other != kind)
    });
    let has_foreign_entries = has_foreign_entries && tables.contains(&Table::SHARED);
    Ok(Registration { runtime, tables, lacks_entries, has_foreign_entries, retained, table_suffix })
}
