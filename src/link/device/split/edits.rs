//! Works out the files that each shard reads, and the linkage that each of their globals has there.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::deal::Hand;
use super::program::{Definition, Node, Program, Sharing};
use crate::bytes::Bytes;
use crate::format::bitcode::{Edit, GlobalKind, Linkage, Visibility};
use crate::sys::parallel;

/// Shared memory for OpenMP's reductions, of one size in every module for a GPU.
const REDUCTION_BUFFER: &[u8] = b"__openmp_nvptx_data_transfer_temporary_storage";

pub struct Shard {
    pub name: String,
    /// The index of each file that it reads, and the patches for that file.
    pub files: Vec<(usize, Vec<(usize, Bytes)>)>,
    pub instructions: u64,
    pub kernels: Vec<Vec<u8>>,
    pub tie: Option<String>,
}

/// What one shard holds.
struct View<'a> {
    program: &'a Program<'a>,
    roots: FxHashSet<Node>,
    reached: FxHashSet<Node>,
    /// The variables that it uses and that another shard owns.
    borrowed: FxHashSet<Node>,
    files: BTreeSet<usize>,
    /// For a winning definition, an equal one to use instead.
    stand_ins: FxHashMap<Node, Node>,
}

pub fn shards(program: &Program, hands: Vec<Hand>) -> Result<Vec<Shard>> {
    let cost = |_: &Hand| 256 << 10;
    let views = parallel::map(&hands, cost, |hand| View::new(program, hand));
    let mut shared: FxHashSet<Node> = program.needed_by_join.clone();
    shared.extend(views.iter().flat_map(|view| &view.borrowed));
    let both: Vec<(&Hand, &View)> = hands.iter().zip(&views).collect();
    parallel::map(&both, |(hand, _)| cost(hand), |(hand, view)| view.shard(hand, &shared))
        .into_iter()
        .collect()
}

impl<'a> View<'a> {
    fn new(program: &'a Program<'a>, hand: &Hand) -> View<'a> {
        let roots: FxHashSet<Node> = hand.roots().collect();
        let reached = program.reach(roots.iter().copied());
        let has_owner =
            |node: &Node| matches!(program.nodes[*node].sharing, Sharing::Owned | Sharing::OwnedConstant);
        let used = reached.iter().flat_map(|&node| &program.nodes[node].uses).map(|&(used, _)| used);
        let borrowed: FxHashSet<Node> =
            used.filter(|node| has_owner(node) && !roots.contains(node)).collect();

