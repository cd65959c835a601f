//! The CPU device really runs, so there a split is judged by what the program prints.

use super::{Build, MAX, OFF, assert_mostly_split, seeds};

fn output(build: &Build, program: &str) -> String {
    build.sandbox.script("split-run", &[program]).exits(0).stdout
}

#[test]
fn equal_those_of_the_whole_link_and_the_host() {
    let mut shard_counts = Vec::new();
    for seed in seeds(0, 4) {
        let (host, device) = (Build::new("host", seed), Build::new("cpu", seed));
        for linker in ["-fuse-ld=bfd", "-fuse-ld=lld"] {
            host.link("host", &[linker]);
            device.link("whole", &[linker, OFF]);
            shard_counts.push(device.link("split", &[linker, MAX]).len());

            let (expected, whole) = (output(&host, "host"), output(&device, "whole"));
            assert!(expected.lines().count() > 30, "{expected}");
            assert_eq!(output(&device, "split"), whole, "seed {seed}, {linker}: split against whole");
            assert_eq!(whole, expected, "seed {seed}, {linker}: whole against the host");
        }
    }
    assert_mostly_split(&shard_counts);
}
