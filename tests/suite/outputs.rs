//! Standing in for the linker: every compiler, every linker, every kind of output.

use crate::harness::{LINKERS, Sandbox, assert_contains};

const PROGRAM: &str = "kern lib 7; kern top 1; mainc top lib; occ -ffunction-sections -fdata-sections lib.c top.c main.c; ar rcs libk.a lib.o";
const RIGHT: &str = "top=1 lib=7";
const CUDA_PROGRAM: &str = r#"
    for x in a b; do
        echo "template <int> __global__ void both() {} __global__ void k$x() {} void $x() { k$x<<<1, 1>>>(); both<0><<<1, 1>>>(); }" > $x.cu
    done
    echo 'void a(), b(); int main() { a(); b(); }' > m.cpp; g++ -c m.cpp; cucc -ffunction-sections --offload-arch=sm_80 a.cu b.cu"#;
const LAUNCHES: &str = "./app | awk '$2 == \"launch\" { print $3 }' | xargs";
const ALL_LAUNCHED: &str = "_Z2kav _Z4bothILi0EEvv _Z2kbv _Z4bothILi0EEvv";

#[test]
fn c08_compilers_that_know_nothing_of_offloading() {
    let sandbox = Sandbox::new(PROGRAM);
    let inputs = "main.o top.o libk.a $OMPLIB -lomp -lomptarget";
    for compiler in [
        "gcc $B",
        "g++ $B",
        "COMPILER_PATH=$SHIMS gcc",
        "PATH=$SHIMS:$PATH gcc",
        "cc",
        "cc -fuse-ld=fatlink",
        "B= cc --ld-path=$(command -v fatlink-ld)",
        "PATH=$SHIMS:$PATH B= cc -fuse-ld=fatlink",
        "LLVM=19 cc -fuse-ld=fatlink",
    ] {
        sandbox.prints(&format!("rm -f a.out; {compiler} {inputs}; ./a.out"), RIGHT);
    }
    for (linker, mark) in [("gold", "note.gnu.gold-version"), ("lld", "LLD"), ("mold", "mold")] {
        for compiler in ["gcc $B", "cc", "olink"] {
            sandbox.prints(&format!("{compiler} -fuse-ld={linker} {inputs}; ./a.out; readelf -SW -p .comment a.out > marks; grep -q {mark} marks"), RIGHT);
        }
    }
    sandbox.ok(&format!(
        "FATLINK_LINKER=mold cc -fuse-ld=fatlink {inputs}; readelf -p .comment a.out | grep mold"
    ));
    sandbox.fails(
        "gcc $B main.o top.o libk.a",
        &["no library on the line defines __tgt_register_lib; add -lomptarget -lomp"],
    );
}

#[test]
fn fortran_and_rust_programs() {
    let sandbox = Sandbox::new(PROGRAM);
    sandbox.write("f.f90", "interface\n integer function lib() bind(c)\n end function\n end interface\n print '(i0)', lib()\n end\n");
    sandbox.write(
        "r.rs",
        "unsafe extern \"C\" { safe fn lib() -> i32; } fn main() { println!(\"{}\", lib()); }",
    );
    sandbox.prints("gfortran $B f.f90 libk.a $OMPLIB -lomp -lomptarget; ./a.out", "7");
    // rustc puts its own folder for lld in front of ours, so another linker has to be named.
    sandbox.prints(
        "rustc r.rs -C link-arg=$B -C link-arg=-fuse-ld=bfd -L. -l static=k $OMPLIB -l omp -l omptarget; ./r",
        "7",
    );
}

#[test]
fn device_code_is_never_linked_twice() {
    let sandbox = Sandbox::new(PROGRAM);
    // Our wrapper with our linker, LLVM's wrapper with our linker, and shims that children inherit.
    for link in [
        "go -fuse-ld=fatlink",
        "B= go --ld-path=$SHIMS/ld",
        "B= COMPILER_PATH=$SHIMS go",
        "PATH=$SHIMS:$PATH go",
    ] {
        sandbox.prints(
            &format!("{link} main.o top.o libk.a; fatlink ls app | grep -c openmp"),
            &format!("{RIGHT}\n1"),
        );
    }
}

