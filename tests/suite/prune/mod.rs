//! Pruning of linked files, on seeded random layouts. Each file's own code reports what its pointers lead to.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;

use fastrand::Rng;
use goblin::elf::Elf;
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::section_header::{SHT_DYNAMIC, SHT_DYNSYM, SHT_RELA, SHT_SYMTAB};

use crate::harness::Sandbox;

const FATLINK: &str = env!("CARGO_BIN_EXE_fatlink");
const KEPT: u32 = 90;
const ENTRY_HEADER_SIZE: usize = 64;

/// How host code gets at a container, besides through its wrapper.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reference {
    /// An instruction takes its address.
    Code,
    /// A pointer among the data.
    Data,
    /// The same two, for the payload of its last entry.
    CodeInside,
    DataInside,
    /// An instruction loads its magic number.
    Load,
    /// An offset from the GOT, as in the large code model.
    FromGot,
    /// There is no wrapper, only an offset among the data, which no search finds.
    Unwrapped,
}

struct Container {
    /// The SM, the number that fills the payload, and how many times.
    entries: Vec<(u32, usize, usize)>,
    reference: Option<Reference>,
}

impl Container {
    fn random(rng: &mut Rng, index: usize, references: &[Reference]) -> Container {
        let mut entries: Vec<(u32, usize, usize)> = Vec::new();
        for sm in [75, 80, KEPT, 100, 120] {
            let most = if rng.bool() { 100 } else { 6000 };
            entries.extend(
                (rng.u8(..4) > 0 || sm == 120).then(|| (sm, 1000 * index + sm as usize, rng.usize(1..most))),
            );
        }
        Container { entries, reference: rng.choice(references).copied().filter(|_| rng.u8(..3) == 0) }
    }

    fn is_referred_inside(&self) -> bool {
        matches!(self.reference, Some(Reference::CodeInside | Reference::DataInside))
    }

    fn stays_whole(&self) -> bool {
        self.is_referred_inside() || self.reference == Some(Reference::Unwrapped)
    }

    fn assemble(&self, name: &str, cpu: &str, out: &mut String) -> std::fmt::Result {
        writeln!(out, ".section .nv_fatbin,\"a\"\n.balign 8\n{name}: .quad 0x00100001BA55ED50, 1f - . - 8")?;
        for &(sm, number, count) in &self.entries {
            writeln!(
                out,
                ".long 0x01010002, 64\n.quad {}, 0\n.long 0, {sm}\n.quad 0, 0x11, 0, 0",
                8 * count
            )?;
            writeln!(out, ".fill {count}, 8, {number}")?;
        }
        writeln!(out, "1:")?;
        if self.reference != Some(Reference::Unwrapped) {
            writeln!(out, ".section .nvFatBinSegment,\"aw\"\n.long 0x466243B1, 1\n.quad {name}, 0")?;
        }
        let Some(reference) = self.reference else { return Ok(()) };
        let last = 8 * self.entries[self.entries.len() - 1].2;
        let target = if self.is_referred_inside() { format!("1b - {last}") } else { name.to_owned() };
        writeln!(out, ".data\n.quad get_{name}\n.section .data.rel.ro,\"aw\"\n.balign 8")?;
        let address_of = |label: &str| match cpu {
            "x86_64" => format!("lea {label}(%rip), %rax"),
            _ => format!("adrp x0, {label}\nadd x0, x0, :lo12:{label}"),
        };
        let (data, code) = match (reference, cpu) {
            (Reference::Code | Reference::CodeInside, _) => (String::new(), address_of(&target)),
            (Reference::Data | Reference::DataInside, "x86_64") => {
                (format!("2: .quad {target}"), "mov 2b(%rip), %rax".into())
            }
            (Reference::Data | Reference::DataInside, _) => {
                (format!("2: .quad {target}"), address_of("2b") + "\nldr x0, [x0]")
            }
            (Reference::Unwrapped, "x86_64") => {
                (format!("2: .quad {name} - ."), address_of("2b") + "\nadd (%rax), %rax")
            }
            (Reference::Unwrapped, _) => {
                (format!("2: .quad {name} - ."), address_of("2b") + "\nldr x1, [x0]\nadd x0, x0, x1")
            }
            (Reference::Load, _) => (
                String::new(),
                format!("mov {name}(%rip), %rcx\nmov %rcx, loaded(%rip)\nlea loaded(%rip), %rax"),
            ),
            (Reference::FromGot, _) => (
                String::new(),
                format!("lea _GLOBAL_OFFSET_TABLE_(%rip), %rcx\nmovabs ${name}@GOTOFF, %rax\nadd %rcx, %rax"),
            ),
        };
        writeln!(out, "{data}\n.text\nget_{name}: {code}\nret")
    }

