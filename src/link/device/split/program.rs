//! The whole program as a graph: its definitions, resolved as in a whole link, and how each may be shared.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::inputs::{File, Inputs};
use crate::format::bitcode::{self, Body, Global, GlobalKind, Linkage, References, Use, Visibility};
use crate::format::demangle::demangle;
use crate::sys::parallel;
use crate::target::{Family, Target};

/// A global of some module. The globals of all modules are numbered in order.
pub type Node = usize;

/// LDS on AMD GPUs, and shared memory on NVIDIA's.
const PER_BLOCK_MEMORY: u64 = 3;

/// On NVIDIA's GPUs all of an image's variables in this space must fit into 64 KB.
const CONSTANT_MEMORY: u64 = 4;

/// OpenMP's optimizer inlines much of the runtime into each kernel, which takes as long as this many
/// instructions would.
const OPENMP_KERNEL: u64 = 1500;

/// The optimizer may add calls to these functions of OpenMP's device runtime.
const CALLED_BY_OPTIMIZER: [&str; 5] =
    ["__kmpc_barrier", "__kmpc_get_", "__kmpc_kernel_", "__kmpc_is_", "__kmpc_global_thread_num"];

/// How the shards that reach a definition share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Each has a private copy: functions, per-block memory, and constants whose address does not matter.
    Copied,
    /// One shard defines the variable, and the others only declare it.
    Owned,
    /// Like `Owned`, but the others see its value too, so that they can fold it.
    OwnedConstant,
    /// They must all be one shard.
    Unique,
    /// A list that means nothing once its members are exported, and that no shard keeps.
    Dropped,
}

pub struct Definition<'a> {
    pub file: usize,
    pub global: &'a Global<'a>,
    pub body: &'a Body,
    /// The definitions that it refers to.
    pub uses: Vec<(Node, Use)>,
    pub sharing: Sharing,
    /// The image must have it even if no code refers to it.
    pub is_root: bool,
    /// A root reaches it.
    pub is_live: bool,
    pub is_kernel: bool,
    /// Roughly how long it takes to compile, in instructions.
    pub weight: u64,
}

/// The modules, which [`Program`] borrows.
pub struct Modules<'a>(Vec<References<'a>>);

impl<'a> Modules<'a> {
    pub fn read(files: &'a [File]) -> Result<Modules<'a>> {
        let read = |file: &'a File| {
            bitcode::references(&file.data).with_context(|| format!("of {}", file.part.origin))
        };
        parallel::map(files, |file| 32 * file.data.len(), read)
            .into_iter()
            .collect::<Result<_>>()
            .map(Modules)
    }
}

pub struct Program<'a> {
    pub files: &'a [File],
    pub modules: &'a [References<'a>],
    /// One for each global, even if it is a declaration or loses to another definition.
    pub nodes: Vec<Definition<'a>>,
    /// The definition that each global resolves to, if it is in bitcode.
    pub winners: Vec<Option<Node>>,
    /// The winning definition of each name that modules can link to.
    pub by_name: FxHashMap<&'a [u8], Node>,
    /// The definitions of each name that has several.
    pub rivals: FxHashMap<Node, Vec<Node>>,
    /// The definitions that machine code refers to.
    pub needed_by_join: FxHashSet<Node>,
    /// The file with OpenMP's device runtime.
    pub runtime: Option<usize>,
    pub family: Option<Family>,
    first_nodes: Vec<Node>,
}

