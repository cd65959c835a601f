//! Says which copies of a weak function `nvlink` can link, given the register limits of the kernels that call it.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use crate::format::Format;
use crate::format::cubin::{self, Function};
use crate::link::selection::Group;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node<'a> {
    /// All copies of the function, in whichever member.
    Global(&'a [u8]),
    /// A member's index, and a symbol's.
    Local(usize, usize),
    /// What an indirect call calls. It calls every function whose address is taken.
    Pointer,
}

type Edges<'a> = FxHashMap<Node<'a>, Vec<Node<'a>>>;

/// A member's index, and the name of a weak function in it.
type WeakCopy<'a> = (usize, &'a [u8]);

pub struct Registers<'a> {
    /// The lowest limit of the kernels that may call each function.
    limits: FxHashMap<Node<'a>, u32>,
    /// What each member's copy of a weak function needs, with all that it may call.
    needs: FxHashMap<WeakCopy<'a>, u32>,
}

impl<'a> Registers<'a> {
    pub fn of(group: &Group<'a>) -> Result<Registers<'a>> {
        let mut limits: Vec<(u32, Node)> = Vec::new();
        // nvlink takes a strong definition, or else the one with the fewest registers.
        let mut own: FxHashMap<Node, (bool, u32)> = FxHashMap::default();
        let mut copies: Vec<(WeakCopy, u32, Vec<Node>)> = Vec::new();
        let (mut callees, mut callers) = (Edges::default(), Edges::default());
        let mut add_call = |caller: Node<'a>, callee: Node<'a>| {
            callees.entry(caller).or_default().push(callee);
            callers.entry(callee).or_default().push(caller);
        };
        for (member, image) in group.images().enumerate().filter(|(_, image)| image.is(Format::Cubin)) {
            let functions = cubin::functions(image.data()?).with_context(|| image.description())?;
            let node_of = |index: usize, function: &Function<'a>| match function.is_local {
                true => Node::Local(member, index),
                false => Node::Global(function.name),
            };
            for (&index, function) in &functions {
                let node = node_of(index, function);
                let direct =
                    function.callees.iter().filter_map(|index| Some(node_of(*index, functions.get(index)?)));
                let called: Vec<Node> =
                    direct.chain(function.calls_indirectly.then_some(Node::Pointer)).collect();
                called.iter().for_each(|&callee| add_call(node, callee));
                if function.is_address_taken {
                    add_call(Node::Pointer, node);
                }
                limits.extend(function.register_limit.map(|limit| (limit, node)));
                if let Some(registers) = function.registers {
                    let rank = (function.is_weak, registers);
                    own.entry(node).and_modify(|best| *best = rank.min(*best)).or_insert(rank);
                    copies.extend(function.is_weak.then_some(((member, function.name), registers, called)));
                }
            }
        }

        limits.sort_by_key(|&(limit, _)| limit);
        let mut own: Vec<(u32, Node)> =
            own.into_iter().map(|(node, (_, registers))| (registers, node)).collect();
        own.sort_by_key(|&(registers, _)| Reverse(registers));
        let with_callees = spread(own, &callers);
        let needs = copies.into_iter().map(|(copy, registers, called)| {
            (
                copy,
                called
                    .iter()
                    .filter_map(|callee| with_callees.get(callee).copied())
                    .fold(registers, u32::max),
            )
        });
        Ok(Registers { limits: spread(limits, &callees), needs: needs.collect() })
    }

    /// Whether the copy of `name` in the member with this index keeps within the limits.
    pub fn allow(&self, member: usize, name: &'a [u8]) -> bool {
        let known = self.needs.get(&(member, name)).zip(self.limits.get(&Node::Global(name)));
        known.is_none_or(|(needed, limit)| needed <= limit)
    }
}

/// Gives each node the value of the first of `starts` that leads to it.
fn spread<'a>(starts: Vec<(u32, Node<'a>)>, edges: &Edges<'a>) -> FxHashMap<Node<'a>, u32> {
    let mut values: FxHashMap<Node, u32> = FxHashMap::default();
    for (value, start) in starts {
        let mut pending = vec![start];
        while let Some(node) = pending.pop() {
            if let Entry::Vacant(slot) = values.entry(node) {
                slot.insert(value);
                pending.extend(edges.get(&node).into_iter().flatten());
            }
        }
    }
    values
}
