//! Turns nvcc's nvlink and fatbinary commands into a request for one link of ours.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::line::{self, Item, words_of};
use super::steps::Steps;
use crate::format::cubin;
use crate::link::args::linker::LinkLine;
use crate::link::args::options::{NvccLink, Severity};
use crate::link::args::request::Request;
use crate::link::toolchain::{find_in, folders_in};
use crate::origin::printable_path;
use crate::sys::path::os_string;
use crate::target::{Sm, Target};

/// With these, nvlink makes another kind of output than nvcc asked for, or reads or writes further files.
const NOT_FOR_AN_IMAGE: &str =
    "r relocatable-link lto link-time-opt emit-ptx ghls gen-host-linker-script optf options-file time
    uidx uidx-file h help V version";

/// The options of nvlink whose value may be the next word.
const WITH_VALUE: &str = "o host-ccbin l library L library-path Xptxas Xnvvm maxrregcount split-compile
    split-compile-extended Ofc Ofast-compile kernels-used variables-used";

/// The options that our own nvlink command has in their place, or has no need of.
const REPLACED: &str =
    "o host-ccbin m64 register-link-binaries report-arch shared dlto arch cpu-arch nvvmpath";

/// nvlink's arguments, sorted by who needs them.
struct NvlinkLine {
    items: Vec<Item>,
    /// The options that nvlink is to get as they are.
    others: Vec<OsString>,
}

impl NvlinkLine {
    fn parse(args: &[OsString]) -> Result<NvlinkLine> {
        let items = line::items(args.to_vec(), WITH_VALUE);
        let mut others: Vec<OsString> = Vec::new();
        for item in &items {
            // A bare word that is no object or library is the value of an option that we do not know.
            if item.is(NOT_FOR_AN_IMAGE) || (item.input().is_some() && !item.is_link_input()) {
                bail!("fatlink cannot run nvlink with {}", printable_path(&item.words[0]));
            }
            let is_ours = item.is(REPLACED)
                || item.input().is_some()
                || item.library().is_some()
                || item.folder().is_some();
            others.extend((!is_ours).then(|| item.words.join("=".as_ref())));
        }
        Ok(NvlinkLine { items, others })
    }

    fn has(&self, names: &str) -> bool {
        self.items.iter().any(|item| item.is(names))
    }

    fn value_of(&self, name: &str) -> Option<&[u8]> {
        self.items.iter().rev().find_map(|item| item.value_of(name))
    }

    fn text_of(&self, name: &str) -> String {
        self.value_of(name).unwrap_or_default().to_str_lossy().into_owned()
    }
}

/// The device link of `steps`, which writes `object`. An error says why fatlink cannot do it.
pub fn for_device_link(steps: &Steps, own_options: &[OsString], object: PathBuf) -> Result<Request> {
    let lines: Vec<NvlinkLine> =
        steps.nvlinks.iter().map(|args| NvlinkLine::parse(args)).collect::<Result<_>>()?;
    // A virtual target, such as compute_80, gets no image.
    let real = lines.iter().map(|line| line.text_of("arch")).filter(|arch| arch.starts_with("sm_"));
    let gpu = |arch: String| -> Result<Target> {
        let sm = Sm::parse(&arch).with_context(|| format!("fatlink does not know the GPU {arch}"))?;
        Ok(Target { triple: cubin::TRIPLE.into(), arch: sm.to_string() })
    };
    let mut gpus: Vec<Target> = Vec::new();
    for target in real.map(gpu) {
        let target = target?;
        gpus.extend((!gpus.contains(&target)).then_some(target));
    }
    let nvlink = &lines[0];

    let folders: Vec<PathBuf> = steps.variable("PATH").into_iter().flat_map(env::split_paths).collect();
    let program = find_in(&folders, "nvlink").and_then(|program| program.canonicalize().ok());
    let toolkit = program.as_deref().and_then(|program| program.ancestors().nth(2));
    let mut args: Vec<OsString> = own_options.to_vec();
    let mut add = |option: &str, value: &[u8]| args.push(os_string(&[option.as_bytes(), value].concat()));
    add("--cuda-path=", toolkit.context("nvlink is not in nvcc's PATH")?.as_os_str().as_bytes());
    let cpu = nvlink.text_of("cpu-arch").to_lowercase().replace("ppc", "powerpc");
    add("--host-triple=", format!("{cpu}-linux-gnu").as_bytes());
    nvlink.others.iter().for_each(|arg| add("--linker-arg=", arg.as_bytes()));
    let (compresses_all, for_fatbinary) = fatbinary_options(&steps.fatbinary);
    for_fatbinary.iter().for_each(|arg| add("--fatbinary-arg=", arg.as_bytes()));

    let mut request = Request::parse(Path::new("ld"), args)?;
    request.line = link_line(nvlink, steps);
    request.options.gpus = gpus.iter().map(|gpu| gpu.arch.clone()).collect();
    let missing_gpus = match () {
        () if nvlink.has("w disable-warnings suppress-arch-warning") => Severity::Silent,
        () if nvlink.has("Werror warning-as-error") => Severity::Error,
        () => Severity::Warning,
    };
    let nvvm = nvlink.value_of("nvvmpath").map(|folder| os_string(folder).into());
    request.options.for_nvcc =
        Some(NvccLink { gpus, nvvm, compresses_all, missing_gpus, hides_hooks: steps.hides_hooks, object });
    Ok(request)
}

/// nvlink resolves symbols in any order. Its libraries come last, as in nvcc's host link.
fn link_line(nvlink: &NvlinkLine, steps: &Steps) -> LinkLine {
    let values = |of: fn(&Item) -> Option<&[u8]>| {
        nvlink.items.iter().filter_map(of).flat_map(|list| list.split_str(","))
    };
    let mut folders: Vec<PathBuf> = values(Item::folder).map(|folder| os_string(folder).into()).collect();
    folders.extend(folders_in("LIBRARY_PATH"));
    // For nvlink, a shared library in any folder hides the archive. One that is in no folder is for the host.
    let find = |name: &[u8]| {
        let files = [&b".so"[..], b".a"].map(|extension| os_string(&[b"lib", name, extension].concat()));
        files
            .iter()
            .flat_map(|file| folders.iter().map(move |folder| folder.join(file)))
            .find(|path| path.is_file())
    };
    let files = nvlink.items.iter().filter_map(Item::input).map(Path::to_owned);
    let inputs = files.chain(values(Item::library).filter_map(find)).map(OsString::from);
    let args = ["--start-group".into()].into_iter().chain(inputs).chain(["--end-group".into()]).collect();
    LinkLine { output: steps.output(), ..LinkLine::parse(args) }
}

/// Whether to compress every image, and the options for `fatbinary` if there is one that only it knows.
fn fatbinary_options(args: &[OsString]) -> (bool, Vec<OsString>) {
    // The text of `--ident` and `--cmdline` matters only to code that the driver still has to compile.
    const USUAL: &str = "64 link g image3 embedded-fatbin ident cmdline cicc-cmdline";
    let mut unusual = line::items(args.to_vec(), "");
    unusual.retain(|item| !item.is(USUAL));
    match unusual.iter().all(|item| item.is("compress-all")) {
        true => (!unusual.is_empty(), Vec::new()),
        false => (false, words_of(&unusual).cloned().collect()),
    }
}
