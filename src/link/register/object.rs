//! Puts a registration program and its payload into an ELF object.

use std::ops::Range;

use anyhow::Result;
use object::elf::{self, RelocationType, SectionFlags, SectionType};
use object::write::{Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{
    BinaryFormat, Endianness, FileFlags, RelocationFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
};

use super::cpu::{Assembler, Code, Cpu, Reference, Referent};
use super::program::{Address, Label, Pointer, Program, REGISTER, UNREGISTER, Word};
use super::{HUGE_SECTION, Registration};
use crate::bytes::{Bytes, Rope};
use crate::format::elf::Editor;
use crate::format::hooks;
use crate::link::objects::HUGE_PAYLOAD;

const READ: u64 = elf::SHF_ALLOC.0;
const WRITE: u64 = READ | elf::SHF_WRITE.0;
const EXECUTE: u64 = READ | elf::SHF_EXECINSTR.0;
const X86_64_LARGE: u64 = 0x1000_0000;
/// The relocation that changes no bytes. It has the number 0 on every processor.
const R_NONE: RelocationType = RelocationType(0);

struct Builder<'a> {
    object: Object<'static>,
    registration: &'a Registration,
    program: &'a Program,
    functions: Vec<Range<u64>>,
    text: SectionId,
    images: SectionId,
    descriptor: SectionId,
    state: SectionId,
    strings: SectionId,
    pointers: SectionId,
}

pub fn write(registration: &Registration, program: &Program, payload: Rope) -> Result<Rope> {
    let cpu = registration.cpu;
    let mut assembler = Assembler::new(cpu);
    program.functions.iter().for_each(|steps| assembler.function(steps));
    let frames = assembler.unwind_tables();

    let mut object = new_object(cpu);
    let is_huge = payload.len() > HUGE_PAYLOAD && cpu.machine == elf::EM_X86_64;
    let (images_section, images_flags) =
        if is_huge { (HUGE_SECTION, READ | X86_64_LARGE) } else { (program.images_section, READ) };
    let mut builder = Builder {
        text: add_section(&mut object, ".text.startup", elf::SHT_PROGBITS, EXECUTE, 16),
        images: add_section(
            &mut object,
            images_section,
            program.images_type,
            images_flags,
            program.images_alignment,
        ),
        descriptor: add_section(&mut object, program.descriptor_section, elf::SHT_PROGBITS, WRITE, 8),
        strings: add_section(&mut object, ".rodata", elf::SHT_PROGBITS, READ, 1),
        pointers: add_section(&mut object, ".data.rel.ro.fatlink", elf::SHT_PROGBITS, WRITE, 8),
        state: object.add_section(Vec::new(), b".bss".to_vec(), SectionKind::UninitializedData),
        functions: assembler.functions,
        object,
        registration,
        program,
    };
    builder.object.append_section_bss(builder.state, program.state_size, 8);
    builder.object.append_section_data(builder.strings, &program.strings, 1);
    builder.define_symbols()?;
    builder.retain_entries()?;
    builder.hide_symbols();
    builder.fill(builder.text, assembler.code)?;
    builder.fill(builder.descriptor, builder.words(&program.descriptor))?;
    builder.add(".eh_frame", elf::SHT_PROGBITS, READ, frames)?;
    if !program.is_started_by_hooks {
        // 101 is the first priority that programs may use, so this runs before any constructor that
        // launches a kernel.
        builder.add(
            ".init_array.101",
            elf::SHT_INIT_ARRAY,
            WRITE,
            builder.words(&[Word::Pointer(REGISTER)]),
        )?;
    }
    if registration.is_device_link_object {
        let bytes = registration.hooks.iter().flat_map(|(hook, _)| hooks::module_definition(hook)).collect();
        builder.add(hooks::MODULE_SECTION, elf::SHT_PROGBITS, READ, Code { bytes, ..Code::default() })?;
    }

    // The payload goes in last, by reference, so that it is never copied in memory.
    let skeleton = Bytes::from(builder.object.write()?);
    let mut editor = Editor::new(&skeleton)?;
    let index = editor.find(|elf, section| elf.is_named(section, images_section))[0];
    *editor.contents_mut(index) = payload;
    editor.finish()
}

/// An object that registers nothing.
pub fn empty(cpu: &Cpu) -> Result<Rope> {
    Ok(new_object(cpu).write()?.into())
}

fn new_object(cpu: &Cpu) -> Object<'static> {
    let mut object = Object::new(BinaryFormat::Elf, cpu.architecture, Endianness::Little);
    object.flags = FileFlags::Elf {
        os_abi: elf::ELFOSABI_NONE,
        abi_version: 0,
        e_flags: elf::FileFlags(cpu.file_flags),
    };
    // Without a file symbol, GNU ld would put the name of our temporary file into the output.
    object.add_file_symbol(b"fatlink".to_vec());
    add_section(&mut object, ".note.GNU-stack", elf::SHT_PROGBITS, 0, 8);
    if let Some((property, features)) = cpu.protection_property {
        object.add_elf_gnu_property_u32(property, features);
    }
    object
}

