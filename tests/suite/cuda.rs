//! CUDA without a GPU: `cuobjdump` reads our output, it links against the real runtime, and a
//! recording runtime shows the calls.

use crate::harness::{Sandbox, assert_contains};

const PROGRAM: &str = r#"
    cat > main.cu <<'END'
extern __device__ int counter;
__device__ int helper();
void other();
template <class T> __global__ void generic(T *p) { *p = 1; }
__global__ void first(int *p) { *p = helper() + counter; }
int main() { first<<<1, 1>>>(0); generic<int><<<1, 1>>>(0); other(); }
END
    cat > other.cu <<'END'
__device__ int counter = 3;
__constant__ double weights[4];
__device__ int helper() { return weights[1]; }
template <class T> __global__ void generic(T *p) { *p = 1; }
static __global__ void hidden() {}
void other() { hidden<<<1, 1>>>(); generic<int><<<1, 1>>>(0); }
END
"#;

const ONE_KERNEL: &str = "echo '__global__ void k(int *p) { *p = 1; } int main() { k<<<1, 1>>>(0); }' > k.cu";

#[test]
fn the_same_kernels_and_calls_as_llvm() {
    let sandbox = Sandbox::new(PROGRAM);
    for release in [19, 22] {
        for flags in ["", "-O2 -foffload-lto"] {
            let build = |compile_with, link_with| {
                sandbox.ok(&format!(
                    "LLVM={release}; {compile_with} cucc {flags} -cuid=1 --offload-arch=sm_80,sm_90 main.cu other.cu
                    {link_with} record {flags} main.o other.o; kernels app"
                ))
            };
            let ours = build("B=", "");
            assert_contains(
                &ours,
                &[
                    "launch _Z5firstPi",
                    "host=weights",
                    "constant=1",
                    "cuda unregister #0",
                    "sm_90:_Z7genericIiEvPT_",
                ],
            );
            assert_eq!(ours, build("", "B="), "clang {release} {flags}");
        }
    }
}

#[test]
fn every_release_and_entry_layout_registers() {
    let sandbox = Sandbox::new(PROGRAM);
    let calls = |release, flags| {
        sandbox.ok(&format!(
            "LLVM={release}; cucc --offload-arch=sm_80 -O2 {flags} main.cu other.cu; record -O2 -g {flags} main.o other.o | sed 's/hidden[^ ]*/hidden/g' | sort -u"
        ))
    };
    let expected = calls(22, "");
    for release in [19, 20, 21, 23] {
        assert_eq!(calls(release, ""), expected, "clang {release}");
    }
    // Host bitcode says which layout it has only through its producer.
    for release in [19, 20] {
        let output = sandbox.ok(&format!(
            "LLVM={release} cucc --offload-arch=sm_80 -flto main.cu other.cu; record -fuse-ld=lld main.o other.o"
        ));
        assert_contains(&output, &["launch _Z5firstPi", "variable weights"]);
    }
}

#[test]
fn managed_variables_get_the_arguments_that_nvidia_declares() {
    // Clang emits no managed entry for CUDA, so this one is written out.
    let sandbox = Sandbox::new(&format!(
        r#"{ONE_KERNEL}; cucc --offload-arch=sm_80 k.cu
        echo 'int storage, *pointer; struct {{ long zero; short version, kind; int flags; void *address; char *name; long size, data; void *aux; }}
              entry __attribute__((section("llvm_offload_entries"), aligned(8))) = {{0, 1, 2, 1, &storage, "m", 4, 4, &pointer}};' > m.c
        cc -fPIC -c m.c"#
    ));
    assert_contains(
        &sandbox.ok("record k.o m.o"),
        &["cuda managed m #0 pointer=pointer storage=storage extern=0 size=4 constant=0 global=0"],
    );
}

