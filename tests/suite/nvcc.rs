//! Objects that register themselves: nvcc's, and those of clang's old driver.

use crate::harness::{LINKERS, Sandbox, assert_contains};

const PROGRAM: &str = r#"
    cat > n.cu <<'END'
__device__ int counter = 3;
__managed__ int total;
__device__ int helper() { return counter + total; }
__global__ void used(int *p) { *p = helper(); }
__global__ void unnamed(int *p) { *p = 12345; }
void library() { used<<<1, 1>>>(0); }
END
    cat > m.cu <<'END'
extern __device__ int counter;
__device__ int helper();
void library();
__global__ void first(int *p) { *p = helper() + counter; }
int main() { first<<<1, 1>>>(0); library(); }
END
"#;
const LAUNCHES: &str = "./app | awk '$2 == \"launch\" { print $3 }' | xargs";
const BOTH: &str = "_Z5firstPi _Z4usedPi";

#[test]
fn c14_the_same_images_and_calls_as_nvcc() {
    for toolkit in ["$CUDA12", "$CUDA13"] {
        let sandbox = Sandbox::new(PROGRAM);
        let run = |script: &str| {
            sandbox.ok(&format!(
                "CUDA={toolkit}; GPUS='-gencode arch=compute_80,code=sm_80 -arch=sm_90'; {script}"
            ))
        };
        run("nvcc $GPUS -dc n.cu m.cu; ar rcs libn.a n.o; nvcc $GPUS -dlink m.o n.o -o dlink.o");
        let calls = |link: &str| {
            run(&format!(
                "{link} -rdynamic $RECORDER -o app; ./app; kernels app; section app .nv_fatbin | wc -c"
            ))
        };
        let ours = calls("gxx m.o libn.a");
        assert_contains(
            &ours,
            &[
                "version=2",
                "cuda managed total",
                "launch _Z4usedPi",
                "sm_80:_Z4usedPi sm_80:_Z5firstPi sm_90:",
            ],
        );
        let theirs = calls("g++ dlink.o m.o n.o");
        let (ours, theirs) = (ours.rsplit_once('\n').unwrap(), theirs.rsplit_once('\n').unwrap());
        assert_eq!(ours.0, theirs.0);
        assert!(ours.1.parse::<u32>().unwrap() <= theirs.1.parse().unwrap());
        run("gxx m.o libn.a -L$CUDA/lib64 -lcudadevrt -lcudart_static -lrt -lpthread -ldl -o ours; nvcc $GPUS m.o libn.a -o theirs
            test $(stat -c %s ours) -le $(stat -c %s theirs)");
    }
}

#[test]
fn what_nvcc_has_linked_or_compiled_whole_is_left_alone() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM} nvcc -arch=sm_80 -dc n.cu m.cu; nvcc -arch=sm_80 -dlink m.o n.o -o dlink.o; ar rcs libn.a n.o dlink.o
        echo '__global__ void whole() {{}} int main() {{ whole<<<1, 1>>>(); }}' > w.cu; nvcc -arch=sm_80 -c w.cu; ld -r m.o n.o dlink.o -o merged.o"
    ));
    for inputs in ["m.o n.o dlink.o", "m.o libn.a", "merged.o", "w.o"] {
        sandbox.ok(&format!("gxx {inputs} $CUDART -o ours; g++ {inputs} $CUDART -o theirs; cmp ours theirs"));
    }
}

