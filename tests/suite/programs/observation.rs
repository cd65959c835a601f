//! What a linked program does and holds, as `scripts/programs-observe` prints it.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Observation {
    /// The constant of the host's `pick`, if it has one.
    pub pick: Option<u32>,
    /// The launches of each unit that the host linker has taken.
    pub launches: BTreeMap<usize, Vec<Launch>>,
    /// The binary that each variable is registered with.
    pub variables: BTreeMap<String, String>,
    /// By binary, and then by GPU.
    pub images: BTreeMap<String, BTreeMap<String, Image>>,
}

pub struct Launch {
    pub binary: String,
    pub kernel: String,
}

#[derive(Default)]
pub struct Image {
    /// The constants in each function's machine code.
    pub code: BTreeMap<String, BTreeSet<u32>>,
    pub symbols: BTreeSet<String>,
}

impl Observation {
    pub fn parse(text: &str) -> Observation {
        let number = |text: &str| u32::from_str_radix(&text[2..], 16).unwrap();
        let mut seen = Observation::default();
        let (mut unit, mut used) = (0, "");
        for line in text.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["pick", constant] => seen.pick = Some(number(constant)),
                ["run", id] => {
                    unit = id.parse().unwrap();
                    seen.launches.insert(unit, Vec::new());
                }
                [_, "uses", binary] => used = binary,
                [_, "launch", kernel] => {
                    let launch = Launch { binary: used.into(), kernel: kernel.into() };
                    seen.launches.entry(unit).or_default().push(launch);
                }
                [_, "variable", name, binary, ..] => drop(seen.variables.insert(name.into(), binary.into())),
                ["image", binary, gpu] => _ = seen.image(binary, gpu),
                ["symbol", binary, gpu, name] => drop(seen.image(binary, gpu).symbols.insert(name.into())),
                ["code", binary, gpu, function, constant] => {
                    seen.image(binary, gpu).code.entry(function.into()).or_default().insert(number(constant));
                }
                _ => {}
            }
        }
        seen
    }

    fn image(&mut self, binary: &str, gpu: &str) -> &mut Image {
        self.images.entry(binary.into()).or_default().entry(gpu.into()).or_default()
    }

    pub fn gpus_of(&self, binary: &str) -> BTreeSet<&str> {
        self.images.get(binary).into_iter().flat_map(BTreeMap::keys).map(String::as_str).collect()
    }

    /// The GPUs whose images have the first kernel that a unit launches.
    pub fn gpus_that_run(&self, unit: usize) -> BTreeSet<&str> {
        let Some(Launch { binary, kernel }) = self.launches.get(&unit).and_then(|all| all.first()) else {
            return BTreeSet::new();
        };
        let has_kernel = |gpu: &&str| self.images[binary][*gpu].code.contains_key(kernel);
        self.gpus_of(binary).into_iter().filter(has_kernel).collect()
    }

    pub fn image_for(&self, binary: &str, gpu: &str) -> Option<&Image> {
        self.images.get(binary)?.get(gpu)
    }
}

impl Image {
    pub fn has_constant(&self, constant: u32) -> bool {
        self.code.values().any(|constants| constants.contains(&constant))
    }
}