impl<'a> Program<'a> {
    pub fn new(inputs: &'a Inputs, modules: &'a Modules<'a>, target: &Target) -> Result<Program<'a>> {
        let mut program = Program {
            files: &inputs.files,
            modules: &modules.0,
            nodes: Vec::new(),
            winners: Vec::new(),
            by_name: FxHashMap::default(),
            rivals: FxHashMap::default(),
            needed_by_join: FxHashSet::default(),
            runtime: None,
            family: target.family(),
            first_nodes: vec![0],
        };
        for (file, module) in modules.0.iter().enumerate() {
            program.nodes.extend(module.globals.iter().zip(&module.bodies).map(|(global, body)| {
                Definition {
                    file,
                    global,
                    body,
                    uses: Vec::new(),
                    sharing: Sharing::Copied,
                    is_root: false,
                    is_live: false,
                    is_kernel: false,
                    weight: body.instructions.into(),
                }
            }));
            program.first_nodes.push(program.nodes.len());
        }
        let by_name = program.resolve(inputs)?;
        program.connect(&by_name);
        program.by_name = by_name;
        program.classify(inputs)?;
        if target.family() == Some(Family::Nvidia) {
            program.tie_mismatched_variables();
        }
        program.mark_live();
        Ok(program)
    }

    pub fn nodes_of(&self, file: usize) -> Range<Node> {
        self.first_nodes[file]..self.first_nodes[file + 1]
    }

    pub fn name(&self, node: Node) -> String {
        demangle(self.nodes[node].global.name)
    }

    pub fn is_code(&self, node: Node) -> bool {
        !matches!(self.nodes[node].global.kind, GlobalKind::Variable { .. })
    }

    pub fn is_per_block(&self, node: Node) -> bool {
        let kind = self.nodes[node].global.kind;
        self.family != Some(Family::Cpu)
            && matches!(kind, GlobalKind::Variable { address_space: PER_BLOCK_MEMORY, .. })
    }

    /// The weak symbols that only one shard may define.
    pub fn weak_names(&self) -> FxHashSet<Vec<u8>> {
        let is_weak = |global: &&Global| {
            matches!(global.linkage, Linkage::Weak { .. } | Linkage::LinkOnce { .. } | Linkage::Common)
        };
        let in_memory = (0..self.nodes.len()).filter(|&node| !self.is_per_block(node));
        in_memory
            .map(|node| self.nodes[node].global)
            .filter(is_weak)
            .map(|global| global.name.to_vec())
            .collect()
    }

    /// A strong definition wins, then a common one, and then the first weak one.
    fn resolve(&mut self, inputs: &Inputs) -> Result<FxHashMap<&'a [u8], Node>> {
        let strength = |global: &Global| match global.linkage {
            _ if global.is_declaration => None,
            Linkage::External => Some(2),
            Linkage::Common => Some(1),
            Linkage::Weak { .. } | Linkage::LinkOnce { .. } => Some(0),
            _ => None,
        };
        let mut by_name: FxHashMap<&[u8], Node> = FxHashMap::default();
        for (node, Definition { global, .. }) in self.nodes.iter().enumerate() {
            let Some(new) = strength(global) else { continue };
            let winner = by_name.entry(global.name).or_insert(node);
            let old = strength(self.nodes[*winner].global);
            // The whole link reports it.
            ensure!(
                *winner == node || (old, new) != (Some(2), 2),
                "{} is defined twice",
                demangle(global.name)
            );
            if Some(new) > old {
                *winner = node;
            }
        }
        for (node, Definition { global, .. }) in self.nodes.iter().enumerate() {
            let is_own = !global.is_declaration && strength(global).is_none();
            let winner = if is_own { Some(node) } else { by_name.get(global.name).copied() };
            if let Some(winner) = winner.filter(|&winner| winner != node && !global.is_declaration) {
                self.rivals.entry(winner).or_default().push(node);
            }
            let may_lose = winner == Some(node)
                && strength(global) == Some(0)
                && inputs.archive_definitions.contains(global.name);
            ensure!(!may_lose, "a member of an archive may override {}", demangle(global.name));
            self.winners.push(winner);
        }
        for symbol in &inputs.machine_symbols {
            if let Some(&node) = by_name.get(symbol.name) {
                ensure!(
                    !symbol.is_definition(),
                    "{} is defined both in bitcode and in machine code",
                    self.name(node)
                );
                self.needed_by_join.insert(node);
            }
        }
        self.runtime = by_name.get(&b"__kmpc_target_init"[..]).map(|&node| self.nodes[node].file);
        Ok(by_name)
    }

