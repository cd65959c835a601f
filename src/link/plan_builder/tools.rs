//! The tools of one plan, each looked up once and only if a step needs it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::format::bitcode::Bitcode;
use crate::format::{Format, cubin, elf};
use crate::input::image::DeviceImage;
use crate::link::args::request::Request;
use crate::link::objects::ObjectId;
use crate::link::selection::{Group, Selection};
use crate::link::toolchain::clang::Clang;
use crate::link::toolchain::cuda::{Clues, Toolkit};
use crate::link::toolchain::{WRAPPER_PROGRAM, caller};
use crate::origin::printable_path;
use crate::sys::{parallel, report};
use crate::target::Release;

/// A later toolkit may have changed the fat binary's format, so its own `fatbinary` writes the file.
pub const NEWEST_TESTED_CUDA: u32 = 13;

pub struct Tools<'a> {
    request: &'a Request,
    selection: &'a Selection<'a>,
    toolkit: Option<Toolkit>,
    cuda_major: Option<u32>,
    clang: Option<Clang>,
    /// Which toolkit and which clang were chosen, and why.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl<'a> Tools<'a> {
    pub fn new(request: &'a Request, selection: &'a Selection<'a>) -> Tools<'a> {
        Tools {
            request,
            selection,
            toolkit: None,
            cuda_major: None,
            clang: None,
            notes: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// For a plan that is only printed, a missing tool is a warning, and `stand_in` takes its place.
    fn require<T>(&self, found: Result<T>, stand_in: impl FnOnce() -> T) -> Result<T> {
        match found {
            Err(error) if self.request.only_prints_plan() => {
                report::line(format!("# {WRAPPER_PROGRAM}: warning: {error:#}"));
                Ok(stand_in())
            }
            found => found,
        }
    }

    pub fn linker(&self) -> Result<PathBuf> {
        let stand_in = || self.request.options.linker_path.clone().unwrap_or("ld".into());
        self.require(self.request.linker().map(|linker| linker.path.clone()), stand_in)
    }

    pub fn toolkit(&mut self) -> Result<Toolkit> {
        if let Some(toolkit) = &self.toolkit {
            return Ok(toolkit.clone());
        }
        let named = self.request.options.cuda_path().map(Path::to_owned).or_else(caller::cuda_path);
        let clues = self.toolkit_clues();
        let found = Toolkit::find(named.as_deref(), &clues);
        let toolkit =
            self.require(found, || Toolkit { root: "/usr/local/cuda".into(), source: "default" })?;
        if named.is_none()
            && let Some(runtime) = clues.runtime_major()
            && let Ok(version) = toolkit.version()
            && version.major > runtime
        {
            self.warnings.push(format!(
                "the device code is linked with {version} (from {}), so it needs a later driver than the link's libcudart {runtime} does; name a toolkit with --cuda-path",
                toolkit.source
            ));
        }
        self.notes.push(format!("CUDA toolkit: {} (from {})", printable_path(&toolkit.root), toolkit.source));
        Ok(self.toolkit.insert(toolkit).clone())
    }

    fn toolkit_clues(&self) -> Clues<'a> {
        let mut libraries = self.selection.inputs.libraries.iter().map(|library| library.path.as_path());
        let runtime = libraries
            .find(|path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libcudart")));
        // One toolkit wrote all the cubins of an object, so one of them is enough to decompress.
        let members = self.selection.groups.iter().flat_map(|group| &group.members);
        let cubins: BTreeMap<ObjectId, &DeviceImage> = members
            .filter(|member| member.image.is(Format::Cubin))
            .map(|member| (member.source.id, member.image))
            .collect();
        let version_of = |&image: &&'a DeviceImage| {
            let data = image.data().ok().filter(|data| !elf::is_linked(data))?;
            Some((cubin::toolkit_version(data)?, image.origin()))
        };
        let cubins: Vec<&DeviceImage> = cubins.into_values().collect();
        let versions = parallel::map(&cubins, |image| image.size as usize, version_of).into_iter().flatten();
        Clues { runtime, newest_cubin: versions.max_by_key(|(version, _)| *version) }
    }

    pub fn cuda_tool(&mut self, name: &str) -> Result<PathBuf> {
        let toolkit = self.toolkit()?;
        self.require(toolkit.tool(name), || toolkit.bin().join(name))
    }

    pub fn cuda_major(&mut self) -> Result<u32> {
        if let Some(major) = self.cuda_major {
            return Ok(major);
        }
        let found = self.toolkit()?.version().map(|version| version.major);
        Ok(*self.cuda_major.insert(self.require(found, || NEWEST_TESTED_CUDA)?))
    }

    /// The newest release that wrote some of the bitcode, as far as that says.
    pub fn bitcode_producer(&self) -> Option<Release> {
        let images = self.selection.groups.iter().flat_map(Group::images);
        images
            .filter(|image| image.is(Format::Bitcode))
            .filter_map(|image| Bitcode::parse(image.data().ok()?).ok()?.producer())
            .max()
    }

    pub fn clang(&mut self) -> Result<Clang> {
        if let Some(clang) = &self.clang {
            return Ok(clang.clone());
        }
        let producer = self.bitcode_producer();
        let found = Clang::find(self.request.options.clang_path.as_deref(), producer);
        let clang =
            self.require(found, || Clang { path: "clang".into(), release: producer, source: "default" })?;
        self.notes.push(format!("clang: {}", printable_path(&clang.path)));
        Ok(self.clang.insert(clang).clone())
    }
}
