//! Seeded C++ programs whose kernels share everything that a split could wrongly copy, drop or reorder.
//!
//! A program is a set of features. Each has some definitions and a few expressions, and each expression goes
//! into a random kernel. `fixtures/dialect.h` has the macros.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::harness::Sandbox;

pub const FILES: usize = 5;
const KERNELS: usize = 12;
const FEATURES: usize = 8;

/// What a kernel's descriptor must allow for. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub registers: u64,
    pub stack: u64,
    pub shared: u64,
}

/// In each text, `@` stands for the feature's number, and `SALT` is a constant that differs between files.
#[derive(Default)]
struct Feature {
    header: &'static str,
    /// Each goes into another file.
    definitions: &'static [&'static str],
    /// Goes into `spare.cpp`, which no other file needs.
    spare: &'static str,
    uses: &'static [&'static str],
    /// Whether the last of `uses` calls `HEAVY`, the body of a function with known needs.
    heavy: bool,
}

const SET_AND_GET: &[&str] = &["set@(x)", "get@()", "get@()"];
const READ_AND_WRITE: &[&str] = &["(state@_ = x, 1)", "state@_", "(state@_ += x)"];
const KEEP_COMPARE_CALL: &[&str] = &[
    "(box[@] = (word)pick@(), 1)",
    "(box[@] == (word)pick@())",
    "(box[@] ? ((word (*)(word))box[@])(x) : 0)",
];
const KEEP_AND_COMPARE: &[&str] = &["(box[@] = (word)where@(), *where@())", "(box[@] == (word)where@())"];

