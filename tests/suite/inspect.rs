//! `fatlink ls` and `extract`, beside the vendors' tools.

use std::io::Write;

use crate::harness::{Sandbox, assert_contains};

/// A sandbox with the words of `inspect.sh`, the sources `k.cu` and `m.cu`, and a `main.o` that
/// launches both kernels.
#[track_caller]
pub fn inspector(setup: &str) -> Sandbox {
    let sandbox = Sandbox::new("").with_words("source \"$ROOT/tests/suite/inspect.sh\"");
    sandbox.ok(&format!(
        "kernel_file k; kernel_file m
        echo 'void launch_k(), launch_m(); int main() {{ launch_k(); launch_m(); }}' | g++ -c -x c++ - -o main.o
        {setup}"
    ));
    sandbox
}

#[test]
fn curand_has_the_images_and_figures_that_cuobjdump_shows() {
    let sandbox = inspector("");
    for toolkit in ["$CUDA12", "$CUDA13"] {
        let counts = sandbox.ok(&format!(
            "library={toolkit}/lib64/libcurand.so; same_images $library; same_resources $library"
        ));
        let counts: Vec<usize> = counts.lines().map(|line| line.parse().unwrap()).collect();
        assert!(counts[0] > 100 && counts[1] > 2000, "{counts:?}");
    }
}

#[test]
fn nvcc_objects_in_every_compression_match_cuobjdump() {
    let sandbox = inspector(
        "gpus=\"$(code 80 90a 100f) $(ptx 90)\"
        nv k $gpus -Xfatbin=-compress=false -o none.o; nv k $gpus -Xfatbin=-compress-all -o lz4.o
        CUDA=$CUDA13 nv k $gpus -Xfatbin=-compress-all -o zstd.o",
    );
    for method in ["none", "lz4", "zstd"] {
        sandbox.prints(
            &format!(
                "same_images {method}.o; same_resources {method}.o; listed .compression {method}.o | xargs -n1 | uniq
                fatlink extract {method}.o -o {method}; listed .arch,.format {method}.o | xargs -n1 | sort | xargs
                test \"$(listed .arch {method}.o)\" = \"$(listed .arch $(ls -v {method}/*))\""
            ),
            &format!("4\n3\n{method}\nsm_100f/cubin sm_80/cubin sm_90/ptx sm_90a/cubin"),
        );
    }
}

#[test]
fn relocatable_code_is_listed_in_objects_and_as_leftovers_in_programs() {
    let sandbox = inspector(
        "nv k -rdc=true -arch=sm_80; nv m -rdc=true $(code 80); ar rcs libboth.a k.o m.o
        $CUDA/bin/nvcc -arch=sm_80 main.o k.o m.o -L$CUDA/lib64 -o app; nv k -rdc=true -gencode=arch=compute_80,code=lto_80 -o lto.o",
    );
    sandbox.prints(
        "listed .member,.format,.section,.relocatable libboth.a; same_images app; fatlink ls app | grep -c leftover",
        "k.o/cubin/__nv_relfatbin/true k.o/ptx/__nv_relfatbin/true m.o/cubin/__nv_relfatbin/true\n4\n3",
    );
    sandbox.prints("fatlink extract lto.o -o out; ls out", "lto.1.sm_80.ltoir.opaque");
}

#[test]
fn rocrand_has_the_images_and_figures_that_llvm_shows() {
    let sandbox = inspector(
        "cp $ROCRAND rocrand.so; mkdir theirs; llvm-objdump --offloading rocrand.so; mv rocrand.so.*gfx* theirs",
    );
    sandbox.prints(
        "fatlink extract rocrand.so -o ours; diff <(digests ours) <(digests theirs); listed .arch rocrand.so",
        "gfx1030 gfx803 gfx900:xnack- gfx906:xnack- gfx908:xnack- gfx90a:xnack+ gfx90a:xnack-",
    );
    let ours = sandbox.ok(
        "fatlink ls rocrand.so --kernels --json | jq -r '.[].kernels[] | \"\\(.shared) \\(.name) \\(.stack) \\(.scalar_registers) \\(.registers)\"' | sort",
    );
    let theirs = sandbox.ok(
        "llvm-readelf --notes theirs/* | sed -En 's/^  [- ] \\.(group_segment_fixed_size|name|private_segment_fixed_size|sgpr_count|vgpr_count): +//p' | xargs -n5 | sort",
    );
    assert!(ours.lines().count() > 100);
    assert_eq!(ours, theirs);
}

