//! Works out which containers of a linked file may move, from what refers to them.
//!
//! A compiler refers to a container once: from its wrapper, the record that the program passes to the runtime.
//! A container moves only if it has a wrapper, and a search of the file finds no other reference to it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::format::cuda_records::{self, Wrapper};
use crate::format::elf::linked::{Evidence, Linked, Reference};
use crate::format::elf::{Place, Section};
use crate::input::walk::{Contents, Holder};

const PAGE_SIZE: u64 = 4096;

/// Later variants allow less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freedom {
    Moves,
    /// Something other than a wrapper refers to its start. It is pruned where it lies.
    KeepsAddress,
    /// Something refers to its inside or depends on its size, so it stays byte for byte.
    KeepsBytes,
}

/// A fat binary or a bundle in a loaded section.
pub struct Container<'a> {
    pub holder: &'a Arc<Holder>,
    pub section: usize,
    pub addresses: Range<u64>,
    pub freedom: Freedom,
    pub has_wrapper: bool,
    /// The pointers to it in wrappers that can be changed.
    pub pointers: Vec<Reference>,
}

pub struct Placement<'a> {
    /// In the order of their addresses.
    pub containers: Vec<Container<'a>>,
    /// For each of nvcc's device links, the address of its container if that is known.
    pub device_links: Vec<Option<u64>>,
    pub may_move_notes: bool,
}

impl Container<'_> {
    /// What a reference to `address`, which lies in the container, allows.
    fn freedom_with(&self, address: u64, evidence: Evidence) -> Freedom {
        // The version, and the size or the number of entries.
        let header_fields: &[u64] =
            if let Contents::Fatbin(_) = self.holder.contents { &[4, 6, 8] } else { &[8, 16, 24] };
        match address - self.addresses.start {
            0 => Freedom::KeepsAddress,
            offset if header_fields.contains(&offset) => Freedom::KeepsAddress,
            // Many guesses land somewhere in a large section by chance.
            offset if evidence == Evidence::Guess && !self.has_image_at(offset) => Freedom::Moves,
            _ => Freedom::KeepsBytes,
        }
    }

    fn has_image_at(&self, offset: u64) -> bool {
        match &self.holder.contents {
            Contents::Fatbin(fatbin) => {
                let address = fatbin.bytes.as_ptr().addr() + offset as usize;
                fatbin
                    .entries
                    .binary_search_by_key(&address, |entry| entry.payload.bytes.as_ptr().addr())
                    .is_ok()
            }
            Contents::Bundle(bundle) => bundle.entries.iter().any(|entry| entry.offset == offset),
            _ => false,
        }
    }

    fn restrict(&mut self, freedom: Freedom) {
        self.freedom = self.freedom.max(freedom);
    }
}

impl<'a> Placement<'a> {
    pub fn of(linked: &Linked, holders: &'a [Arc<Holder>]) -> Result<Placement<'a>> {
        let sections = &linked.elf.sections;
        let freedom = if linked.shows_references() { Freedom::Moves } else { Freedom::KeepsAddress };
        let container = |holder: &'a Arc<Holder>| {
            let index = holder.section.as_ref()?.1?;
            let start = sections[index].address + (holder.offset()? - sections[index].offset);
            let addresses = start..start + holder.bytes.len() as u64;
            (sections[index].is_allocated()
                && matches!(holder.contents, Contents::Fatbin(_) | Contents::Bundle(_)))
            .then(|| Container {
                holder,
                section: index,
                addresses,
                freedom,
                has_wrapper: false,
                pointers: Vec::new(),
            })
        };
        let mut containers: Vec<Container> = holders.iter().filter_map(container).collect();
        containers.sort_by_key(|container| container.addresses.start);
        let mut placement = Placement { containers, device_links: Vec::new(), may_move_notes: true };
        placement.follow_symbols(linked)?;
        placement.follow_references(linked)?;
        Ok(placement)
    }