/// A mutable variable named `state@_` exists once in the program, and both a writer and a reader reach it.
fn catalogue() -> Vec<Feature> {
    let feature = |header, definitions, uses| Feature { header, definitions, uses, ..Feature::default() };
    let heavy = |header, definitions, uses| Feature { heavy: true, ..feature(header, definitions, uses) };
    let accessors = "DEVICE word set@(word), get@();";
    vec![
        // Shared state.
        feature("extern DEVICE word state@_;", &["DEVICE word state@_ = SALT;"], READ_AND_WRITE),
        feature(
            "extern DEVICE word state@_ __attribute__((visibility(\"hidden\")));",
            &["DEVICE word state@_ = SALT;"],
            &["(state@_ = x, 1)", "state@_"],
        ),
        // OpenMP defines this in every file and the host only where it is used, so it has no salt.
        feature("inline DEVICE word state@_ = 9;", &[], READ_AND_WRITE),
        feature(
            "extern DEVICE word state@_;",
            &["WEAK DEVICE word state@_ = SALT;", "DEVICE word state@_ = SALT;"],
            READ_AND_WRITE,
        ),
        // Private state.
        feature(
            accessors,
            &["static DEVICE word state@_ = SALT;
               DEVICE word set@(word x) { state@_ = x; return 1; }
               DEVICE word get@() { return state@_; }"],
            SET_AND_GET,
        ),
        feature(
            "extern DEVICE word *const state@_path;",
            &["static DEVICE word state@_ = SALT; DEVICE word *const state@_path = &state@_;"],
            &["(*state@_path = x, 1)", "*state@_path"],
        ),
        feature(
            "DEVICE word &cell@();",
            &["DEVICE word &cell@() { static word state@_ = SALT; return state@_; }"],
            &["(cell@() = x, 1)", "cell@()"],
        ),
        feature(
            "DEVICE inline word &cell@() { static word state@_ = SALT; return state@_; }",
            &[],
            &["(cell@() = x, 1)", "cell@()", "cell@()++"],
        ),
        feature(
            "template <class T> DEVICE NOINLINE T &cell@() { static T state@_ = 5; return state@_; }",
            &[],
            &["(cell@<word>() = x, 1)", "cell@<word>()"],
        ),
        feature("static DEVICE word each@ = SALT;", &[], &["(each@ += x)", "each@++", "each@", "each@--"]),
        feature(
            "DEVICE inline word once@(word x) { static word guarded@ = ON_CPU(x, 3); return guarded@; }",
            &[],
            &["once@(x)"; 2],
        ),
        // Constants whose addresses matter.
        feature(
            "extern DEVICE const word table@[2]; DEVICE inline const word *where@() { return table@; }",
            &["DEVICE const word table@[2] = {SALT, 2};"],
            KEEP_AND_COMPARE,
        ),
        feature(
            "DEVICE const word *where@();",
            &[
                "static DEVICE const word table@[2] = {SALT, @}; DEVICE const word *where@() { return table@; }",
            ],
            KEEP_AND_COMPARE,
        ),
        feature(
            "DEVICE inline const word *where@() { static const word table@[2] = {7, @}; return table@; }",
            &[],
            KEEP_AND_COMPARE,
        ),
        feature(
            "DEVICE NOINLINE const char *where@();",
            &["DEVICE const char *where@() { return \"text @\"; }"],
            KEEP_AND_COMPARE,
        ),
        // Function pointers and virtual calls.
        heavy(
            "DEVICE word (*pick@())(word);",
            &["static DEVICE word target@(word x) HEAVY DEVICE word (*pick@())(word) { return target@; }"],
            KEEP_COMPARE_CALL,
        ),
        feature(
            "DEVICE inline word target@(word x) { return x * @; }
             DEVICE inline word (*pick@())(word) { return target@; }",
            &[],
            &KEEP_COMPARE_CALL[..2],
        ),
        heavy(
            "extern DEVICE word (*hook@)(word); DEVICE word early@(word), late@(word);",
            &[
                "DEVICE word early@(word x) { return x + SALT; } DEVICE word (*hook@)(word) = early@;",
                "DEVICE word late@(word x) HEAVY",
            ],
            &["(hook@ = late@, 1)", "(hook@ == early@)", "hook@(x)"],
        ),
        heavy(
            "struct Base@ { DEVICE virtual word apply(word x) { return x; } }; DEVICE word make@(void *);",
            &["struct Derived@ : Base@ { DEVICE word apply(word x) override HEAVY };
               DEVICE word make@(void *place) { new (place) Derived@; return 1; }"],
            &["make@(box + @)", "(box[@] ? ((Base@ *)(box + @))->apply(x) : 0)"],
        ),
        feature(
            "extern DEVICE word (*const steps@[2])(word); DEVICE word odd@(word);",
            &[
                "static DEVICE word even@(word x) { return x - SALT; }
                 DEVICE word (*const steps@[2])(word) = {even@, odd@};",
                "DEVICE word odd@(word x) { return x ^ SALT; }",
            ],
            &["steps@[x & 1](x)", "(box[@] = (word)odd@, 1)", "(box[@] == (word)steps@[x & 1])"],
        ),
        // Which definition wins.
        feature("static DEVICE NOINLINE word local@(word x) { return x * SALT; }", &[], &["local@(x)"; 3]),
        feature(
            "extern \"C\" DEVICE word real@(word), other@(word);",
            &["extern \"C\" DEVICE word real@(word x) { static word calls = SALT; return calls += x; }
               ALIAS(other@, real@)"],
            &["real@(x)", "other@(x)"],
        ),
        feature(
            "DEVICE word choice@(word);",
            &[
                "WEAK DEVICE word choice@(word x) { return x + SALT; }",
                "DEVICE word choice@(word) { return SALT; }",
            ],
            &["choice@(x)", "choice@(1)"],
        ),
        Feature {
            spare: "DEVICE word choice@(word x) { return x ^ 77; }",
            ..feature(
                "DEVICE word choice@(word);",
                &["WEAK DEVICE word choice@(word x) { return x + SALT; }"; 2],
                &["choice@(x)", "choice@(1)"],
            )
        },
        feature(
            "DEVICE NOINLINE inline word differs@(word x) { return x * SALT; }",
            &[],
            &["differs@(x)", "differs@(x + 1)", "differs@(x + 2)"],
        ),
        // Constructors, whose order shows in the result.
        feature(
            "extern DEVICE word order@;",
            &[
                "DEVICE word order@ = 1; AT_START(First@, order@ = order@ * 3 + SALT)",
                "AT_START(Second@, order@ = order@ * 5 + SALT)",
                "AT_START(Third@, order@ = order@ * 7 + SALT)",
            ],
            &["order@", "order@"],
        ),
        feature(
            accessors,
            &["static DEVICE word state@_; AT_START(Fill@, state@_ += SALT)
               DEVICE word set@(word x) { state@_ ^= x; return 1; }
               DEVICE word get@() { return state@_; }"],
            &SET_AND_GET[..2],
        ),
        // Code that can be copied.
        heavy("DEVICE word work@(word);", &["DEVICE NOINLINE word work@(word x) HEAVY"], &["work@(x)"; 2]),
        feature(
            "DEVICE word fork@(word);",
            &["DEVICE word fork@(word x) { PARALLEL { x += SALT; } return x; }"],
            &["fork@(x)"; 2],
        ),
    ]
}

#[derive(Default)]
pub struct Kernel {
    body: String,
    /// The files whose code or data it may reach.
    pub files: BTreeSet<usize>,
    /// The names of the single mutable variables that it reads or writes.
    pub variables: BTreeSet<String>,
    pub needs: Needs,
}

pub struct Program {
    header: String,
    sources: Vec<String>,
    spare: String,
    main: String,
    pub kernels: Vec<Kernel>,
    /// The files that have constructors.
    pub constructors: BTreeSet<usize>,
    /// The options that each file is compiled with.
    pub options: Vec<&'static str>,
    /// The files from this one on go into an archive.
    pub archived: usize,
}

fn distinct(random: &mut Rng, count: usize, limit: usize) -> Vec<usize> {
    let mut all: Vec<usize> = (0..limit).collect();
    random.shuffle(&mut all);
    all.truncate(count);
    all
}

fn on_device(code: &str) -> String {
    format!("BEGIN_DEVICE\n{code}\nEND_DEVICE\n")
}

/// The body of a function of `x` that has these needs.
fn heavy_body(Needs { registers, stack, shared }: Needs) -> String {
    let (last, stack, shared) = (registers - 1, stack / 8, shared / 8);
    let scratch = match shared {
        0 => String::new(),
        _ => format!("SCRATCH(scratch@, {shared}); scratch@[x % {shared}] = x; x += scratch@[x % {shared}];"),
    };
    format!(
        "{{ {scratch} volatile word frame[{stack}]; OCCUPY(v{last});
            frame[x % {stack}] = x + SALT; return frame[x % {stack}]; }}"
    )
}

impl Program {
    /// Consecutive seeds go through the whole catalogue, so that a few of them leave no feature out.
    pub fn new(seed: u64, dialect: &str) -> Program {
        let mut random = Rng::with_seed(seed);
        let levels = ["-O0", "-O0 -g", "-O2", "-O2", "-O2 -g"];
        let mut program = Program {
            header: "#include \"dialect.h\"\n".to_owned(),
            sources: vec![String::new(); FILES],
            spare: String::new(),
            main: String::new(),
            kernels: (0..KERNELS).map(|_| Kernel::default()).collect(),
            constructors: BTreeSet::new(),
            options: (0..FILES).map(|_| random.choice(levels).unwrap()).collect(),
            archived: random.usize(2..FILES),
        };
        let mut homes: Vec<Vec<usize>> = (0..KERNELS).map(|index| vec![index % FILES]).collect();
        // The first kernel is a template that two files instantiate. For NVIDIA that crashes the OpenMP
        // optimizer of LLVM 19, split or not.
        homes[0] = distinct(&mut random, if dialect == "openmp-nvidia" { 1 } else { 2 }, FILES);

        let catalogue = catalogue();
        let round = catalogue.len().div_ceil(FEATURES);
        let order = distinct(&mut Rng::with_seed(seed / round as u64), catalogue.len(), catalogue.len());
        let dealt = order.iter().cycle().skip(seed as usize % round * FEATURES).take(FEATURES);
        for (index, &kind) in dealt.enumerate() {
            program.add_feature(&mut random, &catalogue[kind], index + 1, &homes, dialect);
        }
        program.add_kernels(&mut random, &homes);
        program
    }

    fn add_feature(
        &mut self,
        random: &mut Rng,
        feature: &Feature,
        number: usize,
        homes: &[Vec<usize>],
        dialect: &str,
    ) {
        let mut needs = Needs {
            registers: random.u64(70..120),
            stack: 8 * random.u64(200..400),
            shared: 8 * random.u64(400..800),
        };
        // With LLVM 19, LDS behind a function pointer keeps the link whole.
        if matches!(dialect, "hip-19" | "openmp-amd") && !feature.header.contains("work@") {
            needs.shared = 0;
        }
        let expand = |text: &str| text.replace("HEAVY", &heavy_body(needs)).replace('@', &number.to_string());
        self.header += &on_device(&expand(feature.header));
        self.spare += &on_device(&expand(feature.spare));

        let mut files = distinct(random, feature.definitions.len(), FILES);
        for (&file, definition) in files.iter().zip(feature.definitions) {
            self.sources[file] += &on_device(&expand(definition));
            if definition.contains("AT_START") {
                self.constructors.insert(file);
            }
        }
        let users = distinct(random, feature.uses.len(), KERNELS);
        if feature.header.contains("inline") {
            files.extend(users.iter().flat_map(|&user| &homes[user]));
        }
        let has_state =
            feature.definitions.iter().chain([&feature.header]).any(|text| text.contains("state@_"));
        for (&user, &expression) in users.iter().zip(feature.uses) {
            let kernel = &mut self.kernels[user];
            kernel.body += &format!("x = x * 31 + {}; ", expand(expression));
            kernel.files.extend(&files);
            kernel.variables.extend(has_state.then(|| expand("state@_")));
            if feature.heavy && Some(&expression) == feature.uses.last() {
                kernel.needs.registers = kernel.needs.registers.max(needs.registers);
                kernel.needs.stack = kernel.needs.stack.max(needs.stack);
                kernel.needs.shared += needs.shared;
            }
        }
    }

    fn add_kernels(&mut self, random: &mut Rng, homes: &[Vec<usize>]) {
        let mut launchers = Vec::new();
        for (index, (kernel, homes)) in self.kernels.iter_mut().zip(homes).enumerate() {
            kernel.files.extend(homes);
            let region = random.choice(["SERIAL", "NESTED", "LOOP"]).unwrap();
            let definition = format!("KERNEL(kernel{index}_, {region}, x += SALT; {})\n", kernel.body);
            let mut arguments = "";
            if index > 0 {
                self.sources[homes[0]] += &definition;
            } else {
                self.header += &format!("template <int> {definition}");
                arguments = "<0>";
            }
            for &home in homes {
                let name = format!("launch{}", launchers.len());
                self.sources[home] +=
                    &format!("void {name}(word *box) {{ LAUNCH(kernel{index}_{arguments}); }}\n");
                self.main += &format!("void {name}(unsigned long *);\n");
                launchers.push(name);
            }
        }
        self.main += "extern \"C\" int printf(const char *, ...);\nunsigned long box[128];\nint main() {\n";
        for _ in 0..3 {
            random.shuffle(&mut launchers);
            for name in &launchers {
                let input = random.u32(..);
                self.main +=
                    &format!("  box[0] = {input}; {name}(box); printf(\"{name} %lu\\n\", box[0]);\n");
            }
        }
        self.main += "}\n";
    }

    /// Writes `common.h`, `main.cpp`, `spare.cpp` and each `fN.cpp`.
    pub fn write(&self, sandbox: &Sandbox) {
        sandbox.write("common.h", &self.header);
        sandbox.write("main.cpp", &self.main);
        sandbox.write("spare.cpp", format!("#define SALT 1\n#include \"common.h\"\n{}", self.spare));
        for file in 0..FILES {
            self.write_file(sandbox, file, 101 + 2 * file);
        }
    }

    /// Writes `fN.cpp`. Another salt is an edit to nearly all that the file defines.
    pub fn write_file(&self, sandbox: &Sandbox, file: usize, salt: usize) {
        let text = format!("#define SALT {salt}\n#include \"common.h\"\n{}", self.sources[file]);
        sandbox.write(&format!("f{file}.cpp"), text);
    }
}

/// A file with a kernel, a variable and private state that no other file knows of.
pub fn unrelated_file(number: usize) -> String {
    let state = on_device(&format!("static DEVICE word calls; DEVICE word total{number};"));
    let kernel = format!("KERNEL(unrelated{number}, SERIAL, x += calls++; total{number} += x;)");
    format!("#include \"dialect.h\"\n{state}{kernel}\n")
}

/// The N of a name that holds `kernelN_`, mangled or not.
pub fn kernel_number(name: &str) -> Option<usize> {
    name.split_once("kernel")?.1.split_once('_')?.0.parse().ok()
}
