//! The cache of device links.

use crate::harness::{Sandbox, assert_contains};

/// `link` prints what the cache did for each job, in the order sm_90, sm_80.
const PROGRAM: &str = r#"
    echo '__device__ int f(); __global__ void k(int *p) { *p = f(); } int main() { k<<<1, 1>>>(0); }' > k.cu
    printf '__device__ int f() {\n#if __CUDA_ARCH__ == 900\nreturn VALUE;\n#else\nreturn 0;\n#endif\n}' > f.cu
    cucc -DVALUE=1 --offload-arch=sm_80,sm_90 k.cu f.cu
    cat > link.sh <<'END'
export FATLINK_CACHE=$PWD/store
link() { gxx "$@" $RECORDER -Wl,--wrapper-verbose -o app 2> log; sed -n 's/^# cache: [^ ]* for [^ ]*: //p' log | xargs -d'\n'; }
END
"#;

fn cached() -> Sandbox {
    Sandbox::new(PROGRAM).with_words("source link.sh")
}

#[test]
fn a_hit_gives_the_same_bytes_from_any_folder_and_runs_no_tool() {
    let cached = cached();
    cached.prints("FATLINK_CACHE= link k.o f.o; mv app plain; link k.o f.o; cmp app plain", "\nmiss miss");
    cached.prints("mkdir -p other/tmp; cp k.o f.o other; cd other; TMPDIR=tmp link k.o f.o; cmp app ../plain; fails grep bin/nvlink log", "hit hit");
    cached.prints("echo 'int extra;' > host.c; link host.c k.o f.o", "hit hit");
    cached.prints(
        "for i in 1 2; do link k.o f.o -Wl,--use-fatbinary; cmp app plain; done",
        "miss miss\nhit hit",
    );
}

#[test]
fn each_part_of_the_key_changes_it() {
    let cached = cached();
    cached.prints("link k.o f.o", "miss miss");
    for (change, expected) in [
        ("link f.o k.o", "miss miss"),
        ("link k.o f.o -Wl,--device-linker=-w", "miss miss"),
        ("link k.o f.o -Wl,--compress", "miss miss"),
        ("link k.o f.o -Wl,--compress,--compression-level=1", "miss miss"),
        ("CUDA=$CUDA13 link k.o f.o", "miss miss"),
        ("NVLINK_X=1 link k.o f.o", "miss miss"),
        (
            "mkdir -p kit/bin; ln -s $CUDA/include kit; cp $CUDA/bin/nvlink kit/bin; CUDA=kit; link k.o f.o; link k.o f.o; echo >> kit/bin/nvlink; link k.o f.o",
            "miss miss\nhit hit\nmiss miss",
        ),
        // Only one GPU's code differs.
        ("cucc -DVALUE=2 --offload-arch=sm_80,sm_90 f.cu; link k.o f.o", "miss hit"),
    ] {
        cached.prints(change, expected);
    }
}

#[test]
fn links_through_clang_are_keyed_by_its_tools_and_libraries() {
    let cached = cached();
    cached.prints(
        "hipcc -DVALUE=1 --offload-arch=gfx90a k.cu f.cu; link k.o f.o; mv app first; link k.o f.o; cmp app first
        link k.o f.o -Wl,--device-compiler=-O1; link k.o f.o -Wl,-mllvm,-inline-threshold=1
        mkdir lib; cp -L /usr/lib/x86_64-linux-gnu/libz.so.1 lib; LD_LIBRARY_PATH=lib link k.o f.o
        LLVM=19 hipcc -DVALUE=1 --offload-arch=gfx90a k.cu f.cu; link k.o f.o; link k.o f.o -Wl,--clang-path=clang-22",
        "miss\nhit\nmiss\nmiss\nmiss\nmiss\nmiss",
    );
    cached.prints(
        "cucc -foffload-lto --offload-arch=sm_90 k.cu; mkdir d
        library() { cucc -DVALUE=$1 --offload-arch=sm_90 f.cu; fatlink-pack f.o --archive --image=file=d/libf.a; link k.o -Wl,--device-linker=-Ld,--device-linker=-lf; }
        library 1; library 1; library 2",
        "miss\nhit\nmiss",
    );
    cached.prints(
        "cucc -DVALUE=1 -foffload-lto --offload-arch=sm_90 k.cu f.cu; link k.o f.o -Wl,--embed-ptx; mv app first; link k.o f.o -Wl,--embed-ptx; cmp app first",
        "miss\nhit",
    );
}

