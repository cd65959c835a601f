//! The embedder adds a section and changes nothing else, as a second ELF reader and the linkers see it.

use goblin::elf::Elf;

use crate::harness::Sandbox;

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
    sandbox.script("embed-package", &[object]).succeeds();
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
    let sandbox = Sandbox::new();
    sandbox.script("embed-inputs", &[]).succeeds();
    for object in ["32.o", "big-endian.o"] {
        assert_only_adds_the_package(&sandbox, object);
    }
    for object in ["gcc.o", "clang.o", "rust.o"] {
        assert_only_adds_the_package(&sandbox, object);
        sandbox.script("embed-same-program", &[object]).succeeds();
    }
}

#[test]
fn objects_stay_as_they_were_around_the_16_bit_limit_of_sections() {
    let sandbox = Sandbox::new();
    let mut counts = Vec::new();
    for extra in [65_271, 65_272, 70_000] {
        let functions = (1..=extra).map(|n| format!(".section .text.f{n},\"ax\"\n.globl f{n}\nf{n}: ret\n"));
        sandbox.write("many.s", functions.collect::<String>() + ".section .note.GNU-stack,\"\",@progbits\n");
        sandbox.run("as", &["many.s", "-o", "many.o"]).succeeds();
        assert_only_adds_the_package(&sandbox, "many.o");
        counts.push(sections(&sandbox.read("fat.o")).len() + 2);
        sandbox.script("embed-same-library", &["many.o"]).succeeds();
    }
    assert!(counts[0] == 65_280 && counts[2] > 70_000, "{counts:?}");
}
