//! The embedder, checked with LLVM's tools, the linkers and a second ELF reader.

use goblin::elf::Elf;

use crate::harness::Sandbox;

const PACKAGE: &str = "echo one > a.o; fatlink-pack -o p.bin --image=file=a.o,$NV,arch=sm_80,kind=cuda";
const PACKAGE_TYPE: u32 = 0x6FFF_4C0B;

/// Every section but the name table, with all that its header says except where it lies.
fn sections(data: &[u8]) -> Vec<(String, goblin::elf::SectionHeader, &[u8])> {
    let header = Elf::parse_header(data).unwrap();
    let context = goblin::container::Ctx::new(header.container().unwrap(), header.endianness().unwrap());
    let headers =
        goblin::elf::SectionHeader::parse(data, header.e_shoff as usize, header.e_shnum.into(), context)
            .unwrap();
    let names_index =
        if header.e_shstrndx == 0xFFFF { headers[0].sh_link as usize } else { header.e_shstrndx.into() };
    let names = &data[headers[names_index].file_range().unwrap()];
    let describe = |header: &goblin::elf::SectionHeader| {
        let name = std::ffi::CStr::from_bytes_until_nul(&names[header.sh_name..])
            .unwrap()
            .to_string_lossy()
            .into_owned();
        (
            name,
            goblin::elf::SectionHeader { sh_offset: 0, ..header.clone() },
            header.file_range().map_or(&[][..], |range| &data[range]),
        )
    };
    headers
        .iter()
        .enumerate()
        .skip(1)
        .filter(|(index, _)| *index != names_index)
        .map(|(_, header)| describe(header))
        .collect()
}

#[track_caller]
fn assert_only_adds_the_package(sandbox: &Sandbox, object: &str) {
    sandbox.ok(&format!(
        "fatlink-embed {object} --package p.bin -o fat.o
        llvm-offload-binary fat.o --image=file=back,arch=sm_80; cmp back a.o; rm back
        test -z \"$(readelf --sections --syms --section-groups fat.o 2>&1 >/dev/null)\""
    ));
    let (before, after) = (sandbox.read(object), sandbox.read("fat.o"));
    let mut after = sections(&after);
    let (name, header, contents) = after.pop().unwrap();
    assert_eq!(
        (&*name, header.sh_type, header.sh_flags, header.sh_addralign),
        (".llvm.offloading", PACKAGE_TYPE, 0x8000_0000, 8)
    );
    assert_eq!(contents, sandbox.read("p.bin"));
    assert!(after == sections(&before), "{object} changed");
}

