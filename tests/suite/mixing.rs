//! One link of code for different GPUs, in different forms, from different releases.

use crate::harness::{Sandbox, assert_contains};

const TWO_FILES: &str = "
    echo '__global__ void k() {} void lib() { k<<<1, 1>>>(); }' > k.cu
    echo '__global__ void m() {} void lib(); int main() { m<<<1, 1>>>(); lib(); }' > m.cu";

#[test]
fn c06_each_gpu_gets_the_best_fit_and_no_image_is_useless() {
    let sandbox = Sandbox::new(TWO_FILES);
    for (program, library, link, expected) in [
        ("sm_86", "sm_80", "libk.a", "sm_86"),
        ("sm_86", "sm_75,sm_80,sm_90", "libk.a", "sm_86"),
        ("sm_90a", "sm_90", "k.o", "sm_90a"),
        ("sm_80,sm_86", "sm_80", "k.o", "sm_80 sm_86"),
        ("sm_80,sm_90", "sm_80,sm_90", "k.o -Wl,--gpu=sm_90", "sm_90"),
        ("sm_80,sm_90", "sm_80,sm_90", "k.o -Wl,--gpu=sm_89", "sm_89"),
    ] {
        let kernels: Vec<String> =
            expected.split(' ').map(|gpu| format!("{gpu}:_Z1kv {gpu}:_Z1mv")).collect();
        sandbox.prints(
            &format!(
                "cucc --offload-arch={program} m.cu; cucc --offload-arch={library} k.cu; ar rcs libk.a k.o
                culink m.o {link} $CUDART -Wl,--fatal-warnings -o app; kernels app"
            ),
            &kernels.join(" "),
        );
    }
    sandbox.fails(
        "culink m.o k.o $CUDART -Wl,--gpu=sm_75",
        &["none of the inputs has device code that sm_75 can run"],
    );
    sandbox.prints(
        "nvcc -arch=sm_86 -dc m.cu; nvcc -gencode arch=compute_80,code=sm_80 -dc k.cu; ar rcs libk.a k.o; gxx m.o libk.a $CUDART -o app; kernels app",
        "sm_86:_Z1kv sm_86:_Z1mv",
    );
}

#[test]
fn c06_a_gap_is_named_once_with_its_kernels() {
    let sandbox = Sandbox::new(&format!(
        "{TWO_FILES}; cucc --offload-arch=sm_80,sm_90,sm_100 m.cu; cucc --offload-arch=sm_80 k.cu; ar rcs libk.a k.o; ld -r k.o m.o -o merged.o
        nvcc -gencode arch=compute_80,code=sm_80 -dc k.cu -o nvcc.o"
    ));
    for (inputs, object) in [
        ("m.o k.o", "k.o"),
        ("k.o m.o", "k.o"),
        ("m.o libk.a", "libk.a(k.o)"),
        ("merged.o", "merged.o"),
        ("m.o nvcc.o", "nvcc.o"),
    ] {
        let warning = format!("no code for sm_90, sm_100 in {object}; missing there: k()");
        sandbox.prints(
            &format!("culink {inputs} $CUDART -o app 2>&1; kernels app"),
            &format!("fatlink-ld: warning: {warning}\nsm_100:_Z1mv sm_80:_Z1kv sm_80:_Z1mv sm_90:_Z1mv"),
        );
        sandbox.fails(&format!("culink {inputs} $CUDART -Wl,--fatal-warnings"), &[&warning]);
    }
    // A library for a GPU that the program's own kernels do not cover is still linked.
    sandbox.prints(
        "cucc --offload-arch=sm_80 m.cu; cucc --offload-arch=sm_90a k.cu; ar rcs libk.a k.o; culink m.o libk.a $CUDART -o app; kernels app",
        "sm_80:_Z1mv sm_90a:_Z1kv",
    );
}

