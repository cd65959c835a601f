//! The GPUs that exist, for catching a mistyped name.

use super::{Sm, SmVariant, amd, split_target_id};

/// Up to CUDA 13.4.
const NVIDIA: [u32; 28] = [
    20, 21, 30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 107,
    110, 120, 121,
];

fn nvidia_names() -> impl Iterator<Item = String> {
    let variants = [(SmVariant::Plain, 0), (SmVariant::Specific, 90), (SmVariant::Family, 100)];
    variants.into_iter().flat_map(|(variant, first)| {
        NVIDIA
            .into_iter()
            .filter(move |number| *number >= first)
            .map(move |number| Sm { number, variant }.to_string())
    })
}

pub fn names() -> impl Iterator<Item = String> {
    nvidia_names().chain(amd::processors().map(str::to_owned))
}

/// Whether a GPU has this name. AMD's features are ignored.
pub fn is_known(arch: &str) -> bool {
    names().any(|name| name == split_target_id(arch).0)
}

/// The few known GPUs whose names take the fewest edits to reach, those with the closest numbers first.
pub fn nearest(arch: &str) -> Vec<String> {
    const SHOWN: usize = 3;
    let wanted = split_target_id(arch).0.to_ascii_lowercase();
    let number = |name: &str| -> u64 { name.replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap_or(0) };
    let rank = |name: String| {
        (strsim::damerau_levenshtein(&wanted, &name), number(&wanted).abs_diff(number(&name)), name)
    };
    let mut ranked: Vec<(usize, u64, String)> = names().map(rank).collect();
    ranked.sort();
    let fewest = ranked[0].0;
    ranked.into_iter().take(SHOWN).filter(|(edits, ..)| *edits == fewest).map(|(.., name)| name).collect()
}
