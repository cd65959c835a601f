//! The plan: every step of a link as a value. Dry runs, printed bindings and the link itself all
//! read this, so they cannot disagree.

mod bundle;
mod commands;
mod device;
mod liveness;
mod names;
mod print;
mod ptx;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::bytes::Bytes;
use crate::format::fatbin::{Codec, Compression};
use crate::input::host::{Host, X86_64};
use crate::input::part::Part;
use crate::input::request::Request;
use crate::origin::Origin;
use crate::register::{HUGE_SECTION, Registration, Runtime};
use crate::select::{Selection, Source};
use crate::sys::process::Command;
use crate::target::{OffloadKind, Sm, Target};
use crate::toolchain::linker::Flavor;
use names::Names;
use tools::Tools;

pub struct Plan {
    pub devices: Vec<DeviceLink>,
    pub bundles: Vec<Bundle>,
    /// Absent when the fat binary is the output.
    pub host: Option<HostLink>,
    /// Which toolkit and which clang the commands use, and why.
    pub tool_notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// An image, to be written to a file for a tool to read.
pub struct Staged {
    pub path: PathBuf,
    pub origin: Origin,
    /// The file that the data lies in.
    pub file: Arc<Path>,
    pub data: Bytes,
    /// The data is the whole of the user's file, so a symbolic link to that will do.
    pub is_whole_file: bool,
}

impl Staged {
    /// `data` comes from `part`.
    fn new(path: PathBuf, part: &Part, data: &Bytes) -> Staged {
        Staged {
            path,
            origin: part.origin.clone(),
            file: part.file().clone(),
            data: data.clone(),
            is_whole_file: false,
        }
    }
}

/// Makes the image for one GPU.
pub struct DeviceLink {
    pub target: Target,
    /// Jobs of their own that turn PTX into cubins for this link.
    pub assemblies: Vec<DeviceLink>,
    pub inputs: Vec<Staged>,
    /// A response file that names the inputs, and its contents.
    pub input_list: Option<(PathBuf, Bytes)>,
    /// None at all when the only input is linked already; it is then also the output.
    pub commands: Vec<Command>,
    pub output: PathBuf,
    /// Set when the image goes into a fat binary that we write, so that the job compresses it too.
    pub fatbin_entry: Option<(Sm, Compression)>,
    /// Whether anything needs the image other than as that entry.
    pub needs_image: bool,
    /// Where the commands leave PTX that is to be kept.
    pub kept_ptx: Option<PathBuf>,
}

impl DeviceLink {
    fn new(target: &Target, output: PathBuf) -> DeviceLink {
        DeviceLink {
            target: target.clone(),
            assemblies: Vec::new(),
            inputs: Vec::new(),
            input_list: None,
            commands: Vec::new(),
            output,
            fatbin_entry: None,
            needs_image: true,
            kept_ptx: None,
        }
    }

    pub fn all_inputs(&self) -> impl Iterator<Item = &Staged> {
        self.inputs.iter().chain(self.assemblies.iter().flat_map(|assembly| &assembly.inputs))
    }

    /// The program that makes the output.
    pub fn tool(&self) -> String {
        self.commands.last().map_or("none".to_owned(), Command::name)
    }
}

/// Gathers the images for one runtime.
pub struct Bundle {
    pub runtime: Runtime,
    /// Indices into [`Plan::devices`].
    pub devices: Vec<usize>,
    pub container: Container,
    pub ptx: Option<KeptPtx>,
    /// Absent when the bundle itself is the output.
    pub registration: Option<Registration>,
    pub output: PathBuf,
}

/// The PTX of the whole program, from which the driver compiles for later GPUs.
pub struct KeptPtx {
    pub sm: Sm,
    pub path: PathBuf,
    /// What to write there, unless a device link does.
    pub text: Option<Bytes>,
}

pub enum Container {
    Packages,
    Fatbin {
        codec: Codec,
    },
    /// NVIDIA's `fatbinary` writes `output`.
    FatbinByTool {
        command: Command,
        output: PathBuf,
    },
    HipBundle {
        compression_level: Option<i32>,
    },
}

pub struct HostLink {
    pub triple: String,
    pub command: Command,
    /// To add if the images turn out huge, which is known only once they are compressed.
    pub arg_if_huge: Option<String>,
    pub inputs: Vec<String>,
    pub output: PathBuf,
    /// Files that only the device links read.
    pub device_dependencies: Vec<PathBuf>,
}

impl Plan {
    /// Every assembly and link, each after those that it needs.
    pub fn jobs(&self) -> impl Iterator<Item = &DeviceLink> {
        self.devices.iter().flat_map(|link| link.assemblies.iter().chain([link]))
    }

