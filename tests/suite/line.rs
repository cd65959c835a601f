//! The link line is read as the linker reads it, and reaches the linker untouched.

use crate::harness::Sandbox;

const PROGRAM: &str =
    "kern lib 7; kern top 1; mainc top lib; occ lib.c top.c main.c; mkdir d; ar rcs d/libk.a lib.o";

/// Each line must work on the first try: we may not owe the result to a second link.
#[track_caller]
fn assert_all_run(sandbox: &Sandbox, lines: &[&str]) {
    for line in lines {
        let outcome = sandbox.run(&format!("go main.o top.o -Wl,--print-selection {line}"));
        assert!(
            outcome.stdout == "top=1 lib=7" && !outcome.stderr.contains("linking again"),
            "{line}\n{}\n{}",
            outcome.stdout,
            outcome.stderr
        );
    }
}

#[test]
fn a06_every_spelling_of_a_library() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM}; echo \"SEARCH_DIR($PWD/d)\" > dirs.ld
        mkdir -p other root/usr/local/lib; cp d/libk.a root/usr/local/lib; ln -s /lib /lib64 root; ln -s /usr/lib root/usr
        echo 'int lib;' | cc --target=i686-linux-gnu -c -x c - -o 32.o; ar rcs other/libk.a 32.o"
    ));
    assert_all_run(
        &sandbox,
        &[
            "-Ld -lk",
            "-lk -Ld",
            "-Ld -l:libk.a",
            "-Wl,-L,d,-l,k",
            "-Wl,--library-path=d,--library=k",
            "-Wl,--library-path,d,--library,k",
            "-Wl,-L=$PWD/d -lk",
            "'-Wl,-L$SYSROOT'$PWD/d -lk",
            "-Wl,--sysroot=$PWD/root,-L=/usr/local/lib -lk",
            // One of GNU ld's built-in folders.
            "-Wl,--sysroot=$PWD/root -lk",
            "-Lother -Ld -lk",
            "-Ld -Wl,--start-group -lk -Wl,--end-group",
            "-Ld '-Wl,-(' -lk '-Wl,-)'",
            "dirs.ld -lk",
        ],
    );
    sandbox.prints(
        "go -Ld -lk main.o top.o -fuse-ld=lld; go -Ld -lk main.o top.o -fuse-ld=mold",
        "top=1 lib=7\ntop=1 lib=7",
    );
}

#[test]
fn a07_a_shared_library_does_not_hide_the_archive_that_is_linked() {
    let sandbox = Sandbox::new(&format!("{PROGRAM}; olink -shared lib.o -o d/libk.so"));
    assert_all_run(
        &sandbox,
        &[
            "-Ld -lk -Wl,-rpath,d",
            "-Ld -Wl,-Bstatic -lk -Wl,-Bdynamic",
            "-Ld -Wl,-dn -lk -Wl,-dy",
            "-Ld -Wl,--push-state,-Bstatic -lk -Wl,--pop-state",
            "-Ld -Wl,--push-state,-Bstatic,--pop-state -lk -Wl,-rpath,d",
        ],
    );
}

#[test]
fn a09_linker_scripts() {
    let sandbox = Sandbox::new(&format!(
        r"{PROGRAM}; echo 'INPUT(lib.o)' > objects.ld; echo 'GROUP ( libk.a )' > d/libalias.a; echo 'INCLUDE objects.ld' > outer.ld
        printf '/* INPUT(no.o) */\r\nGROUP(\r\n  AS_NEEDED(-lm),\r\n  -lk\r\n)\r\n' > windows.ld
        echo 'INPUT(lib.o) SECTIONS {{ .extra : {{ *(.extra) }} }} INSERT AFTER .text' > layout.ld; echo 'INPUT(self.ld)' > self.ld"
    ));
    assert_all_run(
        &sandbox,
        &[
            "objects.ld",
            "-Ld -lalias",
            "d/libalias.a",
            "outer.ld",
            "-Ld windows.ld",
            "-Wl,-T,layout.ld",
            "objects.ld -fuse-ld=lld",
        ],
    );
    sandbox.fails("go main.o top.o self.ld", &["linker script self.ld is past the limit"]);
}