#[test]
fn a_gpu_never_gets_the_same_file_built_for_an_earlier_one() {
    let sandbox = Sandbox::new(
        "printf '%s\n' '__attribute__((noinline)) inline __device__ int fallback() { return 1; }' 'template <class T> __global__ void k(T *p) {' \
            '#if __CUDA_ARCH__ < 860' '*p = fallback();' '#endif' '}' 'int main() { k<int><<<1, 1>>>(0); }' > k.cu
        cucc -O2 --offload-arch=sm_80,sm_86 k.cu",
    );
    sandbox.ok("culink k.o $CUDART -o ours; B= culink k.o $CUDART -o theirs; cmp <(section ours .nv_fatbin) <(section theirs .nv_fatbin)");
}

#[test]
fn gaps_show_after_a_plain_relocatable_link() {
    let sandbox = Sandbox::new(&format!(
        "{TWO_FILES}; cucc --offload-arch=sm_80 k.cu; cucc --offload-arch=sm_90 m.cu; ld -r k.o m.o -o merged.o"
    ));
    sandbox.fails(
        "culink merged.o $CUDART -Wl,--fatal-warnings",
        &["no code for sm_90, sm_80 in merged.o; missing there: k(), m()"],
    );
}

#[test]
fn family_code_suffixes_and_callbacks_into_the_program() {
    let sandbox = Sandbox::new(TWO_FILES);
    sandbox.prints(
        "CUDA=$CUDA13; nvcc -arch=sm_103 -dc m.cu; nvcc -gencode arch=compute_100f,code=sm_100f -dc k.cu; ar rcs libk.a k.o
        gxx m.o libk.a $RECORDER -Wl,--fatal-warnings -o app; kernels app",
        "sm_103:_Z1kv sm_103:_Z1mv",
    );
    sandbox.prints(
        "cucc --offload-arch=sm_80,sm_90a m.cu k.cu; culink m.o k.o $CUDART -Wl,--gpu=sm_90,--gpu=compute_90 -o app; kernels app",
        "sm_90a:_Z1kv sm_90a:_Z1mv",
    );
    // No image for sm_80 can be linked, since the library calls the program.
    sandbox.prints(
        "echo '__device__ int back() { return 1; }' >> m.cu; echo '__device__ int back(); __global__ void calls(int *p) { *p = back(); }' >> k.cu
        cucc --offload-arch=sm_86 m.cu; cucc --offload-arch=sm_80 k.cu; culink m.o k.o $CUDART -o app; kernels app",
        "sm_86:_Z1kv sm_86:_Z1mv sm_86:_Z5callsPi",
    );
}

#[test]
fn generic_bitcode_joins_every_gpu() {
    Sandbox::new(
        r#"echo 'extern "C" __device__ int f(); __global__ void k(int *p) { *p = f(); } int main() {}' > k.cu; cucc --offload-arch=sm_80,sm_90 k.cu
        echo 'int f(void) { return 7; }' > f.c; cc --target=nvptx64-nvidia-cuda -nogpulib -O2 -flto -c f.c -o f.bc
        gcc -c -x c /dev/null -o f.o; fatlink-embed f.o --image=file=f.bc,$NV,arch=generic; ar rcs libf.a f.o"#,
    )
    .prints("for f in f.o libf.a; do culink k.o $f $CUDART -Wl,--fatal-warnings -o app; kernels app; done | uniq", "sm_80:_Z1kPi sm_90:_Z1kPi");
}