fn add_section(
    object: &mut Object,
    name: &str,
    sh_type: SectionType,
    flags: u64,
    alignment: u64,
) -> SectionId {
    let id = object.add_section(Vec::new(), name.into(), SectionKind::Data);
    let section = object.section_mut(id);
    section.flags = object::SectionFlags::Elf { sh_type, sh_flags: SectionFlags(flags) };
    section.append_data(&[], alignment);
    id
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

impl Builder<'_> {
    fn words(&self, words: &[Word]) -> Code {
        let mut data = Code::default();
        for word in words {
            match word {
                Word::Number(number) => data.bytes.extend(number.to_le_bytes()),
                Word::Pointer(address) => {
                    data.refer(&[0; 8], self.registration.cpu.pointer, Referent::Address(*address), 0)
                }
            }
        }
        data
    }

    fn define_symbols(&mut self) -> Result<()> {
        for (role, address) in [("register", REGISTER), ("unregister", UNREGISTER)] {
            let name = format!("fatlink.{}.{role}", self.registration.runtime.kind());
            self.define(name.as_bytes(), address, SymbolScope::Compilation);
        }
        for export in &self.program.exports {
            self.define(
                &export.name,
                export.address,
                if export.is_public { SymbolScope::Dynamic } else { SymbolScope::Linkage },
            );
        }
        for Pointer { symbol, is_weak } in &self.program.pointers {
            let offset = self.object.append_section_data(self.pointers, &[0; 8], 8);
            let symbol = self.undefined(symbol, SymbolScope::Dynamic);
            self.object.symbol_mut(symbol).weak = *is_weak;
            self.relocate(self.pointers, offset, self.registration.cpu.pointer, symbol, 0)?;
        }
        Ok(())
    }

    fn define(&mut self, name: &[u8], address: Address, scope: SymbolScope) {
        let Ok((section, value)) = self.locate(address) else { return };
        let (kind, size) = match address.label {
            Label::Function(index) => (SymbolKind::Text, self.functions[index].end - value),
            _ => (SymbolKind::Data, 1),
        };
        let id = self.object.add_symbol(Symbol {
            value,
            size,
            kind,
            section: SymbolSection::Section(section),
            ..symbol(name, scope)
        });
        if let (SymbolKind::Text, SymbolFlags::Elf { st_other, .. }) =
            (kind, self.object.symbol_flags_mut(id))
        {
            st_other.0 |= self.registration.cpu.function_st_other;
        }
    }

    /// Nothing refers to an entry, so `--gc-sections` may drop them all. An `R_NONE` relocation from
    /// our code to each entry keeps it, with every linker.
    fn retain_entries(&mut self) -> Result<()> {
        let registration = self.registration;
        // A weak reference never makes the linker extract an archive member. But a device-link object has the
        // code of every member, and takes them all into the host link, as nvcc's does.
        let weak = !registration.is_device_link_object;
        let refer =
            |name: &Vec<u8>| self.object.add_symbol(Symbol { weak, ..symbol(name, SymbolScope::Unknown) });
        let retained: Vec<SymbolId> = registration.retained.iter().map(refer).collect();
        retained.into_iter().try_for_each(|symbol| self.relocate(self.text, 0, R_NONE, symbol, 0))
    }

    /// A linker gives a symbol the narrowest visibility that any object has for it, even in a reference.
    fn hide_symbols(&mut self) {
        for name in &self.registration.hidden {
            self.object.add_symbol(Symbol { weak: true, ..symbol(name, SymbolScope::Linkage) });
        }
    }

    fn add(&mut self, name: &str, kind: SectionType, flags: u64, contents: Code) -> Result<()> {
        let section = add_section(&mut self.object, name, kind, flags, 8);
        self.fill(section, contents)
    }

    fn fill(&mut self, section: SectionId, contents: Code) -> Result<()> {
        self.object.append_section_data(section, &contents.bytes, 1);
        for Reference { offset, kind, referent, addend } in contents.references {
            let (symbol, distance) = match referent {
                Referent::Symbol(name) => (self.undefined(name.as_bytes(), SymbolScope::Unknown), 0),
                Referent::Address(address) => match self.locate(address) {
                    Ok((section, distance)) => (self.object.section_symbol(section), distance),
                    // The reference is hidden, so that each shared library binds to its own definition.
                    Err(name) => (self.undefined(&name, SymbolScope::Linkage), address.offset),
                },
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

    /// The section and offset of an address in this object. For an address outside it, `Err` holds the
    /// name of the symbol that it is relative to.
    fn locate(&self, Address { label, offset }: Address) -> Result<(SectionId, u64), Vec<u8>> {
        let bound = |which: &str, table: usize| {
            let suffix = self.registration.table_suffix.as_deref().unwrap_or_default();
            Err(format!("__{which}_{}{suffix}", self.registration.tables[table].section).into_bytes())
        };
        match label {
            Label::Images => Ok((self.images, offset)),
            Label::Descriptor => Ok((self.descriptor, offset)),
            Label::State => Ok((self.state, offset)),
            Label::Pointers => Ok((self.pointers, offset)),
            Label::Strings => Ok((self.strings, offset)),
            Label::Function(index) => Ok((self.text, self.functions[index].start + offset)),
            Label::Import(index) => Err(self.program.imports[index].clone()),
            Label::TableStart(table) => bound("start", table),
            Label::TableStop(table) => bound("stop", table),
        }
    }

    fn undefined(&mut self, name: &[u8], scope: SymbolScope) -> SymbolId {
        let known = self.object.symbol_id(name);
        known.unwrap_or_else(|| self.object.add_symbol(symbol(name, scope)))
    }
}
