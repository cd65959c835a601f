//! Finds the addresses that a linked file may refer to.
//!
//! Dynamic relocations and symbols are records. PC-relative references, and pointers in a program that is not
//! position-independent, leave none, so those are searched for by their encodings. Nothing is disassembled: the
//! search takes every byte as the possible start of an instruction, and so reports too much.

use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Rela64, RelocationType};
use object::read::elf::{Rela, RelrIterator};

use super::Linked;
use crate::format::elf::section::Section;
use crate::format::elf::table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// A pointer that the dynamic loader fills in, and the offset in the file of its relocation's addend. With
    /// RELR, the pointer itself holds the addend.
    Pointer { addend_offset: Option<u64> },
    /// An instruction that takes this address, or a relocation through a symbol.
    Address,
    /// An instruction that takes the address of this 4 KiB page, for later ones to add to.
    Page,
    /// Bytes that would refer to this address if they were a memory operand or a pointer. Most are neither.
    Guess,
}

#[derive(Clone, Copy, Debug)]
pub struct Reference {
    /// The address of the bytes that refer to `target`.
    pub place: u64,
    pub target: u64,
    pub evidence: Evidence,
}

impl Linked<'_> {
    /// Whether [`Linked::for_each_reference`] knows this processor, and every kind of relocation in the file.
    pub fn shows_references(&self) -> bool {
        const ANDROID_RELOCATIONS: [u32; 3] = [0x6000_0001, 0x6000_0002, 0x6FFF_FF00];
        let is_known = |section: &Section| match section.kind {
            // Those that are not loaded come from `--emit-relocs`, and would go out of date.
            elf::SHT_RELA => section.is_allocated(),
            elf::SHT_REL | elf::SHT_CREL => false,
            kind => !ANDROID_RELOCATIONS.contains(&kind.0),
        };
        matches!(self.header.e_machine.get(LE), elf::EM_X86_64 | elf::EM_AARCH64)
            && self.elf.sections.iter().all(is_known)
    }

    /// `holds_host_data` says which sections to search for pointers that have no relocation.
    pub fn for_each_reference(
        &self,
        holds_host_data: impl Fn(&Section) -> bool,
        mut visit: impl FnMut(Reference),
    ) -> Result<()> {
        let (machine, is_fixed) = (self.header.e_machine.get(LE), self.elf.file_type == elf::ET_EXEC);
        let got = self.elf.section_named(".got.plt").or(self.elf.section_named(".got"));
        for section in self.elf.sections.iter().filter(|section| section.is_allocated()) {
            let contents = self.data.share(self.elf.contents(section)?);
            let is_code = section.flags.0 & elf::SHF_EXECINSTR.0 != 0;
            match section.kind {
                elf::SHT_RELA => self.visit_rela(section, &mut visit)?,
                elf::SHT_RELR => self.visit_relr(&contents, &mut visit)?,
                elf::SHT_PROGBITS if is_code || (is_fixed && holds_host_data(section)) => {
                    contents.for_each_window(|window| {
                        let search = Search { bytes: &contents, address: section.address, window };
                        match machine {
                            elf::EM_X86_64 if is_code => {
                                search.x86_64(got.map(|got| got.address), &mut visit)
                            }
                            elf::EM_AARCH64 if is_code => search.aarch64(&mut visit),
                            _ => {}
                        }
                        if is_fixed {
                            search.absolute(if is_code { 1 } else { 4 }, &mut visit);
                        }
                    });
                }
                _ => {}
            }
            contents.release();
        }
        Ok(())
    }

    fn relative_relocation(&self) -> Option<RelocationType> {
        match self.header.e_machine.get(LE) {
            elf::EM_X86_64 => Some(elf::R_X86_64_RELATIVE),
            elf::EM_AARCH64 => Some(elf::R_AARCH64_RELATIVE),
            elf::EM_PPC64 => Some(elf::R_PPC64_RELATIVE),
            _ => None,
        }
    }

    fn visit_rela(&self, list: &Section, visit: &mut impl FnMut(Reference)) -> Result<()> {
        let (symbols, relative) = (self.elf.dynamic_symbol_table()?, self.relative_relocation());
        let rows: &[Rela64<LE>] = table::rows(self.elf.contents(list)?)?;
        for (row, offset) in rows.iter().zip((list.offset..).step_by(size_of::<Rela64<LE>>())) {
            let (place, addend) = (row.r_offset(LE), row.r_addend(LE) as u64);
            if Some(row.r_type(LE, false)) == relative {
                let addend_offset = Some(offset + offset_of!(Rela64<LE>, r_addend) as u64);
                visit(Reference { place, target: addend, evidence: Evidence::Pointer { addend_offset } });
            } else if let Some(symbol) = symbols.get(row.r_sym(LE, false) as usize)
                && symbol.is_defined()
                && symbol.kind != elf::STT_TLS
            {
                visit(Reference {
                    place,
                    target: symbol.value.wrapping_add(addend),
                    evidence: Evidence::Address,
                });
            }
        }
        Ok(())
    }

    fn visit_relr(&self, list: &[u8], visit: &mut impl FnMut(Reference)) -> Result<()> {
        for place in RelrIterator::<FileHeader64<LE>>::new(LE, table::rows(list)?) {
            if let Some(target) = self.word_at(place) {
                visit(Reference { place, target, evidence: Evidence::Pointer { addend_offset: None } });
            }
        }
        Ok(())
    }

    /// Whether the reference has the form of a 64-bit pointer, which [`Linked::redirect`] can change.
    pub fn is_pointer(&self, reference: &Reference) -> bool {
        match reference.evidence {
            Evidence::Pointer { .. } => true,
            Evidence::Guess => self.word_at(reference.place) == Some(reference.target),
            Evidence::Address | Evidence::Page => false,
        }
    }

    /// Changes a 64-bit pointer, and its relocation if it has one.
    pub fn redirect(&mut self, pointer: &Reference, target: u64) {
        if let Evidence::Pointer { addend_offset: Some(offset) } = pointer.evidence {
            self.edited.write_word(offset, target);
        }
        // Linkers differ in whether they also store the value of a pointer that has an addend.
        if self.word_at(pointer.place) == Some(pointer.target) {
            self.set_word(pointer.place, target);
        }
    }
}

