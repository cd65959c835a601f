//! The host link: its command, and running it, checking its output and finishing that.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use super::args::linker::Item;
use super::args::request::Request;
use super::bundle::Bundled;
use super::device::{self, LinkedImage, check_not_truncated};
use super::nvcc;
use super::plan_builder::{PlanBuilder, binding_heading};
use super::selection::{Corrections, Selection, Source};
use super::stand_in::Placed;
use super::toolchain::WRAPPER_PROGRAM;
use super::toolchain::linker::Flavor;
use super::verify::{self, Account, Expectation, ImageNames, Verdict};
use crate::bytes::Bytes;
use crate::format::elf::Editor;
use crate::format::{Format, bundle, depfile, entries, package};
use crate::jobs::{Binding, Products};
use crate::link::objects::{CONTAINER_SECTIONS, HUGE_PAYLOAD};
use crate::link::register::HUGE_SECTION;
use crate::origin::printable_path;
use crate::sys::path::os_string;
use crate::sys::process::{self, Command};
use crate::sys::unfinished::Unfinished;
use crate::sys::{changes, file, output, report, scratch, trace};
use crate::target::{OffloadKind, processor_of};

pub struct HostLink<'a> {
    request: &'a Request,
    selection: &'a Selection<'a>,
    images: Vec<LinkedImage<'a>>,
    bundles: Vec<Bundled>,
    stand_ins: Placed<'a>,
    /// Further files for the linker: archive members that it would not take by itself, and a linker script.
    files: Vec<(PathBuf, Bytes)>,
    triple: String,
    pub command: Command,
    output: PathBuf,
    /// Files that only the device links read.
    pub device_dependencies: Vec<PathBuf>,
}

pub enum Outcome {
    Linked,
    /// With the linker's exit code.
    Failed(u8),
    /// The linker took other archive members than we predicted, or read files that we did not.
    Mispredicted(Corrections, Vec<PathBuf>),
}