#[test]
fn nvccs_and_clangs_code_call_each_other() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM} nvcc -arch=sm_80 -Xcompiler -fPIC -dc n.cu m.cu; sed -i /^__managed__/s/__managed__/__device__/ n.cu
        for x in n m; do
            cucc --offload-arch=sm_80 $x.cu -o new-$x.o; cucc --offload-arch=sm_80 -foffload-lto $x.cu -o lto-$x.o
            cucc --offload-arch=sm_80 --no-offload-new-driver $x.cu -o old-$x.o; LLVM=19 cucc --offload-arch=sm_80 $x.cu -o 19-$x.o
        done"
    ));
    for inputs in [
        "m.o new-n.o",
        "new-m.o n.o",
        "19-m.o n.o",
        "lto-m.o n.o",
        "old-m.o old-n.o",
        "old-m.o new-n.o",
        "m.o old-n.o",
    ] {
        let calls = sandbox.ok(&format!("gxx {inputs} $RECORDER -o app; ./app"));
        assert_eq!(
            (calls.matches("cuda binary").count(), calls.matches("variable counter").count()),
            (1, 1),
            "{inputs}: {calls}"
        );
        sandbox.prints(LAUNCHES, BOTH);
        assert_contains(
            &sandbox.ok(&format!("gxx {inputs} $CUDART -o app; kernels app")),
            &["sm_80:_Z4usedPi", "sm_80:_Z5firstPi"],
        );
    }
    for linker in LINKERS {
        let link = format!("gxx -fuse-ld={linker}");
        sandbox.prints(&format!("{link} -Wl,--gc-sections new-m.o n.o $RECORDER -o app; {LAUNCHES}"), BOTH);
        sandbox.prints(
            &format!("{link} -shared m.o n.o -o libboth.so; g++ ./libboth.so $RECORDER -o app; {LAUNCHES}"),
            BOTH,
        );
        sandbox.prints(
            &format!("{link} -r m.o n.o -o sealed.o; gxx sealed.o $RECORDER -o app; {LAUNCHES}"),
            BOTH,
        );
    }
    sandbox.prints(
        &format!("ld -r m.o n.o -o merged.o; gxx merged.o $RECORDER -o app; {LAUNCHES}; kernels app"),
        &format!("{BOTH}\nsm_80:_Z4usedPi sm_80:_Z5firstPi sm_80:_Z7unnamedPi"),
    );
}

#[test]
fn a_kernel_that_only_other_code_names_is_kept() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM} nvcc -arch=sm_80 -dc n.cu; echo 'int main() {{}}' > main.cpp
        echo 'void unnamed(int *); void *address() {{ return (void *)unnamed; }}' > plain.cpp; g++ -fPIC -c plain.cpp; g++ -shared plain.o -o libplain.so
        echo '__global__ void unnamed(int *); void launch() {{ unnamed<<<1, 1>>>(0); }}' > whole.cu; nvcc -arch=sm_80 -c whole.cu"
    ));
    for other in ["plain.o", "./libplain.so", "whole.o"] {
        sandbox.prints(
            &format!("gxx main.cpp {other} n.o $CUDART -o app; kernels app"),
            "sm_80:_Z4usedPi sm_80:_Z7unnamedPi",
        );
    }
}

#[test]
fn a_shared_library_and_the_program_each_take_a_device_library() {
    let sandbox = Sandbox::new(
        "echo '__device__ int helper() { return 1; }' > h.cu
        echo '__device__ int helper(); __global__ void s(int *p) { *p = helper(); } void lib() { s<<<1, 1>>>(0); }' > s.cu
        echo '__device__ int helper(); __global__ void m(int *p) { *p = helper(); } void lib(); int main() { m<<<1, 1>>>(0); lib(); }' > m.cu
        nvcc -arch=sm_80 -Xcompiler -fPIC -dc *.cu; ar rcs libh.a h.o; gxx -shared s.o libh.a -o libs.so",
    );
    sandbox.prints(&format!("gxx m.o ./libs.so libh.a $RECORDER -o app; {LAUNCHES}"), "_Z1mPi _Z1sPi");
}

#[test]
fn debug_images_are_marked_and_compressed_as_by_nvcc() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM} nvcc -arch=sm_80 -G -dc m.cu n.cu; nvcc -arch=sm_80 -G m.o n.o -cudart shared -o theirs; gxx m.o n.o $CUDART -o ours"
    ));
    let flags =
        |name: &str| sandbox.ok(&format!("section {name} .nv_fatbin > fatbin; od -An -tx8 -j56 -N8 fatbin"));
    assert_eq!(flags("ours"), flags("theirs"));
    sandbox.ok("test $(stat -c %s ours) -le $(stat -c %s theirs)");
}

#[test]
fn large_links_skip_the_search_for_unnamed_kernels_only_if_there_are_none() {
    let sandbox = Sandbox::new(
        "for i in $(seq 310); do echo \"__global__ void k$i(int *p) { *p = $i; } void f$i() { k$i<<<1, 1>>>(0); }\"; done > many.cu
        echo 'static __global__ void own() {} int main() { own<<<1, 1>>>(); }' >> many.cu
        echo '__global__ void unnamed() {}' > kernel.cu; echo '__device__ int unused[9999] = {1};' > variable.cu; nvcc -arch=sm_80 -dc *.cu",
    );
    for (inputs, skips) in [("many.o", "1"), ("many.o kernel.o", "0"), ("many.o variable.o", "0")] {
        sandbox.prints(
            &format!(
                "gxx {inputs} $CUDART -Wl,--wrapper-verbose -o ours 2> log; nvcc -arch=sm_80 {inputs} -cudart shared -o theirs
                test $(section ours .nv_fatbin | wc -c) -le $(section theirs .nv_fatbin | wc -c); grep -c ignore-host-info log || true"
            ),
            skips,
        );
    }
}

