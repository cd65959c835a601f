//! The packager, beside LLVM's.

use crate::harness::{Sandbox, assert_contains};

const TWO_IMAGES: &str = "
    echo one > a.o; echo two > b.o
    fatlink-pack -o p.bin --image=file=a.o,$NV,arch=sm_80,kind=cuda --image=file=b.o,$NV,arch=sm_90,kind=cuda";

#[test]
fn packages_equal_llvms_byte_for_byte() {
    let sandbox = Sandbox::new("");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let mut args = String::new();
        for index in 0..random.usize(1..4) {
            let file =
                format!("{index}.{}", random.choice(["o", "bc", "cubin", "s", "fatbin", "hsaco"]).unwrap());
            let size = random.usize(0..200);
            sandbox.write(&file, (0..size).map(|_| random.u8(..)).collect::<Vec<u8>>());
            let mut keys = vec![format!("file={file}")];
            for choices in [
                &["triple=nvptx64-nvidia-cuda", "triple=amdgcn-amd-amdhsa", "triple=x86_64-pc-linux-gnu"][..],
                &["arch=sm_80", "arch=gfx90a:xnack+", "arch=generic", "arch=", "arch=cuda", ""],
                &["kind=cuda", "kind=hip", "kind=openmp", "kind=sycl", ""],
                &["feature=+ptx88", "feature=+a,feature=+xnack", "feature=arch", ""],
            ] {
                keys.extend(random.choice(choices).filter(|key| !key.is_empty()).map(|key| key.to_string()));
            }
            random.shuffle(&mut keys);
            args += &format!(" --image={}", keys.join(","));
        }
        sandbox.ok(&format!(
            "fatlink-pack -o ours {args}; llvm-offload-binary -o theirs {args}; cmp ours theirs"
        ));
    }
}