    /// Intermediate files go into `scratch`, unless the user wants them kept.
    pub fn new(request: &Request, selection: &Selection, scratch: &Path) -> Result<Plan> {
        let Request { options, line, .. } = request;
        let host = request.host.or_else(|| Host::of_machine(selection.inputs.machine?)).unwrap_or(X86_64);
        let mut names = if options.save_temps { Names::beside(&line.output) } else { Names::inside(scratch) };
        let mut tools = Tools::new(request, selection);

        let mut warnings: Vec<String> = selection.warnings.clone();
        let ptx = ptx::choose(request, selection, &mut names, &mut warnings)?;
        let context = commands::Context::new(request, selection, host, ptx.as_ref());
        let devices: Vec<DeviceLink> = selection
            .groups
            .iter()
            .map(|group| device::plan(&context, group, &mut names, &mut tools))
            .collect::<Result<_>>()?;
        let bundles = bundle::plan(request, selection, host, &devices, ptx, &mut names, &mut tools)?;
        if options.emit_fatbin_only {
            ensure!(
                bundles.len() == 1,
                "--emit-fatbin-only needs device code for one runtime, and the inputs have it for {}",
                bundles.len()
            );
            return Ok(Plan { devices, bundles, host: None, tool_notes: tools.notes, warnings });
        }

        let mut command = Command::new(tools.linker()?);
        // lld reads this option only as its first. Our objects come next, before any library that
        // they need and before any option that changes how inputs are read.
        let flavor_args =
            if line.args.first().is_some_and(|arg| arg == "-flavor") { line.args.len().min(2) } else { 0 };
        command.args(&line.args[..flavor_args]).args(bundles.iter().map(|bundle| &bundle.output));
        let forwarded = line.args.iter().enumerate().skip(flavor_args);
        command.args(
            forwarded
                .filter(|(index, _)| selection.inputs.package_args.binary_search(index).is_err())
                .map(|(_, arg)| arg),
        );
        command.args(safeguards(request, selection)?);
        let host = HostLink {
            triple: options.host_triple.clone().unwrap_or_else(|| host.triple()),
            command,
            // These would put large data first, out of a fixed-address program's reach, or in the middle.
            arg_if_huge: match request.flavor() {
                Flavor::Lld => Some("-zlrodata-after-bss".to_owned()),
                Flavor::Mold => {
                    Some(format!("--section-order=EHDR PHDR RODATA TEXT DATA BSS {HUGE_SECTION}"))
                }
                Flavor::Bfd | Flavor::Gold => None,
            },
            inputs: print::host_inputs(line, &bundles),
            output: selection
                .inputs
                .script_output
                .clone()
                .filter(|_| !line.names_output)
                .unwrap_or_else(|| line.output.clone()),
            device_dependencies: device::dependencies(request, selection),
        };
        Ok(Plan { devices, bundles, host: Some(host), tool_notes: tools.notes, warnings })
    }
}

/// Options that keep the linker's optimizations from breaking kernels.
fn safeguards(request: &Request, selection: &Selection) -> Result<Vec<&'static str>> {
    let mut args: Vec<&str> = Vec::new();
    // CUDA tells kernels apart by the addresses of host stubs that are otherwise identical.
    // Folded, they would all launch the same kernel.
    let has_cuda_stubs = selection.inputs.has_cuda_stubs()
        || selection.groups.iter().any(|group| group.kinds.contains(&OffloadKind::Cuda));
    if request.line.folds_all_functions && has_cuda_stubs {
        // In mold `safe` does not undo an earlier `all`.
        args.push(if request.flavor() == Flavor::Mold { "--icf=none" } else { "--icf=safe" });
    }
    // The registration object keeps entries by their symbols, which `objcopy` may have made local.
    if request.line.gc_sections && matches!(request.flavor(), Flavor::Bfd | Flavor::Lld) {
        for Source { offload, part, .. } in
            selection.taken.iter().filter(|source| !source.offload.tables.is_empty())
        {
            if offload.entry_symbols(&part.data)?.is_empty() {
                args.extend(["-z", "nostart-stop-gc"]);
                break;
            }
        }
    }
    Ok(args)
}
