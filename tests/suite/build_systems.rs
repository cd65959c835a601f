//! The recipes of docs/build-systems.md: each builds, runs, and does no work the second time.

use crate::harness::{LINKERS, Sandbox, assert_contains, code_block};

const SOURCES: &str = "kern lib 7; kern top 1; mainc top lib";
const RIGHT: &str = "top=1 lib=7";

fn recipe(heading: &str, language: &str) -> String {
    code_block("docs/build-systems.md", heading, language)
}

#[test]
fn make() {
    let sandbox = Sandbox::new(SOURCES);
    sandbox.write("Makefile", recipe("## Make", "make"));
    sandbox.prints(
        "make -s > /dev/null; ./app; make -q; nm app | grep -c fatlink.openmp.register",
        &format!("{RIGHT}\n1"),
    );
}

#[test]
fn d01_cmake_with_openmp() {
    let sandbox = Sandbox::new(SOURCES);
    let whole = "add_executable(whole main.c top.c)\ntarget_link_libraries(whole \"$<LINK_LIBRARY:WHOLE_ARCHIVE,k>\")\n";
    sandbox.write("CMakeLists.txt", recipe("## CMake: OpenMP", "cmake") + whole);
    sandbox.ok(&recipe("## CMake: OpenMP", "sh"));
    let check = "build/app; build/whole; ninja -C build | tail -1";
    let expected = format!("{RIGHT}\n{RIGHT}\nninja: no work to do.");
    sandbox.prints(check, &expected);
    // With lld, CMake has the linker write a dependency file.
    sandbox.ok(&format!(
        "rm -r build; {}",
        recipe("## CMake: OpenMP", "sh").replace("LINKER_FLAGS=", "LINKER_FLAGS='-fuse-ld=lld '")
    ));
    sandbox.prints(check, &expected);
    assert_contains(&sandbox.ok("ninja -C build -t deps app"), &["libk.a"]);
}

#[test]
fn d02_cmake_with_cuda_separable_compilation() {
    let sandbox = Sandbox::new(
        "echo '__device__ int f() { return 1; }' > f.cu
        echo '__device__ int f(); __global__ void k(int *p) { *p = f(); } int main() { k<<<1, 1>>>(0); }' > k.cu",
    );
    sandbox.write("CMakeLists.txt", recipe("## CMake: CUDA", "cmake"));
    sandbox.ok(&recipe("## CMake: CUDA", "sh"));
    sandbox.prints(
        "kernels build/app; nm build/app | grep -c fatlink.cuda.register; ninja -C build | tail -1",
        "sm_80:_Z1kPi\n1\nninja: no work to do.",
    );
}

#[test]
fn d03_meson() {
    let sandbox = Sandbox::new(SOURCES);
    sandbox.write("meson.build", recipe("## Meson", "meson"));
    sandbox.ok(&recipe("## Meson", "sh"));
    sandbox.prints("build/app; ninja -C build | tail -1", &format!("{RIGHT}\nninja: no work to do."));
    sandbox.ok("CC=\"clang $B $OMP $OMPLIB\" meson setup other; ninja -C other; other/app");
}

#[test]
fn d04_ccache_caches_compiles_through_the_shims() {
    Sandbox::new("kern top 1; echo '__global__ void k() {}' > k.cu").prints(
        "export CCACHE_DIR=$PWD/ccache
        for i in 1 2; do
            ccache clang $B $OMP -c top.c
            ccache clang $B --cuda-path=$CUDA -Wno-unknown-cuda-version $LIGHT -fgpu-rdc --offload-arch=sm_80 -c k.cu
        done
        ccache --print-stats | awk '/_cache_hit/ { hits += $2 } END { print hits }'",
        "2",
    );
}

#[test]
fn dependency_files_name_real_inputs_and_all_of_them() {
    let sandbox = Sandbox::new(
        "echo '__device__ int f(), g(); __global__ void k(int *p) { *p = f() + g(); } int main() {}' > k.cu
        echo '__device__ int f() { return 1; }' > f.cu; echo '__device__ int g() { return 1; }' > g.cu; cucc --offload-arch=sm_80 *.cu
        ar rcsT libthin.a f.o; mkdir d 'tmp/a b'; fatlink-pack g.o --archive --image=file=d/libdevice.a",
    );
    for linker in LINKERS {
        sandbox.ok(&format!(
            "TMPDIR='./tmp//a b' culink -fuse-ld={linker} k.o libthin.a -Xoffload-linker -Ld -Xoffload-linker -ldevice $CUDART -Wl,--dependency-file=app.d -o app
            printf 'include app.d\\napp:\\n\\tfalse\\n' > Makefile; make -q app
            for input in k.o f.o d/libdevice.a; do fails make -q -W $input app; done"
        ));
    }
}
