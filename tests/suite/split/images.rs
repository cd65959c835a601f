//! No GPU runs here, so a split image is judged by its symbols and descriptors, and by those of its shards.

use std::collections::{BTreeMap, BTreeSet};

use goblin::elf::sym::{STB_LOCAL, STT_FUNC, STT_SECTION};
use goblin::elf::{Elf, Sym};

use super::program::{Needs, kernel_number};
use super::{Build, MAX, OFF, Shard, assert_mostly_split, seeds};

/// The symbols of an image or of a shard's object.
struct Object {
    bytes: Vec<u8>,
    symbols: Vec<(String, Sym)>,
}

impl Object {
    fn read(build: &Build, name: &str) -> Object {
        let bytes = build.sandbox.read(name);
        let elf = Elf::parse(&bytes).unwrap();
        let named = elf.syms.iter().filter(|symbol| symbol.st_name != 0 && symbol.st_type() != STT_SECTION);
        let symbols = named.map(|symbol| (elf.strtab[symbol.st_name].to_owned(), symbol)).collect();
        Object { bytes, symbols }
    }

    fn defined(&self) -> impl Iterator<Item = &(String, Sym)> {
        self.symbols.iter().filter(|(_, symbol)| symbol.st_shndx != 0)
    }

    fn defines(&self, wanted: &str) -> bool {
        self.defined().any(|(name, _)| name == wanted)
    }

    /// How many places hold the variable.
    fn copies(&self, variable: &str) -> usize {
        let copies = self.defined().filter(|(name, _)| is_variable(name, variable));
        copies.map(|(_, symbol)| (symbol.st_shndx, symbol.st_value)).collect::<BTreeSet<_>>().len()
    }

    /// The third byte of an OpenMP kernel's environment.
    fn execution_mode(&self, kernel: &str) -> u8 {
        let wanted = format!("{kernel}_kernel_environment");
        let found: Vec<_> = self.defined().filter(|(name, _)| *name == wanted).collect();
        let [(_, symbol)] = found[..] else { panic!("{wanted} is defined {} times", found.len()) };
        let section = &Elf::parse(&self.bytes).unwrap().section_headers[symbol.st_shndx];
        self.bytes[(section.sh_offset + symbol.st_value - section.sh_addr) as usize + 2]
    }
}

/// Constants that point at a variable have longer names: OpenMP's end in `ref`, and the generator's in `path`.
fn is_variable(symbol: &str, variable: &str) -> bool {
    symbol.contains(variable) && !symbol.ends_with("ref") && !symbol.ends_with("path")
}

/// Each kernel's registers, stack and shared memory. A stack that the runtime sizes is `u64::MAX`.
type Kernels = BTreeMap<String, [u64; 3]>;

/// Extracts `PROGRAM.image`, and returns its kernels.
fn descriptors(build: &Build, program: &str) -> Kernels {
    let listing = build.sandbox.script("split-image", &[build.dialect, program]).exits(0).stdout;
    let mut kernels = BTreeMap::new();
    for line in listing.lines() {
        let words: Vec<&str> = line.split(' ').collect();
        let number = |index: usize| match words[index] {
            "dynamic" => u64::MAX,
            word => word.parse().unwrap(),
        };
        let earlier = kernels.insert(words[0].to_owned(), [1, 2, 3].map(number));
        assert_eq!(earlier, None, "{program} has {} twice", words[0]);
    }
    kernels
}

fn is_amd(build: &Build) -> bool {
    !matches!(build.dialect, "cuda" | "openmp-nvidia")
}

/// The generator knows what each kernel can call. The whole link is held to the same, which checks the generator.
fn check_descriptors(build: &Build, whole: &Kernels, split: &Kernels) {
    let mut seen = BTreeSet::new();
    for name in whole.keys() {
        let Some(number) = kernel_number(name) else { continue };
        seen.insert(number);
        let Needs { registers, stack, shared } = build.program.kernels[number].needs;
        // PTX has no way to occupy a register.
        let needs = [if is_amd(build) { registers } else { 0 }, stack, shared];
        let (whole, split) = (whole[name], split[name]);
        for index in 0..needs.len() {
            let facts = format!("{name} needs {needs:?}, and has {whole:?} whole and {split:?} split");
            assert!(split[index] >= needs[index] || whole[index] < needs[index], "{facts}");
            // With LLVM 19's OpenMP, even a whole link can leave out what is called through a pointer.
            assert!(whole[index] >= needs[index] || build.dialect.starts_with("openmp"), "{facts}");
        }
    }
    assert_eq!(seen.len(), build.program.kernels.len(), "{whole:?}");
}

