//! The objects of a link, and the order in which the linker meets them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use object::elf::Machine;
use rustc_hash::FxHashSet;

use super::args::linker::LinkLine;
use crate::format::elf::Elf;
use crate::format::entries::{self, Table};
use crate::format::symbols::Symbol;
use crate::format::{Format, bundle, fatbin};
use crate::input::image::DeviceImage;
use crate::input::part::Part;
use crate::input::symbols::LazySymbols;
use crate::target::OffloadKind;

/// Code reaches its data with 32-bit offsets, so device code larger than this must not lie between them.
pub const HUGE_PAYLOAD: u64 = 1 << 30;

/// The sections whose containers reach the output. Only 64-bit pointers refer to them.
pub const CONTAINER_SECTIONS: [&str; 3] = [fatbin::SECTION, fatbin::RELOCATABLE_SECTION, bundle::SECTION];

/// An index into [`Inputs::objects`]. Indices follow the order of first mention.
pub type ObjectId = usize;

/// An object, an archive member or a shared library.
pub struct Object {
    pub part: Arc<Part>,
    /// An error here matters only if the link needs the object.
    pub(super) offload: Result<Offload>,
    pub(super) symbols: LazySymbols,
}

/// What one host object brings to an offload link.
#[derive(Default)]
pub struct Offload {
    /// The images that still need a device link.
    pub images: Vec<DeviceImage>,
    /// The tables that it adds offload entries to.
    pub tables: Vec<Table>,
    /// The hooks that it leaves for a device link to define.
    pub hooks: Vec<Vec<u8>>,
    /// The hooks that it defines, because it is the result of another tool's device link.
    pub supplied_hooks: Vec<Vec<u8>>,
    /// It has no entries, and registers kernels or variables by calling the runtime.
    pub calls_runtime: bool,
    /// It is a registration object, so a wrapper has already done this link's device part.
    pub is_registration: bool,
    /// It registers CUDA kernels by itself.
    pub has_cuda_stubs: bool,
    /// It is the output of a device link under `-r`, and `--gc-sections` may drop its entries.
    pub has_unretained_table: bool,
    /// It is the output of a device link under `-r`, so it registers images of its own.
    pub has_renamed_table: bool,
    /// It has a fat binary or a bundle that needs no device link.
    pub has_linked_container: bool,
    /// The size of its CUDA and HIP containers, which the host linker copies into the output.
    pub container_bytes: u64,
    /// It is one of nvcc's, with GCC's IR for host LTO beside its machine code.
    pub has_host_lto: bool,
    /// The names in its `#pragma comment(lib, ...)` lines.
    pub dependent_libraries: Vec<Vec<u8>>,
}

impl Offload {
    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.tables.is_empty()
    }

    /// Whether the host can launch, or name, anything in its device code.
    pub fn registers_something(&self) -> bool {
        !self.tables.is_empty() || self.calls_runtime
    }
}

impl Object {
    pub fn offload(&self) -> Result<&Offload> {
        self.offload.as_ref().map_err(|error| anyhow!("{}: {error:#}", self.part.origin))
    }

    /// Whether it holds device code or entries, or is too damaged to tell.
    pub fn may_offload(&self) -> bool {
        self.offload.as_ref().map_or(true, |offload| !offload.is_empty())
    }

    /// The host's global symbols. A file that is no host code, such as a bare package, has none.
    pub fn symbols(&self) -> Result<&[Symbol<'_>]> {
        self.symbols_without_context().with_context(|| self.part.origin.to_string())
    }

    pub(super) fn symbols_without_context(&self) -> Result<&[Symbol<'_>]> {
        match Format::of(&self.part.data) {
            Format::Elf | Format::Bitcode => self.symbols.get(|| Ok(self.part.data.clone())),
            _ => Ok(&[]),
        }
    }

    /// Whether it has linked images that should serve each of the link's GPUs.
    pub fn has_linked_images(&self) -> bool {
        self.offload.as_ref().is_ok_and(|offload| offload.has_renamed_table || offload.has_linked_container)
            && !self.is_from_nvidia_library()
    }

