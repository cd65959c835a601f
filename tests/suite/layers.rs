//! The compiler does not check the direction of imports within a crate, so these tests do.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use walkdir::WalkDir;

use crate::harness::ROOT;

/// A module's path, or an item's, such as `["link", "args"]`.
type Name = Vec<String>;

/// Every path in `tokens`, with `a::{b, c}` expanded to `a::b` and `a::c`. Test modules are left out.
fn paths_in(tokens: TokenStream, prefix: &Name, found: &mut Vec<Name>) {
    let mut path = prefix.clone();
    let mut continues = true;
    for token in tokens {
        match &token {
            TokenTree::Punct(colon) if colon.as_char() == ':' => {
                continues |= colon.spacing() == proc_macro2::Spacing::Joint;
                continue;
            }
            TokenTree::Ident(word) if word == "tests" && path == ["mod"] => return,
            TokenTree::Group(group) if continues => paths_in(group.stream(), &path, found),
            TokenTree::Group(group) => paths_in(group.stream(), &Name::new(), found),
            _ => {}
        }
        if !(continues && matches!(token, TokenTree::Ident(_))) {
            found.push(std::mem::replace(&mut path, prefix.clone()));
        }
        if let TokenTree::Ident(word) = &token {
            path.push(word.to_string());
        }
        continues = matches!(&token, TokenTree::Punct(comma) if comma.as_char() == ',');
    }
    found.push(path);
}

/// Each module of the library, and the paths that it mentions, made absolute.
fn modules() -> BTreeMap<Name, Vec<Name>> {
    let source = Path::new(ROOT).join("src");
    let files = WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path());
    let is_module = |path: &PathBuf| {
        path.extension() == Some("rs".as_ref())
            && !path.starts_with(source.join("bin"))
            && !["lib.rs", "tests.rs", "testing.rs"].iter().any(|name| path.ends_with(name))
    };
    let read = |path: PathBuf| {
        let relative = path.strip_prefix(&source).unwrap().with_extension("");
        let name: Name = relative
            .iter()
            .map(|part| part.to_str().unwrap().to_owned())
            .filter(|part| part != "mod")
            .collect();
        let mut paths: Vec<Name> = Vec::new();
        paths_in(fs::read_to_string(&path).unwrap().parse().unwrap(), &Name::new(), &mut paths);
        let absolute = |path: Name| match path.iter().take_while(|part| *part == "super").count() {
            0 if path.first().is_some_and(|first| first == "crate") => path[1..].to_vec(),
            0 => [vec!["extern".to_owned()], path].concat(),
            levels => [&name[..name.len() - levels], &path[levels..]].concat(),
        };
        let paths = paths.into_iter().map(absolute).collect();
        (name, paths)
    };
    files.filter(is_module).map(read).collect()
}

/// The pairs of sibling modules in which the first, or a module inside it, imports from the second.
fn sibling_imports() -> BTreeSet<(Name, Name)> {
    let modules = modules();
    let mut imports: BTreeSet<(Name, Name)> = BTreeSet::new();
    for (module, paths) in &modules {
        for path in paths {
            let shared = module.iter().zip(path).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (module.get(..=shared), path.get(..=shared))
                && modules.contains_key(to)
            {
                imports.insert((from.to_vec(), to.to_vec()));
            }
        }
    }
    imports
}

fn name(text: &str) -> Name {
    text.split("::").filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

#[test]
fn modules_import_only_from_those_declared_above_them() {
    let imports = sibling_imports();
    for (parent, file) in [("", "src/lib.rs"), ("link", "src/link/mod.rs")] {
        let text = fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
        let declared = text.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
        let order: Vec<Name> = declared.map(|module| name(&format!("{parent}::{module}"))).collect();
        let rank = |module: &Name| order.iter().position(|other| other == module);
        let ranked: Vec<_> = imports.iter().filter(|(from, _)| rank(from).is_some()).collect();
        assert!(ranked.len() > order.len(), "{file}: found only {ranked:?}");
        for (from, to) in ranked {
            assert!(rank(to) < rank(from), "{from:?} imports from {to:?}, which {file} declares later");
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut imports = sibling_imports();
    assert!(imports.contains(&(name("format::symbols"), name("format::ptx"))));
    // Remove the modules that import nothing, or that nothing imports, until only circles are left.
    loop {
        let before = imports.clone();
        imports.retain(|(from, to)| {
            before.iter().any(|(a, _)| a == to) && before.iter().any(|(_, b)| b == from)
        });
        if imports == before {
            break;
        }
    }
    assert!(imports.is_empty(), "{imports:#?}");
}

#[test]
fn formats_touch_neither_files_nor_processes() {
    let modules = modules();
    let does_io = |paths: &[Name]| {
        let forbidden = ["fs", "env", "process"].map(|module| name(&format!("extern::std::{module}")));
        paths.iter().any(|path| forbidden.iter().any(|prefix| path.starts_with(prefix)))
    };
    assert!(does_io(&modules[&name("sys::process")]) && modules.contains_key(&name("format::elf")));
    for (module, paths) in modules.iter().filter(|(module, _)| module[0] == "format") {
        assert!(!does_io(paths), "{module:?} uses files, the environment or processes");
    }
}

#[test]
fn jobs_know_nothing_of_gpus() {
    let used: Vec<String> = sibling_imports()
        .into_iter()
        .filter(|(from, _)| *from == ["jobs"])
        .map(|(_, to)| to.join("::"))
        .collect();
    assert_eq!(used, ["bytes", "origin", "sys"]);
}
