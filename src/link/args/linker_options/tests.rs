//! Compares the tables of options with the real linkers.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::*;

const FLAVORS: [Flavor; 5] = [Flavor::Bfd, Flavor::Gold, Flavor::Lld, Flavor::Mold, Flavor::Wild];

/// What the program prints on both streams.
fn run(folder: &Path, program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).current_dir(folder).env("LC_ALL", "C").output().unwrap();
    [output.stdout, output.stderr].concat().to_str_lossy().into_owned()
}

/// Every letter, and with one dash and with two, every option of the linker's help and of any linker's table.
fn spellings(help: &str) -> BTreeSet<String> {
    let in_help = help
        .split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
        .filter(|word| word.starts_with('-'))
        .map(|word| word.trim_matches('-'));
    let in_tables = FLAVORS.map(value_options::of).map(|table| [table.long, table.two_dashes].concat());
    // `mold -run` starts a program and is no link.
    let names = in_help.chain(in_tables.concat()).filter(|&name| name.len() > 1 && name != "run");
    let long = names.flat_map(|name| [format!("-{name}"), format!("--{name}")]);
    long.chain(('a'..='z').chain('A'..='Z').map(|letter| format!("-{letter}"))).collect()
}

fn agrees_with(linker: &str, flavor: Flavor) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("marker.s"), ".globl marker\nmarker:\n").unwrap();
    assert_eq!(run(folder, "as", &["marker.s", "-o", "marker.o"]), "");
    let object = fs::read(folder.join("marker.o")).unwrap();

    let links_next_argument = |option: &str| {
        // An earlier option may have made it an output.
        let _ = fs::remove_file(folder.join("marker.o"));
        fs::write(folder.join("marker.o"), &object).unwrap();
        run(folder, linker, &["-y", "marker", option, "marker.o"]).contains("definition of marker")
    };
    let misses_value = |option: &str| {
        let said = run(folder, linker, &[option]);
        // GNU ld says this both of an unknown option and of one that lacks its value.
        let unknown = "unrecognized option";
        ["missing argument", "argument missing"].iter().any(|text| said.contains(text))
            || (said.contains(unknown) && !run(folder, linker, &[option, "1"]).contains(unknown))
    };
    assert!(links_next_argument("-s") && !misses_value("-s"));
    assert!(!links_next_argument("-Map") && misses_value("-Map"));

    let is_wrong = |option: &String| match takes_next_argument(option.as_bytes(), flavor) {
        // The value of `--just-symbols` is read for its symbols, so ask for a missing value first.
        true => !misses_value(option) && links_next_argument(option),
        false => misses_value(option),
    };
    let wrong: Vec<String> =
        spellings(&run(folder, linker, &["--help"])).into_iter().filter(is_wrong).collect();
    assert!(wrong.is_empty(), "{linker} reads the argument after these differently: {wrong:?}");
}

#[test]
fn gnu_ld_agrees() {
    agrees_with("ld.bfd", Flavor::Bfd);
}

#[test]
fn gold_agrees() {
    agrees_with("ld.gold", Flavor::Gold);
}

#[test]
fn lld_agrees() {
    agrees_with("ld.lld-19", Flavor::Lld);
    agrees_with("ld.lld-22", Flavor::Lld);
}

#[test]
fn mold_agrees() {
    agrees_with("ld.mold", Flavor::Mold);
}

#[test]
fn long_options_with_one_dash_are_not_short_ones() {
    let word = |arg: &'static str| classify(arg.as_bytes(), Flavor::Bfd);
    assert_eq!(word("-orphan-handling=place"), Word::WithValue(b"orphan-handling", b"place"));
    assert_eq!(word("-export-dynamic"), Word::Flag(b"export-dynamic"));
    assert_eq!(word("-rpath"), Word::NeedsValue(b"rpath"));
    assert_eq!(word("-output"), Word::WithValue(b"o", b"utput"));
    assert_eq!(word("-L=/lib"), Word::WithValue(b"L", b"=/lib"));
    assert_eq!(classify(b"-icf=all", Flavor::Lld), Word::WithValue(b"icf", b"all"));
}