impl<'a> HostLink<'a> {
    pub fn plan(
        builder: &mut PlanBuilder<'a>,
        images: Vec<LinkedImage<'a>>,
        bundles: Vec<Bundled>,
    ) -> Result<HostLink<'a>> {
        let PlanBuilder { request, selection, .. } = *builder;
        let line = &request.line;
        let mut command = Command::new(builder.tools.linker()?);
        // lld reads `-flavor` only as its first option. The registration objects come next, before any
        // library that they need and before any option that changes how inputs are read.
        let flavor_args =
            if line.args.first().is_some_and(|arg| arg == "-flavor") { line.args.len().min(2) } else { 0 };
        command.args(&line.args[..flavor_args]).args(bundles.iter().map(|bundle| &bundle.output));
        let stand_ins = Placed::new(&selection.stand_ins, || builder.names.file(&[b"edited"], "d"));
        command.args(stand_ins.search_options());
        let extract = |source: &Source<'a>| {
            let stem = source.origin().name().file_stem().unwrap_or_default();
            (builder.names.file(&[b"host", stem.as_bytes()], "o"), source.object.part.data.clone())
        };
        let mut files: Vec<(PathBuf, Bytes)> = nvcc::members_behind_shared(selection).map(extract).collect();
        command.args(files.iter().map(|(path, _)| path));
        let is_package = |index: &usize| selection.inputs.package_args.binary_search(index).is_ok();
        let forwarded = stand_ins
            .substitute(&line.args)
            .into_iter()
            .enumerate()
            .skip(flavor_args)
            .filter(|(index, _)| !is_package(index));
        command.args(forwarded.map(|(_, arg)| arg)).args(safeguards(request, selection)?);
        let hooks = bundles
            .iter()
            .flat_map(|bundle| &bundle.registration)
            .flat_map(|registration| &registration.hooks);
        command.args(
            hooks.flat_map(|(hook, scope)| scope.linker_options(hook)).map(|option| os_string(&option)),
        );
        if moves_containers(request, selection) && matches!(request.flavor(), Flavor::Bfd | Flavor::Lld) {
            let script = builder.names.file(&[b"containers"], "ld");
            command.arg("-T").arg(&script);
            files.push((script, script_for_containers().into_bytes().into()));
        }
        selection.host_roots.iter().for_each(|name| _ = command.arg("-u").arg(os_string(name)));

        let script_output = selection.inputs.script_output.as_ref().filter(|_| !line.names_output);
        Ok(HostLink {
            request,
            selection,
            images,
            bundles,
            stand_ins,
            files,
            triple: request.options.host_triple.clone().unwrap_or_else(|| builder.host.triple()),
            command,
            output: script_output.unwrap_or(&line.output).clone(),
            device_dependencies: device::dependencies(request, selection),
        })
    }

    /// The host step's line in `--print-bindings`.
    pub fn binding(&self) -> String {
        let line = &self.request.line;
        let named = line.items.iter().filter_map(|item| match item {
            Item::File { arg, .. } => Some(printable_path(&line.args[*arg]).to_string()),
            Item::Library { name, .. } => Some(format!("-l{}", printable_path(name))),
            _ => None,
        });
        let ours = self.bundles.iter().map(|bundle| printable_path(&bundle.output).to_string());
        let heading = binding_heading("host", &self.triple, processor_of(&self.triple));
        let binding = Binding { heading, product: self.output.clone() };
        binding.line(&self.command.name(), &ours.chain(named).collect::<Vec<String>>())
    }

    /// Links with the registration objects among `products`. Leaves an output behind only if it is right.
    pub fn run(&self, products: Products) -> Result<Outcome> {
        if self.is_partial_link_with_device_code() && self.output != Path::new("/dev/null") {
            let is_stream =
                self.output == Path::new("-") || matches!(output::regular_file_for(&self.output), Ok(None));
            ensure!(
                !is_stream,
                "{}: with device code, -r needs a regular file to write to",
                printable_path(&self.output)
            );
        }
        for bundle in &self.bundles {
            trace::span(format_args!("bundle: {}", bundle.runtime.kind()), || {
                products.put_on_disk(&bundle.output)
            })?;
        }
        self.stand_ins.write()?;
        self.files.iter().try_for_each(|(path, data)| output::write(path, data.clone()))?;
        let is_huge =
            self.bundles.iter().any(|bundle| products.contents(&bundle.output).len() > HUGE_PAYLOAD);

        let image_names = ImageNames::of(&self.images, &products);

        let unchecked = Unfinished::new(&self.output)?;
        let command = self.command_for(is_huge);
        let (ended, proof) = thread::scope(|scope| {
            // All that does not need the output is done while the linker runs.
            let beside = scope.spawn(|| -> Result<(Expectation, Vec<String>)> {
                clean_up(products, self.request);
                verify::prove(self.selection, &image_names)
            });
            (
                self.run_linker(&command),
                beside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        });
        let (status, held_messages) = ended?;
        trace::span("check", changes::verify)?;
        if !status.success() {
            let verdict = verify::hooks_in_messages(self.selection, &held_messages);
            // If nothing can be corrected, the linker's own messages say what is wrong.
            if let Ok(Some(mispredicted)) = self.settle(verdict, &command) {
                return Ok(mispredicted);
            }
            report::raw(&held_messages);
            self.explain_failure(status);
            return Ok(Outcome::Failed(process::exit_code(status)));
        }

        trace::span("check", || {
            let mispredicted = proof.and_then(|(expectation, warnings)| {
                Ok((self.check_output(&expectation, &command)?, warnings))
            });
            if let Ok((Some(mispredicted), _)) = mispredicted {
                return Ok(mispredicted);
            }
            report::raw(&held_messages);
            self.request.warn(&mispredicted?.1)?;
            if self.is_partial_link_with_device_code() && self.output.is_file() {
                self.prevent_second_registration()
                    .with_context(|| printable_path(&self.output).to_string())?;
            }
            self.amend_dependency_file()?;
            self.amend_map_file()?;
            unchecked.keep();
            Ok(Outcome::Linked)
        })
    }

    /// Returns what to change if the output does not agree with the selection.
    fn check_output(&self, expectation: &Expectation, command: &Command) -> Result<Option<Outcome>> {
        if self.output == Path::new("/dev/null") {
            return Ok(None);
        }
        if self.output == Path::new("-") || !matches!(output::regular_file_for(&self.output), Ok(Some(_))) {
            // A stream cannot be read back, or written a second time.
            let mut command = command.clone();
            return match self.settle(Verdict::Unreadable, command.args(["-o", "/dev/null"]))? {
                Some(_) => bail!(
                    "the linker took other device code than fatlink, and {} cannot be written again; link to a regular file",
                    printable_path(&self.output)
                ),
                None => Ok(None),
            };
        }
        // A linker can be told to write other formats, or nothing at all.
        if !self.output.is_file() {
            return Ok(None);
        }
        let made = file::read(&self.output)?;
        if Format::of(&made) == Format::Elf {
            check_not_truncated(&made, &self.output)?;
        }
        let verdict = expectation.compare(&made, self.request)?;
        if matches!(verdict, Verdict::Agrees) {
            nvcc::check_modules_are_linked(self.selection, &made)?;
        }
        drop(made);
        self.settle(verdict, command)
    }

    fn settle(&self, verdict: Verdict, command: &Command) -> Result<Option<Outcome>> {
        match verdict {
            Verdict::Agrees => Ok(None),
            Verdict::Differs(corrections) => Ok(Some(Outcome::Mispredicted(corrections, Vec::new()))),
            Verdict::AskLinker(_) | Verdict::Unreadable => {
                let ask =
                    || verify::ask_linker(command, self.request.flavor(), self.selection, &self.stand_ins);
                let Account { corrections, files, untold } = trace::span("ask the linker", ask)?;
                if !corrections.is_empty() || !files.is_empty() {
                    return Ok(Some(Outcome::Mispredicted(corrections, files)));
                }
                if let Verdict::AskLinker(Some(complaint)) = verdict {
                    bail!(complaint);
                }
                self.request.warn(verdict.unconfirmed(self.selection, &untold).as_slice()).map(|()| None)
            }
        }
    }

    /// Returns the linker's status, and its messages if they were held back. They are held if a wrong
    /// prediction could make it fail, since it is then run again.
    fn run_linker(&self, command: &Command) -> Result<(ExitStatus, Vec<u8>)> {
        if self.request.options.verbose {
            report::line(command.shell_line());
        }
        let may_fail = verify::may_lack_hooks(self.selection, &self.request.line);
        trace::span("link host", || self.stand_ins.run(command, may_fail))
    }

    /// Whether the images are huge is known only once they are compressed, so a dry run cannot show it.
    fn command_for(&self, has_huge_images: bool) -> Command {
        let mut command = self.command.clone();
        // lld would put large data first, which is out of reach for a program at a fixed address, and mold
        // would put it between the code and the data.
        let mut last: Vec<&str> = Vec::from_iter(has_huge_images.then_some(HUGE_SECTION));
        last.extend(CONTAINER_SECTIONS.iter().filter(|_| moves_containers(self.request, self.selection)));
        match self.request.flavor() {
            Flavor::Lld if has_huge_images => command.arg("-zlrodata-after-bss"),
            Flavor::Mold if !last.is_empty() => {
                command.joined("--section-order=EHDR PHDR RODATA TEXT DATA BSS ", last.join(" "))
            }
            _ => &mut command,
        };
        command
    }

    fn explain_failure(&self, status: ExitStatus) {
        // A linker that exits has said why. One that is killed cannot.
        if status.signal().is_some() {
            let linker = self.command.name();
            return report::message(WRAPPER_PROGRAM, "error", format_args!("{linker} was killed ({status})"));
        }
        // An object whose symbols cannot be read might define the function.
        let may_be_defined = |function: &str| {
            self.selection.inputs.objects.iter().any(|object| match object.symbols() {
                Ok(symbols) => {
                    symbols.iter().any(|symbol| symbol.is_definition() && symbol.name == function.as_bytes())
                }
                Err(_) => true,
            })
        };
        for Bundled { runtime, .. } in self.bundles.iter().filter(|_| !self.request.line.relocatable) {
            let (function, options) = runtime.library();
            if !may_be_defined(function) {
                let kind = runtime.kind();
                let advice = format!(
                    "the inputs hold {kind} code, but no library on the line defines {function}; add {options}"
                );
                report::message(WRAPPER_PROGRAM, "note", advice);
            }
        }
    }

    fn is_partial_link_with_device_code(&self) -> bool {
        self.request.line.relocatable && !self.bundles.is_empty()
    }

    /// A relocatable output registers itself. So that no later link registers it again, its packages are
    /// removed, and its entries move to sections that only its own constructor walks.
    fn prevent_second_registration(&self) -> Result<()> {
        let data = file::read(&self.output)?;
        let mut editor = Editor::new(&data)?;
        for index in
            editor.find(|_, section| section.kind == package::SECTION_TYPE && !section.is_allocated())
        {
            editor.remove(index);
        }
        // Clang's old driver keeps its images in sections of their own.
        for index in editor.find(|elf, section| elf.name_starts_with(section, bundle::MAGIC)) {
            editor.remove(index);
        }
        for registration in self.bundles.iter().filter_map(|bundle| bundle.registration.as_ref()) {
            for table in &registration.tables {
                let name =
                    format!("{}{}", table.section, registration.table_suffix.as_deref().unwrap_or_default());
                for index in editor.find(|elf, section| elf.is_named(section, table.section)) {
                    editor.rename(index, &name);
                    editor.retain(index);
                }
            }
        }
        for index in editor.find(entries::is_unretained_renamed_table) {
            editor.retain(index);
        }
        output::replace(&self.output, editor.finish()?)
    }

    fn amend_map_file(&self) -> Result<()> {
        let path = self.request.line.map_file.as_deref().filter(|_| !self.selection.stand_ins.is_empty());
        match path.and_then(|path| output::regular_file_for(path).ok()?).filter(|path| path.is_file()) {
            Some(path) => output::replace(&path, self.stand_ins.name_originals(&file::read(&path)?)),
            None => Ok(()),
        }
    }

    /// The registration objects and stand-ins will be gone, which a build system would take as a reason to link again.
    fn amend_dependency_file(&self) -> Result<()> {
        let Some(path) = self.request.line.dependency_file.as_deref().filter(|path| path.is_file()) else {
            return Ok(());
        };
        let (mut ours, mut added): (Vec<&Path>, Vec<&Path>) = self.stand_ins.paths().unzip();
        ours.extend(self.bundles.iter().map(|bundle| bundle.output.as_path()));
        ours.extend(self.files.iter().map(|(path, _)| path.as_path()));
        added.extend(self.device_dependencies.iter().map(PathBuf::as_path));
        let [ours, added]: [Vec<&[u8]>; 2] =
            [ours, added].map(|paths| paths.into_iter().map(|path| path.as_os_str().as_bytes()).collect());
        output::replace(path, depfile::amend(&file::read(path)?, &ours, &added))
    }
}

