//! Predicts which archive members the host linker takes, from symbol tables alone.
//!
//! The prediction need not be perfect: `verify` compares it with the finished link.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::format::elf;
use crate::format::symbols::{State, Symbol};
use crate::link::args::linker::LinkLine;
use crate::link::objects::{Element, Inputs, Object, ObjectId};
use crate::link::selection::{Corrections, Reason};
use crate::link::toolchain::linker::Flavor;
use crate::sys::parallel;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
enum Status {
    #[default]
    Unseen,
    WeakUndefined,
    /// Referenced by the given object or, if `None`, by the command line.
    Undefined(Option<ObjectId>),
    Common,
    Defined(Option<ObjectId>),
}

#[derive(Default)]
struct Slot {
    status: Status,
    is_referenced_by_object: bool,
    /// The files that define the symbol, in the order of the command line.
    definers: SmallVec<[(ObjectId, State); 1]>,
}

#[derive(Clone, Copy)]
struct Reference<'a> {
    name: &'a [u8],
    by: Option<ObjectId>,
    is_weak: bool,
    from_shared: bool,
}

impl<'a> Reference<'a> {
    fn from_line(name: &'a [u8]) -> Reference<'a> {
        Reference { name, by: None, is_weak: false, from_shared: false }
    }

    fn reason(&self) -> Reason<'a> {
        Reason::HostNeeds { symbol: self.name, by: self.by }
    }
}

#[derive(Default)]
pub struct Prediction<'a> {
    pub taken: Vec<(ObjectId, Reason<'a>)>,
    slots: FxHashMap<&'a [u8], Slot>,
}

impl Prediction<'_> {
    /// The file whose definition of `name` the host link uses, and whether `other` has a strong definition of
    /// it.
    pub fn definition(&self, name: &[u8], other: ObjectId) -> Option<(ObjectId, bool)> {
        let slot = self.slots.get(name)?;
        let Status::Defined(Some(definer)) = slot.status else { return None };
        Some((definer, slot.definers.contains(&(other, State::Defined))))
    }
}

struct Resolver<'a, 'b> {
    flavor: Flavor,
    inputs: &'a Inputs,
    symbols: &'b [&'a [Symbol<'a>]],
    corrections: &'b Corrections,
    wraps: &'a [Vec<u8>],
    prediction: Prediction<'a>,
    is_loaded: Vec<bool>,
    /// Which lazy objects (archive members and `--start-lib` objects) the linker has reached so far.
    is_offered: Vec<bool>,
    /// Objects that define a symbol which was undefined at some point.
    candidates: BTreeSet<ObjectId>,
    /// Counts new references. A group is searched again until a pass adds none.
    new_references: usize,
    /// Maps `foo` to `__wrap_foo` for each `--wrap=foo` whose wrapper some file defines.
    wrappers: FxHashMap<&'a [u8], &'a [u8]>,
}

/// `own_hooks` are defined by the registration object, which comes first on the linker's line.
pub fn predict<'a>(
    inputs: &'a Inputs,
    line: &'a LinkLine,
    flavor: Flavor,
    corrections: &Corrections,
    own_hooks: impl Iterator<Item = &'a [u8]>,
) -> Result<Prediction<'a>> {
    let mut seen: FxHashSet<ObjectId> = FxHashSet::default();
    let named: Vec<ObjectId> = (inputs.sequence.iter())
        .filter_map(|element| match element {
            Element::Object(id) if seen.insert(*id) => Some(*id),
            _ => None,
        })
        .collect();
    // Skip symbol resolution unless some lazy object may hold device code.
    let matters =
        |object: &Object| object.may_offload() || object.supplies_hooks() || object.has_linked_images();
    if inputs.objects.iter().enumerate().all(|(id, object)| !matters(object) || seen.contains(&id)) {
        return Ok(Prediction {
            taken: named.into_iter().map(|id| (id, Reason::Named)).collect(),
            ..Prediction::default()
        });
    }

    let mut symbols: Vec<&[Symbol]> = Vec::with_capacity(inputs.objects.len());
    for (id, table) in parallel::map(&inputs.objects, |_| 0, Object::symbols).into_iter().enumerate() {
        // A damaged archive member matters only if the host linker takes it, and the linker then reports it.
        symbols.push(if seen.contains(&id) { table? } else { table.unwrap_or_default() });
    }

    let mut resolver = Resolver::new(inputs, line, flavor, &symbols, corrections);
    for hook in own_hooks {
        resolver.prediction.slots.entry(hook).or_default().status = Status::Defined(None);
    }
    match flavor {
        Flavor::Mold | Flavor::Wild => resolver.resolve_by_rank(line, &named),
        Flavor::Bfd | Flavor::Gold | Flavor::Lld => resolver.resolve_in_order(line),
    }
    Ok(resolver.prediction)
}

