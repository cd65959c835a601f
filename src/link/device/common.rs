//! One device link while it is being planned: what is the same for every kind of processor.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use bstr::ByteSlice;
use object::elf::STT_SECTION;
use rustc_hash::FxHashSet;

use super::shard_report::ShardReport;
use crate::bytes::{Bytes, Rope};
use crate::format::demangle::demangle;
use crate::format::symbols::{self, State};
use crate::format::{Format, elf, fatbin};
use crate::input::part::Part;
use crate::jobs::{Binding, Caching, Function, Given, Input, Job};
use crate::link::args::request::Request;
use crate::link::plan_builder::{PlanBuilder, binding_heading};
use crate::link::selection::{Group, Member};
use crate::origin::printable_path;
use crate::sys::file;
use crate::sys::path::os_string;
use crate::target::{Family, Sm, Target};

/// What a device link will make.
pub struct LinkedImage<'a> {
    pub group: &'a Group<'a>,
    /// The image. It is absent if only `fatbin_entry` is needed.
    pub image: Option<Input>,
    /// The image as an entry of a CUDA fat binary. The link's job compresses it, while other links still run.
    pub fatbin_entry: Option<Input>,
    /// The PTX of the whole program, with its architecture, if that is to go into the fat binary.
    pub ptx: Option<(Sm, Input)>,
    /// A list of the names that the image defines, from [`list_definitions`].
    pub definitions: PathBuf,
    /// The contents of the link's inputs, which are hashed into the section suffix for `-r`.
    pub sources: Vec<Bytes>,
    /// How the bitcode was split, if there is any.
    pub report: Option<ShardReport>,
}

/// Which part of a device link some commands do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Whole,
    /// Compiles some of the bitcode into a relocatable object.
    Shard,
    /// Links the shards' objects.
    Join,
}

pub struct DeviceLink<'a> {
    pub request: &'a Request,
    pub group: &'a Group<'a>,
    pub job: Job<'a>,
    /// Where the last command is to write the image.
    pub output: PathBuf,
    /// The files for the linker's command line.
    pub objects: Vec<PathBuf>,
    pub has_bitcode: bool,
    pub role: Role,
    pub report: Option<ShardReport>,
    /// For [`LinkedImage::sources`].
    pub sources: Vec<Bytes>,
    /// The only member is linked already, so there are no commands.
    is_already_linked: bool,
}

impl<'a> DeviceLink<'a> {
    pub fn new(builder: &mut PlanBuilder<'a>, group: &'a Group<'a>) -> Result<DeviceLink<'a>> {
        let target = &group.target;
        ensure!(
            target.family() != Some(Family::Nvidia) || !target.is_generic(),
            "{}: the image for {target} names no GPU; pack it with arch=",
            group.first_origin()
        );
        let parts: Vec<&[u8]> =
            [label(target)].into_iter().chain(group.is_separate.then_some(&b"nvcc"[..])).collect();
        let output = builder.names.file(&parts, "img");
        let heading = binding_heading("device", &target.triple, target.arch_or_generic());
        let has_bitcode = group.images().any(|image| image.is(Format::Bitcode));
        let mut job = Job::new(target.to_string(), format!("device link for {target}"));
        job.binding = Some(Binding { heading, product: output.clone() });
        // After LTO the linker sees one merged object, and cannot say which input needed a symbol.
        if has_bitcode {
            job.advice = Some(Box::new(|printed| undefined_symbols(group, printed).unwrap_or_default()));
        }
        let request = builder.request;
        Ok(DeviceLink {
            request,
            group,
            job,
            output,
            objects: Vec::new(),
            sources: Vec::new(),
            has_bitcode,
            role: Role::Whole,
            report: None,
            is_already_linked: false,
        })
    }

    /// A link of its own for one shard, which writes the object `output`.
    pub fn shard(&self, name: &str, output: PathBuf) -> DeviceLink<'a> {
        let job = Job::new(format!("{} shard {name}", self.target()), self.job.title.clone());
        DeviceLink {
            job: Job { is_part: true, ..job },
            output,
            objects: Vec::new(),
            sources: Vec::new(),
            role: Role::Shard,
            report: None,
            ..*self
        }
    }

