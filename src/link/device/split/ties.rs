//! Finds the roots that must be in one shard: those that reach the same unique definition, those that use
//! function pointers, and the constructors.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use petgraph::unionfind::UnionFind;

use super::program::{Node, Program, Sharing, is_constructor_list};
use crate::format::bitcode::{Linkage, Use};

/// Roots that cannot be parted.
pub struct Component {
    pub roots: Vec<Node>,
    /// What ties them, if there are several kernels among them.
    pub tie: Option<String>,
}

/// In the order of their first roots.
pub fn components(program: &Program) -> Vec<Component> {
    let count = program.nodes.len();
    let live = || (0..count).filter(|&node| program.nodes[node].is_live);
    let mut users: Vec<Vec<Node>> = vec![Vec::new(); count];
    live().for_each(|node| program.needs(node).for_each(|used| users[used].push(node)));

    // Two further nodes stand for all function pointers and for all constructors.
    let (pointers, constructors) = (count, count + 1);
    let mut sets: UnionFind<Node> = UnionFind::new(count + 2);
    let mut pending: Vec<Node> = Vec::new();
    for node in live() {
        let definition = &program.nodes[node];
        let mut uses_pointers = definition.body.calls_indirectly && Some(definition.file) != program.runtime;
        for function in addresses_taken(program, node) {
            uses_pointers = true;
            // Its one address must be that of the exported function.
            if program.nodes[function].is_root {
                sets.union(function, pointers);
            }
        }
        if is_offload_entry(program, node) {
            program
                .needs(node)
                .filter(|&used| program.is_code(used))
                .for_each(|kernel| _ = sets.union(node, kernel));
        }
        if uses_pointers {
            sets.union(node, pointers);
        }
        if is_constructor_list(definition.global) {
            sets.union(node, constructors);
        }
        if uses_pointers || definition.sharing == Sharing::Unique {
            pending.push(node);
        }
    }
    // Whatever reaches one of those goes with it.
    let mut is_tied = vec![false; count];
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut is_tied[node], true) {
            users[node].iter().for_each(|&user| _ = sets.union(user, node));
            pending.extend(&users[node]);
        }
    }

    let mut members: BTreeMap<Node, Vec<Node>> = BTreeMap::new();
    live().for_each(|node| members.entry(sets.find_mut(node)).or_default().push(node));
    let component = |nodes: Vec<Node>| {
        let roots: Vec<Node> = nodes.iter().copied().filter(|&node| program.nodes[node].is_root).collect();
        let kernels = roots.iter().filter(|&&root| program.nodes[root].is_kernel).count();
        (!roots.is_empty())
            .then(|| Component { roots, tie: (kernels > 1).then(|| describe_tie(program, &nodes, &users)) })
    };
    let mut components: Vec<Component> = members.into_values().filter_map(component).collect();
    components.sort_by_key(|component| component.roots[0]);
    components
}

/// A CPU device's module lists its kernels as a host's does. No code calls them through that list.
fn is_offload_entry(program: &Program, node: Node) -> bool {
    let name = program.nodes[node].global.name;
    name.starts_with(b".offloading.entry.") || name.starts_with(b".omp_offloading.entry.")
}

/// Some per-block memory of the program's own that code uses after a call through a pointer.
pub fn per_block_memory_behind_pointer(program: &Program) -> Option<Node> {
    let live = (0..program.nodes.len()).filter(|&node| program.nodes[node].is_live);
    let taken = live.flat_map(|node| addresses_taken(program, node));
    let reached = program.reach(taken.filter(|&function| !program.nodes[function].is_kernel));
    let is_own = |node: Node| Some(program.nodes[node].file) != program.runtime;
    reached.into_iter().filter(|&node| program.is_per_block(node) && is_own(node)).min()
}

/// The functions whose addresses `node` lets other code know.
fn addresses_taken<'a>(program: &'a Program, node: Node) -> impl Iterator<Item = Node> + 'a {
    let taken =
        program.nodes[node].uses.iter().filter(|&&(used, how)| how != Use::Call && program.is_code(used));
    // OpenMP's runtime calls its own functions and the compiler's helpers only within the kernel that passed them.
    let stays_in_kernel = move |function: Node| {
        let (user, function) = (&program.nodes[node], &program.nodes[function]);
        let name = function.global.name;
        let globals = &program.modules[user.file].globals;
        let calls_runtime =
            || user.body.uses.iter().any(|&(used, _)| globals[used as usize].name.starts_with(b"__kmpc_"));
        // A user's own function cannot have a dot in its name.
        let is_helper = function.global.linkage == Linkage::Local
            && (name.contains_str(".omp")
                || ((name.contains_str("_omp_outlined") || name.starts_with(b"_omp_reduction_"))
                    && calls_runtime()));
        is_helper
            || (is_offload_entry(program, node) && function.is_kernel)
            || (Some(user.file) == program.runtime && function.file == user.file)
    };
    taken.map(|&(used, _)| used).filter(move |&function| !stays_in_kernel(function))
}

/// Names the likeliest cause: the variable or function that the most others depend on.
fn describe_tie(program: &Program, nodes: &[Node], users: &[Vec<Node>]) -> String {
    let cause = |&node: &Node| {
        let definition = &program.nodes[node];
        let (name, origin) = (program.name(node), &program.files[definition.file].part.origin);
        let taken: Vec<Node> = addresses_taken(program, node).collect();
        Some(match taken.first() {
            Some(_) if !program.is_code(node) => {
                (taken.len() + users[node].len(), format!("the function pointers in {name} ({origin})"))
            }
            Some(&function) => (
                taken.len(),
                format!("the address of {}, taken in {name} ({origin})", program.name(function)),
            ),
            None if definition.sharing == Sharing::Unique
                && !program.is_code(node)
                && !name.ends_with("_environment") =>
            {
                (users[node].len(), format!("the variable {name} ({origin})"))
            }
            None if definition.sharing == Sharing::Unique && program.is_code(node) => {
                (0, format!("{name}, which is marked as used ({origin})"))
            }
            None if definition.body.calls_indirectly => (0, format!("an indirect call in {name} ({origin})")),
            None => return None,
        })
    };
    let likeliest = nodes.iter().rev().filter_map(cause).max_by_key(|(users, _)| *users);
    likeliest.map_or_else(|| "constructors".to_owned(), |(_, description)| description)
}
