//! The device follows the host: which archive members' device code is linked.

use crate::harness::{LINKERS, Sandbox, assert_contains};

#[test]
fn a01_a08_an_unused_member_neither_breaks_nor_bloats_the_link() {
    let sandbox = Sandbox::new(
        "kern used 1; kern spare 'nowhere()' 'int nowhere(void);'; kern top 2; mainc top used
        occ used.c spare.c top.c main.c; ar rcs libx.a used.o spare.o",
    );
    for inputs in [
        "libx.a",
        "-fuse-ld=lld -Wl,--start-lib used.o spare.o -Wl,--end-lib",
        "-fuse-ld=gold -Wl,--start-lib spare.o used.o -Wl,--end-lib",
    ] {
        sandbox.prints(&format!("go main.o top.o {inputs}; fails grep -q spare app"), "top=2 used=1");
    }
    sandbox.fails(
        "go main.o top.o -Wl,--whole-archive libx.a -Wl,--no-whole-archive",
        &["libx.a(spare.o)", "nowhere"],
    );
    let reasons = sandbox.ok("olink main.o top.o libx.a -Wl,--print-selection 2>&1");
    assert_contains(
        &reasons,
        &[
            "taken top.o [openmp x86_64-pc-linux-gnu] for x86_64-pc-linux-gnu: the command line names it",
            "the host code of main.o needs used",
            "left  libx.a(spare.o) [openmp x86_64-pc-linux-gnu]: neither the host nor the device needs it",
        ],
    );
}

#[test]
fn a02_host_and_device_take_the_same_definition() {
    let sandbox = Sandbox::new(
        "dev mine 'int pick(void) { return 1; }'; dev stock 'int pick(void) { return 2; }'; dev weak '__attribute__((weak)) int pick(void) { return 3; }'
        dev weaker '__attribute__((weak)) int pick(void) { return 4; } int other(void) { return 0; }'
        kern top 'pick()' 'int pick(void);'; mainc top pick; occ *.c
        for name in mine stock weak weaker; do ar rcs lib$name.a $name.o; done
        mkdir d; cp stock.o d/mine.o; ar qcs libtwins.a mine.o d/mine.o; gcc -c mine.c -o plain.o; olink -shared mine.o -o libmine.so",
    );
    for linker in LINKERS {
        for (inputs, value) in [
            ("mine.o libstock.a", 1),
            ("libmine.a libstock.a", 1),
            ("libstock.a libmine.a libstock.a", 2),
            ("libtwins.a", 1),
            ("weak.o libstock.a", 3),
            ("libweak.a -u other libweaker.a", 3),
            ("./libmine.so libstock.a", 1),
        ] {
            sandbox.prints(
                &format!("go -fuse-ld={linker} main.o top.o {inputs}"),
                &format!("top={value} pick={value}"),
            );
        }
    }
    sandbox.fails(
        "go main.o top.o plain.o libstock.a",
        &["the host takes 'pick' from plain.o", "libstock.a(stock.o)"],
    );
}

