//! Predicts which archive members the host linker takes, from symbol tables alone.
//!
//! The prediction need not be perfect: `check` compares it with the finished link.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Corrections, Reason};
use crate::args::linker::LinkLine;
use crate::format::symbols::{self, State, Symbol};
use crate::format::{Format, elf};
use crate::input::load::{Element, Inputs, ObjectId};
use crate::sys::parallel;
use crate::toolchain::linker::Flavor;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
enum Status {
    #[default]
    Unseen,
    /// Wanted by an object, or by the command line.
    Undefined(Option<ObjectId>),
    Common,
    Defined(Option<ObjectId>),
}

#[derive(Default)]
struct Slot {
    status: Status,
    /// The files that define the symbol, in the order of the command line.
    definers: Vec<(ObjectId, State)>,
}

#[derive(Default)]
pub struct Prediction<'a> {
    pub taken: Vec<(ObjectId, Reason<'a>)>,
    slots: FxHashMap<&'a [u8], Slot>,
}

impl Prediction<'_> {
    /// The file from which the host takes `name`, and whether `other` has a strong definition too.
    pub fn definition(&self, name: &[u8], other: ObjectId) -> Option<(ObjectId, bool)> {
        let slot = self.slots.get(name)?;
        let Status::Defined(Some(definer)) = slot.status else { return None };
        Some((definer, slot.definers.contains(&(other, State::Defined))))
    }
}

struct Resolver<'a, 'b> {
    flavor: Flavor,
    inputs: &'a Inputs,
    symbols: &'b [Vec<Symbol<'a>>],
    corrections: &'b Corrections,
    wraps: &'a [Vec<u8>],
    prediction: Prediction<'a>,
    is_loaded: Vec<bool>,
    /// Lazy objects that the linker has come across.
    is_offered: Vec<bool>,
    /// Objects that define a symbol which was undefined at some point.
    candidates: BTreeSet<ObjectId>,
    /// `foo` to `__wrap_foo`, where some file defines that.
    wrappers: FxHashMap<&'a [u8], &'a [u8]>,
}

pub fn predict<'a>(
    inputs: &'a Inputs,
    line: &'a LinkLine,
    flavor: Flavor,
    corrections: &Corrections,
) -> Result<Prediction<'a>> {
    let mut seen: FxHashSet<ObjectId> = FxHashSet::default();
    let named: Vec<ObjectId> = (inputs.sequence.iter())
        .filter_map(|element| match element {
            Element::Object(id) if seen.insert(*id) => Some(*id),
            _ => None,
        })
        .collect();
    // Symbols matter only if they decide the fate of some device code.
    if inputs.objects.iter().enumerate().all(|(id, object)| !object.may_offload() || seen.contains(&id)) {
        return Ok(Prediction {
            taken: named.into_iter().map(|id| (id, Reason::Named)).collect(),
            ..Prediction::default()
        });
    }

    let tables = parallel::map(
        &inputs.objects,
        |_| 0,
        |object| match Format::of(&object.part.data) {
            Format::Elf | Format::Bitcode => symbols::read(&object.part.data),
            _ => Ok(Vec::new()),
        },
    );
    let mut symbols: Vec<Vec<Symbol>> = Vec::with_capacity(tables.len());
    for (id, table) in tables.into_iter().enumerate() {
        // A member that cannot be read defines nothing. If the linker takes it, it will object.
        let table = if seen.contains(&id) { table } else { Ok(table.unwrap_or_default()) };
        symbols.push(table.with_context(|| inputs.objects[id].part.origin.to_string())?);
    }

    let mut resolver = Resolver::new(inputs, line, flavor, &symbols, corrections);
    match flavor {
        Flavor::Mold => resolver.resolve_by_rank(line, &named),
        Flavor::Bfd | Flavor::Gold | Flavor::Lld => resolver.resolve_in_order(line),
    }
    Ok(resolver.prediction)
}

