//! Seeded truncation and mutation of real inputs: the result is a message, and never a crash.

use crate::harness::Sandbox;

#[test]
fn the_packager_embedder_and_linker_never_crash() {
    let sandbox = Sandbox::new();
    sandbox.script("damage-linker-inputs", &[]).succeeds();
    let mut random = fastrand::Rng::with_seed(7);
    for name in ["k.o", "bitcode.o", "package", "archive.a", "thin.a", "script"] {
        let original = sandbox.read(name);
        for round in 0..40 {
            let mut data = original.clone();
            if round % 8 == 0 {
                data.truncate(random.usize(..data.len()));
            } else {
                // Headers and tables lie at the two ends.
                for _ in 0..random.usize(1..8) {
                    let distance = random.usize(..data.len().min(1200));
                    let index = if random.bool() { distance } else { data.len() - 1 - distance };
                    data[index] = [0, 0xFF, 0x80, random.u8(..)][random.usize(..4)];
                }
            }
            sandbox.write(&format!("damaged.{name}.{round}"), data);
        }
    }
    sandbox.script("damage-linker-check", &[]).succeeds();
}

#[test]
fn the_inspector_never_crashes() {
    let sandbox = Sandbox::new();
    sandbox.script("damage-inspector-inputs", &[]).succeeds();
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["fatbin", "joined", "hsaco", "bundle", "compressed"] {
        let intact = sandbox.read(name);
        for round in 0..40 {
            let mut damaged = intact.clone();
            for _ in 0..4 {
                let span = if random.bool() { 200 } else { damaged.len() };
                damaged[random.usize(4..span)] = [0, 0xFF, random.u8(..)][random.usize(..3)];
            }
            damaged.truncate(if round % 8 == 0 { random.usize(..intact.len()) } else { intact.len() });
            sandbox.write(&format!("damaged.{name}.{round}"), damaged);
        }
    }
    sandbox.script("damage-inspector-check", &[]).succeeds();
}