    fn listing(&self, is_pruned: bool) -> String {
        let kept = self.entries.iter().filter(|(sm, ..)| !is_pruned || *sm == KEPT || self.stays_whole());
        format!("[{}]", kept.map(|(sm, number, _)| format!(" {sm}:{number}")).collect::<String>())
    }

    fn freed_size(&self) -> usize {
        let dropped = self.entries.iter().filter(|(sm, ..)| *sm != KEPT && !self.stays_whole());
        dropped.map(|(.., count)| ENTRY_HEADER_SIZE + 8 * count).sum()
    }
}

fn assembly(containers: &[Container], cpu: &str) -> Result<String, std::fmt::Error> {
    let wrapped =
        containers.iter().filter(|container| container.reference != Some(Reference::Unwrapped)).count();
    let referred = containers.iter().filter(|container| container.reference.is_some()).count();
    let mut out = String::from(".section .note.GNU-stack,\"\"\n");
    for name in ["wrappers", "getters", "wrapper_count", "getter_count", "host_data"] {
        writeln!(out, ".globl {name}\n.hidden {name}")?;
    }
    writeln!(out, ".section .nvFatBinSegment,\"aw\"\n.balign 8\nwrappers:")?;
    writeln!(
        out,
        ".data\n.balign 8\nloaded: .quad 0, 0\nwrapper_count: .long {wrapped}\ngetter_count: .long {referred}\ngetters:"
    )?;
    for (index, container) in containers.iter().enumerate() {
        container.assemble(&format!("container{index}"), cpu, &mut out)?;
    }
    writeln!(out, ".section .nv_trailer,\"a\"\n.quad 0\nhost_data: .asciz \"intact\"")?;
    Ok(out)
}

fn report(containers: &[Container], is_pruned: bool) -> String {
    let wrapped = containers.iter().filter(|container| container.reference != Some(Reference::Unwrapped));
    let through_reference = |container: &Container| {
        Some(match container.reference? {
            Reference::Load => "[]".to_owned(),
            _ if container.is_referred_inside() => format!("[payload {}]", container.entries.last()?.1),
            _ => container.listing(is_pruned),
        })
    };
    let listings = wrapped.map(|container| container.listing(is_pruned));
    listings.chain(containers.iter().filter_map(through_reference)).collect::<String>() + "intact"
}

/// Host code and read-only data, with their addresses.
fn host_sections(file: &[u8]) -> Vec<(u64, &[u8])> {
    let elf = Elf::parse(file).unwrap();
    let is_host = |name: usize| {
        matches!(&elf.shdr_strtab[name], ".text" | ".rodata" | ".eh_frame" | ".data" | ".nv_trailer")
    };
    let sections = elf.section_headers.iter().filter(|section| is_host(section.sh_name));
    sections.map(|section| (section.sh_addr, &file[section.file_range().unwrap()])).collect()
}

/// Checks what loaders require of load segments, and returns their alignment.
fn checked_alignment(file: &[u8]) -> usize {
    let loads: Vec<_> =
        Elf::parse(file).unwrap().program_headers.into_iter().filter(|row| row.p_type == PT_LOAD).collect();
    assert!(loads.iter().all(|load| load.p_vaddr % load.p_align == load.p_offset % load.p_align));
    assert!(loads.windows(2).all(|pair| pair[0].vm_range().end <= pair[1].vm_range().start));
    loads.iter().map(|load| load.p_align as usize).max().unwrap()
}

fn seeds() -> u64 {
    std::env::var("FATLINK_TEST_SEEDS").map_or(30, |count| count.parse().unwrap())
}