#[test]
fn objects_compiled_through_the_shims_equal_those_compiled_without() {
    Sandbox::new("echo '__global__ void k() {}' > k.cu; kern top 1").ok("
        for LLVM in 19 22; do
            for compile in 'cucc --offload-arch=sm_80,sm_90 k.cu' 'cucc --offload-arch=sm_80 -foffload-lto k.cu' \
                           'hipcc --offload-arch=gfx90a:xnack+,gfx1100 k.cu' 'occ top.c'; do
                $compile -cuid=1 -o ours.o; B= $compile -cuid=1 -o theirs.o; cmp ours.o theirs.o
            done
            cucc --offload-arch=sm_80 k.cu -### 2> commands; grep -qF \"$SHIMS/\" commands
        done");
}

#[test]
fn hip_gets_the_number_that_the_calling_clang_expects() {
    Sandbox::new("echo '__global__ void k() {}' > k.hip").prints(
        "number() { od -An -j34 -N1 -tu1; }
        for LLVM in 19 20 21 22 23; do
            hipcc --offload-arch=gfx90a k.hip
            echo $LLVM $(section k.o .llvm.offloading | number) $(fatlink ls k.o | awk 'NR > 1 { print $2 }')
        done
        fatlink-pack -o - --llvm-release=20 --image=file=k.hip,$AMD,kind=hip | number | xargs",
        "19 3 hip\n20 3 hip\n21 4 hip\n22 4 hip\n23 4 hip\n3",
    );
}

#[test]
fn other_keys_come_in_a_fixed_order_and_ptx_is_known() {
    let listing = Sandbox::new("echo '.version 8.0' > k.ptx").ok("
        fatlink-pack -o one --image=file=k.ptx,$NV,arch=sm_80,x=1,y=2
        fatlink-pack -o two --image=y=2,x=1,arch=sm_80,$NV,file=k.ptx
        cmp one two
        llvm-offload-binary one --image=file=back,x=1,y=2; cmp back k.ptx
        llvm-objdump --offloading one");
    assert_contains(&listing, &["kind            ptx"]);
}

#[test]
fn extracts_from_every_carrier() {
    let sandbox = Sandbox::new(TWO_IMAGES);
    sandbox.ok("
        echo 'int f(void) { return 1; }' > f.c
        echo 'struct S { virtual int f(); }; int S::f() { return 1; } int g(S *s) { return s->f(); }' > s.cpp
        host() { cc -Xclang -fembed-offload-object=p.bin -c \"$@\"; }
        host f.c -o elf.o
        host f.c --target=i686-linux-gnu -o elf32.o
        host f.c --target=powerpc64-linux-gnu -o big-endian.o
        host f.c --target=x86_64-pc-windows-msvc -o coff.o
        host f.c -flto -ffat-lto-objects -o fat-lto.o
        host f.c -emit-llvm --target=arm64-apple-macos -o wrapped.o
        host s.cpp -flto=thin -fsplit-lto-unit -fwhole-program-vtables -fvisibility=hidden -o split.o
        for LLVM in 19 20 21 22 23; do host f.c -flto -g -o lto$LLVM.o; done
        ar rcs gnu.a elf.o; llvm-ar --format=bsd rcs bsd.a lto22.o; ar rcsT thin.a elf.o; ar rcsT nested.a gnu.a
        for file in p.bin {elf,elf32,big-endian,coff,fat-lto,wrapped,split}.o lto??.o *.a; do
            fatlink-pack $file --image=file=x,arch=sm_80 --image=file=y,kind=cuda,arch=sm_90
            cmp x a.o; cmp y b.o; rm x y
        done");
    sandbox.ok("
        kern top 1; mainc top; olink main.c top.c -o app
        fatlink-pack app --image=file=ours,kind=openmp; llvm-offload-binary app --image=file=theirs,kind=openmp
        cmp ours theirs");
}

#[test]
fn reads_version_2_and_mixtures() {
    // Two images of odd sizes with no padding between, sharing one string table.
    let mut package = vec![0x10, 0xFF, 0x10, 0xAD, 2, 0, 0, 0];
    let words = [
        [184, 32, 2].as_slice(),
        &[1 | 4 << 16, 112, 1, 176, 3],
        &[1 | 2 << 16, 136, 1, 179, 5],
        &[161, 166, 4, 161, 171, 4],
    ];
    package.extend(words.concat().into_iter().flat_map(u64::to_le_bytes));
    package.extend(b"\0arch\0gfx9\0sm_9\0abcdefgh");
    let sandbox = Sandbox::new(TWO_IMAGES);
    sandbox.write("v2.bin", package);
    sandbox.prints(
        "cat p.bin v2.bin p.bin > mixed.bin
        fatlink-pack mixed.bin --image=file=-,kind=hip,arch=gfx9; echo
        fatlink-pack mixed.bin --image=file=-,arch=sm_9; echo
        fatlink-pack mixed.bin --image=arch=sm_90; cat mixed-*",
        "abc\ndefgh\ntwo\ntwo",
    );
}

#[test]
fn generated_names_are_llvms_and_stay_in_the_folder() {
    let sandbox = Sandbox::new(TWO_IMAGES);
    sandbox.ok("
        mkdir ours theirs
        (cd ours; fatlink-pack ../p.bin --image=); (cd theirs; llvm-offload-binary ../p.bin --image=)
        diff -r ours theirs; test $(ls ours | wc -l) = 2");
    sandbox.prints(
        "fatlink-pack -o odd.bin --image=file=a.o,triple=/../../x,arch=$'\\e[2J'
        mkdir out; cd out; fatlink-pack ../odd.bin --image=; ls",
        "odd-_.._.._x-__2J.0.o",
    );
}

#[test]
fn archives_have_llvms_members_and_index() {
    let sandbox = Sandbox::new(
        "dev a_member_with_a_long_name 'int f(void) { return 1; }'; dev short 'int g(void) { return 2; }'
        occ a_member_with_a_long_name.c; occ short.c -foffload-lto; ar rcs libfat.a *.o
        fatlink-pack libfat.a --archive --image=file=ours.a,kind=openmp
        llvm-offload-binary libfat.a --archive --image=file=theirs.a,kind=openmp",
    );
    let view =
        |name| sandbox.ok(&format!("ar tv {name}; llvm-nm --print-armap {name}; ar p {name} | md5sum"));
    assert_contains(&view("ours.a"), &["f in a_member_with_a_long_name.o", "g in short.o"]);
    assert_eq!(view("ours.a"), view("theirs.a"));
}

#[test]
fn takes_llvms_spellings_response_files_and_pipes() {
    Sandbox::new("echo one > a.o; cp a.o 'a b.o'; cp a.o $'\\xff.o'; fatlink-pack -o want --image=file=a.o,$NV").ok(r#"
        printf '\xef\xbb\xbf-o got\r\n"--image=file=a b.o,%s"\r\n' $NV > windows.rsp
        for args in "-o=got -image=file=a.o,$NV" "-o x --o got --image file=a.o,$NV" @windows.rsp "-o got --image=file="$'\xff'".o,$NV"; do
            fatlink-pack $args; cmp got want; rm got
        done
        fatlink-pack -o - --image=file=a.o,$NV | fatlink-pack - --image=file=- | cmp - a.o
        fatlink-pack -o /dev/stdout --image=file=a.o,$NV | cmp - want
        ln -s target link; fatlink-pack -o link --image=file=a.o,$NV; test -L link; cmp target want"#);
}

#[test]
fn memory_does_not_grow_with_the_images() {
    let peaks = Sandbox::new("truncate -s 200M big.o; echo 'int x;' > h.c; gcc -c h.c").ok("
        peak() { /usr/bin/time -f %M -a -o peaks \"$@\"; }
        peak fatlink-pack -o p.bin --image=file=big.o,$NV
        peak fatlink-embed h.o --package p.bin
        peak fatlink-pack h.o --archive --image=file=/dev/null
        cat p.bin | peak fatlink-pack - --image=file=- | cmp - big.o
        cat peaks");
    assert!(peaks.lines().all(|kilobytes| kilobytes.parse::<u32>().unwrap() < 32 << 10), "{peaks}");
}

#[test]
fn c17_says_what_is_wrong_where_llvm_is_silent() {
    let sandbox = Sandbox::new(TWO_IMAGES);
    sandbox.ok("echo '__global__ void k() {}' > k.cu; cucc --offload-arch=sm_80,sm_100 k.cu
        fatlink-pack k.o --image=file=80.cubin,arch=sm_80 --image=file=100.cubin,arch=sm_100; echo old > q.bin");
    let before = sandbox.ok("ls -A; cat q.bin");
    for (args, message) in [
        (
            "p.bin --image=file=x.o,arch=sm_80 --image=file=y.o,arch=sm_70",
            "no image in p.bin matches --image=file=y.o,arch=sm_70",
        ),
        ("p.bin --image=file=y.o,$NV", "2 images would go to y.o: cuda sm_80, cuda sm_90"),
        ("p.bin", "nothing to extract from p.bin"),
        ("p.bin --archive --image=", "--archive needs file="),
        ("p.bin -o q.bin", "-o packs"),
        ("a.o --image=file=w.o", "a.o: not a package"),
        ("80.cubin --image=file=w.o", "80.cubin holds no packaged device image"),
        ("-o q.bin --image=file=a.o,$NV,kind=cdua", "unknown kind 'cdua'"),
        ("-o q.bin --image=file=a.o,$NV --image=file=absent.o,$NV", "cannot read absent.o: No such file"),
        ("-o q.bin --image=file=tmp,$NV", "cannot read tmp: Is a directory"),
        ("-o q.bin --image=file=a.o", "no triple"),
        ("-o q.bin --image=$NV", "no file"),
        ("-o q.bin", "nothing to pack"),
        ("--image=file=a.o,$NV", "nothing to do"),
        ("-o /dev/full --image=file=a.o,$NV", "cannot write /dev/full: No space left"),
        ("-o absent/q.bin --image=file=a.o,$NV", "cannot write absent/q.bin: No such file"),
        (
            "-o q.bin --image=file=80.cubin,$NV,arch=sm_90",
            "80.cubin: the file is a cubin for sm_80, but arch=sm_90",
        ),
        ("-o q.bin --image=file=100.cubin,$NV,arch=sm_80", "cubin for sm_100"),
        ("-o q.bin --image=file=80.cubin,$AMD", "but triple=amdgcn-amd-amdhsa"),
        ("--bogus", "--bogus"),
    ] {
        sandbox.fails(&format!("fatlink-pack {args}"), &[message]);
    }
    sandbox.prints("ls -A; cat q.bin", &before);
}