#[test]
fn b04_entries_survive_garbage_collection_and_folding() {
    let sandbox = Sandbox::new(&format!("{PROGRAM}; {CUDA_PROGRAM}"));
    for flags in [
        "-fuse-ld=bfd",
        "-fuse-ld=bfd -Wl,-z,start-stop-gc",
        "-fuse-ld=bfd -Wl,-z,pack-relative-relocs -s",
        "-fuse-ld=gold -Wl,--icf=all",
        "-fuse-ld=lld -Wl,--icf=all",
        "-fuse-ld=lld -Wl,--pack-dyn-relocs=relr -no-pie",
        "-fuse-ld=mold -Wl,--icf=all",
    ] {
        sandbox.prints(&format!("go main.o top.o libk.a -Wl,--gc-sections {flags}"), RIGHT);
        sandbox.prints(
            &format!("culink m.o a.o b.o $RECORDER -Wl,--gc-sections {flags} -o app; {LAUNCHES}"),
            ALL_LAUNCHED,
        );
    }
}

#[test]
fn programs_and_shared_libraries_with_every_linker() {
    let sandbox = Sandbox::new(&format!(
        "{CUDA_PROGRAM}
        gcc -c \"$ROOT/fixtures/recorder.c\"; for x in a b; do cucc -fno-PIC --offload-arch=sm_80 $x.cu -o fixed-$x.o; done; echo '{{ global: _Z1*; local: *; }};' > v.map"
    ));
    for linker in LINKERS {
        let link = format!("g++ $B -fuse-ld={linker} -Wl,--cuda-path=$CUDA");
        for flags in
            ["-pie a.o b.o", "-no-pie fixed-?.o", "-static a.o b.o", "-static -Wl,--gc-sections fixed-?.o"]
        {
            sandbox.prints(&format!("{link} m.o {flags} recorder.o -o app; {LAUNCHES}"), ALL_LAUNCHED);
        }
        // Old releases of mold keep writable and read-only entries apart.
        let mixed =
            sandbox.run(&format!("rm app; {link} -no-pie m.o a.o fixed-b.o recorder.o -o app; {LAUNCHES}"));
        let is_refused = mixed.stderr.contains("another linker: fixed-b.o") && !sandbox.path("app").exists();
        assert!(mixed.stdout == ALL_LAUNCHED || (linker == "mold" && is_refused), "{}", mixed.stderr);
        sandbox.prints(
            &format!("{link} -shared b.o $RECORDER -Wl,--gc-sections,--version-script=v.map,-z,defs -o libb.so; {link} m.o a.o ./libb.so $RECORDER -o app; {LAUNCHES}"),
            ALL_LAUNCHED,
        );
    }
}

#[test]
fn b05_host_lto() {
    let sandbox =
        Sandbox::new("kern lib 7; kern spare 'nowhere()' 'int nowhere(void);'; kern top 1; mainc top lib");
    for (compile, links) in [
        (
            "-flto",
            &["-flto", "-flto -fuse-ld=gold", "-flto -fuse-ld=mold", "-fuse-ld=lld -Wl,--gc-sections"][..],
        ),
        ("-flto=thin", &["-flto=thin -Wl,--gc-sections", "-flto=thin -fuse-ld=lld -Wl,--gc-sections"]),
        ("-flto -ffat-lto-objects", &["-flto -ffat-lto-objects -fuse-ld=lld", ""]),
        ("-foffload-lto", &[""]),
    ] {
        sandbox.ok(&format!("occ -O2 {compile} *.c; rm -f libk.a; llvm-ar rcs libk.a spare.o lib.o"));
        for link in links {
            sandbox.prints(&format!("go -O2 {link} main.o top.o libk.a"), RIGHT);
        }
    }
    sandbox.prints("gcc $B -O2 -g -flto main.c top.o libk.a $OMPLIB -lomp -lomptarget; ./a.out", RIGHT);
}

