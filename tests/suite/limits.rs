//! Small files that stand for endless work, and names that pose as something else.

use crate::harness::Sandbox;

/// `capped` runs a command with 10 s of processor time and 1 GB of memory, or 4 MB of output.
const WORDS: &str = "capped() { (ulimit -t 10 -d 1000000 -f 4000; RAYON_NUM_THREADS=2 \"$@\"); }";

fn refuses(sandbox: &Sandbox, command: &str, expected: &[&str]) {
    let message = sandbox.fails(&format!("capped {command}"), expected);
    assert!(!message.contains(char::is_control) && message.len() < 5000, "{message}");
}

fn words(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

#[test]
fn response_files() {
    let sandbox = Sandbox::new(
        "for i in $(seq 70); do echo @deep$((i + 1)) > deep$i; done; : > wide20
        for i in $(seq 19); do echo @wide$((i + 1)){,,,} > wide$i; done
        seq 100000 > words; echo @words{,,,,}{,,,,} > many",
    )
    .with_words(WORDS);
    refuses(&sandbox, "fatlink-ld @deep1", &["deep65 is nested more than 64 deep"]);
    refuses(&sandbox, "fatlink-ld @wide1", &["the limit is 10000"]);
    refuses(&sandbox, "fatlink-pack @many", &["words: the limit is 2000000 arguments"]);
    refuses(&sandbox, "fatlink-embed @/dev/zero", &["/dev/zero: the limit is 256 MiB"]);
}

#[test]
fn linker_scripts() {
    let sandbox = Sandbox::new(
        "echo 'INCLUDE self' > self; : > wide20; for i in $(seq 19); do echo INPUT\\( wide$((i + 1)){,,,} \\) > wide$i; done
        { echo '/*'; head -c 10M /dev/zero; echo '*/'; } > long; echo INPUT\\( long{,,,,,,} \\) > much",
    )
    .with_words(WORDS);
    refuses(&sandbox, "fatlink-ld -T self", &["self is past the limit of 64 levels"]);
    refuses(&sandbox, "fatlink-ld wide1", &["10000 scripts"]);
    refuses(&sandbox, "fatlink-ld much", &["long is no object", "64 MiB"]);
}

#[test]
fn archives() {
    let sandbox = Sandbox::new(
        r#"thin() { echo '!<thin>'; for name; do printf '%-48s%-10s`\n' $name/ 0; done; }
        echo .version > k; fatlink-pack -o nest0 --image=file=k,$NV,arch=sm_90; cp nest0 wide15
        for i in $(seq 17); do ar rcS nest$i nest$((i - 1)); done
        for i in $(seq 14); do thin wide$((i + 1)){,,,,,,,,,} > wide$i; done
        thin self{,,,} > self; ln -s /dev/zero zero; thin zero > device
        { printf '!<arch>\n%-48s%-10s`\n' '#1/5000' 5000; printf 'n%.0s' {1..5000}; } > named"#,
    )
    .with_words(WORDS);
    refuses(&sandbox, "fatlink ls nest17", &["nest17(nest16(", "more than 16 deep"]);
    refuses(&sandbox, "fatlink ls self", &["self(self(self)): the archive includes itself"]);
    refuses(&sandbox, "fatlink ls device", &["device(zero): zero is not a regular file"]);
    refuses(&sandbox, "fatlink ls named", &["name is 5000 bytes long; the limit is 4096"]);
    sandbox.prints("capped fatlink ls nest16 | wc -l; capped fatlink ls wide1 | wc -l", "2\n2");
}

#[test]
fn rows_that_all_name_the_same_bytes() {
    const ROWS: u64 = 60_000;
    const TEXT: u64 = 4 << 20;
    let sandbox = Sandbox::new("").with_words(WORDS);
    let text = [vec![b'a'; TEXT as usize - 1], vec![0]].concat();

    // A package of version 2 whose entries have a pair each, all with one long key.
    let (pairs, strings) = (32 + 40 * ROWS, 32 + 64 * ROWS);
    let mut package = words(&[0x2_AD10_FF10, strings + TEXT, 32, ROWS]);
    package.extend((0..ROWS).flat_map(|row| words(&[0, pairs + 24 * row, 1, 0, 0])));
    package.extend(words(&[strings, strings, 0]).repeat(ROWS as usize));
    sandbox.write("package", [package, text.clone()].concat());
    refuses(
        &sandbox,
        "fatlink ls package",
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
    sandbox.write("names.o", elf(&text, [1 << 32, 0, 0, 0, 0, 0, 1, 0]));
    refuses(&sandbox, "fatlink ls names.o", &["names.o: the section names overlap"]);
    sandbox.write("sections.o", elf(&vec![0; TEXT as usize], [0x6FFF_4C0B << 32, 0, 0, 64, TEXT, 0, 1, 0]));
    for command in ["fatlink ls", "fatlink-embed --remove", "fatlink-ld"] {
        refuses(&sandbox, &format!("{command} sections.o"), &["sections.o: ", "the sections overlap"]);
    }

    // Each entry holds the header of a container that spans all later entries and then fails.
    let entry = |row: u64| {
        words(&[64 << 32 | 2, 16, 0, 0, 0, 0, 0, 0, 0x0010_0001_BA55_ED50, 80 * (ROWS - row - 1) + 8])
    };
    sandbox.write("hidden.o", elf(&[(0..ROWS).flat_map(entry).collect(), vec![0; 8]].concat(), [0; 8]));
    sandbox.prints("capped fatlink ls --hidden hidden.o 2>&1", "fatlink: no device code found");
}

#[test]
fn decompressed_sizes() {
    let sandbox = Sandbox::new("").with_words(WORDS);
    let bundle = |size: u64, stream: &[u8]| {
        [&b"CCOB\x03\0\x01\0"[..], &words(&[32 + stream.len() as u64, size, 0]), stream].concat()
    };
    // A frame that gives no size, with blocks that each stand for 128 KiB of one byte.
    let frame = |window: u8, blocks: usize| {
        [&[0x28, 0xB5, 0x2F, 0xFD, 0, window][..], &[2, 0, 0x10, b'x'].repeat(blocks)].concat()
    };
    sandbox.write("bomb", bundle(5 << 30, &frame(0x58, 5 << 13)));
    refuses(&sandbox, "fatlink extract bomb -o out", &["bomb: bundle at offset 0: ", "the limit is 4 GiB"]);
    sandbox.write("window", bundle(1 << 17, &frame(0xA8, 1)));
    refuses(&sandbox, "fatlink ls window", &["window: bundle at offset 0: ", "too much memory"]);
}

#[test]
fn gpus() {
    let sandbox = Sandbox::new(
        "echo .version > k; fatlink-pack -o k.pkg $(seq -f --image=file=k,$NV,kind=cuda,arch=sm_%g 5000)",
    );
    refuses(&sandbox.with_words(WORDS), "fatlink-ld k.pkg", &["5000 different GPUs; the limit is 256"]);
}

#[test]
fn names_never_pass_for_options_paths_or_control_codes() {
    let sandbox = Sandbox::new(
        "echo .version > k; kern top 'helper()' 'int helper(void);'; mainc top; occ top.c main.c",
    )
    .with_words(WORDS);
    for (target, message) in [
        ("$AMD,arch=--version", "'--version' is no valid architecture"),
        ("triple=x86_64-/../../x", "is no valid triple"),
        ("$NV,arch=$'sm_90\\e[2J'", "\\u{1b}[2J"),
    ] {
        sandbox.ok(&format!("fatlink-pack -o k.pkg --image=file=k,kind=openmp,{target}"));
        refuses(&sandbox, "fatlink-ld --dry-run k.pkg", &["k.pkg: ", message]);
    }
    // The members' names become those of files for the device linker.
    sandbox.prints(
        "dev helper 'int helper(void) { return 4; }'; occ helper.c; mv top.o ./--version.o; mv helper.o @k.o
        ar rcs lib.a ./--version.o ./@k.o; go main.o lib.a",
        "top=4",
    );
    // The device linker quotes a symbol in its complaint.
    let message = sandbox.fails(
        r#"kern top 'evil()' 'int evil(void) __asm__("evil\033[2J");'; occ top.c; go main.o top.o"#,
        &["evil\\u{1b}[2J"],
    );
    assert!(!message.contains('\x1b'));
    let json = sandbox.ok(r"fatlink-pack -o k.pkg --image=file=k,$NV,note=$'\xc2\x9b2J\xe2\x80\xae\x7f'; fatlink ls --json k.pkg");
    assert!(json.contains(r"\u009b2J\u202e\u007f"), "{json}");
}
