//! A series of changes to a program, each linked through one cache and also from nothing.

use fastrand::Rng;

use super::program::{FILES, unrelated_file};
use super::{Build, MAX, Shard, assert_mostly_split, seeds};

/// Links through the cache, and checks the bytes against a link with no cache and another number of jobs.
fn relink(build: &Build, random: &mut Rng) -> Vec<Shard> {
    let cache = format!("-Wl,--device-cache={}", build.sandbox.path("store").display());
    let jobs = format!("-Wl,--wrapper-jobs={}", random.usize(2..9));
    // The shards of a CPU device are cached only if lld links them.
    let lld = "-fuse-ld=lld";
    let shards = build.link("app", &[MAX, lld, &cache, &jobs]);
    let cached = build.sandbox.read("app");
    build.link("app", &[MAX, lld, "-Wl,--wrapper-jobs=1"]);
    assert!(cached == build.sandbox.read("app"), "the cached link differs from a cold one");
    shards
}

#[track_caller]
fn assert_undisturbed(shards: &[Shard]) {
    for shard in shards.iter().filter(|shard| !shard.kernels.is_empty()) {
        assert!(shard.hit, "an unrelated file disturbed {shard:?}");
    }
}

/// Returns how many shards the edit could not reach.
fn edit(build: &Build, random: &mut Rng) -> usize {
    let file = random.usize(..FILES);
    println!("editing f{file}.cpp");
    build.program.write_file(&build.sandbox, file, random.usize(1000..1_000_000));
    build.compile_file(file);
    build.archive();

    let shards = relink(build, random);
    assert!(shards.iter().any(|shard| !shard.hit), "the edit changed nothing");
    let reaches = |&kernel: &usize| build.program.kernels[kernel].files.contains(&file);
    let apart: Vec<&Shard> = shards
        .iter()
        .filter(|shard| !shard.kernels.is_empty() && !shard.has_more && !shard.kernels.iter().any(reaches))
        .collect();
    // One shard has all the constructors, whichever kernels it has.
    let allowed = usize::from(build.program.constructors.contains(&file));
    let missed: Vec<_> = apart.iter().filter(|shard| !shard.hit).collect();
    assert!(missed.len() <= allowed, "f{file}.cpp is out of the reach of {missed:?}");
    apart.len()
}

fn check(dialect: &'static str, first_seed: u64) {
    let (mut shard_counts, mut spared) = (Vec::new(), 0);
    for seed in seeds(first_seed, 1) {
        let mut random = Rng::with_seed(seed);
        let mut build = Build::new(dialect, seed);
        shard_counts.push(relink(&build, &mut random).len());
        spared += edit(&build, &mut random);

        build.sandbox.write("extra.cpp", unrelated_file(random.usize(..1000)));
        build.compile("extra.cpp", "-O2");
        build.inputs.insert(random.usize(..=build.inputs.len()), "extra.o".to_owned());
        assert_undisturbed(&relink(&build, &mut random));
        spared += edit(&build, &mut random);

        build.inputs.retain(|input| input != "extra.o");
        assert_undisturbed(&relink(&build, &mut random));

        // No file changes here, but other definitions win, and constructors run in another order.
        build.inputs[1..=build.program.archived].reverse();
        build.compile("spare.cpp", "-O2");
        build.inputs.insert(1, "spare.o".to_owned());
        relink(&build, &mut random);
    }
    assert_mostly_split(&shard_counts);
    assert!(spared > 0, "every edit reached every shard");
}

#[test]
fn of_hip_equal_cold_links() {
    check("hip", 16);
}

#[test]
fn of_cuda_equal_cold_links() {
    check("cuda", 17);
}

#[test]
fn for_the_cpu_equal_cold_links() {
    check("cpu", 18);
}