#[test]
fn c02_relocatable_openmp() {
    let sandbox =
        Sandbox::new("kern one 1; kern two 2; kern top 3; mainc one two top; occ *.c; gcc -c main.c");
    for linker in LINKERS {
        // mold 1.10 crashes on its own relocatable output, with or without us.
        let again = if linker == "mold" { "-fuse-ld=bfd" } else { "" };
        sandbox.prints(
            &format!(
                "r() {{ olink -fuse-ld={linker} -r \"$@\"; }}; plain() {{ gcc -fuse-ld={linker} main.o \"$@\" $OMPLIB -lomp -lomptarget -o app; ./app; }}
                r one.o -o r1.o; r two.o -o r2.o; r top.o -o r3.o; r r1.o two.o -o rr.o {again}; ld.{linker} -r one.o two.o -o merged.o
                go -fuse-ld={linker} main.o top.o r1.o two.o; go -fuse-ld={linker} main.o top.o merged.o; go -fuse-ld={linker} main.o rr.o top.o -Wl,--gc-sections
                plain r1.o r2.o r3.o; plain rr.o r3.o -Wl,--gc-sections"
            ),
            &["one=1 two=2 top=3"; 5].join("\n"),
        );
    }
}

#[test]
fn an_image_without_kernels_does_not_hide_those_of_a_relocatable_output() {
    let sandbox =
        Sandbox::new("kern one 1; kern two 2; mainc one two; occ *.c; olink -r one.o two.o -o both.o");
    for linker in LINKERS {
        sandbox.prints(&format!("go -fuse-ld={linker} main.o both.o"), "one=1 two=2");
    }
    sandbox.prints(
        "olink -r main.o -o empty.o; gcc empty.o both.o $OMPLIB -lomp -lomptarget -o app; ./app",
        "one=1 two=2",
    );
}

#[test]
fn c04_relocatable_cuda() {
    let sandbox = Sandbox::new(CUDA_PROGRAM);
    for linker in LINKERS {
        sandbox.prints(
            &format!(
                "r() {{ culink -fuse-ld={linker} -r \"$@\"; }}; r a.o -o ra.o; r b.o -o rb.o; r ra.o b.o -o rr.o
                g++ m.o ra.o rb.o $RECORDER -o app; {LAUNCHES}; g++ -fuse-ld={linker} -Wl,--gc-sections m.o rr.o $RECORDER -o app; {LAUNCHES}"
            ),
            &[ALL_LAUNCHED; 2].join("\n"),
        );
        assert_contains(
            &sandbox.ok("g++ m.o rr.o $CUDART -o app; kernels app"),
            &["sm_80:_Z2kav", "sm_80:_Z2kbv"],
        );
    }
}

#[test]
fn entries_that_are_moved_hidden_or_looked_at_still_register() {
    let sandbox = Sandbox::new(&format!(
        r#"{PROGRAM}; objcopy -G lib lib.o local.o; ar rcs liblocal.a local.o
        echo 'SECTIONS {{ .table : {{ __start_llvm_offload_entries = .; KEEP(*(llvm_offload_entries)) __stop_llvm_offload_entries = .; }} }} INSERT AFTER .data' > moved.ld
        echo 'extern char __start_llvm_offload_entries[]; __attribute__((section("llvm_offload_entries"), used)) static char none[0];
              char *table(void) {{ return __start_llvm_offload_entries; }}' > look.c; gcc -fPIC -c look.c"#
    ));
    for line in ["libk.a -Wl,-T,moved.ld", "liblocal.a -fuse-ld=lld -Wl,--gc-sections", "libk.a look.o"] {
        sandbox.prints(&format!("go main.o top.o {line}"), RIGHT);
    }
    sandbox.ok("olink main.o top.o libk.a -fuse-ld=lld -Wl,--pack-dyn-relocs=android");
    sandbox
        .fails("go main.o top.o libk.a -Wl,--unique", &["split llvm_offload_entries", "leave out --unique"]);
}

#[test]
fn folding_spares_the_kernels_of_relocatable_outputs_too() {
    Sandbox::new(CUDA_PROGRAM).prints(
        &format!("culink -r a.o b.o -o sealed.o; gxx -fuse-ld=lld -Wl,--icf=all m.o sealed.o $RECORDER -o app; {LAUNCHES}"),
        ALL_LAUNCHED,
    );
}