#[test]
fn members_that_only_the_device_needs_are_linked_and_registered() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM} sed -i 's/ library();/ main();/; s/^void main.*//; s/ main(); }}/ }}/' m.cu; nvcc -arch=sm_80 -dc m.cu; nvcc -arch=sm_75 -gencode arch=compute_80,code=sm_80 -dc n.cu
        echo '__device__ int nowhere(); __global__ void spare(int *p) {{ *p = nowhere(); }}' > spare.cu; nvcc -arch=sm_80 -dc spare.cu; ar rcs libn.a spare.o n.o"
    ));
    let output = sandbox.ok("gxx m.o libn.a $RECORDER -Wl,--fatal-warnings -o app; ./app; kernels app");
    assert_contains(&output, &["cuda managed total", "launch _Z5firstPi"]);
    assert!(!output.contains("spare") && !output.contains("sm_75"), "{output}");
}

#[test]
fn kernels_that_launch_kernels_get_the_device_runtime() {
    for toolkit in ["$CUDA12", "$CUDA13"] {
        let sandbox = Sandbox::new(&format!(
            "CUDA={toolkit}; echo '__global__ void child() {{}} __global__ void parent() {{ child<<<1, 1>>>(); }} int main() {{ parent<<<1, 1>>>(); }}' > d.cu
            nvcc -arch=sm_80 -dc d.cu; nvcc -arch=sm_80 -dlink d.o -o dlink.o"
        ));
        let link = |command: &str| {
            sandbox.ok(&format!("CUDA={toolkit}; {command} d.o -L$CUDA/lib64 -lcudadevrt $RECORDER -o app; ./app | sort; kernels app"))
        };
        assert_contains(&link("gxx"), &["launch _Z6parentv", "sm_80:_Z5childv", "variable cudartErrorTable"]);
        assert_eq!(link("gxx"), link("g++ dlink.o"));
    }
}

#[test]
fn debug_builds_lto_and_ptx() {
    for toolkit in ["$CUDA12", "$CUDA13"] {
        let sandbox = Sandbox::new(PROGRAM);
        for flags in [
            "-arch=sm_80 -G -g",
            "-arch=sm_80 -dlto",
            "-gencode arch=compute_80,code=lto_80",
            "-gencode arch=compute_80,code=compute_80",
        ] {
            sandbox.prints(
                &format!(
                    "CUDA={toolkit}; nvcc {flags} -dc m.cu n.cu; ar rcs libn.a n.o
                    gxx m.o libn.a $RECORDER -o app; {LAUNCHES}; kernels app"
                ),
                &format!("{BOTH}\nsm_80:_Z4usedPi sm_80:_Z5firstPi"),
            );
        }
    }
}

#[test]
fn hip_objects_of_the_old_driver() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM} for x in m n; do
            for LLVM in 19 22; do hipcc -mcode-object-version=5 --no-offload-new-driver --offload-arch=gfx90a,gfx1100 $x.cu -o $LLVM-$x.o; done
            hipcc -mcode-object-version=5 --offload-arch=gfx90a,gfx1100 $x.cu
        done; ar rcs libn.a 22-n.o"
    ));
    let calls = |link: &str| sandbox.ok(&format!("{link} -rdynamic $RECORDER -o app; ./app"));
    let old_link = "cc --hip-link -fgpu-rdc -nogpulib -no-hip-rt --offload-arch=gfx90a,gfx1100 22-m.o 22-n.o";
    let expected = calls(&format!("B= {old_link}"));
    assert_contains(&expected, &["hip managed total", "hip launch _Z4usedPi", "hip unregister #0"]);
    for link in ["gxx 22-m.o libn.a", "gxx 19-m.o 19-n.o", "gxx 22-m.o 19-n.o", old_link] {
        assert_eq!(calls(link), expected, "{link}");
    }
    sandbox.prints(
        &format!("gxx m.o libn.a $RECORDER -o app; {LAUNCHES}; ./app | grep -c -e binary -e unregister"),
        &format!("{BOTH}\n2"),
    );
    sandbox.prints(
        "section app .hip_fatbin > bundle; clang-offload-bundler --type=o --unbundle --input=bundle --targets=hip-amdgcn-amd-amdhsa--gfx1100 --output=code
        llvm-nm -Dj code | grep -F .kd | xargs",
        "_Z4usedPi.kd _Z5firstPi.kd _Z7unnamedPi.kd",
    );
}
