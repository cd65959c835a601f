//! HIP without ROCm: LLVM's bundler reads our output, and a recording runtime shows the calls.

use crate::harness::{Sandbox, assert_contains};

const PROGRAM: &str = r#"
    cat > main.hip <<'END'
__device__ int helper();
#if __clang_major__ == 19
#undef __managed__
#define __managed__ __device__
#endif
__managed__ long shared_total;
template <class T, int type> struct __attribute__((device_builtin_surface_type)) Surface { int handle; };
template <class T, int type, int mode> struct __attribute__((device_builtin_texture_type)) Texture { int handle; };
Surface<void, 2> surface;
Texture<float, 3, 1> texture;
__global__ void first(int *p) { *p = helper() + shared_total; }
int main() { first<<<1, 1>>>(0); }
END
    echo '__device__ int counter = 3; __constant__ double weights[4]; __device__ int helper() { return counter + weights[1]; }' > other.hip
"#;

#[test]
fn the_same_calls_and_bundle_as_llvm() {
    let sandbox = Sandbox::new(PROGRAM);
    sandbox.ok("hipcc -O2 --offload-arch=gfx90a:xnack+,gfx1100 main.hip other.hip");
    let link =
        |shims| sandbox.ok(&format!("{shims} record -O2 main.o other.o; section app .hip_fatbin | md5sum"));
    let ours = link("");
    assert_contains(
        &ours,
        &[
            "hip managed shared_total",
            "hip surface surface",
            "type=3 normalized=1",
            "constant=1",
            "hip launch",
            "hip unregister",
        ],
    );
    assert_eq!(ours, link("B="));
}

#[test]
fn clang_19_makes_the_same_calls_as_with_its_own_wrapper() {
    let sandbox = Sandbox::new(PROGRAM);
    sandbox.ok("LLVM=19 hipcc -O2 --offload-arch=gfx90a:xnack+ main.hip other.hip");
    let link = |shims| {
        sandbox.ok(&format!(
            "LLVM=19 {shims} record -O2 main.o other.o; section app .hip_fatbin > bundle
            clang-offload-bundler --type=o --unbundle --input=bundle --targets=hip-amdgcn-amd-amdhsa--gfx90a:xnack+ --output=code
            llvm-readelf -h code | grep Flags:; llvm-nm -D -j code | grep -v cuid"
        ))
    };
    assert_contains(&link(""), &["hip launch _Z5firstPi", "xnack+", "_Z5firstPi.kd"]);
    assert_eq!(link(""), link("B="));
}

#[test]
fn clang_19s_managed_variables_are_refused_rather_than_left_null() {
    let sandbox = Sandbox::new(
        "echo 'static __managed__ int v; __global__ void k() { v++; } int main() { return v; }' > m.hip",
    );
    for lto in ["", "-flto"] {
        let link = format!("LLVM=19; hipcc {lto} --offload-arch=gfx90a m.hip; record {lto} -fuse-ld=lld m.o");
        sandbox.fails(&link, &["m.o: clang 19's new driver", "__managed__"]);
    }
    sandbox.ok("LLVM=19; hipcc --no-offload-new-driver --offload-arch=gfx90a m.hip; gxx m.o $RECORDER; nm m.o | grep -q RegisterManagedVar");
}

#[test]
fn clang_20_21_and_23_register_their_managed_variables() {
    let sandbox = Sandbox::new(PROGRAM);
    // No lld can read the bitcode of 23 here, so it hands over machine code.
    for (release, flags) in [(20, ""), (21, ""), (23, "-fno-offload-lto")] {
        let calls = sandbox.ok(&format!("LLVM={release}; hipcc {flags} -O2 --offload-arch=gfx90a main.hip other.hip; record {flags} main.o other.o"));
        assert_contains(
            &calls,
            &[
                "hip managed shared_total #0 pointer=shared_total storage=shared_total.managed size=8 alignment=8",
                "hip launch",
            ],
        );
    }
}

#[test]
fn compressed_bundles_open_with_llvm_19_and_22() {
    let sandbox = Sandbox::new(PROGRAM);
    sandbox.ok("
        for LLVM in 19 22; do
            hipcc --offload-arch=gfx90a,gfx1100 main.hip other.hip
            link() { cc --hip-link --offload-new-driver -fgpu-rdc -nogpulib -no-hip-rt main.o other.o $RECORDER -o app \"$@\"; section app .hip_fatbin; }
            link > plain; link --offload-compress --offload-compression-level=9 > packed
            test $(head -c 4 packed) = CCOB; test $(( 3 * $(stat -c %s packed) )) -lt $(stat -c %s plain)
            for bundle in plain packed; do
                clang-offload-bundler-$LLVM --type=o --unbundle --input=$bundle --targets=hip-amdgcn-amd-amdhsa--gfx1100 --output=$bundle.code
            done
            cmp plain.code packed.code; test -s plain.code
        done");
}

#[test]
fn without_rdc_the_compile_step_asks_for_the_fat_binary_alone() {
    let sandbox = Sandbox::new("echo '__global__ void k() {} int main() { k<<<1, 1>>>(); }' > k.hip");
    let compile = |shims| {
        sandbox.ok(&format!(
            "{shims} cc $LIGHT -nogpulib -cuid=1 -x hip --offload-arch=gfx90a,gfx1100 -c k.hip; section k.o .hip_fatbin | md5sum; record k.o"
        ))
    };
    assert_contains(&compile(""), &["hip launch _Z1kv"]);
    assert_eq!(compile(""), compile("B="));
    let commands = sandbox.ok(
        "cc $LIGHT -nogpulib -cuid=1 -x hip --offload-arch=gfx90a -c k.hip -### 2>&1 | grep -F $SHIMS/clang-linker-wrapper",
    );
    assert_contains(&commands, &["--emit-fatbin-only"]);
}

#[test]
fn d09_target_ids_group_alike_in_any_order() {
    let sandbox = Sandbox::new(
        "make() { echo \"__global__ void $1() {}\" > $1.hip; hipcc --offload-arch=$2 $1.hip; }
        make any gfx90a; make on gfx90a:xnack+; make off gfx90a:xnack-; make ecc gfx90a:sramecc+; make wide gfx9-generic; make one gfx906",
    );
    let groups = |inputs| {
        sandbox.ok(&format!(
            "cc --offload-link -r {inputs} -o out.o; section out.o .hip_fatbin > bundle
        for id in $(clang-offload-bundler --type=o --list --input=bundle | grep ^hip | sort); do
            clang-offload-bundler --type=o --unbundle --input=bundle --targets=$id --output=code
            echo ${{id#*--}} $(llvm-nm -DCj code | grep '()$' | sort)
        done"
        ))
    };
    for inputs in ["any.o on.o", "on.o any.o"] {
        assert_eq!(groups(inputs), "gfx90a:xnack+ any() on()");
    }
    assert_eq!(groups("wide.o one.o"), "gfx9-generic wide()\ngfx906 one() wide()");
    assert_eq!(groups("on.o ecc.o"), "gfx90a:sramecc+:xnack+ ecc() on()");
    for inputs in ["on.o off.o any.o", "any.o on.o off.o"] {
        assert_eq!(groups(inputs), "gfx90a:xnack+ any() on()\ngfx90a:xnack- any() off()");
    }
}
