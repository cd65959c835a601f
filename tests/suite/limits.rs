//! Small crafted files that stand for endless work. `tests/cases/limits` has those that a script can make.

use crate::harness::Sandbox;

/// The command fails within its limits of time and memory, with one short line that has no control characters.
#[track_caller]
fn refuses(sandbox: &Sandbox, command: &[&str], expected: &[&str]) {
    let message = sandbox.script("capped", command).fails_with(1, expected);
    assert!(!message.contains(char::is_control) && message.len() < 5000, "{message}");
}

fn words(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

#[test]
fn tables_whose_rows_all_name_the_same_bytes_cost_little() {
    const ROWS: u64 = 60_000;
    const TEXT: u64 = 4 << 20;
    let sandbox = Sandbox::new();
    let text = [vec![b'a'; TEXT as usize - 1], vec![0]].concat();

    // A package of version 2 whose entries have a pair each, all with one long key.
    let (pairs, strings) = (32 + 40 * ROWS, 32 + 64 * ROWS);
    let mut package = words(&[0x2_AD10_FF10, strings + TEXT, 32, ROWS]);
    package.extend((0..ROWS).flat_map(|row| words(&[0, pairs + 24 * row, 1, 0, 0])));
    package.extend(words(&[strings, strings, 0]).repeat(ROWS as usize));
    sandbox.write("package", [package, text.clone()].concat());
    refuses(
        &sandbox,
        &["fatlink", "ls", "package"],
        &["package: package at offset 0: the strings and images overlap"],
    );

    // ELF files whose second section is `contents` and names all the others, which are `row`.
    let elf = |contents: &[u8], row: [u64; 8]| {
        let size = contents.len() as u64;
        let header = words(&[
            0x0001_0102_464C_457F,
            0,
            0x1_003E_0001,
            0,
            0,
            64 + size,
            64 << 32,
            1 << 48 | ROWS << 32 | 64 << 16,
        ]);
        let names = words(&[3 << 32, 0, 0, 64, size, 0, 1, 0]);
        [header, contents.to_vec(), vec![0; 64], names, words(&row).repeat(ROWS as usize - 2)].concat()
    };
    sandbox.write("plain-names.o", elf(&text, [1 << 32, 0, 0, 0, 0, 0, 1, 0]));
    let outcome = sandbox.script("capped", &["fatlink", "ls", "plain-names.o"]).exits(0);
    assert_eq!(outcome.stderr, "fatlink: no device code found");
    // A whole name is read only if its start shows that the section holds device code.
    let bundle_name = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &text].concat();
    sandbox.write("names.o", elf(&bundle_name, [1 << 32, 0, 0, 0, 0, 0, 1, 0]));
    for command in [&["fatlink", "ls", "names.o"][..], &["fatlink-ld", "names.o"]] {
        refuses(&sandbox, command, &["names.o: section 0 holds device code", "the limit is 4096"]);
    }
    refuses(&sandbox, &["fatlink", "ls", "--hidden", "plain-names.o"], &["the section names overlap"]);
    sandbox.write("sections.o", elf(&vec![0; TEXT as usize], [0x6FFF_4C0B << 32, 0, 0, 64, TEXT, 0, 1, 0]));
    for command in [&["fatlink", "ls"][..], &["fatlink-embed", "--remove"], &["fatlink-ld"]] {
        refuses(&sandbox, &[command, &["sections.o"]].concat(), &["sections.o: ", "the sections overlap"]);
    }

    // Each entry holds the header of a container that spans all later entries and then fails.
    let entry = |row: u64| {
        words(&[64 << 32 | 2, 16, 0, 0, 0, 0, 0, 0, 0x0010_0001_BA55_ED50, 80 * (ROWS - row - 1) + 8])
    };
    sandbox.write("hidden.o", elf(&[(0..ROWS).flat_map(entry).collect(), vec![0; 8]].concat(), [0; 8]));
    let outcome = sandbox.script("capped", &["fatlink", "ls", "--hidden", "hidden.o"]).exits(0);
    assert_eq!(outcome.stdout + &outcome.stderr, "fatlink: no device code found");
}

#[test]
fn bundles_that_need_too_much_memory_are_refused() {
    let sandbox = Sandbox::new();
    let bundle = |size: u64, stream: &[u8]| {
        [&b"CCOB\x03\0\x01\0"[..], &words(&[32 + stream.len() as u64, size, 0]), stream].concat()
    };
    // A frame that gives no size, with blocks that each stand for 128 KiB of one byte.
    let frame = |window: u8, blocks: usize| {
        [&[0x28, 0xB5, 0x2F, 0xFD, 0, window][..], &[2, 0, 0x10, b'x'].repeat(blocks)].concat()
    };
    sandbox.write("bomb", bundle(5 << 30, &frame(0x58, 5 << 13)));
    refuses(
        &sandbox,
        &["fatlink", "extract", "bomb", "-o", "out"],
        &["bomb: bundle at offset 0: ", "the limit is 4 GiB"],
    );
    sandbox.write("window", bundle(1 << 17, &frame(0xA8, 1)));
    refuses(&sandbox, &["fatlink", "ls", "window"], &["window: bundle at offset 0: ", "too much memory"]);
}