    fn connect(&mut self, by_name: &FxHashMap<&[u8], Node>) {
        for node in 0..self.nodes.len() {
            let Definition { file, global, body, .. } = self.nodes[node];
            let first = self.first_nodes[file];
            let resolved = |&(index, how): &(u32, Use)| Some((self.winners[first + index as usize]?, how));
            let mut uses: Vec<(Node, Use)> = body.uses.iter().filter_map(resolved).collect();
            if global.kind == GlobalKind::Alias {
                // An alias names its own module's code, even if another definition of that wins.
                uses.extend(body.uses.iter().map(|&(index, _)| (first + index as usize, Use::Call)));
                uses.iter_mut().for_each(|(_, how)| *how = Use::Call);
            } else if global.linkage == Linkage::AvailableExternally {
                let how = if global.is_function() { Use::Call } else { Use::Address };
                uses.extend(by_name.get(global.name).map(|&real| (real, how)));
            } else if global.name == b"__kmpc_target_init" && Some(file) == self.runtime {
                let may_be_called = |other: &Node| {
                    CALLED_BY_OPTIMIZER
                        .iter()
                        .any(|start| self.nodes[*other].global.name.starts_with_str(start))
                };
                uses.extend(
                    self.nodes_of(file)
                        .filter(may_be_called)
                        .filter_map(|other| Some((self.winners[other]?, Use::Call))),
                );
            } else if global.name == b"__clang_gpu_used_external" {
                // It only makes the linker take the archive members with these kernels and variables.
                uses.clear();
            }
            self.nodes[node].uses = uses;
        }
    }

    fn classify(&mut self, inputs: &Inputs) -> Result<()> {
        let escapes: FxHashSet<Node> = self
            .nodes
            .iter()
            .flat_map(|node| &node.uses)
            .filter(|(_, how)| *how == Use::Address)
            .map(|&(node, _)| node)
            .collect();
        let mut name_counts: FxHashMap<&[u8], usize> = FxHashMap::default();
        self.nodes.iter().for_each(|node| *name_counts.entry(node.global.name).or_default() += 1);

        for node in (0..self.nodes.len()).filter(|&node| self.winners[node] == Some(node)) {
            let is_per_block = self.is_per_block(node);
            let definition = &mut self.nodes[node];
            let Global { name, kind, linkage, visibility, has_unnamed_address, .. } = *definition.global;
            let is_library = self.files[definition.file].is_library || Some(definition.file) == self.runtime;
            let is_registered = inputs.registered.contains(name);
            let is_linked =
                !matches!(linkage, Linkage::Local | Linkage::AvailableExternally | Linkage::Appending);
            let is_exported = is_linked && visibility != Visibility::Hidden;
            let GlobalKind::Variable { is_constant, address_space } = kind else {
                definition.is_kernel =
                    kind == GlobalKind::Function { is_kernel: true } || (is_registered && is_linked);
                let is_discardable = matches!(linkage, Linkage::LinkOnce { .. }) && !definition.is_kernel;
                definition.is_root = (is_exported && !is_discardable) || self.needed_by_join.contains(&node);
                if definition.is_kernel && self.runtime.is_some() {
                    definition.weight += OPENMP_KERNEL;
                }
                continue;
            };
            let is_scarce = self.family == Some(Family::Nvidia)
                && address_space == CONSTANT_MEMORY
                && definition.body.scalar.is_none();
            let is_copyable = is_constant && !is_scarce && (has_unnamed_address || !escapes.contains(&node));
            // An exported constant that nothing can look up need not be in the image for its own sake.
            let is_discardable = matches!(linkage, Linkage::LinkOnce { .. }) && is_constant && !is_registered;
            definition.is_root =
                (is_exported && !is_per_block && !is_discardable) || self.needed_by_join.contains(&node);
            definition.sharing = match linkage {
                // The optimizer rewrites the kernel's execution mode in these.
                _ if name.ends_with(b"_kernel_environment") || name.ends_with(b"_dynamic_environment") => {
                    Sharing::Unique
                }
                _ if is_per_block && definition.is_root => {
                    bail!("machine code uses {}, which is per-block memory", demangle(name))
                }
                _ if is_per_block || (is_copyable && !definition.is_root) => Sharing::Copied,
                Linkage::AvailableExternally => Sharing::Copied,
                Linkage::Local if is_library && is_constant => Sharing::Copied,
                // A library's private state, such as a heap, would tie every kernel. So it is made global.
                Linkage::Local if is_library && name_counts[name] == 1 && is_identifier(name) => {
                    Sharing::Owned
                }
                Linkage::Local | Linkage::Appending => Sharing::Unique,
                // A weak constant that is exported may be replaced at run time, so its value is not folded.
                Linkage::Weak { is_odr: false } | Linkage::LinkOnce { is_odr: false } if is_exported => {
                    Sharing::Owned
                }
                _ if is_constant => Sharing::OwnedConstant,
                _ => Sharing::Owned,
            };
        }
        (0..self.nodes.len()).try_for_each(|node| self.classify_list(node))
    }

