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

/// Returns the script that makes the inputs, and the link line.
fn graph(random: &mut Rng) -> (String, String) {
    let mut script = String::from("rm -f *.a\n");
    let mut items: Vec<String> = Vec::new();
    let mut next = 1;
    while next < FILES {
        let count = random.usize(1..5).min(FILES - next);
        let members = (next..next + count).map(|index| format!("f{index}.o")).collect::<Vec<_>>().join(" ");
        let kind = random.usize(..10);
        items.push(match kind {
            0 => members,
            1 | 2 => {
                script += &format!("ld -shared -z muldefs -soname lib{next}.so {members} -o lib{next}.so\n");
                if kind == 1 {
                    format!("lib{next}.so")
                } else {
                    format!("--as-needed lib{next}.so --no-as-needed")
                }
            }
            _ => {
                script += &format!("ar rcs lib{next}.a {members}\n");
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
    (script, items.join(" "))
}

/// The N of each `fN.o` in the text.
fn objects_in(text: &str) -> BTreeSet<usize> {
    text.split(['(', ')', ':', ' ', '\n'])
        .filter_map(|word| word.strip_prefix('f')?.strip_suffix(".o")?.parse().ok())
        .collect()
}

fn check(linker: &str) {
    let sandbox = Sandbox::new(
        "as /dev/null -o empty.o; fatlink-pack -o p.bin --image=file=empty.o,triple=x86_64-pc-linux-gnu,kind=openmp",
    );
    let seeds = std::env::var("FATLINK_TEST_SEEDS").map_or(25, |count| count.parse().unwrap());
    let mut members_taken = 0;
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        for index in 0..FILES {
            let package = ".section .llvm.offloading,\"e\",@0x6fff4c0b\n.incbin \"p.bin\"\n";
            sandbox.write(&format!("f{index}.s"), assembly(&mut random, index) + package);
        }
        let (script, line) = graph(&mut random);
        // The map is the one account that all four linkers give of the members that they took.
        let output = sandbox.ok(&format!(
            "for s in f*.s; do as $s -o ${{s%.s}}.o; done; {script}
            ld.{linker} -shared -z muldefs {line} -o out.so -Map map; grep -E '\\.data' map
            echo ===; $SHIMS/ld.{linker} -shared {line} --print-selection --dry-run 2>&1 | grep ^taken | cut -d' ' -f2"
        ));
        let (theirs, ours) = output.split_once("===").unwrap();
        assert_eq!(
            objects_in(ours),
            objects_in(theirs),
            "seed {seed}: ld.{linker} {line}\n{script}{}",
            sandbox.ok("for o in f*.o; do echo $o $(nm -g $o | cut -c18- | tr -d ' '); done")
        );
        members_taken += output.matches(".a(").count();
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