    pub fn is_from_nvidia_library(&self) -> bool {
        is_nvidia_library(&self.part.origin.file)
    }

    pub fn supplies_hooks(&self) -> bool {
        self.offload.as_ref().is_ok_and(|offload| !offload.supplied_hooks.is_empty())
    }

    /// The names of the kernels and variables that it has offload entries for.
    pub fn entry_names(&self) -> Result<Vec<&[u8]>> {
        let data = &self.part.data;
        if Format::of(data) == Format::Bitcode {
            return Ok(self.entry_symbols()?.into_iter().filter_map(entries::name_of_symbol).collect());
        }
        let names = self.offload()?.tables.iter().map(|table| entries::names(data, table));
        Ok(names.collect::<Result<Vec<_>>>().with_context(|| self.part.origin.to_string())?.concat())
    }

    /// Those names with their runtimes. For host bitcode it is the runtime of the image that has the name.
    pub fn entry_kinds(&self) -> Result<Vec<(OffloadKind, &[u8])>> {
        let (data, offload) = (&self.part.data, self.offload()?);
        let mut found: Vec<(OffloadKind, &[u8])> = Vec::new();
        if Format::of(data) == Format::Bitcode {
            let kind_of = |name: &[u8]| {
                let defines = |image: &&DeviceImage| {
                    image.symbols().is_ok_and(|symbols| symbols.iter().any(|symbol| symbol.name == name))
                };
                offload.images.iter().find(defines).map(|image| image.kind)
            };
            found.extend(self.entry_names()?.into_iter().filter_map(|name| Some((kind_of(name)?, name))));
        } else {
            for table in &offload.tables {
                let entries = Elf::parse(data).and_then(|elf| entries::read(&elf, table));
                found.extend(
                    entries
                        .with_context(|| self.part.origin.to_string())?
                        .iter()
                        .map(|entry| (entry.kind, entry.name)),
                );
            }
        }
        Ok(found)
    }

    /// The symbols of those entries.
    pub fn entry_symbols(&self) -> Result<Vec<&[u8]>> {
        if self.offload()?.tables.is_empty() {
            return Ok(Vec::new());
        }
        let defined = self.symbols()?.iter().filter(|symbol| symbol.is_definition());
        Ok(defined.map(|symbol| symbol.name).filter(|name| entries::name_of_symbol(name).is_some()).collect())
    }
}

/// NVIDIA's static libraries have members for single GPUs, and choose among them at run time.
fn is_nvidia_library(path: &Path) -> bool {
    const FAMILIES: [&str; 13] = [
        "cublas", "cudart", "cudnn", "cudss", "cufft", "curand", "cusolver", "cusparse", "cutensor", "nccl",
        "npp", "nvinfer", "nvjpeg",
    ];
    let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix("lib")).unwrap_or_default();
    name.contains("_static") && FAMILIES.iter().any(|family| name.starts_with(family))
}

/// What the linker meets next.
#[derive(Clone, Debug)]
pub enum Element {
    /// Linked whether needed or not.
    Object(ObjectId),
    /// Linked only if needed: an archive's members, or the objects after `--start-lib`.
    Lazy(Range<ObjectId>),
    Shared {
        id: ObjectId,
        as_needed: bool,
    },
    StartGroup,
    EndGroup,
    Undefined(Vec<u8>),
}

/// An archive or shared library.
#[derive(Clone, Debug)]
pub struct Library {
    pub path: PathBuf,
    /// It was named with `-l`, and found on the search path.
    pub was_searched: bool,
}

/// An object or an archive, and the ways in which the linker comes to it.
pub struct InputFile {
    pub path: PathBuf,
    pub objects: Range<ObjectId>,
    pub is_archive: bool,
    /// The indices of the arguments that are its path.
    pub args: Vec<usize>,
    /// It is found by its file name on the search path.
    pub is_searched: bool,
    /// The linker cannot be given another file for it: a script has its name, or a member is unreadable.
    pub is_fixed: bool,
}

