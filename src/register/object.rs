//! Puts a registration program and its payload into an ELF object.

use anyhow::Result;
use object::elf::{self, RelocationType, SectionFlags, SectionType};
use object::write::{Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope,
};

use super::Registration;
use super::program::{Address, Label, Program, STATE_SIZE, Word};
use super::x86_64::{self, Code, Reference, Referent};
use crate::bytes::{Bytes, Rope};
use crate::format::elf::Editor;

const READ: u64 = elf::SHF_ALLOC.0;
const WRITE: u64 = READ | elf::SHF_WRITE.0;
const EXECUTE: u64 = READ | elf::SHF_EXECINSTR.0;

struct Builder<'a> {
    object: Object<'static>,
    registration: &'a Registration,
    text: SectionId,
    images: SectionId,
    descriptor: SectionId,
    state: SectionId,
    finalizer: u64,
}

pub fn write(registration: &Registration, program: &Program, payload: Rope) -> Result<Rope> {
    let mut code = Code::default();
    let functions = [code.function(&program.constructor), code.function(&program.finalizer)];

    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    // Without a name of its own, GNU ld would put the temporary file's into the output.
    object.add_file_symbol(b"fatlink".to_vec());
    let mut section = |name: &str, sh_type: SectionType, flags: u64, alignment: u64| -> SectionId {
        let is_zeroed = sh_type == elf::SHT_NOBITS;
        let id = object.add_section(
            Vec::new(),
            name.into(),
            if is_zeroed { SectionKind::UninitializedData } else { SectionKind::Data },
        );
        let section = object.section_mut(id);
        section.flags = object::SectionFlags::Elf { sh_type, sh_flags: SectionFlags(flags) };
        if is_zeroed {
            section.append_bss(STATE_SIZE, alignment)
        } else {
            section.append_data(&[], alignment)
        };
        id
    };
    let text = section(".text.startup", elf::SHT_PROGBITS, EXECUTE, 16);
    let frames = section(".eh_frame", elf::SHT_PROGBITS, READ, 8);
    // The first priority that is open to programs: before any constructor that launches a kernel.
    let constructors = section(".init_array.101", elf::SHT_INIT_ARRAY, WRITE, 8);
    let images = section(program.images_section, program.images_type, READ, program.images_alignment);
    let descriptor = section(program.descriptor_section, elf::SHT_PROGBITS, WRITE, 8);
    let state = section(".bss", elf::SHT_NOBITS, WRITE, 8);
    let properties = section(".note.gnu.property", elf::SHT_NOTE, READ, 8);
    section(".note.GNU-stack", elf::SHT_PROGBITS, 0, 1);
    // Only then: mold does not merge sections whose flags differ, as the compiler's may from ours.
    let empty_table = registration
        .lacks_entries
        .then(|| section(registration.tables[0].section, elf::SHT_PROGBITS, WRITE, 8));

    for (role, function) in ["register", "unregister"].into_iter().zip(&functions) {
        object.add_symbol(Symbol {
            value: function.start,
            size: function.end - function.start,
            section: SymbolSection::Section(text),
            ..symbol(
                format!("fatlink.{}.{role}", registration.runtime.kind()).as_bytes(),
                SymbolScope::Compilation,
            )
        });
    }
    object.append_section_data(properties, x86_64::PROPERTY_NOTE.map(u32::to_le_bytes).as_flattened(), 8);

    let mut builder =
        Builder { object, registration, text, images, descriptor, state, finalizer: functions[1].start };
    // A relocatable output keeps its table by a flag instead.
    builder.retain(empty_table.filter(|_| registration.table_suffix.is_none()))?;
    builder.fill(text, code)?;
    builder.fill(frames, x86_64::unwind_tables(&functions))?;
    builder.fill(descriptor, words(&program.descriptor))?;
    let mut constructor = Code::default();
    push_pointer(&mut constructor, Referent::Code(functions[0].start));
    builder.fill(constructors, constructor)?;

    // The payload goes in last, by reference, so that it is never copied in memory.
    let skeleton = Bytes::from(builder.object.write()?);
    let mut editor = Editor::new(&skeleton)?;
    let index = editor.find(|elf, section| elf.is_named(section, program.images_section))[0];
    *editor.contents_mut(index) = payload;
    editor.finish()
}