/// Frees the scratch files of the device links. That takes long enough to do it beside the last step.
pub fn clean_up(products: Products, request: &Request) {
    if !request.options.save_temps {
        trace::span("clean up", || products.remove_intermediates());
    }
    scratch::remove_abandoned();
}

/// Whether the inputs' containers are to go after all other data. A layout script of the user's has the last word.
fn moves_containers(request: &Request, selection: &Selection) -> bool {
    selection.inputs.has_huge_containers() && !request.line.relocatable && !selection.inputs.has_layout_script
}

/// Adds to the linker's own layout. On a page of their own, the containers stay read-only.
fn script_for_containers() -> String {
    let sections = CONTAINER_SECTIONS.map(|name| format!("  {name} : {{ *({name}) }}\n")).concat();
    format!(
        "SECTIONS {{\n  . = ALIGN(CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE);\n{sections}}} INSERT AFTER .bss;\n"
    )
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
    // The registration object keeps entries by their symbols, which `objcopy` may have made local. And not every
    // output of `-r` keeps its own.
    if request.line.gc_sections && matches!(request.flavor(), Flavor::Bfd | Flavor::Lld) {
        let mut may_lose_entries = selection.inputs.has_unretained_table();
        for source in selection.taken.iter().filter(|source| !source.offload.tables.is_empty()) {
            may_lose_entries |= source.object.entry_symbols()?.is_empty();
        }
        if may_lose_entries {
            args.extend(["-z", "nostart-stop-gc"]);
        }
    }
    Ok(args)
}