#[test]
fn every_amd_processor_is_named_as_clang_names_it() {
    let sandbox = inspector("");
    sandbox.ok(
        "gpus=$(clang --target=amdgcn-amd-amdhsa -nogpulib -mcpu=help 2>&1 | grep -o 'gfx[-0-9a-z]*'); test $(wc -w <<<$gpus) -gt 45
        for gpu in $gpus gfx90a:xnack+ gfx906:sramecc-:xnack- gfx942:sramecc+; do
            clang --target=amdgcn-amd-amdhsa -nogpulib -mcpu=$gpu -c -x assembler /dev/null -o empty.o
            diff <(fatlink ls empty.o | awk 'NR > 1 { print $3 }') - <<<$gpu >&2
        done",
    );
}

#[test]
fn bundles_of_every_form_give_the_bundlers_bytes() {
    let sandbox = inspector(
        "gpus=--offload-arch=gfx1100,gfx90a:xnack+
        hip $gpus --cuda-device-only k.cu -o plain
        bundle='--targets=host-x86_64-unknown-linux-gnu --input=/dev/null'
        for gpu in gfx1100 gfx90a:xnack+; do
            id=hipv4-amdgcn-amd-amdhsa--$gpu; clang-offload-bundler --type=o --unbundle --input=plain --targets=$id --output=$gpu
            bundle+=\" --targets=$id --input=$gpu\"
        done
        for version in 2 3; do
            COMPRESSED_BUNDLE_FORMAT_VERSION=$version clang-offload-bundler --type=o --compress $bundle --output=v$version
        done",
    );
    // No current tool writes version 1 or zlib, so the real bundler vouches for ours.
    let plain = sandbox.read("plain");
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    zlib.write_all(&plain).unwrap();
    for (name, method, stream) in
        [("v1-zlib", 0, zlib.finish().unwrap()), ("v1", 1, zstd::encode_all(&plain[..], 3).unwrap())]
    {
        let size = (plain.len() as u32).to_le_bytes();
        sandbox.write(name, [b"CCOB", &[1, 0, method, 0], &size, &[0; 8][..], &stream].concat());
        sandbox.prints(&format!("clang-offload-bundler --type=o --list --input={name} | grep -c gfx"), "2");
    }
    sandbox.prints(
        "for form in v1-zlib v1 plain v2 v3; do cat $form; head -c 13 /dev/zero; done > all
        objcopy --add-section .hip_fatbin=all main.o all.o; fatlink extract all.o -o out
        for file in out/*; do cmp $file $(cut -d. -f3 <<<$file); done
        listed .compression,.format all.o --arch gfx90a; ls out | wc -l",
        "zlib/hsaco zstd/hsaco none/hsaco zstd/hsaco zstd/hsaco\n10",
    );
}

#[test]
fn hip_objects_of_both_drivers_are_read() {
    let sandbox = inspector(
        "gpus=--offload-arch=gfx1100,gfx90a; hip $gpus k.cu; LLVM=19 hip $gpus --offload-compress m.cu
        g++ main.o k.o m.o $RECORDER -o app; hip $gpus -fgpu-rdc k.cu -o old.o; hipcc $gpus k.cu -o new.o
        hip $gpus -fgpu-rdc --cuda-device-only --gpu-bundle-output --offload-compress k.cu -o device.bc",
    );
    sandbox.prints(
        "listed '.compression,.kernels[0].demangled,.kernels[0].shared' app --kernels --arch gfx90a",
        "none/k(int*)/1024 zstd/m(int*)/1024",
    );
    sandbox.prints(
        "listed .container,.kind,.format,.relocatable old.o new.o device.bc --arch gfx1100; listed '.kernels[].name' new.o -k
        clang-offload-bundler --type=o --unbundle --input=old.o --targets=hip-amdgcn-amd-amdhsa--gfx90a --output=theirs
        fatlink extract old.o --arch gfx90a -o - | cmp - theirs",
        "bundle/hip/bitcode/true package/hip/bitcode/true bundle/hip/bitcode/true\n_Z1kPi _Z1kPi",
    );
}

#[test]
fn c16_packages_in_objects_bitcode_archives_and_programs() {
    let sandbox = inspector(
        "cucc --offload-arch=sm_80,sm_90 k.cu; cucc --offload-arch=sm_80,sm_90 -flto m.cu -o m.bc; LLVM=23 cucc --offload-arch=sm_80,sm_90 m.cu
        ar rcs libk.a k.o; ar rcsT libthin.a m.o libk.a; culink main.o k.o m.o $CUDART -o app
        kern top 1; mainc top; occ top.c; olink main.c top.o -o omp",
    );
    sandbox.prints(
        "listed .file,.member,.container,.format k.o m.bc libk.a libthin.a app --arch sm_90; listed .kind,.format omp",
        "k.o/null/package/cubin m.bc/null/package/cubin libk.a/k.o/package/cubin libthin.a/m.o/package/cubin \
         libthin.a/libk.a/k.o/package/cubin app/null/fatbin/cubin\nopenmp/elf",
    );
    sandbox.ok("llvm-offload-binary k.o --image=file=theirs,arch=sm_90; fatlink extract - --arch sm_90 -o - <k.o | cmp - theirs");
    assert_contains(&sandbox.ok("fatlink ls --kernels app omp"), &["k(int*)", "m(int*)", "_top_l"]);
    sandbox.prints(
        "fatlink-pack -o package --image=file=theirs,$NV,owner=us; listed .properties.owner package",
        "us",
    );
}

#[test]
fn version_2_packages_with_kinds_that_have_no_name() {
    let words: [u64; 16] =
        [0x2_AD10_FF10, 152, 32, 2, 77 | 64 << 16, 0, 0, 148, 3, 2 << 16, 112, 1, 151, 1, 136, 141];
    let mut package: Vec<u8> = words.into_iter().chain([5]).flat_map(u64::to_le_bytes).collect();
    package.extend(b"arch\0sm_90\0\0abcd");
    let sandbox = inspector("");
    sandbox.write("v2", package);
    sandbox.prints(
        "listed .kind,.format,.arch,.size v2; fatlink extract v2 --kind 64 -o -",
        "64/kind-77//3 cuda/unknown/sm_90/1\nabc",
    );
}

#[test]
fn filters_combine() {
    let sandbox = inspector(
        "nv k $(code 80 90a) $(ptx 80); nv m $(code 90); hip --offload-arch=gfx90a:xnack- m.cu -o h.o; ar rcs lib.a k.o m.o h.o",
    );
    for (filter, expected) in [
        ("--arch sm_90", "m.o/sm_90/cubin"),
        ("--arch sm_80,gfx90a --format ptx,hsaco", "k.o/sm_80/ptx h.o/gfx90a:xnack-/hsaco"),
        ("--kind hip", "h.o/gfx90a:xnack-/hsaco"),
        ("--kernel 'm(int' --kind cuda", "m.o/sm_90/cubin"),
        ("--kernel _Z1kPi --format ptx", "k.o/sm_80/ptx"),
        ("--image 4", "m.o/sm_90/cubin"),
        ("--kernel absent", ""),
    ] {
        sandbox.prints(&format!("listed .member,.arch,.format lib.a {filter}"), expected);
    }
    sandbox.prints(
        "fatlink extract lib.a --kernel 'm(' -o out; ls out | xargs",
        "h.5.gfx90a:xnack-.hsaco m.4.sm_90.cubin",
    );
    sandbox.fails("fatlink extract lib.a --arch sm_80 -o -", &["takes one image, but 2 match"]);
    sandbox.fails("fatlink extract lib.a --arch sm_50 -o out", &["no image passes"]);
    sandbox.fails("fatlink ls lib.a --format cubbin", &["the formats are cubin"]);
}

#[test]
fn hidden_containers_unknown_kinds_and_windows_objects() {
    let sandbox = inspector(
        r#"nv k $(code 80); section k.o .nv_fatbin > k.fatbin
        holding() { printf '.section %s\n%s\n.incbin "k.fatbin"\n' "$1" "$2" | clang "${@:3}" -c -x assembler -; }
        holding .rodata '.quad 0x00100001ba55ed50, 80; .zero 83' -o hidden.o
        holding '.nv_fatb,"dr"' '' --target=x86_64-windows-msvc -o windows.obj
        cp k.fatbin odd.fatbin; poke odd.fatbin 16 '\x20'"#,
    );
    sandbox.prints(
        "fatlink ls hidden.o --json; listed .section,.hidden,.arch hidden.o --hidden",
        "[]\n.rodata/true/sm_80",
    );
    sandbox.prints("listed .arch,.format windows.obj odd.fatbin", "sm_80/cubin sm_80/kind-32");
    sandbox.fails("hip --offload-arch=gfx90a -S -emit-llvm k.cu --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang k.fatbin -o k.ll
        llvm-as k.ll; fatlink ls k.bc", &["k.bc: cannot read a fat binary inside host bitcode"]);
}

#[test]
fn folders_count_each_file_once_and_go_on_after_damage() {
    let sandbox = inspector(
        "mkdir -p env/lib; nv k $(code 80) -o env/lib/k.o; nv m $(code 90); cp main.o k.cu env; mkfifo env/pipe
        ln -s k.o env/lib/alias.o; ln -s ../m.o env/outside.o; ln -s .. env/lib/loop; ln -s nowhere env/dangling",
    );
    sandbox.prints("listed .file env", "env/lib/k.o env/outside.o");
    let outcome = sandbox.run("head -c 900 m.o > env/cut.o; fatlink ls env");
    assert_eq!((outcome.code, outcome.stdout.lines().count()), (Some(1), 3));
    assert_contains(&outcome.stderr, &["env/cut.o: damaged ELF file"]);
    sandbox.fails("fatlink ls k.cu", &["k.cu: not an object"]);
}

#[test]
fn thousands_of_images_are_summarised_and_pipes_stay_plain_and_quiet() {
    let sandbox = inspector(
        "nv k $(code 80 90); section k.o .nv_fatbin > one; cat $(printf 'one %.0s' {1..1500}) > many",
    );
    assert_contains(&sandbox.ok("fatlink ls many"), &["sm_80  cubin     1500", "3000 images"]);
    sandbox.prints(
        "fatlink ls many --all | wc -l; fatlink ls many -k | grep -c 'k(int'; listed .image many -k | wc -w",
        "3001\n3000\n3000",
    );
    for command in [
        "ls --all",
        "ls --json",
        "ls --kernels",
        "size --by image --top 0",
        "check --gpu sm_70 --top 0",
        "size --json --by image",
    ] {
        sandbox.prints(
            &format!("{{ fatlink {command} many 2>errors || true; }} | head -c 1 >/dev/null; cat errors"),
            "",
        );
    }
    let on_terminal = |environment: &str| {
        sandbox
            .ok(&format!("env -u NO_COLOR TERM=xterm {environment} script -qec 'fatlink size one' /dev/null"))
    };
    assert!(on_terminal("").contains('\x1b'));
    assert!(!on_terminal("NO_COLOR=1").contains('\x1b') && !sandbox.ok("fatlink size one").contains('\x1b'));
}

#[test]
fn names_from_inputs_stay_text_and_inside_the_folder() {
    let sandbox = inspector(
        r"echo one > a; echo two > b
        fatlink-pack -o package --image=file=a,file=b,$NV,arch=$'../../up\e[2J',note=$'\t\n'
        cp package $'..\xff\n'; mkdir other; cp package other; ar qc lib.a package other/package",
    );
    sandbox.prints(
        r"fatlink extract $'..\xff\n' lib.a -o deep/out; find deep -type f | wc -l; cat deep/out/* | sort | uniq -c | xargs",
        "6\n3 one 3 two",
    );
    let table = sandbox.ok(r"fatlink ls $'..\xff\n'");
    assert_contains(&table, &[r"..\xff\n", r"../../up\u{1b}[2J", r"note=\t\n"]);
    sandbox.prints(r"listed .file $'..\xff\n' --image 1", r"..\xff\n");
    sandbox.fails(
        "fatlink extract package -o out; name=$(ls out | head -1); ln -sf ../victim out/$name; fatlink extract package -o out",
        &["is in the way"],
    );
    sandbox.ok("test ! -e victim");
}

#[test]
fn false_sizes_are_refused_before_memory_is_taken() {
    let sandbox = inspector(
        "for CUDA in $CUDA12 $CUDA13; do nv k $(code 80) -Xfatbin=-compress-all; section k.o .nv_fatbin > ${CUDA##*-}; done",
    );
    for (offset, bytes, message) in [
        (72, r"\0\0\0\0\0\1", "the limit is 4 GiB"),
        (72, r"\0\0\0\x70", "do not hold the declared"),
        (24, r"\xff\xff\xff\xff", "entry 1 at offset 16: payload"),
        (20, r"\0", "header size is 0"),
    ] {
        for fatbin in ["12.9", "13.2"] {
            sandbox.fails(
                &format!(
                    "cp {fatbin} bad; poke bad {offset} '{bytes}'; objcopy --update-section .nv_fatbin=bad k.o bad.o; ar rc lib.a bad.o
                    ulimit -d 100000; fatlink extract lib.a -o out"
                ),
                &["lib.a(bad.o)", message],
            );
        }
    }
    sandbox.prints("ls -A out", "");
}

#[test]
fn damage_never_makes_a_command_panic() {
    let sandbox = inspector(
        "nv k $(code 80 90) $(ptx 80) -Xfatbin=-compress=false; section k.o .nv_fatbin > fatbin; nv m -rdc=true -arch=sm_90; ld -r k.o m.o -o joined
        gpus=--offload-arch=gfx1100,gfx90a; hip $gpus --cuda-device-only --no-gpu-bundle-output k.cu --no-offload-arch=gfx90a -o hsaco
        hip $gpus --cuda-device-only k.cu -o bundle; hip $gpus --cuda-device-only --offload-compress k.cu -o compressed",
    );
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["fatbin", "joined", "hsaco", "bundle", "compressed"] {
        let intact = sandbox.read(name);
        for round in 0..40 {
            let mut damaged = intact.clone();
            for _ in 0..4 {
                let span = if random.bool() { 200 } else { damaged.len() };
                damaged[random.usize(4..span)] = [0, 0xFF, random.u8(..)][random.usize(..3)];
            }
            damaged.truncate(if round % 8 == 0 { random.usize(..intact.len()) } else { intact.len() });
            sandbox.write(&format!("{name}-{round}.bad"), damaged);
        }
    }
    let statuses = sandbox.ok(
        "for file in *.bad; do
            for command in 'ls -k' 'size --by gpu,kernel' 'check --gpu sm_90,gfx90a' 'prune --keep sm_90,gfx90a -o out'; do
                fatlink $command $file >/dev/null 2>>errors && echo 0 || echo $?
            done
        done | sort -u | xargs; grep -A1 panicked errors || true",
    );
    assert_eq!(statuses, "0 1 2");
}