/// A search of the encodings that start in one window of a section.
struct Search<'a> {
    bytes: &'a [u8],
    address: u64,
    window: std::ops::Range<usize>,
}

impl Search<'_> {
    fn field<const SIZE: usize>(&self, at: usize) -> Option<[u8; SIZE]> {
        self.bytes.get(at..)?.first_chunk().copied()
    }

    /// Calls `visit` with the offset of each byte that equals `value` in the bits of `mask`.
    fn for_each_byte(&self, mask: u8, value: u8, mut visit: impl FnMut(usize)) {
        const ONES: u64 = u64::MAX / 0xFF;
        const LOW_BITS: u64 = ONES * 0x7F;
        let (words, rest) = self.bytes[self.window.clone()].as_chunks::<8>();
        for (word, start) in words.iter().zip(self.window.clone().step_by(8)) {
            let differences =
                (u64::from_le_bytes(*word) & (ONES * u64::from(mask))) ^ (ONES * u64::from(value));
            // The top bit of each byte of `differences` that is zero.
            let mut matches = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
            while matches != 0 {
                visit(start + matches.trailing_zeros() as usize / 8);
                matches &= matches - 1;
            }
        }
        (self.window.end - rest.len()..self.window.end)
            .filter(|&at| self.bytes[at] & mask == value)
            .for_each(visit);
    }

    fn x86_64(&self, got: Option<u64>, visit: &mut impl FnMut(Reference)) {
        let before = |at: usize, distance: usize| at.checked_sub(distance).map_or(0, |at| self.bytes[at]);
        // A ModRM byte for `disp32(%rip)`, which counts from the end of the instruction.
        self.for_each_byte(0xC7, 0x05, |at| {
            let Some(field) = self.field(at + 1) else { return };
            let (evidence, immediate_size) = match (before(at, 2), before(at, 1)) {
                (0x48 | 0x4C, 0x8D) => (Evidence::Address, 0), // lea
                (0x66, 0x81) => (Evidence::Guess, 2),          // cmp with a constant
                (_, 0x81 | 0xF7) => (Evidence::Guess, 4),
                (_, 0x80 | 0x83 | 0xF6) => (Evidence::Guess, 1),
                (_, 0x03 | 0x38..=0x3B | 0x63 | 0x8A | 0x8B | 0x8D) // add, cmp and mov
                | (0x0F, 0x10 | 0x28 | 0x6E | 0x6F | 0x7E | 0xB6 | 0xB7 | 0xBE | 0xBF) => (Evidence::Guess, 0),
                _ => return,
            };
            let place = self.address + at as u64 + 1;
            let target = (place + 4 + immediate_size).wrapping_add_signed(i32::from_le_bytes(field).into());
            visit(Reference { place, target, evidence });
        });
        // `movabs $symbol@GOTOFF`, of the medium and large code models.
        let Some(got) = got else { return };
        self.for_each_byte(0xF8, 0xB8, |at| {
            if let (0x48 | 0x49, Some(field)) = (before(at, 1), self.field(at + 1)) {
                let distance = i64::from_le_bytes(field);
                // Compilers also load large positive constants this way.
                let evidence = if distance < 0 { Evidence::Address } else { Evidence::Guess };
                let place = self.address + at as u64 + 1;
                visit(Reference { place, target: got.wrapping_add_signed(distance), evidence });
            }
        });
    }

    fn aarch64(&self, visit: &mut impl FnMut(Reference)) {
        for at in self.window.clone().step_by(4) {
            let Some(instruction) = self.field(at).map(u32::from_le_bytes) else { break };
            let place = self.address + at as u64;
            let words = i64::from((instruction << 8) as i32 >> 13);
            let distance = words << 2 | i64::from(instruction >> 29 & 3);
            let (target, evidence) = match instruction >> 24 {
                top if top & 0x9F == 0x90 => {
                    ((place & !0xFFF).wrapping_add_signed(distance << 12), Evidence::Page)
                } // adrp
                top if top & 0x9F == 0x10 => (place.wrapping_add_signed(distance), Evidence::Address), // adr
                top if top & 0x3B == 0x18 => (place.wrapping_add_signed(words << 2), Evidence::Address), // ldr
                _ => continue,
            };
            visit(Reference { place, target, evidence });
            if evidence == Evidence::Page {
                self.for_each_page_offset(at, instruction & 31, |offset| {
                    visit(Reference {
                        place,
                        target: target.wrapping_add(offset),
                        evidence: Evidence::Address,
                    });
                });
            }
        }
    }

    /// The offsets that the next few instructions add to the page in `register`, until one may overwrite it.
    fn for_each_page_offset(&self, adrp: usize, register: u32, mut visit: impl FnMut(u64)) {
        const REACH: usize = 32;
        for instruction in (1..=REACH).map_while(|index| self.field(adrp + 4 * index).map(u32::from_le_bytes))
        {
            let offset = u64::from(instruction >> 10 & 0xFFF);
            match instruction >> 22 {
                _ if instruction >> 5 & 31 != register => {}
                0x244 => visit(offset),              // add
                0x0F6 | 0x0F7 => visit(offset << 4), // ldr and str of 128 bits
                top if top & 0xEC == 0xE4 => visit(offset << (instruction >> 30)), // other loads and stores
                _ => {}
            }
            if instruction & 31 == register {
                break;
            }
        }
    }

    /// Takes each number for an address. The low half of a 64-bit pointer is found as a 32-bit number too.
    fn absolute(&self, step: usize, visit: &mut impl FnMut(Reference)) {
        for at in self.window.clone().step_by(step) {
            let short = self.field(at).map(|field| u32::from_le_bytes(field).into());
            let long = self.field(at).map(u64::from_le_bytes).filter(|&long| Some(long) != short);
            for target in short.into_iter().chain(long) {
                visit(Reference { place: self.address + at as u64, target, evidence: Evidence::Guess });
            }
        }
    }
}