#[test]
fn objects_of_any_compiler_stay_as_they_were() {
    let sandbox = Sandbox::new(PACKAGE);
    sandbox.ok(r#"
        echo 'template <class T> T twice(T x) { return x + x; } int zeros[99]; thread_local int t;
              int main() { try { throw twice(21); } catch (int n) { return n - 42 + zeros[t]; } }' > m.cpp
        g++ -g -gz -c m.cpp -o gcc.o; cc -g -ffunction-sections -c m.cpp -o clang.o
        cc --target=i686-linux-gnu -c m.cpp -o 32.o; cc --target=s390x-linux-gnu -c m.cpp -o big-endian.o
        echo '#[unsafe(no_mangle)] pub extern "C" fn main() -> i32 { 0 }' > m.rs
        rustc -g --crate-type=lib --emit=obj m.rs -o rust.o"#);
    for object in ["32.o", "big-endian.o", "gcc.o", "clang.o", "rust.o"] {
        assert_only_adds_the_package(&sandbox, object);
        if !["32.o", "big-endian.o"].contains(&object) {
            sandbox.ok(&format!(
                "g++ {object} -o plain; g++ fat.o -o app; ./app; strip plain app; cmp plain app"
            ));
        }
    }
}

#[test]
fn section_counts_either_side_of_the_short_limit() {
    let sandbox = Sandbox::new(PACKAGE);
    let mut counts = Vec::new();
    for extra in [65_271, 65_272, 70_000] {
        sandbox.ok(&format!(
            r#"seq {extra} | sed 's/.*/.section .text.f&,"ax"; .globl f&; f&: ret/' > many.s
            echo '.section .note.GNU-stack,"",@progbits' >> many.s; as many.s -o many.o"#
        ));
        assert_only_adds_the_package(&sandbox, "many.o");
        counts.push(sections(&sandbox.read("fat.o")).len() + 2);
        sandbox.ok("ld.lld -shared fat.o -o fat.so; ld.lld -shared many.o -o many.so; cmp fat.so many.so");
    }
    assert!(counts[0] == 65_280 && counts[2] > 70_000, "{counts:?}");
}

#[test]
fn adds_to_a_section_already_there() {
    Sandbox::new(PACKAGE).prints(
        "echo 'int x;' > h.c; cc -Xclang -fembed-offload-object=p.bin -c h.c; chmod 640 h.o
        fatlink-embed h.o --image=file=a.o,$NV,arch=sm_90,kind=cuda
        fatlink-embed h.o -fembed-offload-object=p.bin -fembed-offload-object=a.o,amdgcn-amd-amdhsa.gfx90a
        readelf -SW h.o | grep -c llvm.offloading; stat -c %a h.o
        llvm-objdump --offloading h.o | awk '$1 == \"arch\" || $1 == \"producer\" { print $2 }' | xargs",
        "1\n640\nsm_80 cuda sm_90 cuda sm_80 cuda gfx90a openmp",
    );
}

#[test]
fn removal_leaves_an_object_that_every_tool_takes() {
    let sandbox = Sandbox::new(PACKAGE);
    // `ld -r` gives the section a symbol, which outlives it.
    sandbox.ok("
        echo 'int main(void) { return 0; }' > h.c; cc -g -Xclang -fembed-offload-object=p.bin -c h.c; ld -r h.o -o merged.o
        for object in h.o merged.o; do
            fatlink-embed $object --remove -o bare.o
            fails grep -q sm_80 bare.o; readelf -SW bare.o > table; fails grep -q llvm.offloading table
            objcopy bare.o gnu.o; llvm-objcopy bare.o llvm.o; llvm-strip -g bare.o -o stripped.o
            for linker in bfd gold lld mold; do
                ld.$linker -r bare.o -o again.o
                for input in bare.o gnu.o llvm.o stripped.o again.o; do gcc -fuse-ld=$linker $input -o app; ./app; done
            done
        done");
    sandbox.prints("fatlink-embed h.o --remove --image=file=a.o,$NV,arch=sm_90; llvm-objdump --offloading h.o | grep -o 'sm_.*'", "sm_90");
}

#[test]
fn refusals_name_the_file_and_leave_it_whole() {
    let sandbox = Sandbox::new(PACKAGE);
    sandbox.ok(
        "echo 'int main(void) {}' > h.c; gcc -c h.c; cp h.o kept.o; gcc h.o -o app; cc -flto -c h.c -o lto.o
        head -c 100 p.bin > cut.bin; head -c 300 h.o > cut.o",
    );
    for (args, message) in [
        ("h.o", "nothing to do"),
        ("h.o --package a.o", "a.o is unknown data, not a package"),
        ("h.o --package cut.bin", "cut.bin: package at offset 0: total size"),
        ("h.o --package absent", "cannot read absent"),
        ("app --package p.bin -o h.o", "app: not a relocatable object"),
        ("lto.o --package p.bin -o h.o", "lto.o: this is bitcode data"),
        ("cut.o --package p.bin -o h.o", "cut.o: damaged ELF file"),
    ] {
        sandbox.fails(&format!("fatlink-embed {args}"), &[message]);
    }
    sandbox.ok("cmp h.o kept.o");
}