#[test]
fn what_cannot_be_known_is_not_cached_and_says_why() {
    let cached = cached();
    let said = cached.ok(
        "kern top 1; mainc top; occ top.c main.c; link main.o top.o $OMPLIB -lomp -lomptarget
        mkdir -p kit/bin; ln -s $CUDA/include kit; printf '#!/bin/sh\\nexec %s \"$@\"' $CUDA/bin/nvlink > kit/bin/nvlink; chmod +x kit/bin/nvlink; CUDA=kit link k.o f.o
        hipcc -DVALUE=1 --offload-arch=gfx90a k.cu f.cu; link k.o f.o -Wl,--device-compiler=-fsave-optimization-record; test ! -e store",
    );
    assert_contains(
        &said,
        &["because code for a CPU", "kit/bin/nvlink is a script", "-fsave-optimization-record writes files"],
    );
}

#[test]
fn ptx_is_assembled_once_and_warnings_come_again() {
    let cached = cached();
    cached.prints(
        "cucc -DVALUE=1 --offload-arch=sm_80 --offload-device-only -S -w f.cu -o f.ptx; cucc -DVALUE=1 --offload-arch=sm_80 --offload-host-only f.cu
        fatlink-embed f.o --image=file=f.ptx,$NV,arch=sm_80,kind=cuda; cucc --offload-arch=sm_80 k.cu
        link k.o f.o; cucc -O2 --offload-arch=sm_80 k.cu; link k.o f.o; link k.o f.o",
        "miss miss\nmiss hit\nhit",
    );
    let warnings = cached.ok(
        "echo '__device__ int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); } __global__ void k(int *p) { *p = f(*p); } int main() {}' > r.cu
        cucc --offload-arch=sm_80 r.cu; gxx r.o $RECORDER 2> first; gxx r.o $RECORDER 2> second; cmp first second; cat second; link r.o",
    );
    assert_contains(&warnings, &["nvlink warning : Stack size", "\nhit"]);
}

#[test]
fn damage_is_a_miss_and_an_unusable_cache_fails_nothing() {
    let cached = cached();
    cached.prints("link k.o f.o; mv app want", "miss miss");
    for damage in [
        "truncate -s -9 $entry",
        "truncate -s 0 $entry",
        "printf X | dd of=$entry bs=1 seek=300 conv=notrunc status=none",
        "rm $entry",
    ] {
        cached.prints(
            &format!("for entry in store/*; do {damage}; done; link k.o f.o; cmp app want; link k.o f.o"),
            "miss miss\nhit hit",
        );
    }
    cached
        .prints("set -- store/*; mv $1 swap; mv $2 $1; mv swap $2; link k.o f.o; cmp app want", "miss miss");
    cached.prints("gxx k.o f.o $RECORDER -Wl,--device-cache=k.cu/store -o app 2>&1; cmp app want", "");
}

#[test]
fn many_links_share_it_while_it_evicts() {
    cached().prints(
        "FATLINK_CACHE= gxx k.o f.o $RECORDER -o want; export FATLINK_CACHE_SIZE=6K
        for i in $(seq 16); do gxx k.o f.o $RECORDER -o app$i & links+=($!); done; for link in ${links[@]}; do wait $link; done
        for i in $(seq 16); do cmp want app$i; done; test $(cat store/* | wc -c) -le 6144",
        "",
    );
}

#[test]
fn the_oldest_entries_go_first_and_other_files_never() {
    let cached = cached();
    cached.prints(
        "mkdir store; head -c 100K /dev/zero > store/mine.fatlink; touch -d 2001-01-01 store/*
        link k.o f.o; link f.o k.o; export FATLINK_CACHE_SIZE=$(( $(cat store/[0-9a-f]* | wc -c) + 500 ))
        link k.o f.o; link k.o f.o -Wl,--device-linker=-w; link k.o f.o; fatlink cache | grep entries
        fatlink cache --clear | grep entries; ls store",
        "miss miss\nmiss miss\nhit hit\nmiss miss\nhit hit\nentries: 4\nentries: 0\nmine.fatlink",
    );
    cached.fails("FATLINK_CACHE= fatlink cache", &["the cache is off"]);
    cached.fails("FATLINK_CACHE_SIZE=big fatlink cache store", &["FATLINK_CACHE_SIZE=big is not a size"]);
}

#[test]
fn a_file_that_the_device_linker_writes_is_not_taken_for_a_changed_input() {
    cached().ok("hipcc --offload-arch=gfx90a k.cu; hipcc -DVALUE=1 --offload-arch=gfx90a f.cu; touch log.txt
        for option in --dependency-file=log.txt --why-extract=$PWD/log.txt; do
            for again in 1 2; do : > log.txt; link k.o f.o -Wl,--device-linker=$option; test -s log.txt; done
        done");
}
