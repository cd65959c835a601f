//! Deals the components into shards.
//!
//! The result depends on the inputs alone. A file's shards depend only on that file and, if it is small, on
//! the few that share its bin. So editing, adding or removing one file leaves the other shards as they were.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::program::{Node, Program};
use super::ties::Component;
use crate::link::args::options::Split;

/// The weight that a shard should have. It then takes about a second, ten times what it takes to start one.
const TARGET: u64 = 12_000;
/// Shards may repeat each other's work by this fraction, for each time that they are divided.
const REPEATED_WORK: f64 = 0.15;

pub struct Hand<'a> {
    pub name: String,
    pub components: Vec<&'a Component>,
}

impl Hand<'_> {
    pub fn roots(&self) -> impl Iterator<Item = Node> {
        self.components.iter().flat_map(|component| component.roots.iter().copied())
    }
}

/// The components of one file, or one component that spans several files.
struct Piece<'a> {
    hand: Hand<'a>,
    file: usize,
    hash: u64,
}

pub fn deal<'a>(program: &Program, components: &'a [Component], mode: Split) -> Result<Vec<Hand<'a>>> {
    let pieces = pieces(program, components);
    let mut hands: Vec<Hand> = Vec::new();
    if mode == Split::Max {
        pieces.into_iter().for_each(|piece| hands.extend(one_for_each_kernel(program, piece.hand)));
    } else {
        let roots = components.iter().flat_map(|component| component.roots.iter().copied());
        ensure!(weight(program, roots, None) >= 2 * TARGET, "it is too small to gain");
        let mut small: Vec<Piece> = Vec::new();
        for piece in pieces {
            let own = weight(program, piece.hand.roots(), Some(piece.file));
            let stands_alone =
                own >= TARGET / 2 && is_worth_repeating(own, weight(program, piece.hand.roots(), None));
            if stands_alone { hands.extend(by_kernel(program, piece)) } else { small.push(piece) }
        }
        into_bins(program, small, 0, &mut hands);
    }

    let has_code = |hand: &&Hand| hand.roots().any(|root| program.is_code(root));
    if hands.iter().filter(has_code).count() < 2 {
        let largest = components.iter().max_by_key(|component| component.roots.len());
        match largest.and_then(|component| component.tie.as_ref()) {
            Some(tie) => anyhow::bail!("its kernels are tied by {tie}"),
            None => anyhow::bail!("its kernels have nearly all their code in common"),
        }
    }
    Ok(hands)
}

/// The weight of what `roots` reach in `file`, or else in all files. OpenMP's runtime counts through its kernels.
fn weight(program: &Program, roots: impl IntoIterator<Item = Node>, file: Option<usize>) -> u64 {
    let reached = program.reach(roots).into_iter().map(|node| &program.nodes[node]);
    reached
        .filter(|node| file.is_none_or(|file| node.file == file) && Some(node.file) != program.runtime)
        .map(|node| node.weight)
        .sum()
}

fn is_worth_repeating(once: u64, divided: u64) -> bool {
    divided as f64 <= (1.0 + REPEATED_WORK) * once as f64
}

fn pieces<'a>(program: &Program, components: &'a [Component]) -> Vec<Piece<'a>> {
    // Folders differ between checkouts, so files of one name are told apart by their order.
    let mut uses: FxHashMap<&str, usize> = FxHashMap::default();
    let mut names: Vec<String> = Vec::new();
    for stem in program.files.iter().map(|file| &file.stem) {
        let count = uses.entry(stem).and_modify(|count| *count += 1).or_insert(1);
        names.push(if *count == 1 { stem.clone() } else { format!("{stem}-{count}") });
    }
    let mut by_file: BTreeMap<(usize, Option<usize>), Vec<&Component>> = BTreeMap::new();
    let mut spanning: FxHashMap<usize, usize> = FxHashMap::default();
    for component in components {
        let file = program.nodes[component.roots[0]].file;
        let spans_files = component.roots.iter().any(|&root| program.nodes[root].file != file);
        let number = spans_files.then(|| *spanning.entry(file).and_modify(|count| *count += 1).or_insert(1));
        by_file.entry((file, number)).or_default().push(component);
    }
    let piece = |((file, number), components): ((usize, Option<usize>), _)| {
        let name =
            number.map_or_else(|| names[file].clone(), |number| format!("{}+tied{number}", names[file]));
        let hash = blake3::hash(name.as_bytes())
            .as_bytes()
            .first_chunk()
            .map_or(0, |&bytes| u64::from_le_bytes(bytes));
        Piece { hand: Hand { name, components }, file, hash }
    };
    by_file.into_iter().map(piece).collect()
}

