//! The last step of a link that stands in for nvcc's device link: proving it, and writing its object.

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Result, ensure};
use bstr::ByteSlice;

use super::args::request::Request;
use super::bundle::Bundled;
use super::device::LinkedImage;
use super::host::clean_up;
use super::nvcc;
use super::plan_builder::PlanBuilder;
use super::register::{self, Cpu, HookScope, Payload};
use super::selection::Selection;
use super::verify::{self, ImageNames};
use crate::bytes::Rope;
use crate::jobs::Products;
use crate::sys::process::Command;
use crate::sys::{changes, file, output, report};

pub struct DeviceLinkObject<'a> {
    request: &'a Request,
    selection: &'a Selection<'a>,
    images: Vec<LinkedImage<'a>>,
    bundles: Vec<Bundled>,
    cpu: &'static Cpu,
    /// Clang's code and nvcc's may each have a fat binary, and so a registration object, of their own.
    merge: Option<Merge>,
    path: &'a Path,
}

struct Merge {
    command: Command,
    inputs: Vec<PathBuf>,
    output: PathBuf,
}

impl<'a> DeviceLinkObject<'a> {
    pub fn plan(
        builder: &mut PlanBuilder<'a>,
        images: Vec<LinkedImage<'a>>,
        bundles: Vec<Bundled>,
        path: &'a Path,
    ) -> Result<DeviceLinkObject<'a>> {
        let mut merge: Option<Merge> = None;
        if bundles.len() > 1 {
            let mut name = || builder.names.file(&[b"register"], "o");
            let (inputs, output): (Vec<PathBuf>, PathBuf) =
                (bundles.iter().map(|_| name()).collect(), name());
            let mut command = Command::new(builder.tools.linker()?);
            command.arg("-r").args(&inputs).arg("-o").arg(&output);
            merge = Some(Merge { command, inputs, output });
        }
        let PlanBuilder { request, selection, .. } = *builder;
        Ok(DeviceLinkObject { request, selection, images, bundles, cpu: builder.cpu()?, merge, path })
    }

    pub fn command(&self) -> Option<&Command> {
        self.merge.as_ref().map(|merge| &merge.command)
    }

    pub fn write(&self, products: Products) -> Result<()> {
        let names = ImageNames::of(&self.images, &products);
        let (_, warnings) = verify::prove(self.selection, &names)?;
        self.request.warn(&warnings)?;
        let mut objects: Vec<Rope> = Vec::new();
        for bundle in &self.bundles {
            let Some(mut registration) = bundle.registration.clone() else { continue };
            if !registration.hooks.is_empty() {
                registration.hooks.extend(self.hooks_of_runtime(&names)?);
            }
            let payload = Payload { data: products.contents(&bundle.output), images: Vec::new() };
            if self.request.options.print_registration {
                report::raw(registration.listing(&payload).as_bytes());
            }
            objects.push(registration.object(payload)?);
        }
        let object = match &self.merge {
            Some(merge) => merge.run(objects)?,
            None => objects.pop().map_or_else(|| register::empty_object(self.cpu), Ok)?,
        };
        changes::verify()?;
        thread::scope(|scope| {
            scope.spawn(|| clean_up(products, self.request));
            output::deliver([(self.path, object)])
        })
    }

    /// The hooks of the device runtime, if it was left to nvlink and nvlink kept it.
    fn hooks_of_runtime(&self, images: &[ImageNames]) -> Result<Vec<(Vec<u8>, HookScope)>> {
        let Some(runtime) = &self.selection.optional_runtime else { return Ok(Vec::new()) };
        for ImageNames { group, list } in images {
            if nvcc::has_runtime(runtime, &group.target, list.split_str("\0"))? {
                let scope = |hook: &[u8]| nvcc::hook_scope(hook, runtime, self.selection, self.request);
                return Ok(runtime.offload.hooks.iter().map(|hook| (hook.clone(), scope(hook))).collect());
            }
        }
        Ok(Vec::new())
    }
}

impl Merge {
    fn run(&self, objects: Vec<Rope>) -> Result<Rope> {
        self.inputs.iter().zip(objects).try_for_each(|(path, object)| output::write(path, object))?;
        let status = self.command.run()?;
        ensure!(
            status.success(),
            "{} could not merge the registration objects ({status})",
            self.command.name()
        );
        Ok(file::read(&self.output)?.into())
    }
}