impl<'a, 'b> Resolver<'a, 'b> {
    fn new(
        inputs: &'a Inputs,
        line: &'a LinkLine,
        flavor: Flavor,
        symbols: &'b [&'a [Symbol<'a>]],
        corrections: &'b Corrections,
    ) -> Self {
        let mut slots: FxHashMap<&[u8], Slot> = FxHashMap::default();
        slots.reserve(symbols.iter().map(|table| table.len()).sum());
        for (id, table) in symbols.iter().enumerate().filter(|(id, _)| corrections.get(id) != Some(&false)) {
            for symbol in table.iter().filter(|symbol| symbol.is_definition()) {
                slots.entry(symbol.name).or_default().definers.push((id, symbol.state));
            }
        }
        // GNU ld and lld evaluate `--defsym` only after searching the archives; the others define it first.
        for (name, _) in line.defsyms.iter().filter(|_| !matches!(flavor, Flavor::Bfd | Flavor::Lld)) {
            slots.entry(name).or_default().status = Status::Defined(None);
        }
        let wrapper_of = |name: &'a Vec<u8>| {
            Some((&name[..], *slots.get_key_value(&[b"__wrap_", &name[..]].concat()[..])?.0))
        };
        Resolver {
            flavor,
            inputs,
            symbols,
            corrections,
            wraps: &line.wraps,
            wrappers: line.wraps.iter().filter_map(wrapper_of).collect(),
            prediction: Prediction { taken: Vec::new(), slots },
            is_loaded: vec![false; symbols.len()],
            is_offered: vec![false; symbols.len()],
            candidates: BTreeSet::new(),
            new_references: 0,
        }
    }

    fn is_shared(&self, id: ObjectId) -> bool {
        elf::is_shared(&self.inputs.objects[id].part.data)
    }

    fn status(&self, name: &[u8]) -> Status {
        self.prediction.slots.get(name).map_or(Status::Unseen, |slot| slot.status)
    }