#[test]
fn c13_ptx_fills_in_for_missing_cubins_and_is_kept_when_whole() {
    let sandbox = Sandbox::new(&format!(
        "{TWO_FILES}; cucc --offload-arch=sm_80,sm_90 m.cu; cucc --offload-arch=sm_75 --offload-device-only -S k.cu -o k.ptx
        cucc --offload-arch=sm_75 --offload-host-only k.cu; fatlink-embed k.o --image=file=k.ptx,$NV,arch=sm_75,kind=cuda; ar rcs libk.a k.o
        echo 'void lib(); int main() {{ lib(); }}' > plain.cpp; g++ -c plain.cpp"
    ));
    let ptx =
        "$CUDA/bin/cuobjdump -ptx app | awk '$1 == \".target\" { print $2 } /\\.entry/ { print $3 }' | xargs";
    sandbox.prints(
        &format!("culink m.o libk.a $CUDART -Wl,--fatal-warnings -o app; kernels app; {ptx}"),
        "sm_80:_Z1kv sm_80:_Z1mv sm_90:_Z1kv sm_90:_Z1mv",
    );
    for writer in ["", "-Wl,--use-fatbinary"] {
        sandbox.prints(
            &format!("culink plain.o k.o $CUDART {writer} -o app; kernels app; {ptx}"),
            "sm_75:_Z1kv\nsm_75 _Z1kv()",
        );
    }
    for release in [19, 22] {
        sandbox.prints(
            &format!(
                "LLVM={release}; cucc -foffload-lto --offload-arch=sm_80,sm_89 m.cu k.cu; culink m.o k.o $CUDART -Wl,--embed-ptx,--fatal-warnings -o app; kernels app; {ptx}"
            ),
            "sm_80:_Z1kv sm_80:_Z1mv sm_89:_Z1kv sm_89:_Z1mv\nsm_89 _Z1mv() _Z1kv()",
        );
    }
    // NVIDIA's own tools can compile what we stored.
    sandbox.ok("$CUDA/bin/cuobjdump -xptx all app; $CUDA/bin/ptxas -arch sm_90 app.*.ptx -o later.cubin");
    sandbox.fails(
        "cucc --offload-arch=sm_80,sm_89 k.cu; culink m.o k.o $CUDART -Wl,--embed-ptx,--fatal-warnings",
        &["k.o holds no bitcode for sm_89"],
    );
}

#[test]
fn c13_compression_on_request_is_zstd() {
    let sandbox = Sandbox::new(
        "echo '__device__ int big[1 << 20] = {1}; __global__ void k(int *p) { *p = big[*p]; } int main() {}' > z.cu; cucc --offload-arch=sm_80 z.cu",
    );
    let size = |flags: &str| -> u32 {
        let output = sandbox.ok(&format!("culink z.o {flags} $CUDART -o app; test $(kernels app) = sm_80:_Z1kPi; section app .nv_fatbin | wc -c"));
        output.parse().unwrap()
    };
    assert!(size("") > 4 << 20 && size("--offload-compress") < 4 << 10);
    assert!(
        size("--offload-compress --offload-compression-level=19")
            < size("--offload-compress --offload-compression-level=1")
    );
    sandbox.ok("CUDA=$CUDA13; culink z.o --offload-compress $CUDART -o ours; culink z.o -Wl,--fatbinary-arg=--compress-all $CUDART -o theirs; cmp ours theirs");
}

#[test]
fn c09_device_lto_is_inferred_and_works_with_debug_information() {
    let sandbox = Sandbox::new(TWO_FILES);
    for release in [19, 22] {
        for (compile, link) in [("-g", "-g"), ("-g", ""), ("-g -O2", "-g -O2"), ("-g", "-g -Wl,--embed-ptx")]
        {
            for other in ["-foffload-lto", ""] {
                sandbox.prints(
                    &format!(
                        "LLVM={release}; cucc {compile} -foffload-lto --offload-arch=sm_80 m.cu; cucc {compile} {other} --offload-arch=sm_80 k.cu
                        culink {link} m.o k.o $CUDART -o app; kernels app"
                    ),
                    "sm_80:_Z1kv sm_80:_Z1mv",
                );
            }
        }
    }
}