#[test]
fn a10_thin_nested_and_bsd_archives() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM}; mkdir o; cp lib.o o; ar rcsT d/libthin.a o/lib.o; ar rcsT d/libnested.a d/libk.a; ar rcsT d/libtwice.a d/libthin.a
        llvm-ar --format=bsd rcs d/libbsd.a lib.o; llvm-ar rcsT d/libllvm.a $PWD/lib.o"
    ));
    assert_all_run(
        &sandbox,
        &["-Ld -lthin", "-Ld -lnested", "-Ld -ltwice", "-Ld -lbsd -fuse-ld=lld", "-Ld -lllvm -fuse-ld=mold"],
    );
    sandbox.fails("rm o/lib.o; go main.o top.o -Ld -lthin", &["d/libthin.a(", "o/lib.o)"]);
    // GNU ld opens only the members that it takes.
    assert_all_run(&sandbox, &["lib.o -Ld -lthin"]);
}

#[test]
fn b01_response_files_and_odd_paths() {
    let sandbox = Sandbox::new(&format!(
        r#"{PROGRAM}; mkdir 'a b'; cp lib.o 'a b/l ib.o'; cp lib.o $'\xff\n.o'; cp lib.o ./-x.o; cp lib.o @lib.o
        printf '\xef\xbb\xbf"a b/l ib.o"\r\n' > inner.rsp; printf -- '-O1\r\n@inner.rsp\r\n' > outer.rsp; echo '@self.rsp' > self.rsp
        echo lib.o | iconv -t UTF-16 > wide.rsp
        long=$(printf 'd%.0s' {{1..200}}); mkdir -p $long/$long/$long/$long; gcc -c -x c /dev/null -o $long/$long/$long/$long/e.o
        for i in $(seq $(( $(getconf ARG_MAX) / 800 + 200 ))); do echo $long/$long/$long/$long/e.o; done > big.rsp"#
    ));
    assert_all_run(
        &sandbox,
        &[
            "-Wl,@outer.rsp",
            "$'\\xff\\n.o'",
            "./-x.o",
            "./@lib.o",
            "lib.o -Wl,@big.rsp",
            "lib.o -fuse-ld=lld -Wl,@big.rsp",
        ],
    );
    sandbox.ok(
        "gcc -c -x c - -o plain.o <<< 'int main(void) {}'; gcc $B plain.o -Wl,@big.rsp -o plain; ./plain",
    );
    sandbox.fails("go main.o top.o -Wl,@self.rsp", &["response file self.rsp is nested"]);
    sandbox.fails("go main.o top.o -Wl,@wide.rsp", &["wide.rsp", "UTF-16"]);
    sandbox.fails("go main.o top.o lib.o -Wl,@absent.rsp", &["absent.rsp"]);
}

#[test]
fn b03_the_values_of_options_are_not_inputs() {
    let sandbox = Sandbox::new(&format!(
        "{PROGRAM}; kern trap 'nowhere()' 'int nowhere(void);'; occ trap.c; cp trap.o map.o; echo '{{ global: *; }};' > v.map"
    ));
    assert_all_run(
        &sandbox,
        &[
            "lib.o -Wl,-Map,map.o",
            "lib.o -Wl,-rpath-link,trap.o,-y,trap.o,--exclude-libs,trap.o,-soname,trap.o,--version-script,v.map",
            "lib.o -Wl,-orphan-handling=place,-export-dynamic,-build-id",
            "lib.o -fuse-ld=lld -Wl,--lto-O2,--save-temps,-mllvm,-inline-threshold=1",
            "lib.o -Wl,-b,binary,trap.o,-b,elf64-x86-64,-z,noexecstack",
        ],
    );
    sandbox.prints("olink main.o top.o lib.o -Wl,--output=long; ./long", "top=1 lib=7");
}