#[test]
fn fat_binaries_equal_those_of_fatbinary() {
    let sandbox = Sandbox::new(&format!(
        "{ONE_KERNEL}; cucc --offload-arch=sm_75,sm_90,sm_90a,sm_100,sm_120a k.cu
        cucc --offload-arch=sm_80 k.cu -o small.o
        echo '__device__ int table[3 << 20] = {{1, 2}}; __global__ void t(int *p) {{ *p = table[*p]; }}' > big.cu; cucc --offload-arch=sm_80 big.cu"
    ));
    for toolkit in ["$CUDA12", "$CUDA13"] {
        for inputs in ["k.o", "small.o big.o"] {
            sandbox.ok(&format!(
                "CUDA={toolkit}; link() {{ culink {inputs} -L$CUDA/lib64 -lcudart \"$@\"; }}
                link -o ours; link -o theirs -Wl,--use-fatbinary,--wrapper-verbose 2> log
                grep -qF $CUDA/bin/fatbinary log; cmp ours theirs; test $(stat -c %s ours) -lt 1000000
                test $($CUDA/bin/cuobjdump -lelf ours | wc -l) -ge 1"
            ));
        }
    }
    sandbox.prints(
        "culink small.o --offload-compress --offload-compression-level=19 $CUDART -o app; kernels app",
        "sm_80:_Z1kPi",
    );
}