#[test]
fn c07_cuda_and_hip_from_every_release_register_in_one_link() {
    let sandbox = Sandbox::new(
        "for n in 19 20 21 22 23; do echo \"__device__ int v$n; __global__ void k$n() { v$n = 1; }\" > $n.cu; done
        echo 'int main() {}' > main.c; gcc -c main.c",
    );
    let all = "_Z3k19v _Z3k20v _Z3k21v _Z3k22v _Z3k23v";
    sandbox.ok(
        "for LLVM in 19 20 21 22 23; do cucc --offload-arch=sm_80 $LLVM.cu; done; ld -r 19.o 20.o -o old.o",
    );
    for inputs in [
        "19.o 20.o 21.o 22.o 23.o",
        "23.o 20.o 22.o 19.o 21.o -fuse-ld=lld -Wl,--gc-sections",
        "old.o 21.o 22.o 23.o -no-pie",
    ] {
        sandbox.prints(
            &format!("registered main.o {inputs}; kernels app | sed s/sm_80://g; ./app | grep -c variable"),
            &format!("{all}\n{all}\n5"),
        );
    }
    sandbox.prints(
        "for LLVM in 19 20 21 22; do hipcc -mcode-object-version=5 --offload-arch=gfx90a $LLVM.cu; done; registered main.o 20.o 19.o 22.o 21.o",
        "_Z3k19v _Z3k20v _Z3k21v _Z3k22v",
    );
}

#[test]
fn c07_openmp_from_several_releases_runs_or_is_refused() {
    let sandbox = Sandbox::new(
        r#"for LLVM in 19 20 21 22 23; do
            kern r$LLVM g$LLVM "$(printf '#pragma omp declare target\nint g%s = %s;\n#pragma omp end declare target' $LLVM $LLVM)"; occ r$LLVM.c
        done; mainc r19 r20 r21 r22; gcc -c main.c"#,
    );
    for inputs in ["r19.o r20.o r21.o r22.o", "r22.o r20.o r19.o r21.o -fuse-ld=lld -Wl,--gc-sections"] {
        sandbox.prints(&format!("go main.o {inputs}"), "r19=19 r20=20 r21=21 r22=22");
    }
    sandbox.fails(
        "go main.o r??.o",
        &["libomptarget.so.22.1 cannot run the OpenMP code in r23.o", "r19.o, r20.o"],
    );
    sandbox.fails(
        "LLVM=19 OMPLIB=-L$TOOLS/openmp-19 go main.o r19.o r22.o",
        &["libomptarget.so.19.1 cannot run the OpenMP code in r22.o"],
    );
    // The old runtime still gets its own layout when newer CUDA code is in the link.
    let output = sandbox.ok(
        "echo '__global__ void k() {}' > k.cu; cucc --offload-arch=sm_80 k.cu; mainc r19
        LLVM=19 OMPLIB=-L$TOOLS/openmp-19 LD_LIBRARY_PATH=$TOOLS/openmp-19 go --cuda-path=$CUDA main.c k.o r19.o $RECORDER",
    );
    assert_contains(&output, &["r19=19", "cuda kernel _Z1kv"]);
}

#[test]
#[ignore = "writes several gigabytes; run with scripts/test -- --ignored"]
fn d05_a_fat_binary_past_2_gb_links_and_starts() {
    let sandbox = Sandbox::new(
        "echo '__global__ void k() {} int main() { k<<<1, 1>>>(); }' > k.cu; cucc --offload-arch=sm_80 --offload-host-only k.cu
        cucc --offload-arch=sm_80 --offload-device-only -S k.cu -o k.ptx; $CUDA/bin/ptxas -arch sm_80 k.ptx -o k.cubin; truncate -s 2300M k.cubin
        fatlink-pack -o k.pkg --image=file=k.cubin,$NV,arch=sm_80,kind=cuda",
    );
    for linker in ["bfd", "lld", "mold"] {
        for flags in ["", "-no-pie"] {
            let output = sandbox.ok(&format!("record -fuse-ld={linker} {flags} k.o -Wl,k.pkg,--build-id=none; test $(stat -c %s app) -gt 2300000000"));
            assert_contains(&output, &["start=ba55ed50", "cuda launch _Z1kv"]);
        }
    }
}