#[test]
fn arguments_reach_the_linker_byte_for_byte() {
    let sandbox = Sandbox::new(
        "echo '__global__ void k() {}' > k.cu; cucc --offload-arch=sm_80 k.cu; printf '#!/bin/sh\\nprintf \"<%%s>\" \"$@\"' > ld.lld; chmod +x ld.lld",
    );
    let printed = sandbox.ok(
        "fatlink-ld -mllvm ours --cuda-path=$CUDA --linker-path=./ld.lld -Lx -L y -lz --library=z -r '' k.o --wrapper-jobs=1 -soname --dry-run -mllvm theirs -oout",
    );
    assert_eq!(
        printed.split_once("cuda.register.o>").unwrap().1,
        "<-Lx><-L><y><-lz><--library=z><-r><><k.o><-soname><--dry-run><-mllvm><theirs><-oout>"
    );
}

#[test]
fn d10_with_no_device_code_we_are_the_linker() {
    let sandbox = Sandbox::new(
        "echo 'int lib(void) { return 7; }' > lib.c; mainc lib; gcc -c lib.c main.c; mkdir d; ar rcs d/libk.a lib.o; ar rcsT nested.a d/libk.a
        echo \"SEARCH_DIR($PWD/d)\" > dirs.ld; echo junk > junk.o",
    );
    for line in [
        "main.o -Wl,--library-path=d,--library=k",
        "main.o dirs.ld -lk",
        "main.o nested.a",
        "main.o lib.o -static",
        "main.o lib.o -Wl,-orphan-handling=place,--trace",
        "main.o",
        "main.o junk.o",
        "main.o -labsent",
        "-Wl,--version",
        "-Wl,--help -fuse-ld=gold",
        "main.o lib.o -Wl,-v -fuse-ld=mold",
        "-Wl,--version -fuse-ld=lld",
    ] {
        let outcome = |compiler: &str| {
            sandbox.ok(&format!("rm -f a.out; {compiler} {line} 2>&1 | grep -v -e collect2 -e ' -plugin ' || echo status $?; cat a.out | md5sum || true"))
        };
        assert_eq!(outcome("gcc $B"), outcome("gcc"), "{line}");
        assert_eq!(outcome("cc --offload-link"), outcome("B= cc"), "{line}");
    }
    // The linker runs in our own process, and not in a child.
    sandbox.ok("printf '#!/bin/sh\\necho $$ > pid' > own; chmod +x own; fatlink-ld --linker-path=./own main.o & wait $!; test $(cat pid) = $!");
}

#[test]
fn inputs_that_only_the_linker_finds_are_never_lost_in_silence() {
    let sandbox = Sandbox::new(
        r#"kern lib 7; mainc lib; occ lib.c; gcc -c main.c; mkdir sub; ar rcs sub/libk.a lib.o; gcc -c -x c /dev/null -o empty.o
        (ld --verbose -pie | sed -n '/^=====/,/^=====/p' | grep -v ^=====; echo 'SEARCH_DIR(sub) OUTPUT(app)') > full.ld
        echo 'SECTIONS { .more : { lib.o(.text) } } INSERT AFTER .text' > hidden.ld; echo unrelated > a.out"#,
    );
    let link = "rm -f app; gcc $B main.o $OMPLIB -Wl,--no-as-needed -lomp -lomptarget";
    for line in ["-T full.ld -lk", "-Wl,-dT,full.ld -lk", "-Wl,-Y,sub -lk -o app"] {
        sandbox.prints(&format!("{link} {line}; ./app; cat a.out"), "lib=7\nunrelated");
    }
    for line in ["-T hidden.ld", "-fuse-ld=lld empty.o -Wl,--remap-inputs=empty.o=lib.o"] {
        sandbox.fails(&format!("{link} {line} -o app"), &["its device code is missing"]);
        sandbox.ok("test ! -e app");
    }
}

#[test]
fn a_scripts_input_is_the_file_that_each_linker_means() {
    let sandbox = Sandbox::new(
        "mkdir s; dev k 'int pick(void) { return 1; }'; dev s/k 'int pick(void) { return 2; }'; kern top 'pick()' 'int pick(void);'; mainc top pick
        occ main.c top.c k.c; occ s/k.c -o s/k.o; echo 'INPUT(k.o)' > s/in.ld",
    );
    for (linker, expected) in
        [("bfd", "top=2 pick=2"), ("gold", "top=2 pick=2"), ("lld", "top=2 pick=2"), ("mold", "top=1 pick=1")]
    {
        sandbox.prints(&format!("go -fuse-ld={linker} main.o top.o s/in.ld"), expected);
    }
}