impl<'a, 'b> Resolver<'a, 'b> {
    fn new(
        inputs: &'a Inputs,
        line: &'a LinkLine,
        flavor: Flavor,
        symbols: &'b [Vec<Symbol<'a>>],
        corrections: &'b Corrections,
    ) -> Self {
        let mut slots: FxHashMap<&[u8], Slot> = FxHashMap::default();
        slots.reserve(symbols.iter().map(Vec::len).sum());
        for (id, table) in symbols.iter().enumerate().filter(|(id, _)| corrections.get(id) != Some(&false)) {
            for symbol in table.iter().filter(|symbol| symbol.is_definition()) {
                slots.entry(symbol.name).or_default().definers.push((id, symbol.state));
            }
        }
        for name in &line.defsyms {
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
        }
    }

    fn is_shared(&self, id: ObjectId) -> bool {
        elf::is_shared(&self.inputs.objects[id].part.data)
    }

    fn status(&self, name: &[u8]) -> Status {
        self.prediction.slots.get(name).map_or(Status::Unseen, |slot| slot.status)
    }

    /// The symbols that `id` needs, as `--wrap` redirects them.
    fn references(&self, id: ObjectId) -> Vec<&'a [u8]> {
        let wraps: &[Vec<u8>] = if self.is_shared(id) { &[] } else { self.wraps };
        let is_wrapped = |name: &[u8]| wraps.iter().any(|wrapped| wrapped == name);
        let mut names: Vec<&[u8]> = Vec::new();
        for symbol in self.symbols[id].iter().filter(|symbol| symbol.state == State::Undefined) {
            if is_wrapped(symbol.name) {
                // lld and mold redirect only after they have looked for the symbol as written.
                names.extend(matches!(self.flavor, Flavor::Lld | Flavor::Mold).then_some(symbol.name));
                names.extend(self.wrappers.get(symbol.name));
            } else {
                names.push(
                    symbol
                        .name
                        .strip_prefix(b"__real_")
                        .filter(|name| is_wrapped(name))
                        .unwrap_or(symbol.name),
                );
            }
        }
        names
    }

    /// Enters an object and its definitions. Returns false if it was already in.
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
        self.require(line.roots.iter().map(|name| (&name[..], None)).collect());
        let mut groups: Vec<usize> = Vec::new();
        let sequence = &self.inputs.sequence;
        for (position, element) in sequence.iter().enumerate() {
            match element {
                Element::StartGroup => groups.push(position),
                Element::EndGroup => {
                    let group = &sequence[groups.pop().unwrap_or(position)..position];
                    let mut count = usize::MAX;
                    while std::mem::replace(&mut count, self.prediction.taken.len()) != count {
                        group.iter().for_each(|element| self.visit(element));
                    }
                }
                _ => self.visit(element),
            }
        }
    }

    fn visit(&mut self, element: &'a Element) {
        match element {
            Element::Object(id) => self.load(*id, Reason::Named),
            // GNU ld forgets a library that nothing needs at its place on the line.
            Element::Shared { id, as_needed: true }
                if self.flavor == Flavor::Bfd && self.need_for(*id).is_none() => {}
            Element::Shared { id, .. } => self.load(*id, Reason::Named),
            Element::Lazy(members) => self.search(members.clone()),
            Element::Undefined(name) => self.require(vec![(name, None)]),
            Element::StartGroup | Element::EndGroup => {}
        }
    }

    fn load(&mut self, id: ObjectId, reason: Reason<'a>) {
        if self.admit(id, reason) {
            self.require(self.references(id).into_iter().map(|name| (name, Some(id))).collect());
        }
    }

    /// Marks symbols as undefined. lld takes them at once from any archive that it has passed.
    fn require(&mut self, mut wanted: Vec<(&'a [u8], Option<ObjectId>)>) {
        wanted.reverse();
        while let Some((symbol, by)) = wanted.pop() {
            let slot = self.prediction.slots.entry(symbol).or_default();
            if slot.status != Status::Unseen {
                continue;
            }
            slot.status = Status::Undefined(by);
            let mut definers = slot.definers.iter().map(|&(id, _)| id);
            self.candidates.extend(definers.clone());
            if self.flavor == Flavor::Lld
                && let Some(id) = definers.find(|&id| self.is_offered[id])
                && self.admit(id, Reason::HostNeeds { symbol, by })
            {
                wanted.extend(self.references(id).into_iter().rev().map(|name| (name, Some(id))));
            }
        }
    }

    fn need_for(&self, id: ObjectId) -> Option<Reason<'a>> {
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

    /// Sweeps an archive from front to back, again and again, until no member is needed.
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
            if let Some(reason) = self.need_for(id) {
                self.load(id, reason);
            }
        }
    }

    /// mold: each symbol goes to its best definition wherever that stands, and what is reachable
    /// through those choices is taken.
    fn resolve_by_rank(&mut self, line: &'a LinkLine, named: &[ObjectId]) {
        let mut is_named = vec![false; self.symbols.len()];
        named.iter().for_each(|&id| is_named[id] = true);
        let rank = |&&(id, state): &&(ObjectId, State)| {
            (state == State::Common, !is_named[id], state == State::WeakDefined, id)
        };

        let mut pending: Vec<(ObjectId, Reason)> = named.iter().map(|&id| (id, Reason::Named)).collect();
        pending.extend(
            self.corrections.iter().filter(|(_, is_taken)| **is_taken).map(|(&id, _)| (id, Reason::Observed)),
        );
        pending.reverse();
        let mut wanted: Vec<(&[u8], Option<ObjectId>)> =
            line.roots.iter().map(|name| (&name[..], None)).collect();
        for element in &self.inputs.sequence {
            match element {
                Element::Shared { id, as_needed: false } => pending.insert(0, (*id, Reason::Named)),
                Element::Undefined(name) => wanted.push((name, None)),
                _ => {}
            }
        }
        loop {
            if let Some((id, reason)) = pending.pop() {
                if self.admit(id, reason) {
                    wanted.extend(self.references(id).into_iter().map(|name| (name, Some(id))));
                }
            } else if let Some((symbol, by)) = wanted.pop() {
                let slot =
                    self.prediction.slots.get(symbol).filter(|slot| slot.status != Status::Defined(None));
                let best = slot.and_then(|slot| slot.definers.iter().min_by_key(rank));
                pending.extend(best.map(|&(id, _)| (id, Reason::HostNeeds { symbol, by })));
            } else {
                break;
            }
        }
        self.prediction.taken.sort_by_key(|&(id, _)| id);
    }
}
