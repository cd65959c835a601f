//! Readable names for intermediate files, no two alike.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::sys::path::name_part;

/// Names depend only on the inputs, since tools copy them into debug information.
pub struct Names {
    prefix: OsString,
    uses: FxHashMap<String, usize>,
}

impl Names {
    pub fn inside(folder: &Path) -> Names {
        Names { prefix: folder.join("").into(), uses: FxHashMap::default() }
    }

    /// Names that start with the output's name, so that two links in one folder do not collide.
    pub fn beside(output: &Path) -> Names {
        let is_device = output.starts_with("/dev") && !output.starts_with("/dev/shm");
        let output = if is_device { Path::new("a.out") } else { output };
        // With `./` in front no name can pass for an option.
        let mut prefix: OsString = Path::new(".").join(output).into();
        prefix.push(".");
        Names { prefix, uses: FxHashMap::default() }
    }

    /// A name for an input of the job that writes `output`, which must be one of our names. It depends on
    /// that job alone, and so stays the same when other jobs come and go.
    pub fn file_in_part(&mut self, output: &Path, stem: &[u8], extension: &str) -> PathBuf {
        let output = output.with_extension("");
        let own = &output.as_os_str().as_encoded_bytes()[self.prefix.len()..];
        self.unique(format!("{}.{}", String::from_utf8_lossy(own), name_part(stem)), extension)
    }

    /// `PART.PART.EXTENSION`, with `~2`, `~3` and so on for a name that is taken.
    pub fn file(&mut self, parts: &[&[u8]], extension: &str) -> PathBuf {
        let parts: Vec<String> = parts.iter().map(|part| name_part(part)).collect();
        self.unique(parts.join("."), extension)
    }

    fn unique(&mut self, stem: String, extension: &str) -> PathBuf {
        let uses = self.uses.entry(format!("{stem}.{extension}")).or_default();
        *uses += 1;
        let mut path = self.prefix.clone();
        path.push(if *uses == 1 {
            format!("{stem}.{extension}")
        } else {
            format!("{stem}~{uses}.{extension}")
        });
        path.into()
    }
}