/// A copy that is only written vanishes, and one that is only read is folded, so counting in the image is not
/// enough: each shard that uses a variable must still name it, or the constant through which it reaches it.
fn check_variables(build: &Build, whole: &Object, split: &Object, shards: &[(Shard, Object)]) {
    for (shard, object) in shards {
        for variable in shard.kernels.iter().flat_map(|&kernel| &build.program.kernels[kernel].variables) {
            assert_eq!((whole.copies(variable), split.copies(variable)), (1, 1), "copies of {variable}");
            let path = format!("{variable}path");
            let named = object.symbols.iter().any(|(name, _)| is_variable(name, variable) || *name == path);
            assert!(named, "{shard:?} has lost {variable}");
        }
    }
}

fn check_shards_stand_alone(shards: &[(Shard, Object)]) {
    let mut owners = BTreeMap::new();
    for (shard, object) in shards {
        // ptxas puts a weak copy of its own routines into each cubin that needs them.
        let ours = object.defined().filter(|(name, _)| !name.starts_with("__cuda_sm"));
        for (name, symbol) in ours.filter(|(_, symbol)| symbol.st_bind() != STB_LOCAL) {
            let earlier = owners.insert(name, (shard, symbol.st_type()));
            assert!(earlier.is_none(), "{name} is in {shard:?} and {earlier:?}");
        }
    }
    for (shard, object) in shards {
        for (name, _) in object.symbols.iter().filter(|(_, symbol)| symbol.st_shndx == 0) {
            if let Some((owner, STT_FUNC)) = owners.get(name) {
                panic!("{shard:?} uses the function {name} of {owner:?}");
            }
        }
    }
}

fn check(dialect: &'static str, first_seed: u64, count: u64) {
    let mut shard_counts = Vec::new();
    for seed in seeds(first_seed, count) {
        let build = Build::new(dialect, seed);
        build.link("whole", &[OFF]);
        let shards = build.link("split", &[MAX, "-Wl,--save-temps"]);
        shard_counts.push(shards.len());

        let (expected, kernels) = (descriptors(&build, "whole"), descriptors(&build, "split"));
        assert_eq!(Vec::from_iter(kernels.keys()), Vec::from_iter(expected.keys()));
        check_descriptors(&build, &expected, &kernels);

        if is_amd(&build) {
            let listed = build.sandbox.script("split-comgr", &["split.image"]).exits(0).stdout;
            assert_eq!(Vec::from_iter(listed.lines()), Vec::from_iter(expected.keys()), "comgr's kernels");
        }

        let (whole, split) = (Object::read(&build, "whole.image"), Object::read(&build, "split.image"));
        let extension = if is_amd(&build) { "o" } else { "cubin" };
        let with_object = |shard: Shard| {
            let object =
                Object::read(&build, &format!("split.{}.{}.shard.{extension}", shard.gpu, shard.name));
            (shard, object)
        };
        let shards: Vec<(Shard, Object)> = shards.into_iter().map(with_object).collect();
        check_variables(&build, &whole, &split, &shards);
        check_shards_stand_alone(&shards);

        for kernel in kernels.keys().filter(|name| name.starts_with("__omp_offloading_")) {
            assert_eq!(split.execution_mode(kernel), whole.execution_mode(kernel), "{kernel}");
            for (shard, object) in &shards {
                let has_environment = object.defines(&format!("{kernel}_kernel_environment"));
                assert_eq!(has_environment, object.defines(kernel), "{kernel} in {shard:?}");
            }
        }
    }
    assert_mostly_split(&shard_counts);
}

#[test]
fn of_hip_are_sound() {
    check("hip", 4, 4);
}

#[test]
fn of_the_old_hip_driver_are_sound() {
    check("hip-19", 8, 2);
}

#[test]
fn of_cuda_are_sound() {
    check("cuda", 10, 2);
}

#[test]
fn of_openmp_for_amd_are_sound() {
    check("openmp-amd", 12, 1);
}

#[test]
fn of_openmp_for_nvidia_are_sound() {
    check("openmp-nvidia", 13, 1);
}