#[test]
fn c15_every_tool_comes_from_one_toolkit() {
    let sandbox = Sandbox::new(&format!(
        "{ONE_KERNEL}; cucc --offload-arch=sm_80 k.cu; cucc --offload-arch=sm_80 -foffload-lto k.cu -o lto.o"
    ));
    let toolkit_of = |link: &str| {
        let log = sandbox.ok(&format!("{link} -Wl,--wrapper-verbose,--use-fatbinary 2>&1"));
        let used: Vec<&str> = ["12.9", "13.2"]
            .into_iter()
            .filter(|version| {
                log.lines().any(|line| line.contains("/bin/fatbinary ") && line.contains(version))
            })
            .collect();
        let source = log
            .lines()
            .find_map(|line| line.split_once("(from "))
            .unwrap()
            .1
            .trim_end_matches(')')
            .to_owned();
        format!("{} {source}", used.join("+"))
    };
    assert_eq!(
        toolkit_of("CUDA_PATH=$CUDA13 PATH=$CUDA13/bin:$PATH g++ $B k.o $RECORDER -Wl,--cuda-path=$CUDA12"),
        "12.9 --cuda-path"
    );
    assert_eq!(toolkit_of("CUDA_HOME=$CUDA13 PATH=$CUDA12/bin:$PATH g++ $B k.o $RECORDER"), "13.2 CUDA_HOME");
    assert_eq!(toolkit_of("PATH=$CUDA13/bin:$PATH g++ $B k.o $CUDART"), "13.2 PATH");
    assert_eq!(toolkit_of("g++ $B k.o $CUDART"), "12.9 the link's libcudart");
    // LTO runs ptxas and nvlink from inside clang. Tools that cannot work stand first in PATH.
    sandbox.ok("mkdir bad; ln -s /bin/false bad/nvlink; ln -s /bin/false bad/ptxas
        for LLVM in 19 22; do
            cucc --offload-arch=sm_80 -foffload-lto k.cu -o lto.o
            PATH=$PWD/bad:$PATH cc --cuda-path=$CUDA --offload-link lto.o $CUDART -o app; test $(kernels app) = sm_80:_Z1kPi
        done");
}

#[test]
fn ptx_and_finished_cubins_are_not_lost() {
    let sandbox = Sandbox::new(&format!(
        "{ONE_KERNEL}; cucc --offload-arch=sm_80 --offload-device-only -S k.cu -o k.ptx; cucc --offload-arch=sm_80 --offload-host-only k.cu -o host.o
        $CUDA/bin/ptxas -arch sm_80 k.ptx -o whole.cubin; $CUDA/bin/ptxas -c -arch sm_80 k.ptx -o k.cubin
        echo '__global__ void j() {{}}' > j.cu; cucc --offload-arch=sm_80 j.cu
        embed() {{ fatlink-embed host.o --image=$1,$NV,arch=sm_80,kind=cuda -o $2; }}
        embed file=k.ptx ptx.o; embed file=k.ptx,file=k.cubin both.o; embed file=whole.cubin whole.o; embed file=k.cu text.o"
    ));
    sandbox.prints(
        "for object in ptx.o both.o; do culink $object j.o $CUDART -o app; kernels app; done",
        "sm_80:_Z1jv sm_80:_Z1kPi\nsm_80:_Z1jv sm_80:_Z1kPi",
    );
    sandbox.prints("culink whole.o $CUDART -o app; kernels app", "sm_80:_Z1kPi");
    sandbox.fails("culink whole.o j.o $CUDART", &["whole.o: the image for sm_80 is linked already"]);
    sandbox.fails("culink text.o $CUDART", &["text.o: the image for sm_80 is unknown data"]);
    sandbox.fails("culink host.o $CUDART -Wl,--fatal-warnings", &["no device code in host.o"]);
    sandbox.prints(
        "fatlink-pack -o k.pkg --image=file=k.cubin,$NV,arch=sm_80,kind=cuda; culink host.o -Wl,k.pkg,--fatal-warnings $CUDART -o app; kernels app",
        "sm_80:_Z1kPi",
    );
}

#[test]
fn a_failed_device_link_names_the_gpu_and_the_users_object() {
    let sandbox = Sandbox::new(
        "echo '__device__ int nowhere(); __global__ void k(int *p) { *p = nowhere(); } void lib() { k<<<1, 1>>>(0); }' > bad.cu
        echo 'void lib(); int main() { lib(); }' > main.cpp; g++ -c main.cpp",
    );
    for (compile, gpu, message) in [
        ("cucc", "sm_90", "Undefined reference to '_Z7nowherev' in 'libbad.a(bad.o)'"),
        ("cucc -foffload-lto", "sm_90", "libbad.a(bad.o) needs nowhere()"),
        ("hipcc", "gfx90a", "libbad.a(bad.o) needs nowhere()"),
    ] {
        sandbox.ok(&format!("{compile} --offload-arch={gpu} bad.cu; ar rcs libbad.a bad.o"));
        let errors =
            sandbox.fails("record main.o libbad.a", &[&format!("device link for {gpu} failed"), message]);
        assert!(!errors.contains("/fatlink-"), "{errors}");
        sandbox.prints("ls tmp; test ! -e app", "");
    }
}

#[test]
fn d06_more_device_objects_than_fit_on_a_command_line() {
    let sandbox = Sandbox::new(&format!(
        "{ONE_KERNEL}; echo 'static __device__ int f() {{ return 1; }}' > e.cu; long=$(printf 'x%.0s' {{1..170}})
        cucc --offload-arch=sm_80 k.cu e.cu; for i in $(seq 1200); do ln e.o $long$i.o; done; ar rcs libmany.a x*.o; rm x*.o
        cucc --offload-arch=sm_80 -foffload-lto e.cu -o b.o; for i in $(seq 600); do ln b.o $long$i.o; done; ar rcs liblto.a x*.o"
    ));
    // A small stack lowers the system's limit to 128 KiB.
    for library in ["libmany.a", "liblto.a"] {
        sandbox.prints(
            &format!("(ulimit -s 512; culink k.o -Wl,--whole-archive {library} -Wl,--no-whole-archive $CUDART -o app); kernels app; ls tmp"),
            "sm_80:_Z1kPi",
        );
    }
}

#[test]
fn the_gpu_programs_build_and_say_when_there_is_no_gpu() {
    let sandbox = Sandbox::new("GPUS=sm_80,sm_90 \"$ROOT/examples/cuda/build\" $CUDA $TOOLS/openmp-19 out");
    let results = sandbox.run("CUDA_VISIBLE_DEVICES= out/run-all");
    let programs: usize = sandbox.ok("ls out/programs | wc -l").parse().unwrap();
    assert_eq!(
        (results.code, results.stdout.matches("NO GPU").count()),
        (Some(1), programs - 1),
        "{}",
        results.stdout
    );
    // Without a GPU, OpenMP may fall back to the host; the program notices.
    sandbox.prints(
        "OMP_TARGET_OFFLOAD=disabled out/programs/openmp || fatlink ls out/programs/openmp | grep -c sm_",
        "sum = 0, computed on the host\n2",
    );
    for program in [
        "calls",
        "calls-lto",
        "calls-zstd",
        "calls-relocatable",
        "calls-ptx-library",
        "calls-clang-with-nvcc",
        "calls-old-driver",
    ] {
        let expected =
            "sm_80:_Z14library_kernelPi sm_80:_Z6callerPi sm_90:_Z14library_kernelPi sm_90:_Z6callerPi";
        sandbox.prints(&format!("kernels out/programs/{program}"), expected);
    }
    sandbox.prints(
        "kernels out/programs/compressed; test $(stat -c %s out/programs/compressed) -lt 4000000",
        "sm_80:_Z4endsPi sm_90:_Z4endsPi",
    );
}
