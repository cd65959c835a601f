//! Turns nvcc's nvlink and fatbinary commands into a request for one link of ours.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::steps::Steps;
use crate::format::cubin;
use crate::link::args::linker::LinkLine;
use crate::link::args::options::{NvccLink, Severity};
use crate::link::args::request::Request;
use crate::link::toolchain::find_in;
use crate::origin::Printable;
use crate::sys::path::os_string;
use crate::target::{Sm, Target};

/// With these, nvlink makes something other than a linked image, or reads or writes further files.
const NOT_FOR_AN_IMAGE: &str =
    "r relocatable-link emit-ptx ghls gen-host-linker-script optf options-file time
    uidx uidx-file h help V version";

/// What nvlink's arguments say, sorted by who needs it.
#[derive(Default)]
struct NvlinkLine {
    arch: String,
    cpu: String,
    nvvm: Option<PathBuf>,
    files: Vec<OsString>,
    /// `-l` and `-L`, as for a host linker.
    libraries: Vec<OsString>,
    /// Options that nvlink is to get as they are.
    others: Vec<OsString>,
}

impl NvlinkLine {
    fn parse(args: &[OsString]) -> Result<NvlinkLine> {
        let mut line = NvlinkLine::default();
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            let word = arg.as_bytes();
            let option = word.trim_start_with(|character| character == '-');
            let (name, value) = option.split_once_str("=").unwrap_or((option, b""));
            let mut next = || args.next().cloned().unwrap_or_default();
            match name {
                _ if !word.starts_with(b"-") => line.files.push(arg.clone()),
                b"arch" => line.arch = value.to_str_lossy().into_owned(),
                b"cpu-arch" => line.cpu = value.to_str_lossy().to_lowercase().replace("ppc", "powerpc"),
                b"nvvmpath" => line.nvvm = Some(os_string(value).into()),
                b"o" | b"host-ccbin" => drop(next()),
                b"m64" | b"register-link-binaries" | b"report-arch" | b"shared" | b"dlto" => {}
                b"l" | b"L" | b"library" | b"library-path" => {
                    let value = if option == name { next() } else { os_string(value) };
                    line.libraries
                        .extend([if matches!(name, b"l" | b"library") { "-l" } else { "-L" }.into(), value]);
                }
                _ if NOT_FOR_AN_IMAGE.split_ascii_whitespace().any(|known| known.as_bytes() == name) => {
                    bail!("fatlink cannot run nvlink with {}", Printable(word))
                }
                b"lto" => bail!("fatlink does not know nvlink's option -lto; use nvcc's -dlto"),
                _ if word.starts_with(b"-l") || word.starts_with(b"-L") => line.libraries.push(arg.clone()),
                b"Xptxas"
                | b"Xnvvm"
                | b"maxrregcount"
                | b"split-compile"
                | b"split-compile-extended"
                | b"Ofc"
                | b"Ofast-compile"
                | b"kernels-used"
                | b"variables-used"
                    if option == name =>
                {
                    line.others.push(os_string(&[word, b"=", next().as_bytes()].concat()))
                }
                _ => line.others.push(arg.clone()),
            }
        }
        Ok(line)
    }

    fn has(&self, names: &[&str]) -> bool {
        let name = |arg: &OsString| arg.as_bytes().trim_start_with(|character| character == '-').to_vec();
        self.others.iter().any(|arg| names.iter().any(|known| known.as_bytes() == name(arg)))
    }
}

/// The device link of `steps`, which writes `object`. An error says why fatlink cannot do it.
pub fn for_device_link(steps: &Steps, own_options: &[OsString], object: PathBuf) -> Result<Request> {
    let lines: Vec<NvlinkLine> =
        steps.nvlinks.iter().map(|args| NvlinkLine::parse(args)).collect::<Result<_>>()?;
    // A virtual target, such as compute_80, gets no image.
    let real = lines.iter().filter(|line| line.arch.starts_with("sm_"));
    let gpu = |line: &NvlinkLine| -> Result<Target> {
        let sm =
            Sm::parse(&line.arch).with_context(|| format!("fatlink does not know the GPU {}", line.arch))?;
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
    add("--host-triple=", format!("{}-linux-gnu", nvlink.cpu).as_bytes());
    nvlink.others.iter().for_each(|arg| add("--linker-arg=", arg.as_bytes()));
    let (compresses_all, for_fatbinary) = fatbinary_options(&steps.fatbinary);
    for_fatbinary.iter().for_each(|arg| add("--fatbinary-arg=", arg.as_bytes()));

    let mut request = Request::parse(Path::new("ld"), args)?;
    request.line = link_line(nvlink, steps);
    request.options.gpus = gpus.iter().map(|gpu| gpu.arch.clone()).collect();
    let missing_gpus = match () {
        () if nvlink.has(&["w", "disable-warnings", "suppress-arch-warning"]) => Severity::Silent,
        () if nvlink.has(&["Werror", "warning-as-error"]) => Severity::Error,
        () => Severity::Warning,
    };
    request.options.for_nvcc =
        Some(NvccLink { gpus, nvvm: nvlink.nvvm.clone(), compresses_all, missing_gpus, object });
    Ok(request)
}

/// nvlink looks only for archives, in the `-L` folders and in `LIBRARY_PATH`, and resolves symbols in any order.
/// They come last, as in nvcc's host link.
fn link_line(nvlink: &NvlinkLine, steps: &Steps) -> LinkLine {
    let start = ["-nostdlib", "-Bstatic", "--start-group"].map(OsString::from);
    let args = [&start[..], &nvlink.files, &nvlink.libraries, &["--end-group".into()]].concat();
    let mut line = LinkLine { output: steps.output(), ..LinkLine::parse(args) };
    line.search_dirs
        .extend(env::var_os("LIBRARY_PATH").iter().flat_map(env::split_paths).map(OsString::from));
    line
}

/// Whether to compress every image, and the options for `fatbinary` if there is one that only it knows.
fn fatbinary_options(args: &[OsString]) -> (bool, Vec<&OsString>) {
    // The text of `--ident` and `--cmdline` matters only to code that the driver still has to compile.
    const USUAL: [&str; 7] = ["64", "link", "image3", "embedded-fatbin", "ident", "cmdline", "cicc-cmdline"];
    fn name(arg: &OsString) -> &[u8] {
        arg.as_bytes().trim_start_with(|character| character == '-').split_str("=").next().unwrap_or_default()
    }
    let unusual: Vec<&OsString> = args
        .iter()
        .filter(|arg| !USUAL.iter().any(|usual| usual.as_bytes() == name(arg)) && *arg != "-g")
        .collect();
    match unusual.iter().all(|arg| name(arg) == b"compress-all") {
        true => (!unusual.is_empty(), Vec::new()),
        false => (false, unusual),
    }
}