fn numbered<'a>(name: &str, parts: Vec<Vec<&'a Component>>) -> Vec<Hand<'a>> {
    let is_single = parts.len() == 1;
    let hand = |(components, number): (_, usize)| Hand {
        name: if is_single { name.to_owned() } else { format!("{name}.{number}") },
        components,
    };
    parts.into_iter().zip(1..).map(hand).collect()
}

/// The file's variables and exported functions go with its first kernel.
fn one_for_each_kernel<'a>(program: &Program, hand: Hand<'a>) -> Vec<Hand<'a>> {
    let has_kernel =
        |component: &&Component| component.roots.iter().any(|&root| program.nodes[root].is_kernel);
    let (with_kernels, others): (Vec<&Component>, Vec<&Component>) =
        hand.components.into_iter().partition(has_kernel);
    let mut parts: Vec<Vec<&Component>> = with_kernels.into_iter().map(|component| vec![component]).collect();
    match parts.first_mut() {
        Some(first) => first.extend(others),
        None => parts.push(others),
    }
    numbered(&hand.name, parts)
}

/// Divides a large file into parts of even weight, unless they would repeat too much of each other's work.
fn by_kernel<'a>(program: &Program, Piece { hand, file, .. }: Piece<'a>) -> Vec<Hand<'a>> {
    let weight_of = |part: &[&Component]| {
        weight(program, part.iter().flat_map(|component| component.roots.iter().copied()), Some(file))
    };
    let whole = weight_of(&hand.components);
    let mut count = (((whole + TARGET / 2) / TARGET) as usize).min(hand.components.len());
    let mut weighed: Vec<(u64, &Component)> = Vec::new();
    if count > 1 {
        weighed.extend(hand.components.iter().map(|&component| (weight_of(&[component]), component)));
        weighed.sort_by_key(|&(weight, _)| std::cmp::Reverse(weight));
    }
    while count > 1 {
        let mut parts: Vec<(u64, Vec<&Component>)> = vec![(0, Vec::new()); count];
        for &(weight, component) in &weighed {
            if let Some((total, lightest)) = parts.iter_mut().min_by_key(|(total, _)| *total) {
                *total += weight;
                lightest.push(component);
            }
        }
        let parts: Vec<Vec<&Component>> =
            parts.into_iter().map(|(_, part)| part).filter(|part| !part.is_empty()).collect();
        if is_worth_repeating(whole, parts.iter().map(|part| weight_of(part)).sum()) {
            return numbered(&hand.name, parts);
        }
        count /= 2;
    }
    vec![hand]
}

/// Halves the pieces by one bit of their names' hashes after another, until each bin is light enough.
fn into_bins<'a>(program: &Program, mut pieces: Vec<Piece<'a>>, bit: u32, hands: &mut Vec<Hand<'a>>) {
    if pieces.len() < 2 {
        return hands.extend(pieces.into_iter().flat_map(|piece| by_kernel(program, piece)));
    }
    let weight_of =
        |pieces: &[Piece]| weight(program, pieces.iter().flat_map(|piece| piece.hand.roots()), None);
    let whole = weight_of(&pieces);
    if whole > TARGET && bit < u64::BITS {
        pieces.sort_by_key(|piece| piece.hash >> bit & 1);
        let middle = pieces.partition_point(|piece| piece.hash >> bit & 1 == 0);
        if is_worth_repeating(whole, weight_of(&pieces[..middle]) + weight_of(&pieces[middle..])) {
            let second = pieces.split_off(middle);
            into_bins(program, pieces, bit + 1, hands);
            return into_bins(program, second, bit + 1, hands);
        }
    }
    let first = pieces.iter().map(|piece| &piece.hand.name).min().cloned().unwrap_or_default();
    hands.push(Hand {
        name: format!("{first}+"),
        components: pieces.into_iter().flat_map(|piece| piece.hand.components).collect(),
    });
}
