//! Gives nvcc's code a fat binary of its own, where that is possible.
//!
//! A fat binary with nvcc's code can be registered only when the last of those objects' constructors has
//! run, and nothing can be added to it after a launch. In a fat binary of its own, clang's code is
//! registered before any static initializer, and stays until after the last static destructor.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::modules::is_from_nvcc;
use crate::format::symbols::{State, Symbol};
use crate::link::selection::{Group, Member};
use crate::target::OffloadKind;

/// Splits every group with nvcc's code in two, unless some device symbol is shared in any of them.
pub fn separate_from_clang(groups: Vec<Group<'_>>) -> Result<Vec<Group<'_>>> {
    let has_clang_cuda =
        |group: &Group| group.images().any(|image| !is_from_nvcc(image) && image.kind == OffloadKind::Cuda);
    if !groups.iter().any(has_clang_cuda) || !groups.iter().flat_map(Group::images).any(is_from_nvcc) {
        return Ok(groups);
    }
    for group in &groups {
        if shares_a_symbol(group)? {
            return Ok(groups);
        }
    }
    let mut separated: Vec<Group> = Vec::new();
    for group in groups {
        let (of_nvcc, others): (Vec<Member>, Vec<Member>) =
            group.members.iter().partition(|member| is_from_nvcc(member.image));
        for (members, is_separate) in [(others, false), (of_nvcc, true)] {
            let part = Group {
                is_separate,
                silent_overriders: group.silent_overriders.clone(),
                unread: group.unread.clone(),
                ..Group::new(&group.target, members)
            };
            separated.extend((!part.kinds.is_empty()).then_some(part));
        }
    }
    Ok(separated)
}

/// Whether nvcc's code and the rest depend on being linked together.
fn shares_a_symbol(group: &Group) -> Result<bool> {
    // For each name, the strongest form in which each side has it.
    let mut sides: [FxHashMap<&[u8], &Symbol>; 2] = Default::default();
    let strength = |symbol: &Symbol| (symbol.is_definition(), symbol.state == State::Defined);
    for member in &group.members {
        let Some(symbols) = member.symbols()? else { return Ok(true) };
        for symbol in symbols {
            let known = sides[usize::from(is_from_nvcc(member.image))].entry(symbol.name).or_insert(symbol);
            if strength(symbol) > strength(known) {
                *known = symbol;
            }
        }
    }
    let is_shared = |ours: &Symbol, theirs: &Symbol| match (ours.is_definition(), theirs.is_definition()) {
        (false, false) => false,
        // Each side can have its own copy of an inline function, but not of a variable.
        (true, true) => ours.state != theirs.state || (ours.state != State::Defined && !ours.is_function),
        _ => true,
    };
    let [others, of_nvcc] = &sides;
    Ok(others.iter().any(|(name, ours)| of_nvcc.get(name).is_some_and(|theirs| is_shared(ours, theirs))))
}
