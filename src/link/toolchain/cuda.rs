//! Finds the one CUDA toolkit that all of a link's NVIDIA tools come from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::{find_in, folders_in, is_executable, variable, versioned};
use crate::origin::printable_path;
use crate::sys::file;
use crate::sys::process::Command;

const VARIABLES: [&str; 4] = ["CUDA_PATH", "CUDA_HOME", "CUDA_ROOT", "CUDAToolkit_ROOT"];

#[derive(Clone, Debug)]
pub struct Toolkit {
    pub root: PathBuf,
    /// How the toolkit was found, for messages.
    pub source: &'static str,
}

impl Toolkit {
    /// Finds the toolkit. `runtime` is the libcudart on the link line, which is usually inside a toolkit.
    pub fn find(option: Option<&Path>, runtime: Option<&Path>) -> Result<Toolkit> {
        let at = |source: &'static str| move |root: &Path| Toolkit { root: root.to_owned(), source };
        if let Some(root) = option {
            return Ok(at("--cuda-path")(root));
        }
        let mut candidates: Vec<Toolkit> = Vec::new();
        for name in VARIABLES {
            candidates.extend(variable(name).as_deref().map(at(name)));
        }
        let in_path = find_in(&folders_in("PATH"), "nvlink").and_then(|nvlink| nvlink.canonicalize().ok());
        candidates.extend(in_path.as_deref().and_then(|nvlink| nvlink.ancestors().nth(2)).map(at("PATH")));
        // libcudart is in ROOT/lib64 or in ROOT/targets/HOST/lib.
        let runtime = runtime.and_then(|library| library.canonicalize().ok());
        for depth in [2, 4] {
            candidates.extend(
                runtime
                    .as_deref()
                    .and_then(|library| library.ancestors().nth(depth))
                    .map(at("the link's libcudart")),
            );
        }
        let mut installed: Vec<PathBuf> = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from).into();
        installed.extend(versioned(Path::new("/usr/local"), "cuda-").into_iter().map(|(_, root)| root));
        candidates.extend(installed.iter().map(PathBuf::as_path).map(at("the usual install folders")));

        if let Some(toolkit) = candidates.iter().find(|toolkit| toolkit.tool("nvlink").is_ok()) {
            return Ok(toolkit.clone());
        }
        let folders: Vec<String> =
            candidates.iter().map(|toolkit| printable_path(&toolkit.bin()).to_string()).collect();
        bail!(
            "nvlink not found; looked in PATH, {}; name a CUDA toolkit with --cuda-path or CUDA_PATH",
            folders.join(", ")
        )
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

    /// The toolkit's major version. Read from a header if possible, which is quicker than running nvlink.
    pub fn major_version(&self) -> Result<u32> {
        let number_after = |text: &[u8], marker: &str| -> Option<u32> {
            let digits = text
                .split_once_str(marker)?
                .1
                .trim_ascii_start()
                .split(|byte| !byte.is_ascii_digit())
                .next()?;
            digits.to_str().ok()?.parse().ok()
        };
        if let Ok(header) = file::read(&self.root.join("include/cuda_runtime_api.h"))
            && let Some(version) = number_after(&header, "#define CUDART_VERSION")
        {
            return Ok(version / 1000);
        }
        let nvlink = self.tool("nvlink")?;
        let (_, banner) = Command::new(&nvlink).arg("--version").query()?;
        number_after(&banner, "release ")
            .with_context(|| format!("{} --version names no CUDA release", printable_path(&nvlink)))
    }
}