#[test]
fn every_pointer_still_leads_to_the_kept_images() {
    use Reference::*;
    let sandbox = Sandbox::new();
    let seeds = seeds();
    let mut shrunk: u64 = 0;
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let all = [Code, Data, CodeInside, DataInside, Unwrapped, Load, FromGot];
        let (cpu, references) = match seed % 10 {
            4 | 8 => ("aarch64", &all[..5]),
            9 => ("powerpc64le", &all[..0]),
            _ => ("x86_64", &all[..]),
        };
        let containers: Vec<Container> =
            (0..rng.usize(1..7)).map(|index| Container::random(rng, index + 1, references)).collect();
        let linker =
            if cpu == "x86_64" { rng.choice(["bfd", "gold", "lld", "mold"]).unwrap() } else { "bfd" };
        let kind = rng.choice(["shared", "shared", "pie", "no-pie", "static"]).unwrap();
        let use_linker = format!("-fuse-ld={linker}");
        let mut arguments = vec![cpu, kind, &use_linker];
        let options =
            ["-Wl,--build-id=none", "-Wl,--hash-style=both", "-Wl,-z,max-page-size=16384", "-s", "-rdynamic"];
        arguments.extend(options.into_iter().filter(|_| rng.u8(..3) == 0));
        let layouts = ["-Wl,-z,pack-relative-relocs", "-Wl,-z,noseparate-code"];
        arguments.extend(
            layouts
                .into_iter()
                .filter(|_| rng.bool() && linker == "bfd" && cpu == "x86_64" && kind != "static"),
        );
        // Shown if the test fails.
        println!(
            "seed {seed}: {arguments:?} {:?}",
            Vec::from_iter(containers.iter().map(|container| container.reference))
        );

        sandbox.write("containers.s", assembly(&containers, cpu).unwrap());
        let outcome = sandbox.script("prune-link", &arguments).exits(0);
        let expected = [false, true, true].map(|is_pruned| report(&containers, is_pruned));
        assert_eq!(outcome.stdout, expected.join("\n"), "{}", outcome.stderr);

        let (before, after) = (sandbox.read("file"), sandbox.read("pruned"));
        assert!(host_sections(&before) == host_sections(&after));
        let alignment = checked_alignment(&after);
        // Each of the two cuts may fall short by the alignment, and some tables may have moved into one.
        if !outcome.stderr.contains("as zeros") {
            let freed: usize = containers.iter().map(Container::freed_size).sum();
            let slack = 2 * alignment + 4096 * containers.len();
            assert!(after.len() + freed <= before.len() + slack, "{}", outcome.stderr);
        }
        shrunk += u64::from(after.len() < before.len());
    }
    assert!(2 * shrunk > seeds, "only {shrunk} files shrank");
}

#[test]
fn damaged_headers_are_refused_or_give_a_readable_file() {
    let sandbox = Sandbox::new();
    let rng = &mut Rng::with_seed(1);
    let mut containers: Vec<Container> = (1..4).map(|index| Container::random(rng, index, &[])).collect();
    containers[1].reference = Some(Reference::Code);
    sandbox.write("containers.s", assembly(&containers, "x86_64").unwrap());
    sandbox.script("prune-link", &["x86_64", "pie"]).succeeds();
    let file = sandbox.read("file");
    let elf = Elf::parse(&file).unwrap();
    let is_table = |kind: u32| matches!(kind, SHT_SYMTAB | SHT_DYNSYM | SHT_RELA | SHT_DYNAMIC);
    let tables = elf.section_headers.iter().filter(|section| is_table(section.sh_type));
    let mut targets: Vec<Range<usize>> = tables.filter_map(|section| section.file_range()).collect();
    for _ in 0..4 {
        targets.extend([0..64 + 56 * elf.program_headers.len(), elf.header.e_shoff as usize..file.len()]);
    }

    let mut statuses: BTreeSet<bool> = BTreeSet::new();
    for round in 0..8 * seeds() {
        let mut damaged = file.clone();
        for _ in 0..rng.u8(1..4) {
            let target = rng.choice(&targets).unwrap().clone();
            let (at, other) = (rng.usize(target.clone()) & !7, rng.usize(target) & !7);
            match rng.u8(..4) {
                0 => damaged[at..][..8].fill(if rng.bool() { 0 } else { 0xFF }),
                1 => damaged.copy_within(other..other + 8, at),
                _ => damaged[at + rng.usize(..3)] ^= 1 << rng.u8(..8),
            }
        }
        sandbox.write("damaged", damaged);
        println!("round {round}");
        let outcome =
            sandbox.run(FATLINK, &["prune", "damaged", "--keep", "sm_90", "--allow-empty", "-o", "out"]);
        statuses.insert(outcome.is_success());
        if outcome.is_success() {
            sandbox.run(FATLINK, &["ls", "out"]).succeeds();
        } else {
            outcome.fails_with(1, &["error: damaged"]);
        }
    }
    assert_eq!(statuses.len(), 2);
}