    pub fn target(&self) -> &'a Target {
        &self.group.target
    }

    /// The user's arguments for this target's device linker. A split has put the members of `-l` libraries
    /// into its shards.
    pub fn linker_args(&self) -> Vec<&'a OsStr> {
        let mut args = self.request.options.device_linker.for_target(self.target());
        args.retain(|arg| {
            !self.is_replaced_by_split(arg)
                && (self.role == Role::Whole || !arg.as_bytes().starts_with(b"-l"))
        });
        args
    }

    pub fn compiler_args(&self) -> Vec<&'a OsStr> {
        let mut args = self.request.options.device_compiler.for_target(self.target());
        args.retain(|arg| !self.is_replaced_by_split(arg));
        args
    }

    /// A shard must come out as one object.
    fn is_replaced_by_split(&self, arg: &OsStr) -> bool {
        self.role != Role::Whole && arg.as_bytes().contains_str("lto-partitions=")
    }

    /// A new name for a file of this link, such as `sm_80.STEM.EXTENSION`.
    pub fn file(&self, builder: &mut PlanBuilder, stem: Option<&[u8]>, extension: &str) -> PathBuf {
        let parts: Vec<&[u8]> = [label(self.target())].into_iter().chain(stem).collect();
        builder.names.file(&parts, extension)
    }

    pub fn member_file(&self, builder: &mut PlanBuilder, member: &Member, extension: &str) -> PathBuf {
        let stem = member.source.origin().name().file_stem().unwrap_or_default();
        self.file(builder, Some(stem.as_bytes()), extension)
    }

    /// Adds a file to the job's inputs and to the linker's command line.
    pub fn add_object(&mut self, input: impl Into<Input>) {
        let input: Input = input.into();
        self.objects.push(input.path().to_owned());
        self.job.inputs.push(input);
    }

    /// A member's image as a file. `extensions` has the formats that this processor's linker takes.
    pub fn extract(
        &mut self,
        builder: &mut PlanBuilder,
        member: &Member,
        extensions: &[(Format, &str)],
    ) -> Result<Given> {
        let (origin, target, image) = (member.source.origin(), self.target(), member.image);
        let data = image.data()?;
        let (_, extension) = extensions.iter().find(|(format, _)| image.is(*format)).ok_or_else(|| {
            let (format, processor) = (image.format, target.processor());
            anyhow!(
                "{origin}: the image for {target} is {format} data, which cannot be linked for {processor}"
            )
        })?;
        self.is_already_linked = elf::is_linked(data);
        ensure!(
            !self.is_already_linked || self.group.members.len() == 1,
            "{origin}: the image for {target} is linked already, and cannot be linked with the other device code; compile it as relocatable (-fgpu-rdc, or ptxas -c)"
        );
        let path = if self.is_already_linked {
            self.output.clone()
        } else {
            self.member_file(builder, member, extension)
        };
        self.sources.push(data.clone());
        Ok(given(path, &image.holder.part, data))
    }

    /// Whether the only member is linked already. Ask after [`DeviceLink::extract`].
    pub fn is_already_linked(&self) -> bool {
        self.is_already_linked
    }

    /// The host's `--wrap` and `--defsym` options whose target symbol the device code also defines.
    pub fn redirections(&self) -> Result<Vec<OsString>> {
        let line = &self.request.line;
        let wraps = (line.wraps.iter())
            .map(|name| ([b"__wrap_", &name[..]].concat(), [b"--wrap=", &name[..]].concat()));
        let aliases = (line.defsyms.iter())
            .map(|(name, value)| (value.clone(), [b"--defsym=", &name[..], b"=", value].concat()));
        let mut options: Vec<OsString> = Vec::new();
        for (destination, option) in wraps.chain(aliases) {
            for member in &self.group.members {
                if member
                    .known_symbols()?
                    .iter()
                    .any(|symbol| symbol.is_definition() && symbol.name == destination)
                {
                    options.push(os_string(&option));
                    break;
                }
            }
        }
        Ok(options)
    }

    /// The image as an input of later jobs.
    pub fn image(&self) -> Input {
        if self.is_already_linked { self.job.inputs[0].clone() } else { Input::Made(self.output.clone()) }
    }

    /// Returns a function that gets the job's inputs, and returns the image: what the commands wrote, or
    /// else the member that was linked already.
    pub fn image_reader(&self) -> impl Fn(&[Rope]) -> Result<Bytes> + use<> {
        let (output, is_already_linked) = (self.output.clone(), self.is_already_linked);
        move |inputs| match is_already_linked {
            true => Ok(inputs[0].to_bytes()),
            false => {
                file::read(&output).and_then(|image| check_not_truncated(&image, &output).map(|()| image))
            }
        }
    }

    /// Adds the job to the graph, for a link whose only result is its image.
    pub fn finish(mut self, builder: &mut PlanBuilder<'a>) -> LinkedImage<'a> {
        let (image, definitions) = (Some(self.image()), self.file(builder, None, "names"));
        let (read_image, makes_image) = (self.image_reader(), !self.is_already_linked);
        let compute = move |inputs: &[Rope], _: &mut Vec<u8>| {
            let image = read_image(inputs)?;
            Ok([list_definitions(&image)?].into_iter().chain(makes_image.then(|| image.into())).collect())
        };
        self.job.function =
            Some(Function { name: "list", parameters: String::new(), compute: Box::new(compute) });
        self.job.outputs.extend([definitions.clone()].into_iter().chain(makes_image.then_some(self.output)));
        if !makes_image {
            self.job.caching = Caching::NotWorthwhile;
        }
        builder.graph.add(self.job);
        LinkedImage {
            group: self.group,
            image,
            fatbin_entry: None,
            ptx: None,
            definitions,
            sources: self.sources,
            report: self.report,
        }
    }
}

