//! Seeded truncation and mutation of real inputs: the result is a message, and never a crash.

use crate::harness::Sandbox;

#[test]
fn damaged_inputs_never_crash_a_program() {
    let sandbox = Sandbox::new(
        "echo '__global__ void k() {} void f() { k<<<1, 1>>>(); }' > k.cu; cucc --offload-arch=sm_80,sm_86 k.cu
        hipcc --offload-arch=gfx90a -flto k.cu -o bitcode.o; section k.o .llvm.offloading > package
        ar rcs archive.a k.o; ar rcsT thin.a k.o archive.a; echo 'GROUP ( k.o AS_NEEDED ( -lm ) ) /* */' > script",
    );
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
    let statuses = sandbox.ok(
        "ulimit -v 4000000
        try() { timeout 60 \"$@\" > /dev/null 2> log && echo 0 || { echo $? $(grep -m1 -c error: log) \"$@\"; }; }
        for file in damaged.*; do
            try fatlink-pack $file --archive --image=file=out.a
            try fatlink-embed $file --package package -o out.o
            try fatlink-ld --dry-run --cuda-path=$CUDA --gc-sections -u _Z1fv $file
        done",
    );
    let crashes: Vec<&str> =
        statuses.lines().filter(|line| *line != "0" && !line.starts_with("1 1 ")).collect();
    assert!(crashes.is_empty(), "{crashes:#?}");
    assert!(statuses.lines().filter(|line| *line == "0").count() > 50 && statuses.contains("1 1 fatlink-ld"));
}