    /// The undefined symbols of `id`, after `--wrap` has redirected them.
    fn references(&self, id: ObjectId) -> Vec<Reference<'a>> {
        let from_shared = self.is_shared(id);
        let is_wrapped = |name: &[u8]| !from_shared && self.wraps.iter().any(|wrapped| wrapped == name);
        let mut references: Vec<Reference> = Vec::new();
        for symbol in self.symbols[id].iter().filter(|symbol| !symbol.is_definition()) {
            let to = |name: &'a [u8]| Reference {
                name,
                by: Some(id),
                is_weak: symbol.state == State::WeakUndefined,
                from_shared,
            };
            if is_wrapped(symbol.name) {
                // lld redirects only after it has looked for the symbol as written.
                references.extend((self.flavor == Flavor::Lld).then(|| to(symbol.name)));
                references.extend(self.wrappers.get(symbol.name).copied().map(to));
            } else {
                references.push(to(symbol
                    .name
                    .strip_prefix(b"__real_")
                    .filter(|name| is_wrapped(name))
                    .unwrap_or(symbol.name)));
            }
        }
        references
    }

    /// Adds an object and its definitions to the link. Returns false if it was already loaded.
    fn admit(&mut self, id: ObjectId, reason: Reason<'a>) -> bool {
        if std::mem::replace(&mut self.is_loaded[id], true) {
            return false;
        }
        if !self.is_shared(id) {
            self.prediction.taken.push((id, reason));
        }
        for symbol in self.symbols[id].iter().filter(|symbol| symbol.is_definition()) {
            let slot = self.prediction.slots.entry(symbol.name).or_default();
            if matches!(slot.status, Status::Defined(_)) {
                continue;
            }
            if symbol.state == State::Common {
                slot.status = Status::Common;
                self.candidates.extend(slot.definers.iter().map(|(definer, _)| definer));
            } else {
                slot.status = Status::Defined(Some(id));
            }
        }
        true
    }

    /// GNU ld, gold and lld: one pass over the line, taking members for what is undefined so far.
    fn resolve_in_order(&mut self, line: &'a LinkLine) {
        self.require(line.roots.iter().map(|name| Reference::from_line(name)).collect());
        let mut groups: Vec<(usize, usize)> = Vec::new();
        let sequence = &self.inputs.sequence;
        for (position, element) in sequence.iter().enumerate() {
            match element {
                Element::StartGroup => groups.push((position, self.new_references)),
                Element::EndGroup => {
                    let Some((start, mut before)) = groups.pop() else { continue };
                    while std::mem::replace(&mut before, self.new_references) != before {
                        sequence[start..position].iter().for_each(|element| self.visit(element));
                    }
                }
                _ => self.visit(element),
            }
        }
    }

    fn visit(&mut self, element: &'a Element) {
        match element {
            Element::Object(id) => self.load(*id, Reason::Named),
            // GNU ld drops an `--as-needed` library that resolves no undefined symbol at its position.
            Element::Shared { id, as_needed: true }
                if self.flavor == Flavor::Bfd && !self.resolves_undefined(*id) => {}
            Element::Shared { id, .. } => self.load(*id, Reason::Named),
            Element::Lazy(members) => self.search(members.clone()),
            Element::Undefined(name) => self.require(vec![Reference::from_line(name)]),
            Element::StartGroup | Element::EndGroup => {}
        }
    }

    fn load(&mut self, id: ObjectId, reason: Reason<'a>) {
        // lld reads a shared library's symbols in table order, where undefined symbols precede definitions.
        if self.flavor == Flavor::Lld && self.is_shared(id) {
            self.require(self.references(id));
        }
        if self.admit(id, reason) {
            self.require(self.references(id));
        }
    }

    /// Marks symbols as undefined. lld immediately takes a defining member from any archive earlier on the
    /// line.
    fn require(&mut self, mut references: Vec<Reference<'a>>) {
        references.reverse();
        while let Some(reference) = references.pop() {
            let Reference { name, by, is_weak, from_shared } = reference;
            let slot = self.prediction.slots.entry(name).or_default();
            // The linkers differ in when a later reference changes whether a symbol is weak.
            let decides = match (slot.status, self.flavor) {
                (Status::Defined(_) | Status::Common, _) => continue,
                (Status::Unseen, _) => true,
                (_, Flavor::Bfd) => !is_weak,
                (_, Flavor::Gold) => !is_weak && !from_shared,
                _ => !from_shared && (!is_weak || !slot.is_referenced_by_object),
            };
            let is_new_reference = match self.flavor {
                Flavor::Gold => !from_shared && !slot.is_referenced_by_object,
                _ => decides,
            };
            self.new_references += usize::from(is_new_reference);
            slot.is_referenced_by_object |= !from_shared;
            if is_weak {
                slot.status = if decides { Status::WeakUndefined } else { slot.status };
                continue;
            }
            if matches!(slot.status, Status::Undefined(Some(_))) {
                continue;
            }
            let mut definers = slot.definers.iter().map(|&(id, _)| id);
            if decides {
                slot.status = Status::Undefined(by);
                self.candidates.extend(definers.clone());
            }
            if self.flavor == Flavor::Lld
                && let Some(id) = definers.find(|&id| self.is_offered[id])
                && self.admit(id, reference.reason())
            {
                references.extend(self.references(id).into_iter().rev());
            }
        }
    }

    fn resolves_undefined(&self, id: ObjectId) -> bool {
        let mut definitions = self.symbols[id].iter().filter(|symbol| symbol.is_definition());
        definitions.any(|symbol| matches!(self.status(symbol.name), Status::Undefined(Some(_))))
    }

    fn reason_to_take(&self, id: ObjectId) -> Option<Reason<'a>> {
        self.symbols[id].iter().filter(|symbol| symbol.is_definition()).find_map(|symbol| {
            match self.status(symbol.name) {
                Status::Undefined(by) => Some(Reason::HostNeeds { symbol: symbol.name, by }),
                // GNU ld replaces a common symbol by a member's real definition, as Fortran expects.
                Status::Common if self.flavor == Flavor::Bfd && symbol.state == State::Defined => {
                    Some(Reason::HostNeeds { symbol: symbol.name, by: None })
                }
                _ => None,
            }
        })
    }

    /// Scans an archive from front to back, repeatedly, until no more members are needed.
    fn search(&mut self, members: Range<ObjectId>) {
        let corrections = self.corrections;
        for (&id, _) in corrections.range(members.clone()).filter(|(_, is_taken)| **is_taken) {
            self.load(id, Reason::Observed);
        }
        let mut next = members.start;
        loop {
            let ahead = self.candidates.range(next..members.end).next().copied();
            self.is_offered[next..ahead.unwrap_or(members.end)].fill(true);
            let Some(id) = ahead.or_else(|| self.candidates.range(members.clone()).next().copied()) else {
                return;
            };
            self.candidates.remove(&id);
            self.is_offered[id] = true;
            next = id + 1;
            if let Some(reason) = self.reason_to_take(id) {
                self.load(id, reason);
            }
        }
    }

    /// mold and wild: resolves each symbol to its best definition, wherever that is on the line, then takes
    /// every member that is reachable through those definitions. For wild, the best is simply the first.
    fn resolve_by_rank(&mut self, line: &'a LinkLine, named: &[ObjectId]) {
        let mut is_named = vec![false; self.symbols.len()];
        named.iter().for_each(|&id| is_named[id] = true);
        let is_mold = self.flavor == Flavor::Mold;
        let rank = |&&(id, state): &&(ObjectId, State)| {
            (is_mold.then_some((state == State::Common, !is_named[id], state == State::WeakDefined)), id)
        };

        let mut pending: Vec<(ObjectId, Reason)> = named.iter().map(|&id| (id, Reason::Named)).collect();
        pending.extend(
            self.corrections.iter().filter(|(_, is_taken)| **is_taken).map(|(&id, _)| (id, Reason::Observed)),
        );
        pending.reverse();
        let mut wanted: Vec<Reference> = line.roots.iter().map(|name| Reference::from_line(name)).collect();
        for element in &self.inputs.sequence {
            match element {
                Element::Shared { id, as_needed: false } => pending.insert(0, (*id, Reason::Named)),
                Element::Undefined(name) => wanted.push(Reference::from_line(name)),
                _ => {}
            }
        }
        loop {
            if let Some((id, reason)) = pending.pop() {
                if self.admit(id, reason) {
                    // Under mold, a shared library's weak references pull in archive members too.
                    wanted.extend(
                        self.references(id)
                            .into_iter()
                            .filter(|reference| (is_mold && reference.from_shared) || !reference.is_weak),
                    );
                }
            } else if let Some(reference) = wanted.pop() {
                let slot = self
                    .prediction
                    .slots
                    .get(reference.name)
                    .filter(|slot| slot.status != Status::Defined(None));
                let best = slot.and_then(|slot| slot.definers.iter().min_by_key(rank)).map(|&(id, _)| id);
                let best = best.filter(|&id| !(reference.from_shared && self.is_shared(id)));
                pending.extend(best.map(|id| (id, reference.reason())));
            } else {
                break;
            }
        }
        self.prediction.taken.sort_by_key(|&(id, _)| id);
    }
}
