//! The plan: every step of a link as a value. Dry runs, printed bindings, cache keys and the link itself
//! all read this, so they cannot disagree.

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};

use super::args::request::Request;
use super::bundle;
use super::device::{self, Identifier, ShardReport};
use super::device_link_object::DeviceLinkObject;
use super::host::{HostLink, Outcome};
use super::plan_builder::PlanBuilder;
use super::selection::Selection;
use crate::format::Format;
use crate::jobs::cache::Cache;
use crate::jobs::{Graph, Products, Settings};
use crate::origin::name_some;
use crate::sys::process::Command;
use crate::sys::{changes, file, memory, output, report, trace};

pub struct Plan<'a> {
    request: &'a Request,
    selection: &'a Selection<'a>,
    scratch: &'a Path,
    /// The device links, and the jobs that bundle their images.
    pub graph: Graph<'a>,
    last_step: LastStep<'a>,
    tool_notes: Vec<String>,
    /// Each with an output of its GPU's link.
    shards: Vec<(ShardReport, PathBuf)>,
    pub warnings: Vec<String>,
}

enum LastStep<'a> {
    LinkHost(Box<HostLink<'a>>),
    WriteObject(Box<DeviceLinkObject<'a>>),
    /// For `--emit-fatbin-only`: this output of the graph is the result.
    Deliver(PathBuf),
}

impl<'a> Plan<'a> {
    pub fn new(request: &'a Request, selection: &'a Selection<'a>, scratch: &'a Path) -> Result<Plan<'a>> {
        let mut builder = PlanBuilder::new(request, selection, scratch);
        let mut images = device::plan(&mut builder)?;
        let shards = images
            .iter_mut()
            .filter_map(|image| Some((image.report.take()?, image.definitions.clone())))
            .collect();
        let bundles = bundle::plan(&mut builder, &images)?;
        let last_step = if request.options.emit_fatbin_only {
            ensure!(
                bundles.len() == 1,
                "--emit-fatbin-only needs device code for one runtime, and the inputs have it for {}",
                bundles.len()
            );
            LastStep::Deliver(bundles[0].output.clone())
        } else if let Some(link) = &request.options.for_nvcc {
            LastStep::WriteObject(DeviceLinkObject::plan(&mut builder, images, bundles, &link.object)?.into())
        } else {
            LastStep::LinkHost(HostLink::plan(&mut builder, images, bundles)?.into())
        };
        let PlanBuilder { graph, tools, mut warnings, .. } = builder;
        warnings.extend(tools.warnings);
        Ok(Plan { request, selection, scratch, graph, last_step, tool_notes: tools.notes, shards, warnings })
    }

    fn host_link(&self) -> Option<&HostLink<'a>> {
        match &self.last_step {
            LastStep::LinkHost(host) => Some(host),
            LastStep::WriteObject(_) | LastStep::Deliver(_) => None,
        }
    }

    /// One line for each step.
    pub fn bindings(&self) -> Vec<String> {
        self.graph.bindings().into_iter().chain(self.host_link().map(HostLink::binding)).collect()
    }

    /// The lines of a shell script.
    pub fn script(&self) -> Vec<Vec<u8>> {
        let notes = self.tool_notes.iter().map(|note| format!("# {note}").into_bytes());
        let last = match &self.last_step {
            LastStep::LinkHost(host) => Some(&host.command),
            LastStep::WriteObject(object) => object.command(),
            LastStep::Deliver(_) => None,
        };
        notes.chain(self.graph.script()).chain(last.map(Command::shell_line)).collect()
    }

    /// For `--print-shards`. The times come from `products`, if the plan has run.
    pub fn report_shards(&self, products: Option<&Products>) {
        if self.request.options.print_shards {
            self.shards
                .iter()
                .flat_map(|(report, output)| report.lines(products, output))
                .for_each(report::line);
        }
    }

    pub fn run(&self) -> Result<Outcome> {
        let products = trace::span("link devices", || self.link_devices())?;
        self.report_shards(Some(&products));
        match &self.last_step {
            LastStep::LinkHost(host) => host.run(products),
            LastStep::WriteObject(object) => object.write(products).map(|()| Outcome::Linked),
            LastStep::Deliver(path) => {
                output::deliver([(path, products.contents(path))]).map(|()| Outcome::Linked)
            }
        }
    }

    fn link_devices(&self) -> Result<Products> {
        let options = &self.request.options;
        if options.verbose {
            self.tool_notes.iter().for_each(|note| report::line(format!("# {note}")));
        }
        // The tools read these files by themselves, so open them to have them watched for changes. A file of
        // unknown format may be an output named by an option, so don't watch that.
        for path in self.host_link().iter().flat_map(|host| &host.device_dependencies) {
            if Format::of(&file::read_input(path)?) == Format::Unknown {
                changes::forget(path);
            }
        }
        let identifier = Identifier::new(self.scratch);
        let settings = Settings {
            limit: options.jobs,
            memory: memory::available,
            scratch: self.scratch,
            // A hit would leave out the files that the user wants kept.
            cache: Cache::open(options.cache.as_deref())?.filter(|_| !options.save_temps),
            identify: &|command, inputs, key| identifier.identify(command, inputs, key),
            verbose: options.verbose,
            activity: "linking device code",
        };
        if options.save_temps {
            self.graph.extract_inputs()?;
        }
        self.graph.run(&settings).map_err(|error| self.with_unread_inputs(error))
    }

    /// An input that we could not read is the likely cause of a failed device link.
    fn with_unread_inputs(&self, error: Error) -> Error {
        match &self.selection.unread()[..] {
            [] => error,
            unread => anyhow!("{error:#}; cannot find or read {}", name_some(unread)),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::link::testing::Workspace;

    #[test]
    fn ptx_is_assembled_before_each_gpus_link_and_the_host_comes_last() {
        let workspace = Workspace::new();
        workspace.object("a.o").ptx("sm_80", &["a"], &[]).ptx("sm_90", &["a"], &[]).write();
        workspace.object("b.o").ptx("sm_80", &["b"], &[]).write();
        let expected = [
            "ptxas -c -arch sm_90 -o sm_90.a.cubin sm_90.a.ptx",
            "ptxas -c -arch sm_90 -o sm_90.b.cubin sm_90.b.ptx",
            "nvlink -o sm_90.img -arch sm_90 sm_90.a.cubin sm_90.b.cubin",
            "ptxas -c -arch sm_80 -o sm_80.a.cubin sm_80.a.ptx",
            "ptxas -c -arch sm_80 -o sm_80.b.cubin sm_80.b.ptx",
            "nvlink -o sm_80.img -arch sm_80 sm_80.a.cubin sm_80.b.cubin",
            "ld cuda.register.o a.o b.o -o app",
        ];
        assert_eq!(workspace.commands("a.o b.o -o app"), expected);
    }

    #[test]
    fn inputs_with_the_same_name_get_files_of_their_own() {
        let workspace = Workspace::new();
        workspace.object("x/k.o").ptx("sm_80", &["a"], &[]).write();
        workspace.object("y/k.o").ptx("sm_80", &["b"], &[]).write();
        assert_eq!(
            workspace.commands("x/k.o y/k.o")[2],
            "nvlink -o sm_80.img -arch sm_80 sm_80.k.cubin 'sm_80.k~2.cubin'"
        );
    }

    #[test]
    fn bindings_lead_from_the_users_files_to_the_output() {
        let workspace = Workspace::new();
        workspace.object("a.o").ptx("sm_80", &["a"], &[]).write();
        workspace.object("b.o").ptx("sm_80", &["b"], &[]).write();
        let expected = [
            "device: triple=nvptx64-nvidia-cuda arch=sm_80 tool=nvlink inputs=[a.o, b.o] output=sm_80.img",
            "bundle: triple=nvptx64-nvidia-cuda arch=sm_80 tool=fatlink inputs=[sm_80.img] output=cuda.register.o",
            "host: triple=x86_64-linux-gnu arch=x86_64 tool=ld inputs=[cuda.register.o, a.o, b.o] output=app",
        ];
        assert_eq!(workspace.bindings("a.o b.o -o app"), expected);
    }

    #[test]
    fn options_choose_the_steps() {
        let workspace = Workspace::new();
        workspace.object("a.o").ptx("sm_80", &["a"], &[]).write();
        workspace.object("b.o").ptx("sm_80", &["b"], &[]).write();
        let tools = |options: &str| -> Vec<String> {
            let commands = workspace.commands(&format!("a.o b.o {options}"));
            commands.iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect()
        };
        assert_eq!(tools("--use-fatbinary"), ["ptxas", "ptxas", "nvlink", "fatbinary", "ld"]);
        assert_eq!(tools("--emit-fatbin-only"), ["ptxas", "ptxas", "nvlink"]);
        assert!(
            workspace.commands("a.o b.o --icf=all").last().unwrap().ends_with("'--icf=all' '--icf=safe'")
        );
    }
}