    fn container_at(&mut self, address: u64) -> Option<&mut Container<'a>> {
        let after = self.containers.partition_point(|container| container.addresses.start <= address);
        self.containers[..after].last_mut().filter(|container| container.addresses.contains(&address))
    }

    fn freeze_section(&mut self, section: usize) {
        for container in self.containers.iter_mut().filter(|container| container.section == section) {
            container.restrict(Freedom::KeepsBytes);
        }
    }

    /// Other files can refer to an exported symbol. A local one at a container's start just moves with it.
    fn follow_symbols(&mut self, linked: &Linked) -> Result<()> {
        let mut has_containers: Vec<bool> = vec![false; linked.elf.sections.len()];
        self.containers.iter().for_each(|container| has_containers[container.section] = true);
        for (table, is_exported) in
            [(linked.elf.symbol_table()?, false), (linked.elf.dynamic_symbol_table()?, true)]
        {
            for symbol in table.iter().filter(|symbol| symbol.kind != object::elf::STT_SECTION) {
                let Place::Section(section) = symbol.place else { continue };
                if has_containers.get(section) != Some(&true) {
                    continue;
                }
                match self.container_at(symbol.value).filter(|container| container.section == section) {
                    Some(container) if symbol.value == container.addresses.start && !is_exported => {}
                    Some(container) => {
                        container.restrict(container.freedom_with(symbol.value, Evidence::Address))
                    }
                    // It marks an end, from which a size can be worked out.
                    None if is_exported => {
                        self.freeze_section(section);
                        has_containers[section] = false;
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn follow_references(&mut self, linked: &Linked) -> Result<()> {
        let elf = &linked.elf;
        let wrappers: FxHashMap<u64, Wrapper> =
            cuda_records::wrappers(elf)?.into_iter().map(|wrapper| (wrapper.pointer, wrapper)).collect();
        let mut device_links: FxHashMap<u64, Option<u64>> = wrappers
            .values()
            .filter(|wrapper| wrapper.has_inputs)
            .map(|wrapper| (wrapper.pointer, None))
            .collect();
        let mut indices: Vec<usize> = self.containers.iter().map(|container| container.section).collect();
        indices.dedup();
        // Each section's addresses, and whether its start and its end are referred to.
        let mut bounds: Vec<(Range<u64>, [bool; 2])> =
            indices.iter().map(|&index| (elf.sections[index].addresses(), [false; 2])).collect();
        let start = bounds.first().map_or(0, |(addresses, _)| addresses.start);
        let span = start..=bounds.last().map_or(0, |(addresses, _)| addresses.end);
        let notes = linked.movable_notes();
        let near = *span.start() & !(PAGE_SIZE - 1)..=*span.end();

        let holds_host_data =
            |section: &Section| indices.iter().all(|&index| elf.sections[index].offset != section.offset);
        linked.for_each_reference(holds_host_data, |reference| {
            let Reference { place, target, evidence } = reference;
            self.may_move_notes &= !notes.contains(&target) || evidence == Evidence::Guess;
            if let Evidence::Pointer { .. } = evidence
                && span.contains(&place)
                && let Some(container) = self.container_at(place)
            {
                container.restrict(Freedom::KeepsBytes);
            }
            if !near.contains(&target) {
                return;
            }
            if evidence == Evidence::Page {
                return self.follow_page(target);
            }
            let is_wrapper = wrappers.contains_key(&place);
            if is_wrapper {
                let is_whole = evidence == Evidence::Address || linked.is_pointer(&reference);
                device_links
                    .entry(place)
                    .and_modify(|address| *address = address.or(is_whole.then_some(target)));
            } else {
                for (addresses, [has_start, has_end]) in &mut bounds {
                    *has_start |= target == addresses.start;
                    *has_end |= target == addresses.end;
                }
            }
            let Some(container) = self.container_at(target) else { return };
            container.has_wrapper |= is_wrapper && target == container.addresses.start;
            if is_wrapper && target == container.addresses.start && linked.is_pointer(&reference) {
                container.pointers.push(reference);
            } else {
                container.restrict(container.freedom_with(target, evidence));
            }
        })?;

        // Code that knows both ends of a section can walk through it, as with `__start_` and `__stop_` symbols.
        for (index, _) in indices.iter().zip(bounds).filter(|(_, (_, referred))| *referred == [true; 2]) {
            self.freeze_section(*index);
        }
        self.device_links = device_links.into_values().collect();
        Ok(())
    }

    /// The reference is to somewhere in the page: most likely to the start of a container, if one starts there.
    fn follow_page(&mut self, page: u64) {
        let before =
            |address: u64| self.containers.partition_point(|container| container.addresses.start < address);
        let starting = before(page)..before(page + PAGE_SIZE);
        self.containers[starting].iter_mut().for_each(|container| container.restrict(Freedom::KeepsAddress));
        if let Some(container) = self.container_at(page)
            && container.addresses.start < page
            && container.addresses.end >= page + PAGE_SIZE
        {
            container.restrict(Freedom::KeepsBytes);
        }
    }
}