#[test]
fn a03_members_that_only_the_device_needs_are_found() {
    let sandbox = Sandbox::new(
        r#"for f in 'helper(void) { return deeper(); }' 'deeper(void) { return 5; }'; do
            printf 'int deeper(void);\n#pragma omp begin declare target device_type(nohost)\nint %s\n#pragma omp end declare target\n' "$f" > ${f%%(*}.c
        done
        kern top 'choose()' 'int helper(void);
            int choose(void) { return -2; }
            #pragma omp begin declare variant match(device = {kind(nohost)})
            int choose(void) { return helper(); }
            #pragma omp end declare variant'
        mainc top
        echo '__device__ int f(); __global__ void k(int *p) { *p = f(); } int main() { k<<<1, 1>>>(0); }' > k.cu
        echo '__device__ int g(); __device__ int f() { return g(); }' > f.cu; echo '__device__ int g() { return 5; }' > g.cu
        echo '__global__ void idle() {}' > idle.cu"#,
    );
    for flags in ["", "-foffload-lto"] {
        sandbox.prints(
            &format!("occ {flags} *.c; nm -u top.o > wanted; fails grep helper wanted; ar rcs libh.a deeper.o helper.o; go main.o top.o libh.a"),
            "top=5",
        );
        sandbox.prints(
            &format!("cucc {flags} --offload-arch=sm_80 *.cu; ar rcs libf.a g.o idle.o f.o; registered libf.a k.o; kernels app"),
            "_Z1kPi\nsm_80:_Z1kPi",
        );
    }
    let reasons = sandbox.ok("hipcc --offload-arch=gfx90a *.cu; ar rcs libf.a g.o idle.o f.o; record k.o libf.a -Wl,--print-selection 2>&1");
    assert_contains(
        &reasons,
        &["the device code of libf.a(f.o) needs _Z1gv", "left  libf.a(idle.o)", "hip launch _Z1kPi"],
    );
}

#[test]
fn a04_device_code_that_lives_only_in_an_archive_needs_no_flag() {
    let sandbox = Sandbox::new(
        r#"kern lib 7; mainc lib; occ lib.c; gcc -c main.c; ar rcs libk.a lib.o
        echo '__global__ void k() {} extern "C" int lib() { k<<<1, 1>>>(); return 0; }' > k.cu; cucc --offload-arch=sm_80 k.cu; ar rcs libcu.a k.o"#,
    );
    sandbox.prints(
        "go main.o libk.a; go main.o -Wl,--whole-archive libk.a -Wl,--no-whole-archive",
        "lib=7\nlib=7",
    );
    sandbox.prints("registered main.o libcu.a; kernels app", "_Z1kv\nsm_80:_Z1kv");
}

#[test]
fn c01_cuda_members() {
    let sandbox = Sandbox::new(
        "echo '__device__ int pick(); __global__ void m(int *p) { *p = pick(); } int main() { m<<<1, 1>>>(0); }' > m.cu
        echo '__device__ int pick() { return 1; }' > mine.cu; echo '__device__ int pick() { return 2; }' > stock.cu
        echo '__device__ int nowhere(); __global__ void spare(int *p) { *p = nowhere(); }' > spare.cu
        cucc --offload-arch=sm_80 *.cu; cucc --offload-arch=sm_80,sm_90 spare.cu; for x in mine stock spare; do ar rcs lib$x.a $x.o; done
        culink m.o mine.o $CUDART -o want; section want .nv_fatbin > want.fatbin",
    );
    for inputs in ["mine.o libspare.a", "mine.o libstock.a", "libmine.a libmine.a", "libmine.a libstock.a"] {
        sandbox.ok(&format!("culink m.o {inputs} $CUDART -Wl,--fatal-warnings -o app; section app .nv_fatbin | cmp - want.fatbin"));
    }
}

#[test]
fn options_that_make_symbols_undefined_take_members() {
    let sandbox = Sandbox::new(
        r#"make() { echo "__global__ void k$1() {} extern \"C\" int $1() { k$1<<<1, 1>>>(); return 0; }" > $1.cu; }
        make one; make two; make __wrap_one; cucc --offload-arch=sm_80 *.cu; ar rcs libk.a one.o two.o __wrap_one.o
        mainc one; gcc -c main.c; echo 'EXTERN(two)' > extern.ld
        echo 'int two(void); int shared(void) { return two(); }' > shared.c; gcc -shared -fPIC shared.c -o libshared.so
        gcc -flto -c main.c -o gcc-lto.o"#,
    );
    for (inputs, expected) in [
        ("main.o -u two", "_Z4konev _Z4ktwov"),
        ("main.o -Wl,--require-defined=two", "_Z4konev _Z4ktwov"),
        ("main.o extern.ld", "_Z4konev _Z4ktwov"),
        ("main.o ./libshared.so", "_Z4konev _Z4ktwov"),
        ("main.o -Wl,--defsym=one=two", "_Z4konev _Z4ktwov"),
        ("main.o -Wl,--defsym=one=two -fuse-ld=lld", "_Z4konev _Z4ktwov"),
        ("main.o -Wl,--defsym=one=two -fuse-ld=mold", "_Z4ktwov"),
        ("main.o -Wl,--wrap=one -fuse-ld=gold", "_Z11k__wrap_onev"),
        ("main.o -Wl,--wrap=one -fuse-ld=lld", "_Z11k__wrap_onev _Z4konev"),
        ("main.o -Wl,--wrap=one -fuse-ld=mold", "_Z11k__wrap_onev"),
        ("main.o -Wl,--wrap=one", "_Z11k__wrap_onev"),
        ("gcc-lto.o", "_Z4konev"),
    ] {
        sandbox.prints(
            &format!("g++ $B -Wl,--no-as-needed,--print-selection,--cuda-path=$CUDA {inputs} libk.a $RECORDER -o app 2> log; fails grep again log
                ./app > /dev/null; kernels app | sed s/sm_80://g"),
            expected,
        );
    }
}

#[test]
fn a_wrong_prediction_is_put_right_or_refused() {
    let sandbox = Sandbox::new(
        r#"kern lib 7; kern other 8; kern top 1; mainc top lib; occ *.c; ar rcs libk.a lib.o other.o
        linker() { printf '#!/bin/bash\nexec /usr/bin/ld %s\n' "$2" > $1; chmod +x $1; }
        linker takes-more '-u other "$@"'; linker takes-less '"${@/--undefined=other/-O1}"'; linker sees-more '"${@/--eh-frame-hdr/$([[ $* = *-shared* ]] && echo -O1 || echo other.o)}"'"#,
    );
    // Each of these linkers acts on more, or less, than the line that we see.
    let images = "fatlink-pack app --image=file=image; llvm-nm -D image | grep -o '_[a-z]*_l[0-9]' | cut -d_ -f2 | sort -u | xargs";
    sandbox.prints(
        &format!("go --ld-path=./takes-more main.o top.o libk.a; {images}"),
        "top=1 lib=7\nlib other top",
    );
    sandbox.prints(
        &format!("go --ld-path=./takes-less main.o top.o -Wl,--undefined=other libk.a; {images}"),
        "top=1 lib=7\nlib top",
    );
    sandbox.fails(
        "go --ld-path=./sees-more main.o top.o lib.o",
        &["the linker took '__omp_offloading_", "_other_l", "device code is missing"],
    );
    sandbox.ok("test ! -e app");
}

#[test]
fn c11_damage_is_named_unless_nothing_needs_the_member() {
    let sandbox = Sandbox::new(
        "kern top 1; mainc top; occ top.c; gcc -c main.c; section top.o .llvm.offloading > good.bin",
    );
    let good = sandbox.read("good.bin");
    let with = |offset: usize, bytes: &[u8]| [&good[..offset], bytes, &good[offset + bytes.len()..]].concat();
    for (package, message) in [
        (good[..good.len() / 2].to_vec(), "total size"),
        (with(0, &[0; 4]), "magic number"),
        (with(4, &[9]), "version is 9"),
        (with(8, &[0; 8]), "total size is 0"),
        (with(67, &[1]), "image ("),
        (with(51, &[1]), "string count"),
        (with(77, &[1]), "key at offset"),
        (with(34, &[77]), "unknown offload kind 77"),
    ] {
        sandbox.write("bad.bin", package);
        sandbox.ok("llvm-objcopy --update-section .llvm.offloading=bad.bin top.o bad.o; rm -f libbad.a; ar rcs libbad.a bad.o");
        sandbox.fails("go main.o libbad.a", &["libbad.a(bad.o): ", message]);
        sandbox.prints("go main.o top.o libbad.a", "top=1");
    }
    sandbox.fails(
        "head -c 2000 top.o > short.o; go main.o short.o",
        &["short.o: damaged ELF file: section table (", " bytes at offset "],
    );
}

#[test]
fn c11_members_behind_a_broken_header_or_a_lost_file_are_still_found() {
    let sandbox = Sandbox::new(
        r"kern top 1; kern lib 7; kern spare 3; mainc top lib; occ top.c lib.c spare.c main.c
        ar rcs whole.a top.o spare.o lib.o; ar rcsT thin.a top.o spare.o lib.o; ar rcs last.a top.o lib.o spare.o
        sed 's|\(spare.o/ .\{39\}\).|\1x|' whole.a > header.a; fails cmp whole.a header.a; head -c -100 last.a > cut.a; rm spare.o",
    );
    for (archive, damage) in
        [("header.a", "member header after offset"), ("cut.a", "spare.o: member ("), ("thin.a", "spare.o")]
    {
        sandbox.prints(&format!("go main.o {archive}"), "top=1 lib=7");
        sandbox.fails(&format!("fatlink ls {archive}"), &[archive, damage]);
    }
    // Only the device needs this one, so nothing but our message can point to it.
    sandbox.fails(
        "echo '__device__ int f(); __global__ void k() { f(); }' > k.cu; echo '__device__ int f() { return 1; }' > f.cu
        cucc --offload-arch=sm_80 k.cu f.cu; section f.o .llvm.offloading | head -c 100 > cut.bin
        llvm-objcopy --update-section .llvm.offloading=cut.bin f.o; ar rcs libf.a f.o; gxx -shared k.o libf.a",
        &["device link for sm_80 failed", "libf.a(f.o): .llvm.offloading: package at offset 0: total size"],
    );
}

#[test]
fn the_device_follows_the_hosts_redirections_or_says_that_it_cannot() {
    let sandbox = Sandbox::new(
        r#"dev one 'int pick(void) { return 1; }'; dev two 'int pick(void) { return 2; }'
        dev other 'int __wrap_pick(void) { return 8; } int other(void) { return 9; }'; kern top 'pick()' 'int pick(void);'; mainc top pick; occ *.c
        echo 'extern "C" { __host__ __device__ int pick() { return 1; } __host__ __device__ int __wrap_pick() { return 8; } } int main() {}' > w.cu
        echo '__device__ int f(); __attribute__((weak)) __host__ __device__ int pick() { return 1; } __global__ void k(int *p) { *p = pick() + f(); } int main() {}' > m.cu
        echo '__device__ int f() { return 0; } __host__ __device__ int pick() { return 2; }' > f.cu; cucc --offload-arch=sm_80 *.cu; ar rcs libf.a f.o"#,
    );
    for (line, value) in [
        ("one.o other.o -Wl,--wrap=pick", 8),
        ("other.o -Wl,--defsym=pick=other", 9),
        ("two.o one.o -Wl,-z,muldefs", 2),
    ] {
        sandbox.prints(&format!("go main.o top.o {line}"), &format!("top={value} pick={value}"));
    }
    sandbox.fails("record w.o -Wl,--wrap=pick", &["--wrap=pick redirects the host", "sm_80"]);
    sandbox.fails("record m.o libf.a", &["the host takes '_Z4pickv' from m.o", "libf.a(f.o)"]);
}
