//! Our choice of archive members against each real linker's own account of what it took, on
//! seeded random graphs of objects, archives, shared libraries and weak symbols.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::harness::Sandbox;

const FILES: usize = 14;
const SYMBOLS: usize = 12;

fn assembly(random: &mut Rng, index: usize) -> String {
    let mut text = format!(".data\nfile{index}: .quad 0\n");
    for symbol in 0..SYMBOLS {
        text += &match random.usize(..24) {
            0..3 => format!(
                ".globl s{symbol}\n.type s{symbol}, @object\n.size s{symbol}, 8\ns{symbol}: .quad 0\n"
            ),
            3 => {
                format!(".weak s{symbol}\n.type s{symbol}, @object\n.size s{symbol}, 8\ns{symbol}: .quad 0\n")
            }
            4..7 => format!(".quad s{symbol}\n"),
            7 => format!(".weak s{symbol}\n.quad s{symbol}\n"),
            _ => continue,
        };
    }
    text
}

/// Returns the commands that make the libraries, and the link line. Spaces separate the arguments of each.
fn graph(random: &mut Rng) -> (Vec<String>, String) {
    let mut commands = Vec::new();
    let mut items: Vec<String> = Vec::new();
    let mut next = 1;
    while next < FILES {
        let count = random.usize(1..5).min(FILES - next);
        let members = (next..next + count).map(|index| format!("f{index}.o")).collect::<Vec<_>>().join(" ");
        let kind = random.usize(..10);
        items.push(match kind {
            0 => members,
            1 | 2 => {
                commands
                    .push(format!("ld -shared -z muldefs -soname lib{next}.so {members} -o lib{next}.so"));
                if kind == 1 {
                    format!("lib{next}.so")
                } else {
                    format!("--as-needed lib{next}.so --no-as-needed")
                }
            }
            _ => {
                commands.push(format!("ar rcs lib{next}.a {members}"));
                if kind == 3 {
                    format!("--whole-archive lib{next}.a --no-whole-archive")
                } else {
                    format!("lib{next}.a")
                }
            }
        });
        next += count;
    }
    let archives: Vec<String> = items.iter().filter(|item| item.ends_with(".a")).cloned().collect();
    items.extend(random.choice(archives));
    items.insert(if random.bool() { 0 } else { random.usize(..items.len()) }, "f0.o".to_owned());
    if random.bool() {
        let start = random.usize(..items.len());
        items.insert(random.usize(start + 1..=items.len()), "--end-group".to_owned());
        items.insert(start, "--start-group".to_owned());
    }
    if random.usize(..4) == 0 {
        items.insert(0, format!("-u s{}", random.usize(..SYMBOLS)));
    }
    (commands, items.join(" "))
}

/// The N of each `fN.o` in the text.
fn objects_in(text: &str) -> BTreeSet<usize> {
    text.split(['(', ')', ':', ' ', '\n'])
        .filter_map(|word| word.strip_prefix('f')?.strip_suffix(".o")?.parse().ok())
        .collect()
}

/// A package with an empty object for the CPU device.
fn package() -> Vec<u8> {
    let sandbox = Sandbox::new();
    sandbox.run("as", &["/dev/null", "-o", "empty.o"]).succeeds();
    let image = "--image=file=empty.o,triple=x86_64-pc-linux-gnu,kind=openmp";
    sandbox.run(env!("CARGO_BIN_EXE_fatlink-pack"), &["-o", "p.bin", image]).succeeds();
    sandbox.read("p.bin")
}

/// The global symbols of every object, to explain a failure.
fn symbols(sandbox: &Sandbox) -> String {
    let objects: Vec<String> = (0..FILES).map(|index| format!("f{index}.o")).collect();
    let arguments: Vec<&str> = ["-g"].into_iter().chain(objects.iter().map(String::as_str)).collect();
    sandbox.run("nm", &arguments).exits(0).stdout
}

fn check(linker: &str) {
    let seeds = std::env::var("FATLINK_TEST_SEEDS").map_or(25, |count| count.parse().unwrap());
    let package = package();
    let mut members_taken = 0;
    for seed in 0..seeds {
        let sandbox = Sandbox::new();
        let mut random = Rng::with_seed(seed);
        sandbox.write("p.bin", &package);
        for index in 0..FILES {
            let section = ".section .llvm.offloading,\"e\",@0x6fff4c0b\n.incbin \"p.bin\"\n";
            sandbox.write("f.s", assembly(&mut random, index) + section);
            sandbox.run("as", &["f.s", "-o", &format!("f{index}.o")]).succeeds();
        }
        let (commands, line) = graph(&mut random);
        for command in &commands {
            let words: Vec<&str> = command.split(' ').collect();
            sandbox.run(words[0], &words[1..]).succeeds();
        }
        let arguments: Vec<&str> = [linker].into_iter().chain(line.split(' ')).collect();
        sandbox.script("prediction-link", &arguments).succeeds();

        let text = |name| String::from_utf8(sandbox.read(name)).unwrap();
        let (map, selection) = (text("map"), text("selection"));
        // The map is the one account that all four linkers give of the members that they took.
        let theirs: Vec<&str> = map.lines().filter(|line| line.contains(".data")).collect();
        let ours: Vec<&str> =
            selection.lines().filter_map(|line| line.strip_prefix("taken ")?.split(' ').next()).collect();
        assert!(ours.contains(&"f0.o"), "seed {seed}: {selection}");
        assert_eq!(
            objects_in(&ours.join("\n")),
            objects_in(&theirs.join("\n")),
            "seed {seed}: ld.{linker} {line}\n{commands:#?}\n{}",
            symbols(&sandbox)
        );
        members_taken += ours.iter().chain(&theirs).filter(|line| line.contains(".a(")).count();
    }
    assert!(members_taken > 2 * seeds as usize, "the graphs hardly use their archives");
}

#[test]
fn agrees_with_gnu_ld() {
    check("bfd");
}

#[test]
fn agrees_with_gold() {
    check("gold");
}

#[test]
fn agrees_with_lld() {
    check("lld");
}

#[test]
fn agrees_with_mold() {
    check("mold");
}
