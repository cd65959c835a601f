//! `fatlink prune`: it keeps what nvprune keeps, and the result still links and registers.

use crate::harness::{LINKERS, assert_contains};
use crate::inspect::inspector;

#[test]
fn objects_archives_and_fat_binaries_keep_what_nvprune_keeps() {
    let sandbox = inspector(
        "CUDA=$CUDA13; nv k $(code 80 86 90) $(ptx 90); nv m $(code 80 90) -rdc=true; ar rcs lib.a k.o m.o; section k.o .nv_fatbin > k.fatbin",
    );
    for (file, gpu, expected) in
        [("k.o", "sm_89", "sm_86"), ("lib.a", "sm_90", "sm_90 sm_90"), ("k.fatbin", "sm_80", "sm_80")]
    {
        sandbox.prints(
            &format!(
                "fatlink prune {file} --keep {gpu} -o our-{file}; $TOOLS/nvprune/bin/nvprune -arch {gpu} {file} -o their-{file}
                rm -rf a b; fatlink extract our-{file} -o a; fatlink extract their-{file} -o b; diff <(digests a) <(digests b)
                test $(same_images our-{file}) = $(ls a | wc -l); test $(stat -c %s our-{file}) -lt $(stat -c %s {file}); listed .arch our-{file}"
            ),
            expected,
        );
    }
    sandbox.prints(
        "$CUDA13/bin/nvcc -arch=sm_90 main.o our-lib.a -L$CUDA13/lib64 -o app; kernels app",
        "sm_90:_Z1kPi sm_90:_Z1mPi",
    );
}

#[test]
fn ptx_stays_where_it_is_needed_or_asked_for() {
    let sandbox = inspector("nv k $(code 80 90a) $(ptx 80 90)");
    for (arguments, expected) in [
        ("sm_90", "sm_90a/cubin"),
        ("sm_120", "sm_90/ptx"),
        ("sm_86 --keep-ptx", "sm_80/cubin sm_80/ptx"),
        ("sm_80,sm_90", "sm_80/cubin sm_90a/cubin"),
    ] {
        let script = format!(
            "fatlink prune k.o -o out.o --keep {arguments}; listed .arch,.format out.o | xargs -n1 | sort | xargs"
        );
        sandbox.prints(&script, expected);
    }
}

#[test]
fn host_code_follows_the_containers_that_move() {
    let sandbox = inspector("");
    for (compile, gpu, magic) in [
        ("cucc --offload-arch=sm_80,sm_90", "sm_90", "start=ba55ed50"),
        ("hip --offload-arch=gfx90a,gfx1100", "gfx90a", "start=4c435f5f"),
        ("hip --offload-arch=gfx90a,gfx1100 --offload-compress", "gfx1100", "start=424f4343"),
    ] {
        sandbox.ok(&format!("B= {compile} -fno-gpu-rdc k.cu m.cu; ld -r k.o m.o -o joined.o; fatlink prune joined.o --keep {gpu} -o pruned.o"));
        for linker in LINKERS {
            let run = |object: &str| {
                sandbox.ok(&format!("g++ -fuse-ld={linker} main.o {object} $RECORDER -o app; ./app"))
            };
            let calls = run("joined.o");
            assert_eq!((calls.matches(magic).count(), run("pruned.o")), (2, calls));
            sandbox.prints("listed '.arch,.kernels[].name' app -k", &format!("{gpu}/_Z1kPi {gpu}/_Z1mPi"));
        }
    }
}

#[test]
fn bundles_stay_readable_by_the_bundler() {
    let sandbox = inspector(
        "gpus=--offload-arch=gfx90a:xnack+,gfx90a:xnack-,gfx1100; hip $gpus -fgpu-rdc k.cu m.cu; hip $gpus --cuda-device-only k.cu -o bundle",
    );
    sandbox.prints(
        "fatlink prune bundle --keep gfx90a -o bundle; clang-offload-bundler --type=o --list --input=bundle | grep -o 'gfx.*' | sort | xargs",
        "gfx90a:xnack+ gfx90a:xnack-",
    );
    sandbox.prints(
        "for object in k.o m.o; do fatlink prune $object --keep gfx1100 -o $object; done; listed .arch k.o
        B= cc -fgpu-rdc --hip-link -no-hip-rt -nogpulib --offload-arch=gfx1100 main.o k.o m.o $RECORDER -o app
        ./app | grep -c launch; listed '.arch,.kernels[].name' app -k",
        "gfx1100\n2\ngfx1100/_Z1kPi/_Z1mPi",
    );
}

#[test]
fn packages_link_with_both_wrappers() {
    let sandbox = inspector(
        "cucc --offload-arch=sm_80,sm_86,sm_90 k.cu; LLVM=23 cucc --offload-arch=sm_80,sm_86,sm_90 m.cu; ar rcsT thin.a k.o m.o",
    );
    for shims in ["", "B="] {
        sandbox.prints(
            &format!("fatlink prune thin.a --keep sm_89 -o lib.a; {shims} culink main.o -Wl,--whole-archive lib.a -Wl,--no-whole-archive $CUDART -o app; kernels app"),
            "sm_86:_Z1kPi sm_86:_Z1mPi",
        );
    }
    // The only code of m for sm_89 is a looser fit than k's, and the link for it needs k too.
    sandbox.ok("cucc --offload-arch=sm_80,sm_90 m.cu; ld -r k.o m.o -o joined.o; ar rcs mixed.a k.o m.o");
    for file in ["joined.o", "mixed.a"] {
        sandbox.prints(
            &format!("fatlink prune {file} --keep sm_89 -o {file}; culink main.o {file} $CUDART -Wl,--fatal-warnings -o app; kernels app"),
            "sm_80:_Z1kPi sm_80:_Z1mPi sm_86:_Z1kPi sm_86:_Z1mPi",
        );
    }
}

#[test]
fn a_container_is_emptied_only_on_request() {
    let sandbox = inspector("nv k $(code 80 90); nv m $(code 80); ar rcs lib.a k.o m.o");
    sandbox.fails(
        "fatlink prune lib.a --keep sm_90 -o out.a",
        &["lib.a(m.o)", "no code for sm_90, only for sm_80", "--allow-empty"],
    );
    sandbox.prints(
        "test ! -e out.a; fatlink prune lib.a --keep sm_90 --allow-empty -o out.a; g++ main.o out.a $CUDART -o app; kernels app",
        "sm_90:_Z1kPi",
    );
    assert_contains(
        &sandbox.ok("fatlink prune lib.a --keep sm_80,sm_90 -o out.a 2>&1"),
        &["warning: lib.a(m.o)", "kept 3 of 3"],
    );
    sandbox
        .fails("fatlink prune app --keep sm_90 -o out", &["app: cannot prune a program or a shared library"]);
    sandbox.fails(
        "cucc --offload-arch=sm_80,sm_90 -flto k.cu; fatlink prune k.o --keep sm_90 -o out",
        &["k.o: cannot prune host bitcode"],
    );
    sandbox.fails(
        "cucc --offload-arch=sm_90 k.cu; cucc --offload-arch=sm_80 m.cu; ld -r k.o m.o -o joined.o
        fatlink prune joined.o --keep sm_90 -o out",
        &["has m(int*) only for other GPUs"],
    );
}