    /// Clang declares a `const` variable in one memory space and defines it in another. LTO reconciles the
    /// two, but nvlink refuses them.
    fn tie_mismatched_variables(&mut self) {
        let space = |node: &Definition| match node.global.kind {
            GlobalKind::Variable { address_space, .. } => Some(address_space),
            _ => None,
        };
        for node in 0..self.nodes.len() {
            if let Some(winner) = self.winners[node]
                && self.nodes[winner].sharing == Sharing::Owned
                && space(&self.nodes[node]) != space(&self.nodes[winner])
            {
                self.nodes[winner].sharing = Sharing::Unique;
            }
        }
    }

    /// The arrays that LLVM joins across modules.
    fn classify_list(&mut self, list: Node) -> Result<()> {
        let global = self.nodes[list].global;
        if global.linkage != Linkage::Appending {
            return Ok(());
        }
        let members: Vec<Node> = self.nodes[list].uses.iter().map(|&(member, _)| member).collect();
        let needs_list = |&member: &Node| {
            !self.nodes[member].is_root && self.nodes[member].global.name != b"__clang_gpu_used_external"
        };
        let is_kept = match global.name {
            _ if is_constructor_list(global) => true,
            _ if is_used_list(global) => members.iter().any(needs_list),
            b"llvm.global.annotations" => false,
            _ => bail!("we do not know what {} is for", self.name(list)),
        };
        if !is_kept {
            self.nodes[list].sharing = Sharing::Dropped;
            return Ok(());
        }
        self.nodes[list].is_root = true;
        // Being listed gives no code the address. But a listed symbol stays global, so it cannot be copied,
        // and LLVM drops a constructor whose variable is defined elsewhere.
        self.nodes[list].uses.iter_mut().for_each(|(_, how)| *how = Use::Call);
        for member in members {
            let member = &mut self.nodes[member];
            let can_be_declared = is_used_list(global) && member.is_root && member.sharing != Sharing::Copied;
            if !can_be_declared {
                member.sharing = Sharing::Unique;
            }
        }
        Ok(())
    }

    /// A variable with an owner is a root of that shard, as soon as anything uses it.
    fn mark_live(&mut self) {
        let mut pending: Vec<Node> = (0..self.nodes.len()).filter(|&node| self.nodes[node].is_root).collect();
        while let Some(node) = pending.pop() {
            let definition = &mut self.nodes[node];
            if !std::mem::replace(&mut definition.is_live, true) {
                definition.is_root |= matches!(definition.sharing, Sharing::Owned | Sharing::OwnedConstant);
                pending.extend(definition.uses.iter().map(|&(used, _)| used));
            }
        }
    }

    /// The definitions that a shard needs to see if it has `node`.
    pub fn needs(&self, node: Node) -> impl Iterator<Item = Node> {
        let uses = self.nodes[node].uses.iter().map(|&(used, _)| used);
        uses.filter(|&used| self.nodes[used].sharing != Sharing::Owned)
    }

    /// The roots, and all that they need.
    pub fn reach(&self, roots: impl IntoIterator<Item = Node>) -> FxHashSet<Node> {
        let mut pending: Vec<Node> = roots.into_iter().collect();
        let mut reached: FxHashSet<Node> = pending.iter().copied().collect();
        while let Some(node) = pending.pop() {
            pending.extend(self.needs(node).filter(|&used| reached.insert(used)));
        }
        reached
    }
}

pub fn is_used_list(global: &Global) -> bool {
    matches!(global.name, b"llvm.used" | b"llvm.compiler.used")
}

pub fn is_constructor_list(global: &Global) -> bool {
    matches!(global.name, b"llvm.global_ctors" | b"llvm.global_dtors")
}

/// PTX allows no other names for global symbols.
fn is_identifier(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}
