//! Finds the one CUDA toolkit that all of a link's NVIDIA tools come from.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::{find_in, folders_in, is_executable, variable, versioned};
use crate::origin::{Origin, printable_path};
use crate::sys::file;
use crate::sys::process::Command;
use crate::target::CudaVersion;

pub const VARIABLES: [&str; 4] = ["CUDA_PATH", "CUDA_HOME", "CUDA_ROOT", "CUDAToolkit_ROOT"];

/// These add to nvcc's command line.
pub const NVCC_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];

#[derive(Clone, Debug)]
pub struct Toolkit {
    pub root: PathBuf,
    /// How the toolkit was found, for messages.
    pub source: &'static str,
}

/// What a link's inputs say about the toolkit that suits them.
#[derive(Default)]
pub struct Clues<'a> {
    /// The libcudart on the link line, which is usually inside a toolkit.
    pub runtime: Option<&'a Path>,
    /// The newest toolkit that wrote one of the cubins, and the object with that cubin.
    pub newest_cubin: Option<(CudaVersion, &'a Origin)>,
}

impl Clues<'_> {
    /// libcudart's major version: from its name if it is shared, or else from the headers installed with it.
    pub fn runtime_major(&self) -> Option<u32> {
        let real = self.runtime?.canonicalize().ok()?;
        let in_name =
            || real.file_name()?.to_str()?.strip_prefix("libcudart.so.")?.split('.').next()?.parse().ok();
        in_name().or_else(|| Some(version_of_headers(real.ancestors().nth(2)?)?.major))
    }

    /// The oldest toolkit that will do.
    fn wanted(&self) -> Option<CudaVersion> {
        let of_runtime = || Some(CudaVersion { major: self.runtime_major()?, minor: 0 });
        self.newest_cubin.map(|(version, _)| version).max(of_runtime())
    }
}

impl Toolkit {
    /// The toolkit that `option` names or, without it, the first one found of those that suit the inputs best.
    pub fn find(option: Option<&Path>, clues: &Clues) -> Result<Toolkit> {
        let toolkit = match option {
            Some(root) => Toolkit { root: root.to_owned(), source: "--cuda-path" },
            None => Toolkit::search(clues)?,
        };
        // nvlink's own message for this case can be as little as "Internal FNLZR error".
        if let Some((needed, origin)) = clues.newest_cubin
            && let Ok(version) = toolkit.version()
            && version.major < needed.major
        {
            bail!(
                "{origin} was compiled with {needed}, but {} (from {}) is {version}, which cannot link it; name a newer toolkit with --cuda-path",
                printable_path(&toolkit.root),
                toolkit.source
            );
        }
        Ok(toolkit)
    }

    /// The real nvcc: that of the first toolkit which has one.
    pub fn nvcc() -> Result<PathBuf> {
        // A site's nvcc may be a script with no nvlink beside it. ccache's link would lead back to fatlink.
        let real = |folder: &PathBuf| {
            find_in([folder], "nvcc")?.canonicalize().ok().filter(|path| path.ends_with("nvcc"))
        };
        let named = VARIABLES.into_iter().filter_map(variable).map(|root| root.join("bin"));
        let in_path = || folders_in("PATH").iter().find_map(real);
        if let Some(nvcc) = find_in(&named.collect::<Vec<PathBuf>>(), "nvcc").or_else(in_path) {
            return Ok(nvcc);
        }
        let folders: Vec<PathBuf> = Toolkit::candidates(None).iter().map(Toolkit::bin).collect();
        find_in(&folders, "nvcc").with_context(|| {
            let folders: Vec<String> =
                folders.iter().map(|folder| printable_path(folder).to_string()).collect();
            format!(
                "the real nvcc not found; looked in PATH and in {}; name a CUDA toolkit with CUDA_PATH",
                folders.join(", ")
            )
        })
    }

    fn search(clues: &Clues) -> Result<Toolkit> {
        let candidates = Toolkit::candidates(clues.runtime);
        let wanted = clues.wanted();
        // nvlink needs to be as new as its inputs, but a later major version's images need a later driver.
        let unsuitability = |toolkit: &&Toolkit| {
            let (wanted, version) = (wanted?, toolkit.version().ok()?);
            let distance =
                (version.major < wanted.major, version < wanted, version.major.abs_diff(wanted.major));
            (distance != (false, false, 0)).then_some(distance)
        };
        let complete = candidates.iter().filter(|toolkit| toolkit.tool("nvlink").is_ok());
        complete.min_by_key(unsuitability).cloned().with_context(|| {
            let folders: Vec<String> =
                candidates.iter().map(|toolkit| printable_path(&toolkit.bin()).to_string()).collect();
            format!(
                "nvlink not found; looked in PATH, {}; name a CUDA toolkit with --cuda-path or CUDA_PATH",
                folders.join(", ")
            )
        })
    }

