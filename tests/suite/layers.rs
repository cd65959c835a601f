//! The compiler does not police imports within a crate, so this does.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::ROOT;

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![if path.exists() { path.to_owned() } else { path.with_extension("rs") }],
    }
}

fn text_of(module: &str) -> impl Iterator<Item = (PathBuf, String)> {
    sources(&Path::new(ROOT).join("src").join(module))
        .into_iter()
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

#[test]
fn modules_import_only_from_those_above_them() {
    let library = fs::read_to_string(format!("{ROOT}/src/lib.rs")).unwrap();
    let layers: Vec<&str> =
        library.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';')).collect();
    assert!(layers.len() > 5);
    for (rank, layer) in layers.iter().enumerate() {
        for (path, text) in text_of(layer) {
            for rest in text.split("crate::").skip(1) {
                let imported: String =
                    rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
                assert!(layers[..=rank].contains(&&*imported), "{path:?} imports crate::{imported}");
            }
        }
    }
}

#[test]
fn formats_touch_neither_files_nor_processes() {
    for (path, text) in text_of("format") {
        for forbidden in ["std::fs", "std::env", "std::process"] {
            assert!(!text.contains(forbidden), "{path:?} uses {forbidden}");
        }
    }
}
