//! `fatlink check`: verdicts and exit statuses on what real compilers make.

use crate::harness::{LINKERS, assert_contains};
use crate::inspect::inspector;

#[test]
fn nvidia_rules_for_cubins_ptx_and_suffixes() {
    let sandbox = inspector(
        "nv k $(code 80 90a 100f) -o cubins.o; nv k $(code 80) $(ptx 86) -o jit.o; nv k $(ptx 90a 100f) -o bound.o",
    );
    for (arguments, expected) in [
        ("cubins.o sm_80,sm_89,sm_90,sm_103", "sm_80=native sm_89=native sm_90=native sm_103=native 0"),
        (
            "cubins.o sm_75,sm_87,sm_120,gfx90a",
            "sm_75=cannot-run sm_87=cannot-run sm_120=cannot-run gfx90a=cannot-run 1",
        ),
        ("jit.o sm_86,sm_120", "sm_86=native sm_120=jit 0"),
        ("jit.o sm_120 --no-jit", "sm_120=jit 1"),
        ("bound.o sm_90,sm_103,sm_120", "sm_90=jit sm_103=jit sm_120=cannot-run 1"),
        ("main.o sm_80", "sm_80=cannot-run 1"),
    ] {
        sandbox.prints(&format!("verdicts {arguments}"), expected);
    }
}

#[test]
fn the_parts_that_lack_code_are_named() {
    let sandbox = inspector("nv k $(code 80 90); cucc --offload-arch=sm_80 m.cu; ar rcs lib.a k.o m.o");
    let report = sandbox.ok("fails fatlink check lib.a --gpu sm_86 --gpu sm_90");
    assert_contains(
        &report,
        &[
            "sm_86: runs natively",
            "sm_90: cannot run: no code in 1 of 2 containers",
            "no code: lib.a(m.o), image 3 has sm_80",
        ],
    );
    assert!(!report.contains("k.o"), "{report}");
}

#[test]
fn c06_an_image_that_lacks_a_kernel_does_not_count() {
    let sandbox = inspector(
        "cucc --offload-arch=sm_80,sm_90 k.cu; cucc --offload-arch=sm_80 m.cu
        ld -r k.o m.o -o joined.o; B= culink main.o k.o m.o $CUDART -o app",
    );
    for file in ["joined.o", "app"] {
        sandbox.prints(&format!("verdicts {file} sm_86,sm_90"), "sm_86=native sm_90=cannot-run 1");
        assert_contains(
            &sandbox.ok(&format!("fails fatlink check {file} --gpu sm_90")),
            &["for sm_90 lacks m(int*)"],
        );
    }
}

#[test]
fn an_nvcc_device_link_falls_back_on_the_ptx_of_all_its_inputs() {
    let sandbox = inspector(
        "nv k -rdc=true -arch=sm_80; nv m -rdc=true -arch=sm_80; nv m -rdc=true $(code 80) -o bare.o; nv m $(code 80) -o whole.o",
    );
    for (other, expected) in [("m.o", "jit 0"), ("bare.o", "cannot-run 1"), ("whole.o", "cannot-run 1")] {
        sandbox.prints(
            &format!(
                "$CUDA/bin/nvcc -arch=sm_80 main.o k.o {other} -L$CUDA/lib64 -o app; verdicts app sm_80,sm_90"
            ),
            &format!("sm_80=native sm_90={expected}"),
        );
    }
}

#[test]
fn amd_features_and_generic_targets() {
    let sandbox = inspector(
        "hip --offload-arch=gfx90a:xnack+,gfx11-generic,gfx942 k.cu; nv m $(code 80); ar rcs both.a k.o m.o",
    );
    for (arguments, expected) in [
        (
            "k.o gfx90a:xnack+,gfx942:xnack-,gfx1151",
            "gfx90a:xnack+=native gfx942:xnack-=native gfx1151=native 0",
        ),
        ("k.o gfx90a", "gfx90a:xnack-=cannot-run gfx90a:xnack+=native 1"),
        ("k.o gfx1200,gfx950", "gfx1200=cannot-run gfx950=cannot-run 1"),
        ("$ROCRAND gfx90a,gfx1030", "gfx90a=native gfx1030=native 0"),
        ("both.a sm_80,gfx942", "sm_80=native gfx942=native 0"),
    ] {
        sandbox.prints(&format!("verdicts {arguments}"), expected);
    }
}

#[test]
fn c08_entries_without_an_image_are_found() {
    let sandbox = inspector("kern top 1; mainc top; occ top.c; occ main.c -o omp.o; nv m $(code 80)");
    for linker in LINKERS {
        let report = sandbox.ok(&format!(
            "gcc -fuse-ld={linker} omp.o top.o $OMPLIB -lomp -lomptarget -o app; fails fatlink check app"
        ));
        assert_contains(
            &report,
            &["app: has openmp entries but no image for __omp_offloading_", "fatlink shims"],
        );
    }
    sandbox.ok("olink omp.o top.o -o app; fatlink check app");
    // The program does hold an image, that of m.o, which needs no device link.
    for release in [19, 20, 22] {
        let report = sandbox.ok(&format!(
            "LLVM={release}; cucc --offload-arch=sm_80 k.cu; mkdir -p bin; g++ main.o k.o m.o $CUDART -o bin/app; fails fatlink check bin --gpu sm_80"
        ));
        assert_contains(
            &report,
            &["bin/app: has cuda entries but no image for k(int*)", "sm_80: cannot run"],
        );
        sandbox.prints("culink main.o k.o m.o $CUDART -o app; verdicts app sm_80", "sm_80=native 0");
    }
}

#[test]
fn errors_exit_with_two() {
    let sandbox = inspector("nv k $(code 80); head -c 2000 k.o > cut.o");
    for arguments in [
        "absent --gpu sm_80",
        "k.o cut.o --gpu sm_80",
        "k.cu --gpu sm_80",
        "k.o --gpu 4090",
        "k.o --gpu gfx90a:xnack",
        "k.o --gpu sm_80 >/dev/full",
    ] {
        let outcome = sandbox.run(&format!("fatlink check {arguments}"));
        assert_eq!((outcome.code, &*outcome.stdout), (Some(2), ""), "{arguments}");
        assert_contains(&outcome.stderr, &["error"]);
    }
}

#[test]
fn programs_with_nvccs_code() {
    let sandbox = inspector(
        "for x in k j; do echo \"__global__ void $x() {} void call_$x() { $x<<<1, 1>>>(); }\" > $x.cu; done; echo 'int main() {}' > empty.cpp",
    );
    // nvcc's link adds a container with nothing in it.
    sandbox.prints("nvcc -arch=sm_80 k.cu empty.cpp -o app; verdicts app sm_90", "sm_90=jit 0");
    sandbox.prints(
        "nv k -rdc=true $(code 80 90); nv j -rdc=true $(code 80); gxx empty.cpp k.o j.o $CUDART -o app; verdicts app sm_80,sm_90",
        "sm_80=native sm_90=cannot-run 1",
    );
    sandbox.prints(
        "nv k -rdc=true -arch=sm_80; cucc --offload-arch=sm_80 j.cu; gxx empty.cpp k.o j.o $CUDART -o app; verdicts app sm_90",
        "sm_90=cannot-run 1",
    );
    sandbox.fails("llvm-objcopy --strip-sections app; fatlink ls app", &["no section table"]);
}
