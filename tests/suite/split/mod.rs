//! Split device LTO against the unsplit link and the host, on seeded random programs.

mod images;
mod program;
mod relinks;
mod results;

use std::ops::Range;

use crate::harness::{Outcome, Sandbox};
use program::{FILES, Program};

const MAX: &str = "-Wl,--device-split=max,--print-shards";
const OFF: &str = "-Wl,--device-split=off";

/// `count` seeds, unless `FATLINK_TEST_SEEDS` gives another number. Tests start at different ones to see more programs.
fn seeds(first: u64, count: u64) -> Range<u64> {
    first..first + std::env::var("FATLINK_TEST_SEEDS").map_or(count, |count| count.parse().unwrap())
}

/// A generated program, compiled in one of the dialects of `scripts/split-build`.
struct Build {
    sandbox: Sandbox,
    program: Program,
    dialect: &'static str,
    /// The objects and the archive, in the order of the link line.
    inputs: Vec<String>,
}

impl Build {
    fn new(dialect: &'static str, seed: u64) -> Build {
        // Shown if the test fails.
        println!("{dialect}, seed {seed}");
        let program = Program::new(seed, dialect);
        let objects = (0..program.archived).map(|file| format!("f{file}.o"));
        let inputs = ["main.o".to_owned()].into_iter().chain(objects).chain(["lib.a".to_owned()]).collect();
        let build = Build { sandbox: Sandbox::new(), program, dialect, inputs };
        build.program.write(&build.sandbox);
        build.sandbox.run("g++", &["-fPIC", "-c", "main.cpp"]).succeeds();
        (0..FILES).for_each(|file| build.compile_file(file));
        build.archive();
        build
    }

    fn step(&self, step: &str, arguments: &[&str]) -> Outcome {
        self.sandbox.script("split-build", &[&[self.dialect, step], arguments].concat()).exits(0)
    }

    fn compile(&self, source: &str, options: &str) {
        self.step("compile", &options.split(' ').chain([source]).collect::<Vec<_>>()).succeeds();
    }

    fn compile_file(&self, file: usize) {
        self.compile(&format!("f{file}.cpp"), self.program.options[file]);
    }

    fn archive(&self) {
        let members: Vec<String> = (self.program.archived..FILES).map(|file| format!("f{file}.o")).collect();
        let members = members.iter().map(String::as_str);
        let arguments: Vec<&str> = ["rcsD", "lib.a"].into_iter().chain(members).collect();
        self.sandbox.run("ar", &arguments).succeeds();
    }

    /// Returns the shards that the link reports.
    fn link(&self, output: &str, options: &[&str]) -> Vec<Shard> {
        let inputs: Vec<&str> = self.inputs.iter().map(String::as_str).collect();
        let report = self.step("link", &[&inputs, options, &["-o", output]].concat()).stderr;
        println!("{output} {options:?}\n{report}");
        report.lines().filter_map(Shard::parse).collect()
    }
}

/// A line of `--print-shards`.
#[derive(Debug)]
struct Shard {
    gpu: String,
    name: String,
    hit: bool,
    /// The numbers of its generated kernels.
    kernels: Vec<usize>,
    /// Whether it has too many kernels for the report to name them all.
    has_more: bool,
}

impl Shard {
    fn parse(line: &str) -> Option<Shard> {
        let (gpu, rest) = line.split_once(" shard ")?;
        let (name, rest) = rest.split_once(": ")?;
        let (facts, kernels) = rest.rsplit_once(": ").unwrap_or((rest, ""));
        Some(Shard {
            gpu: gpu.to_owned(),
            name: name.to_owned(),
            hit: facts.split(", ").any(|fact| fact == "hit"),
            kernels: kernels.split(", ").filter_map(program::kernel_number).collect(),
            has_more: kernels.ends_with(" more"),
        })
    }
}

/// A link that stays whole passes every other check, so most must not.
#[track_caller]
fn assert_mostly_split(shard_counts: &[usize]) {
    let split = shard_counts.iter().filter(|&&count| count >= 3).count();
    assert!(2 * split > shard_counts.len(), "too few shards: {shard_counts:?}");
}