/// The names that a runtime can find in a linked image, each followed by NUL.
pub fn list_definitions(image: &[u8]) -> Result<Rope> {
    let mut list: Vec<u8> = Vec::new();
    let mut add = |name: &[u8]| list.extend(name.iter().chain(&[0]));
    if Format::of(image) == Format::Cubin {
        // CUDA finds local symbols too.
        let symbols = elf::Elf::parse(image)?.named_symbols()?;
        let found = symbols.iter().filter(|(_, symbol)| symbol.is_defined() && symbol.kind != STT_SECTION);
        found.for_each(|(name, _)| add(name));
    } else {
        symbols::read(image)?
            .iter()
            .filter(|symbol| symbol.is_definition())
            .for_each(|symbol| add(symbol.name));
    }
    Ok(list.into())
}

fn label(target: &Target) -> &[u8] {
    if target.is_generic() { target.processor() } else { &target.arch }.as_bytes()
}

/// `data` comes from `part`, and is to be written to `path`.
pub fn given(path: PathBuf, part: &Part, data: &Bytes) -> Given {
    let source = Some((part.origin.clone(), part.file().clone()));
    Given { path, data: data.clone(), patches: Vec::new(), source, is_whole_file: false, relevant: None }
}

/// nvlink and GNU ld can exit with success when the disk is full, and leave what they could write.
pub fn check_not_truncated(made: &Bytes, path: &Path) -> Result<()> {
    let is_whole = match Format::of(made) {
        Format::Cubin => elf::end_of_tables(made).is_some_and(|end| end <= made.len()),
        Format::Elf => elf::Elf::parse(made).is_ok(),
        Format::Fatbin => fatbin::read(made).is_ok(),
        format => format != Format::Unknown,
    };
    ensure!(is_whole, "{} is cut off after {} bytes; is the disk full?", printable_path(path), made.len());
    Ok(())
}

/// Notes on the symbols that no member defines and that the linker's messages mention. Fails if some
/// member's symbols cannot be read, since that member might define them.
fn undefined_symbols(group: &Group, printed: &[u8]) -> Result<Vec<String>> {
    let tables: Vec<_> = group.members.iter().map(Member::known_symbols).collect::<Result<_>>()?;
    let symbols = tables.iter().copied().flatten();
    let defined: FxHashSet<&[u8]> =
        symbols.filter(|symbol| symbol.is_definition()).map(|symbol| symbol.name).collect();
    let mut notes: Vec<String> = Vec::new();
    for (member, table) in group.members.iter().zip(tables) {
        for symbol in
            table.iter().filter(|symbol| symbol.state == State::Undefined && !defined.contains(symbol.name))
        {
            let readable = demangle(symbol.name);
            if printed.contains_str(symbol.name) || printed.contains_str(&readable) {
                notes.push(format!(
                    "{} needs {readable}, which no device code defines",
                    member.source.origin()
                ));
            }
        }
    }
    Ok(notes)
}