        // Compilers put the same few variables, such as the ABI version, into every module. If each shard took
        // them from the first module, an edit to that would redo them all.
        let rivals = |node: Node| program.rivals.get(&node).map_or(&[][..], Vec::as_slice);
        let is_replaceable = |node: Node| {
            let Definition { sharing, body, global, .. } = &program.nodes[node];
            *sharing == Sharing::Copied && (body.scalar.is_some() || global.name == REDUCTION_BUFFER)
        };
        let (mut replaceable, others): (Vec<Node>, Vec<Node>) =
            reached.iter().partition(|&&node| is_replaceable(node));
        let mut files: BTreeSet<usize> = others.iter().map(|&node| program.nodes[node].file).collect();
        let mut stand_ins: FxHashMap<Node, Node> = FxHashMap::default();
        replaceable.sort_unstable();
        for winner in replaceable {
            let (original, is_at_hand) =
                (&program.nodes[winner], |node: Node| files.contains(&program.nodes[node].file));
            let is_equal = |node: Node| {
                (program.nodes[node].body.scalar, program.nodes[node].global.kind)
                    == (original.body.scalar, original.global.kind)
            };
            match rivals(winner)
                .iter()
                .find(|&&rival| !is_at_hand(winner) && is_at_hand(rival) && is_equal(rival))
            {
                Some(&rival) => _ = stand_ins.insert(winner, rival),
                None => _ = files.insert(original.file),
            }
        }
        // The linker gives a common symbol the largest of its sizes. OpenMP's locks all have the same.
        for &root in roots.iter().filter(|&&root| program.nodes[root].global.linkage == Linkage::Common) {
            if !program.nodes[root].global.name.starts_with(b".gomp_critical_") {
                files.extend(rivals(root).iter().map(|&rival| program.nodes[rival].file));
            }
        }
        View { program, roots, reached, borrowed, files, stand_ins }
    }

    /// `shared` are the definitions that some code outside their own shard refers to.
    fn shard(&self, hand: &Hand, shared: &FxHashSet<Node>) -> Result<Shard> {
        let program = self.program;
        let edit = |node: Node| Edit { drops_mention: self.drops_kernel(node), ..self.edit(node, shared) };
        let patches = |&index: &usize| {
            let edits: Vec<Edit> = program.nodes_of(index).map(edit).collect();
            let file = &program.files[index];
            Ok((
                index,
                program.modules[index]
                    .patches(&file.data, &edits)
                    .with_context(|| format!("of {}", file.part.origin))?,
            ))
        };
        let kernels = hand.roots().map(|root| &program.nodes[root]).filter(|root| root.is_kernel);
        let tied = hand.components.iter().filter(|component| component.tie.is_some());
        Ok(Shard {
            name: hand.name.clone(),
            files: self.files.iter().map(patches).collect::<Result<_>>()?,
            instructions: self.reached.iter().map(|&node| program.nodes[node].weight).sum(),
            kernels: kernels.map(|kernel| kernel.global.name.to_vec()).collect(),
            tie: tied
                .max_by_key(|component| component.roots.len())
                .and_then(|component| component.tie.clone()),
        })
    }

    /// OpenMP's optimizer in LLVM 19 crashes on the annotations of a kernel that is gone.
    fn drops_kernel(&self, node: Node) -> bool {
        let program = self.program;
        let is_kernel = program.winners[node].is_some_and(|winner| program.nodes[winner].is_kernel);
        is_kernel && !program.nodes[node].global.is_declaration && !self.reached.contains(&node)
    }

    fn edit(&self, node: Node, shared: &FxHashSet<Node>) -> Edit {
        const UNCHANGED: Edit = Edit {
            linkage: None,
            visibility: None,
            drops_initializer: false,
            drops_name: false,
            drops_mention: false,
        };
        const DECLARATION: Edit =
            Edit { linkage: Some(Linkage::External), drops_initializer: true, ..UNCHANGED };
        // LTO reads a local definition only if something uses it.
        const UNUSED: Edit = Edit { linkage: Some(Linkage::Local), ..UNCHANGED };
        // LTO makes a hidden definition local.
        const COPY: Edit = Edit { visibility: Some(Visibility::Hidden), ..UNCHANGED };

        let global = self.program.nodes[node].global;
        let Some(winner) = self.program.winners[node] else { return UNCHANGED };
        let is_variable = matches!(global.kind, GlobalKind::Variable { .. });
        if self.roots.contains(&winner) {
            return if shared.contains(&winner) {
                export(global.linkage, global.visibility)
            } else {
                UNCHANGED
            };
        }
        let is_chosen = node == *self.stand_ins.get(&winner).unwrap_or(&winner);
        match global.linkage {
            _ if global.is_declaration => UNCHANGED,
            // Without its name, a list is an unused variable like any other.
            Linkage::Appending => Edit { drops_name: true, ..UNUSED },
            Linkage::Local if self.borrowed.contains(&node) => {
                Edit { visibility: Some(Visibility::Hidden), ..DECLARATION }
            }
            Linkage::Local => UNCHANGED,
            _ if !self.reached.contains(&winner) => {
                if is_variable {
                    DECLARATION
                } else {
                    UNUSED
                }
            }
            Linkage::AvailableExternally => UNCHANGED,
            _ if !is_chosen => {
                if is_variable {
                    DECLARATION
                } else {
                    UNCHANGED
                }
            }
            _ => match self.program.nodes[winner].sharing {
                Sharing::OwnedConstant => Edit { linkage: Some(Linkage::AvailableExternally), ..UNCHANGED },
                // The short form of a record has no visibility. Weak copies of per-block memory do no harm.
                Sharing::Copied if self.program.is_per_block(node) && !global.has_visibility_field() => {
                    Edit { linkage: Some(Linkage::Weak { is_odr: false }), ..UNCHANGED }
                }
                Sharing::Copied => COPY,
                Sharing::Unique | Sharing::Owned | Sharing::Dropped => UNCHANGED,
            },
        }
    }
}

/// Keeps a definition in its shard's object even if nothing there uses it, and stops LTO from assuming that it
/// sees every use. Any hidden mention would undo that.
fn export(linkage: Linkage, visibility: Visibility) -> Edit {
    Edit {
        linkage: match linkage {
            Linkage::Local => Some(Linkage::External),
            Linkage::LinkOnce { is_odr } => Some(Linkage::Weak { is_odr }),
            _ => None,
        },
        visibility: (visibility == Visibility::Hidden || linkage == Linkage::Local)
            .then_some(Visibility::Protected),
        ..Edit::default()
    }
}
