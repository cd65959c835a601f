//! Gathers all the code of a device link, including the members of its libraries, and refuses a link whose
//! options could change how symbols resolve.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bytes::Bytes;
use crate::format::symbols::{self, State, Symbol};
use crate::format::{Format, elf, response};
use crate::input::part::Part;
use crate::link::args::options::Split;
use crate::link::device::clang::ClangLink;
use crate::link::device::common::DeviceLink;
use crate::link::plan_builder::PlanBuilder;
use crate::origin::{Printable, printable_path};
use crate::sys::path::{name_part, os_string};
use crate::target::{Family, Release};

/// Less bitcode than this is not worth reading.
const SMALL_LINK: u64 = 64 << 10;
/// Later releases may add libraries of their own to a device link.
const NEWEST_KNOWN: Release = Release(22);

/// How the arguments start that tune code generation or name libraries, and so mean the same for a shard.
const SAFE_FOR_LINKER: [&str; 10] = [
    "-L",
    "-l",
    "-O",
    "-mllvm=",
    "--mllvm=",
    "-plugin-opt=",
    "--plugin-opt=",
    "--lto-",
    "--save-temps",
    "--verbose",
];
const SAFE_FOR_COMPILER: [&str; 15] = [
    "-O",
    "-g",
    "-f",
    "-m",
    "-R",
    "-w",
    "-v",
    "-D",
    "-U",
    "-I",
    "-L",
    "-save-",
    "--save-",
    "-no-canonical-prefixes",
    "-nogpu",
];
/// Within those, these stop LTO early, or make clang add a runtime.
const UNSAFE_WORDS: [&str; 6] =
    ["emit-", "obj-path", "index-only", "-fsanitize", "-fprofile-", "-fcs-profile-"];

/// A bitcode module.
pub struct File {
    pub part: Arc<Part>,
    pub data: Bytes,
    /// Its base name, which names shards and decides their bins.
    pub stem: String,
    /// It comes from a `-l` library of the device linker.
    pub is_library: bool,
}

pub struct Inputs<'a> {
    pub files: Vec<File>,
    /// The symbols of the members that are machine code or PTX, which go straight to the join.
    pub machine_symbols: Vec<&'a Symbol<'a>>,
    /// For a CPU device: the strong definitions in the host's archives, which the join may take.
    pub archive_definitions: FxHashSet<&'a [u8]>,
    /// The names of the host's offload entries.
    pub registered: FxHashSet<&'a [u8]>,
}

fn file(part: &Arc<Part>, data: &Bytes, is_library: bool) -> File {
    let stem = name_part(part.origin.name().file_stem().unwrap_or_default().as_bytes());
    File { part: Arc::clone(part), data: data.clone(), stem, is_library }
}

pub fn gather<'a>(link: &DeviceLink<'a>, builder: &mut PlanBuilder<'a>, mode: Split) -> Result<Inputs<'a>> {
    let group = link.group;
    let size: u64 = group.images().filter(|image| image.is(Format::Bitcode)).map(|image| image.size).sum();
    ensure!(mode == Split::Max || size >= SMALL_LINK, "it is too small to gain");
    refuse_options(link)?;

    let mut inputs = Inputs {
        files: Vec::new(),
        machine_symbols: Vec::new(),
        archive_definitions: FxHashSet::default(),
        registered: FxHashSet::default(),
    };
    for member in &group.members {
        if member.image.is(Format::Bitcode) {
            inputs.files.push(file(&member.source.object.part, member.image.data()?, false));
            inputs.registered.extend(member.source.object.entry_names()?);
        } else {
            // For a call out of its module, LLVM gives a kernel the most registers that the module uses anywhere.
            ensure!(
                link.target().family() != Some(Family::Amd),
                "{} is machine code",
                member.source.origin()
            );
            inputs.machine_symbols.extend(member.image.symbols()?);
        }
    }
    add_library_members(&mut inputs, &libraries(link, builder)?)?;
    add_host_archives(&mut inputs, link, builder)?;
    Ok(inputs)
}

/// Fills in [`Inputs::archive_definitions`].
fn add_host_archives<'a>(
    inputs: &mut Inputs<'a>,
    link: &DeviceLink,
    builder: &PlanBuilder<'a>,
) -> Result<()> {
    let objects =
        builder.selection.inputs.objects.iter().filter(|_| link.target().family() == Some(Family::Cpu));
    let is_in_link: FxHashSet<*const Part> =
        link.group.images().map(|image| Arc::as_ptr(&image.holder.part)).collect();
    for object in objects.filter(|object| {
        !object.part.origin.members.is_empty() && !is_in_link.contains(&Arc::as_ptr(&object.part))
    }) {
        if !elf::is_shared(&object.part.data) {
            let strong = object.symbols()?.iter().filter(|symbol| symbol.state == State::Defined);
            inputs.archive_definitions.extend(strong.map(|symbol| symbol.name));
        }
    }
    Ok(())
}