    /// The folders that may be toolkits, in order of preference.
    fn candidates(runtime: Option<&Path>) -> Vec<Toolkit> {
        let at = |source: &'static str| move |root: &Path| Toolkit { root: root.to_owned(), source };
        let mut candidates: Vec<Toolkit> = Vec::new();
        for name in VARIABLES {
            candidates.extend(variable(name).as_deref().map(at(name)));
        }
        for folder in &folders_in("PATH") {
            let nvlink = find_in([folder], "nvlink").and_then(|nvlink| nvlink.canonicalize().ok());
            candidates.extend(nvlink.as_deref().and_then(|nvlink| nvlink.ancestors().nth(2)).map(at("PATH")));
        }
        // libcudart is in ROOT/lib64 or in ROOT/targets/HOST/lib.
        if let Some(library) = runtime.and_then(|library| library.canonicalize().ok()) {
            let roots = [2, 4].into_iter().filter_map(|depth| library.ancestors().nth(depth));
            candidates.extend(roots.map(at("the link's libcudart")));
        }
        candidates.extend(
            in_python_environment().iter().map(PathBuf::as_path).map(at("fatlink's Python environment")),
        );
        let mut installed: Vec<PathBuf> = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from).into();
        installed.extend(versioned(Path::new("/usr/local"), "cuda-").into_iter().map(|(_, root)| root));
        candidates.extend(installed.iter().map(PathBuf::as_path).map(at("the usual install folders")));
        candidates
    }

    pub fn bin(&self) -> PathBuf {
        self.root.join("bin")
    }

    pub fn tool(&self, name: &str) -> Result<PathBuf> {
        let path = self.bin().join(name);
        ensure!(
            is_executable(&path),
            "{name} not found; looked in {}, the toolkit given by {}",
            printable_path(&self.bin()),
            self.source
        );
        Ok(path)
    }

    /// Read from a header if possible, which is quicker than running nvlink.
    pub fn version(&self) -> Result<CudaVersion> {
        // conda's packages keep the headers in ROOT/targets/HOST only.
        let hosts = fs::read_dir(self.root.join("targets")).into_iter().flatten().flatten();
        let mut folders = [self.root.clone()].into_iter().chain(hosts.map(|host| host.path()));
        if let Some(version) = folders.find_map(|folder| version_of_headers(&folder)) {
            return Ok(version);
        }
        let nvlink = self.tool("nvlink")?;
        let (_, banner) = Command::new(&nvlink).arg("--version").query()?;
        CudaVersion::of_banner(&banner)
            .with_context(|| format!("{} --version names no CUDA release", printable_path(&nvlink)))
    }
}

/// The toolkits of NVIDIA's wheels, `nvidia/cu13` and later, that pip has installed together with fatlink.
fn in_python_environment() -> Vec<PathBuf> {
    let program = env::current_exe().unwrap_or_default();
    let Some(prefix) = program.ancestors().nth(2) else { return Vec::new() };
    let libraries =
        ["lib", "lib64"].into_iter().flat_map(|name| fs::read_dir(prefix.join(name))).flatten().flatten();
    let mut pythons: Vec<PathBuf> = libraries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"))
        .map(|entry| entry.path())
        .collect();
    pythons.sort();
    let sites =
        pythons.iter().flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
    // `pip install --target` puts the packages beside `bin`.
    let toolkits = sites.chain([prefix.to_owned()]).flat_map(|site| versioned(&site.join("nvidia"), "cu"));
    toolkits.map(|(_, root)| root).collect()
}

/// The version of the headers in `folder/include`.
fn version_of_headers(folder: &Path) -> Option<CudaVersion> {
    let header = file::read(&folder.join("include/cuda_runtime_api.h")).ok()?;
    let digits =
        header.split_once_str("#define CUDART_VERSION")?.1.fields_with(char::is_whitespace).next()?;
    let number: u32 = digits.to_str().ok()?.parse().ok()?;
    Some(CudaVersion { major: number / 1000, minor: number % 1000 / 10 })
}
