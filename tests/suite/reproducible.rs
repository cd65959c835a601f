//! The same inputs give the same bytes, whatever else differs.

use crate::harness::Sandbox;

/// `same LINK...` links in one plain way, and then in others that must not matter.
const WORDS: &str = r#"
    same() {
        rm -rf store 'far away'; mkdir -p 'far away/t,m p=é'; "$@" -Wl,--wrapper-jobs=1 -o app
        cp -p *.o *.a 'far away'; (cd 'far away'; TMPDIR=$PWD/'t,m p=é' "$@" -Wl,--wrapper-jobs=3 -o app; cmp app ../app)
        (unset TMPDIR; FATLINK_CACHE=store "$@" -o cold; cmp app cold)
        (cd 'far away'; FATLINK_CACHE=../store "$@" -o warm; cmp warm ../app)
    }
"#;

fn sources() -> Sandbox {
    Sandbox::new(
        "echo '__device__ int f(); __global__ void k(int *p) { *p = f(); } int main() { k<<<1, 1>>>(0); }' > k.cu
        echo '__device__ int v = 3; __device__ int f() { return v; }' > f.cu",
    )
    .with_words(WORDS)
}

fn with_both_toolkits(script: &str) {
    let sandbox = sources();
    for toolkit in ["CUDA12", "CUDA13"] {
        sandbox.ok(&format!("CUDA=${toolkit}; rm -f *.o *.a; {script}"));
    }
}

#[test]
fn clangs_cubins_and_ptx() {
    with_both_toolkits(
        "cucc -g --offload-arch=sm_80,sm_100 k.cu f.cu; ar rcs libf.a f.o; same gxx k.o libf.a $RECORDER
        same gxx k.o libf.a $RECORDER -Wl,--compress; same gxx k.o f.o $RECORDER -Wl,--use-fatbinary
        cucc -g --offload-arch=sm_80 --offload-device-only -S -w f.cu -o f.ptx
        fatlink-embed f.o --remove --image=file=f.ptx,$NV,arch=sm_80,kind=cuda; same gxx k.o f.o $RECORDER",
    );
}

#[test]
fn clangs_bitcode() {
    with_both_toolkits(
        "cucc -g -foffload-lto --offload-arch=sm_80 k.cu f.cu; ar rcs libf.a f.o; same gxx k.o libf.a $RECORDER
        same gxx k.o f.o $RECORDER -Wl,--embed-ptx; cucc -g --offload-arch=sm_80 f.cu; same gxx k.o f.o $RECORDER",
    );
}

#[test]
fn nvccs_objects() {
    with_both_toolkits(
        "for flag in -G -dlto; do nvcc -dc $flag -arch=sm_90 k.cu f.cu; ar rcs libf.a f.o; same gxx k.o libf.a -L$CUDA/lib64 -lcudart; done",
    );
}

#[test]
fn hip_and_openmp() {
    let sandbox = sources();
    sandbox.ok("hipcc -g --offload-arch=gfx90a,gfx1100 k.cu f.cu; ar rcs libf.a f.o; same gxx k.o libf.a $RECORDER -Wl,--compress");
    sandbox.ok(
        "kern top 1; kern lib 2; mainc top lib
        for flag in -O0 -foffload-lto; do occ -g $flag top.c lib.c main.c; ar rcs libk.a lib.o; same olink -g main.o top.o libk.a; done
        same olink -r top.o lib.o",
    );
}

#[test]
fn sixteen_links_share_a_cache_while_some_are_killed() {
    let sandbox = sources();
    sandbox.ok("cucc --offload-arch=sm_75,sm_80,sm_86,sm_90 k.cu f.cu
        for value in 0 1 2 3; do
            sed s/3/$value/ f.cu > f$value.cu; cucc --offload-arch=sm_75,sm_80,sm_86,sm_90 f$value.cu
            gxx k.o f$value.o $RECORDER -o want$value
        done");
    // The first kill comes as the first entry is written, and the others each wait for one more.
    sandbox.prints(
        "export FATLINK_CACHE=store; set -m
        for round in 1 2 3; do
            rm -rf store app*; mkdir store; links=()
            for i in $(seq 0 15); do gxx k.o f$((i % 4)).o $RECORDER -o app$i & links+=($!); done
            for i in 0 3 6 9 12 15; do
                until (($(ls -A store | wc -l) > i / 3)); do jobs -r | grep -q . || break; done
                kill -KILL -- -${links[i]} 2> /dev/null || true
            done
            for i in $(seq 0 15); do
                if wait ${links[i]} 2> /dev/null; then cmp want$((i % 4)) app$i; else echo $? $((i % 3)); fi
            done
            for value in 0 1 2 3; do gxx k.o f$value.o $RECORDER -o again; cmp want$value again; done
        done > ends; sort -u ends",
        "137 0",
    );
}
