//! OpenMP programs, run on the real runtime with the CPU as the device.

use crate::harness::{Sandbox, assert_contains};

const EXAMPLE: &str = "cp \"$ROOT\"/examples/openmp/* .";
const RIGHT: &str = "sum = 10100, computed on the device";

#[test]
fn a_struct_with_pointers_and_globals_across_files() {
    let sandbox = Sandbox::new(EXAMPLE);
    for flags in
        ["", "-O2 -g", "-O2 -flto", "-O2 -flto=thin -fuse-ld=lld", "-O2 -foffload-lto", "-no-pie -fno-pic"]
    {
        sandbox.prints(&format!("go {flags} *.c"), RIGHT);
    }
    sandbox.prints("nm app | grep -c fatlink.openmp.register; ls tmp", "1");
}

#[test]
fn clang_19_on_its_own_runtime() {
    let sandbox = Sandbox::new(EXAMPLE);
    for flags in ["-O2 -g", "-O2 -flto -fuse-ld=lld", "-O2 -foffload-lto"] {
        sandbox.prints(
            &format!("LLVM=19 OMPLIB=-L$TOOLS/openmp-19 LD_LIBRARY_PATH=$TOOLS/openmp-19 go {flags} *.c"),
            RIGHT,
        );
    }
}

#[test]
fn objects_cross_both_ways() {
    let sandbox = Sandbox::new(EXAMPLE);
    sandbox.prints("occ *.c; B= go *.o", RIGHT);
    sandbox.prints("B= occ *.c; go *.o", RIGHT);
}

#[test]
fn device_code_calls_the_hosts_libraries() {
    Sandbox::new(
        "kern top '(int)cos(result = 0) + plain()' $'#include <math.h>\\nint plain(void);'; mainc top
        echo 'int plain(void) { return 4; }' > plain.c; gcc -fPIC -c plain.c; mkdir lib; gcc -shared plain.o -o lib/libplain.so; ar rcs libplain.a plain.o",
    )
    .prints("go main.c top.c libplain.a -lm; go main.c top.c -Llib -lplain -lm -Wl,-rpath,$PWD/lib", "top=5\ntop=5");
}

#[test]
fn c05_shared_libraries_are_linked_once_and_can_be_reopened() {
    let sandbox = Sandbox::new(
        r#"kern one 1; kern two 2; kern top 3; mainc top one two; occ one.c two.c top.c main.c
        olink -shared one.o -o libone.so; olink -shared two.o -o libtwo.so
        cat > open.c <<'END'
#include <dlfcn.h>
#include <stdio.h>
static void use(const char *library, const char *name, int close) {
  void *handle = dlopen(library, RTLD_NOW | RTLD_GLOBAL);
  printf("%d", ((int (*)(void))dlsym(handle, name))());
  if (close) dlclose(handle);
}
int main(int count, char **args) {
  use("./libone.so", "one", count > 1), use("./libtwo.so", "two", count > 1), use("./libone.so", "one", count > 1);
}
END
        gcc open.c -o open"#,
    );
    sandbox.prints("./open; ./open close", "121121");
    sandbox.prints(
        "LD_LIBRARY_PATH=. go main.o top.o -L. -lone -ltwo; go main.o top.o ./libone.so ./libtwo.so",
        "top=3 one=1 two=2\ntop=3 one=1 two=2",
    );
}

#[test]
fn d11_regions_run_in_the_earliest_constructors_and_in_exit_handlers() {
    let sandbox = Sandbox::new("kern top 1; occ top.c");
    sandbox.write(
        "main.c",
        r#"#include <stdio.h>
        #include <stdlib.h>
        int top(void);
        __attribute__((constructor(101))) static void early(void) { printf("early=%d ", top()); }
        static void late(void) { printf("late=%d", top()); }
        int main(void) { printf("main=%d ", top()); atexit(late); }"#,
    );
    sandbox.prints("go main.c top.o", "early=1 main=1 late=1");
}

#[test]
fn d08_openmp_cuda_and_hip_in_one_link_in_any_order() {
    let sandbox = Sandbox::new(
        r#"kern top 1; mainc top c h; occ top.c main.c
        echo '__global__ void ck() {} extern "C" int c() { ck<<<1, 1>>>(); return 2; }' > c.cu; cucc --offload-arch=sm_80 c.cu
        echo '__global__ void hk() {} extern "C" int h() { hk<<<1, 1>>>(); return 3; }' > h.hip; hipcc --offload-arch=gfx90a h.hip"#,
    );
    for inputs in [
        "main.o top.o c.o h.o",
        "h.o c.o top.o main.o",
        "c.o top.o h.o main.o -fuse-ld=lld -Wl,--gc-sections",
    ] {
        let output = sandbox.ok(&format!("go --cuda-path=$CUDA {inputs} $RECORDER"));
        assert_contains(&output, &["top=1", "cuda launch _Z2ckv", "hip launch _Z2hkv"]);
        assert_eq!(output.matches(" kernel ").count(), 2, "{output}");
    }
}

#[test]
fn gpu_images_are_those_that_llvm_makes() {
    let sandbox = Sandbox::new("kern top 1; mainc top; gcc -c main.c; export PATH=$CUDA/bin:$PATH
        LLVM=19 cc -fopenmp --offload-arch=sm_80 --cuda-path=$CUDA -Wno-unknown-cuda-version -O2 -foffload-lto -c top.c");
    let link = "PATH=$CUDA/bin:$PATH LLVM=19 cc -fopenmp --offload-arch=sm_80 --cuda-path=$CUDA -O2 -L$TOOLS/openmp-19 main.o top.o -o app";
    let image = "fatlink-pack app --image=file=image,kind=openmp,arch=sm_80";
    let kernels = |shims| {
        sandbox.ok(&format!(
            "{shims} {link} -foffload-lto; {image}; $CUDA/bin/cuobjdump -symbols image | grep STO_ENTRY"
        ))
    };
    assert_contains(&kernels(""), &["__omp_offloading_"]);
    assert_eq!(kernels(""), kernels("B="));
    sandbox.prints(
        &format!(
            "{link} -fopenmp-target-jit; {image}; llvm-dis image -o - | grep -c '^define .*__omp_offloading_.*top'"
        ),
        "1",
    );
}