fn refuse_options(link: &DeviceLink) -> Result<()> {
    ensure!(!link.request.options.embed_bitcode, "the image is to stay bitcode");
    ensure!(
        link.group.rebinding.is_empty(),
        "a weak function is defined both in bitcode and in machine code"
    );
    if let Some(option) = link.redirections()?.first() {
        bail!("{} redirects a device function", printable_path(option));
    }
    let starts_with_any = |arg: &[u8], starts: &[&str]| starts.iter().any(|start| arg.starts_with_str(start));
    let is_for_compiler = |arg: &[u8]| {
        let is_warning = arg.starts_with(b"-W") && !arg.starts_with(b"-Wl,");
        starts_with_any(arg, &SAFE_FOR_COMPILER) || is_warning || arg.contains_str("-path=")
    };
    let is_for_linker = |arg: &[u8]| starts_with_any(arg, &SAFE_FOR_LINKER) && arg != b"-l" && arg != b"-L";
    for (args, is_safe) in [
        (link.linker_args(), &is_for_linker as &dyn Fn(&[u8]) -> bool),
        (link.compiler_args(), &is_for_compiler),
    ] {
        let mut args = args.into_iter().map(OsStr::as_bytes);
        while let Some(arg) = args.next() {
            let takes_value = matches!(arg, b"-mllvm" | b"-Xcuda-ptxas") && args.next().is_some();
            let is_known =
                takes_value || (is_safe(arg) && !UNSAFE_WORDS.iter().any(|word| arg.contains_str(word)));
            ensure!(is_known, "we do not know what {} does to a shard", Printable(arg));
        }
    }
    Ok(())
}

/// The archives that the device linker would search. Clang says which folders it would look in.
fn libraries(link: &DeviceLink, builder: &mut PlanBuilder) -> Result<Vec<PathBuf>> {
    const STAND_IN: &[u8] = b"input.o";
    let named: Vec<&[u8]> =
        link.linker_args().into_iter().filter_map(|arg| arg.as_bytes().strip_prefix(b"-l")).collect();
    if link.target().family() == Some(Family::Cpu) {
        ensure!(named.is_empty(), "a CPU device is linked with a library of its own");
        return Ok(Vec::new());
    }
    if named.is_empty() && builder.tools.clang()?.release.is_some_and(|release| release <= NEWEST_KNOWN) {
        return Ok(Vec::new());
    }
    let arch_option = if link.target().family() == Some(Family::Amd) { "-mcpu=" } else { "-march=" };
    let mut clang = ClangLink::new(link, builder, &link.output, arch_option)?;
    clang.command.args(["-###", "-Xlinker"]).arg(os_string(STAND_IN));
    let (_, printed) = clang.finish(link).query()?;
    let line = printed.lines().rfind(|line| line.starts_with(b" \"") && line.contains_str(STAND_IN));
    let words: Vec<Vec<u8>> =
        response::split(line.context("clang does not say what it would link")?, response::GNU_QUOTES)?
            .skip(1)
            .collect();

    let is_added = |word: &&Vec<u8>| match word.strip_prefix(b"-l") {
        Some(name) => !named.contains(&name),
        None => *word != STAND_IN && [".a", ".o", ".bc"].iter().any(|end| word.ends_with_str(end)),
    };
    if let Some(added) = words.iter().find(is_added) {
        bail!("clang adds {} to the link", Printable(added));
    }
    let folders: Vec<PathBuf> =
        words.iter().filter_map(|word| Some(os_string(word.strip_prefix(b"-L")?).into())).collect();
    let find = |name: &&[u8]| {
        let file_name =
            name.strip_prefix(b":").map_or_else(|| [b"lib", *name, b".a"].concat(), <[u8]>::to_vec);
        let mut paths = folders.iter().map(|folder| folder.join(os_string(&file_name)));
        paths.find(|path| path.is_file()).with_context(|| format!("we cannot find -l{}", Printable(name)))
    };
    named.iter().map(find).collect()
}

/// Takes members for undefined symbols, as the device linker would.
fn add_library_members(inputs: &mut Inputs, archives: &[PathBuf]) -> Result<()> {
    let mut members: Vec<Arc<Part>> = Vec::new();
    for path in archives {
        let archive = Part::open(path)?;
        ensure!(Format::of(&archive.data) == Format::Archive, "{} is no archive", archive.origin);
        members.extend(archive.members()?.into_iter().map(Arc::new));
    }
    if members.is_empty() {
        return Ok(());
    }
    let read = |part: &Part, data| symbols::read(data).with_context(|| part.origin.to_string());
    let tables: Vec<Vec<Symbol>> =
        members.iter().map(|member| read(member, &member.data)).collect::<Result<_>>()?;
    let mut definers: FxHashMap<&[u8], usize> = FxHashMap::default();
    for (index, table) in tables.iter().enumerate() {
        table
            .iter()
            .filter(|symbol| symbol.is_definition())
            .for_each(|symbol| _ = definers.entry(symbol.name).or_insert(index));
    }

    let mut pending: Vec<Symbol> = inputs.machine_symbols.iter().map(|&&symbol| symbol).collect();
    for file in &inputs.files {
        pending.extend(read(&file.part, &file.data)?);
    }
    let mut taken: Vec<usize> = Vec::new();
    let mut next: usize = 0;
    pending
        .iter()
        .filter(|symbol| symbol.is_definition())
        .for_each(|symbol| _ = definers.remove(symbol.name));
    while let Some(&symbol) = pending.get(next) {
        next += 1;
        if let Some(&index) = definers.get(symbol.name).filter(|_| symbol.state == State::Undefined) {
            let member = &members[index];
            ensure!(
                Format::of(&member.data) == Format::Bitcode,
                "{} is machine code in a library",
                member.origin
            );
            tables[index]
                .iter()
                .filter(|symbol| symbol.is_definition())
                .for_each(|symbol| _ = definers.remove(symbol.name));
            pending.extend(&tables[index]);
            taken.push(index);
        }
    }
    inputs.files.extend(taken.into_iter().map(|index| file(&members[index], &members[index].data, true)));
    Ok(())
}