fn symbol(name: &[u8], scope: SymbolScope) -> Symbol {
    Symbol {
        name: name.to_vec(),
        value: 0,
        size: 0,
        kind: SymbolKind::Text,
        scope,
        weak: false,
        section: SymbolSection::Undefined,
        flags: SymbolFlags::None,
    }
}

fn push_pointer(data: &mut Code, referent: Referent) {
    data.references.push(Reference {
        offset: data.bytes.len() as u64,
        kind: elf::R_X86_64_64,
        referent,
        addend: 0,
    });
    data.bytes.extend([0; 8]);
}

fn words(words: &[Word]) -> Code {
    let mut data = Code::default();
    for word in words {
        match word {
            Word::Number(number) => data.bytes.extend(number.to_le_bytes()),
            Word::Pointer(address) => push_pointer(&mut data, Referent::Address(*address)),
        }
    }
    data
}

impl Builder<'_> {
    /// Nothing refers to an entry, so `--gc-sections` may drop them all. Relocations that change
    /// no bytes make the constructor refer to each; every linker honours those.
    fn retain(&mut self, empty_table: Option<SectionId>) -> Result<()> {
        let mut retained: Vec<SymbolId> =
            empty_table.iter().map(|&table| self.object.section_symbol(table)).collect();
        for name in &self.registration.retained {
            // Weak, so that it never takes a member out of an archive.
            retained
                .push(self.object.add_symbol(Symbol { weak: true, ..symbol(name, SymbolScope::Unknown) }));
        }
        retained.into_iter().try_for_each(|symbol| self.relocate(self.text, 0, elf::R_X86_64_NONE, symbol, 0))
    }

    fn fill(&mut self, section: SectionId, contents: Code) -> Result<()> {
        self.object.append_section_data(section, &contents.bytes, 1);
        for Reference { offset, kind, referent, addend } in contents.references {
            let (symbol, distance) = match referent {
                Referent::Address(address) => self.locate(address),
                Referent::Function(name) => (self.undefined(name, SymbolScope::Unknown), 0),
                Referent::Code(offset) => (self.object.section_symbol(self.text), offset),
            };
            self.relocate(section, offset, kind, symbol, addend + distance as i64)?;
        }
        Ok(())
    }

    fn relocate(
        &mut self,
        section: SectionId,
        offset: u64,
        r_type: RelocationType,
        symbol: SymbolId,
        addend: i64,
    ) -> Result<()> {
        Ok(self.object.add_relocation(
            section,
            Relocation { offset, symbol, addend, flags: RelocationFlags::Elf { r_type } },
        )?)
    }

    fn locate(&mut self, Address { label, offset }: Address) -> (SymbolId, u64) {
        let (section, start) = match label {
            Label::Images => (self.images, 0),
            Label::Descriptor => (self.descriptor, 0),
            Label::State => (self.state, 0),
            Label::Finalizer => (self.text, self.finalizer),
            Label::TableStart(table) => return (self.bound("start", table), offset),
            Label::TableStop(table) => return (self.bound("stop", table), offset),
        };
        (self.object.section_symbol(section), start + offset)
    }

    /// Hidden, so that each shared library walks its own table.
    fn bound(&mut self, which: &str, table: usize) -> SymbolId {
        let suffix = self.registration.table_suffix.as_deref().unwrap_or_default();
        self.undefined(
            &format!("__{which}_{}{suffix}", self.registration.tables[table].section),
            SymbolScope::Linkage,
        )
    }

    fn undefined(&mut self, name: &str, scope: SymbolScope) -> SymbolId {
        let known = self.object.symbol_id(name.as_bytes());
        known.unwrap_or_else(|| self.object.add_symbol(symbol(name.as_bytes(), scope)))
    }
}