#[derive(Default)]
pub struct Inputs {
    pub objects: Vec<Object>,
    /// In the order of their objects.
    pub files: Vec<InputFile>,
    /// The objects that differ from what their files hold.
    pub edited: BTreeSet<ObjectId>,
    pub sequence: Vec<Element>,
    pub libraries: Vec<Library>,
    /// The indices of the arguments that are bare packages. The host linker does not get those.
    pub package_args: Vec<usize>,
    /// The inputs that we could not find. That is no error, since the host linker may find them.
    pub missing: Vec<String>,
    /// Whether a script has a `SECTIONS` command, which can name input files that we do not see.
    pub has_layout_script: bool,
    /// The value of a script's `OUTPUT`.
    pub script_output: Option<PathBuf>,
    /// The processor of the first ELF object.
    pub machine: Option<Machine>,
}

impl Inputs {
    /// False when there is surely no device code, or when another wrapper has linked it and called
    /// fatlink as its linker.
    pub fn may_need_wrapper(&self, line: &LinkLine) -> bool {
        let has_work = self.objects.iter().any(Object::may_offload)
            || (line.folds_all_functions && self.has_cuda_stubs())
            || (line.gc_sections && self.has_unretained_table())
            || self.has_huge_containers()
            || !self.edited.is_empty()
            || self.with_host_lto().count() > 1;
        (has_work || self.may_be_incomplete(line)) && !self.has_registration()
    }

    /// Whether the inputs' containers may be too large to lie between the code and its data.
    pub fn has_huge_containers(&self) -> bool {
        // An object is linked as often as it is named, and a member at most once.
        let mut archives: FxHashSet<&Range<ObjectId>> = FxHashSet::default();
        let linked = self.sequence.iter().flat_map(|element| match element {
            Element::Object(id) => *id..id + 1,
            Element::Lazy(members) if archives.insert(members) => members.clone(),
            _ => 0..0,
        });
        let offloads = linked.flat_map(|id| &self.objects[id].offload);
        offloads.map(|offload| offload.container_bytes).sum::<u64>() > HUGE_PAYLOAD
    }

    pub fn with_host_lto(&self) -> impl Iterator<Item = ObjectId> {
        (0..self.objects.len())
            .filter(|&id| self.objects[id].offload.as_ref().is_ok_and(|offload| offload.has_host_lto))
    }

    /// Whether the linker can be given an edited copy of the object.
    pub fn can_replace(&self, id: ObjectId) -> bool {
        self.file_of(id).is_some_and(|file| !file.is_fixed)
    }

    /// `None` for a shared library.
    pub fn file_of(&self, id: ObjectId) -> Option<&InputFile> {
        let file = self.files.get(self.files.partition_point(|file| file.objects.end <= id));
        file.filter(|file| file.objects.contains(&id))
    }

    /// Whether the linker may read inputs that are not among these.
    pub fn may_be_incomplete(&self, line: &LinkLine) -> bool {
        !self.missing.is_empty() || self.has_layout_script || line.remaps_inputs
    }

    /// Whether another wrapper has done the device link, and called fatlink as its linker.
    pub fn has_registration(&self) -> bool {
        let is_registration = |element: &Element| match element {
            Element::Object(id) => self.objects[*id].offload().is_ok_and(|offload| offload.is_registration),
            _ => false,
        };
        self.sequence.iter().any(is_registration)
    }

    /// The inputs that are missing or damaged, and so may be the cause of a failure.
    pub fn unread(&self) -> Vec<String> {
        let damaged = self.objects.iter().filter_map(|object| object.offload().err());
        self.missing.iter().cloned().chain(damaged.map(|error| error.to_string())).collect()
    }

    pub fn has_unretained_table(&self) -> bool {
        self.objects
            .iter()
            .any(|object| object.offload.as_ref().is_ok_and(|offload| offload.has_unretained_table))
    }

    /// Whether some object has CUDA kernels that are linked already, or register themselves.
    pub fn has_cuda_stubs(&self) -> bool {
        self.objects.iter().any(|object| object.offload.as_ref().is_ok_and(|offload| offload.has_cuda_stubs))
    }
}
