//! Registration with the CUDA and HIP runtimes, which take a fat binary and then a call per entry.

use object::elf::SHT_PROGBITS;

use super::Registration;
use super::modules::{self, HookScope};
use super::program::{
    Address, Case, Export, Label, Pointer, Program, Step, Value, Word, call, call_into, for_each_entry,
    unless, unregister_at_exit,
};
use crate::format::entries::{Layout, MANAGED, SURFACE, TEXTURE, Table, VARIABLE};
use crate::format::hooks::{self, Hook};
use crate::format::{bundle, cuda_records, fatbin};
use crate::target::{OffloadKind, Release};

pub const CUDA_REGISTER: &str = "__cudaRegisterFatBinary";
pub const HIP_REGISTER: &str = "__hipRegisterFatBinary";

const CUDA_KERNEL: &str = "__cudaRegisterFunction";

const HANDLE_SLOT: Address = Label::State.at(0);
const HANDLE: Value = Value::Stored(HANDLE_SLOT);
const NULL: Value = Value::Number(0);

/// The fields of the current entry in a loop over a table.
struct EntryFields {
    address: Value,
    name: Value,
    size: Value,
    data: Value,
    /// A managed variable's host pointer. Short entries lack this field, so a link refuses a managed
    /// variable that has a short entry.
    aux: Option<Value>,
    variable_kind: Value,
    is_extern: Value,
    is_constant: Value,
    is_normalized: Value,
}

impl EntryFields {
    fn new(layout: &Layout) -> EntryFields {
        let flags = |shift: u8, width: u8| Value::Bits { field: layout.flags, shift, width };
        EntryFields {
            address: Value::Field(layout.address),
            name: Value::Field(layout.name),
            size: Value::Field(layout.size),
            data: Value::Field(layout.data),
            aux: layout.aux.map(Value::Field),
            variable_kind: flags(0, 3),
            is_extern: flags(3, 1),
            is_constant: flags(4, 1),
            is_normalized: flags(5, 1),
        }
    }

    fn when(&self, variable_kind: i32, then: Step) -> Case {
        Case { when: vec![(self.variable_kind, variable_kind)], then: vec![then] }
    }

    /// The cases for kernels and plain variables, whose registration functions take the same arguments
    /// in CUDA and HIP. An entry of size zero is a kernel.
    fn kernel_and_variable(
        &self,
        register_function: &'static str,
        register_variable: &'static str,
    ) -> Vec<Case> {
        let EntryFields { address, name, size, is_extern, is_constant, .. } = *self;
        let kernel = register_kernel(register_function, address, name);
        let variable =
            call(register_variable, [HANDLE, address, name, name, is_extern, size, is_constant, NULL]);
        vec![Case { when: vec![(size, 0)], then: vec![kernel] }, self.when(VARIABLE, variable)]
    }
}

fn register_kernel(function: &'static str, address: Value, name: Value) -> Step {
    let no_thread_limit = Value::Number(-1);
    call(function, [HANDLE, address, name, name, no_thread_limit, NULL, NULL, NULL, NULL, NULL])
}

pub fn cuda(registration: &Registration) -> Program {
    // libcudart no longer has functions to register surfaces and textures.
    let cases = |entry: &EntryFields| {
        let EntryFields { address, name, size, is_extern, is_constant, .. } = *entry;
        let mut cases = entry.kernel_and_variable(CUDA_KERNEL, "__cudaRegisterVar");
        cases.extend(entry.aux.map(|pointer| {
            let args = [HANDLE, pointer, address, name, is_extern, size, is_constant, NULL];
            entry.when(MANAGED, call("__cudaRegisterManagedVar", args))
        }));
        cases
    };
    let mut program = Program {
        images_section: fatbin::SECTION,
        images_type: SHT_PROGBITS,
        images_alignment: 16,
        descriptor_section: cuda_records::SECTION,
        descriptor: descriptor(cuda_records::MAGIC, cuda_records::VERSION_PLAIN, Word::Number(0)),
        state_size: 8,
        functions: vec![
            register_all(CUDA_REGISTER, OffloadKind::Cuda, &registration.tables, cases),
            vec![call("__cudaUnregisterFatBinary", [HANDLE])],
        ],
        ..Program::default()
    };
    // A kernel's host symbol needs only a unique address, so it is defined at the kernel's name string.
    // A copy relocation in the program can move the symbol out of a shared library, so the address to
    // register is read from a pointer that the dynamic loader fills in.
    for (symbol, kernel) in &registration.kernels {
        let address = program.add_string(kernel);
        program.exports.push(Export { name: symbol.clone(), address, is_public: true });
        let pointer = program.add_pointer(Pointer { symbol: symbol.clone(), is_weak: false });
        program.functions[0].push(register_kernel(
            CUDA_KERNEL,
            Value::Stored(pointer),
            Value::Address(address),
        ));
    }
    program.functions[0].extend([call("__cudaRegisterFatBinaryEnd", [HANDLE]), unregister_at_exit()]);
    if !registration.hooks.is_empty() {
        let inputs = modules::wait_for(&mut program, &registration.hooks, HANDLE);
        program.descriptor =
            descriptor(cuda_records::MAGIC, cuda_records::VERSION_WITH_INPUTS, Word::Pointer(inputs));
    }
    if registration.is_device_link_object && !registration.tables.is_empty() {
        let name = hooks::CUDA_ENTRIES.to_vec();
        program.exports.push(Export { name, address: HANDLE_SLOT, is_public: false });
    }
    program
}

pub fn hip(registration: &Registration) -> Program {
    let cases = |entry: &EntryFields| {
        let EntryFields { address, name, size, data, is_extern, is_normalized, .. } = *entry;
        let mut cases = entry.kernel_and_variable("__hipRegisterFunction", "__hipRegisterVar");
        cases.extend(entry.aux.map(|pointer| {
            entry.when(MANAGED, call("__hipRegisterManagedVar", [HANDLE, pointer, address, name, size, data]))
        }));
        cases.extend([
            entry.when(SURFACE, call("__hipRegisterSurface", [HANDLE, address, name, name, data, is_extern])),
            entry.when(
                TEXTURE,
                call("__hipRegisterTexture", [HANDLE, address, name, name, data, is_normalized, is_extern]),
            ),
        ]);
        cases
    };
    let mut register = register_all(HIP_REGISTER, OffloadKind::Hip, &registration.tables, cases);
    register.push(unregister_at_exit());
    // Objects of clang's old driver share our bundle and handle. They register their own kernels,
    // and the first exit handler to run unregisters the bundle and clears the handle.
    let unregister = unless(HANDLE, 0, vec![call("__hipUnregisterFatBinary", [HANDLE])]);
    let export = |(name, _): &(Vec<u8>, HookScope)| {
        let address = if Hook::of(name) == Some(Hook::HipHandle) { HANDLE_SLOT } else { Label::Images.at(0) };
        Export { name: name.clone(), address, is_public: false }
    };
    Program {
        images_section: bundle::SECTION,
        images_type: SHT_PROGBITS,
        images_alignment: bundle::ALIGNMENT,
        descriptor_section: cuda_records::HIP_SECTION,
        descriptor: descriptor(cuda_records::HIP_MAGIC, 1, Word::Number(0)),
        state_size: 8,
        functions: vec![register, vec![unregister]],
        exports: registration.hooks.iter().map(export).collect(),
        ..Program::default()
    }
}

fn descriptor(magic: u32, version: u32, originals: Word) -> Vec<Word> {
    vec![
        Word::Number(u64::from(magic) | u64::from(version) << 32),
        Word::Pointer(Label::Images.at(0)),
        originals,
    ]
}

fn register_all(
    register: &'static str,
    kind: OffloadKind,
    tables: &[Table],
    cases: impl Fn(&EntryFields) -> Vec<Case>,
) -> Vec<Step> {
    let mut steps = vec![call_into(HANDLE_SLOT, register, [Value::Address(Label::Descriptor.at(0))])];
    steps.extend(tables.iter().enumerate().map(|(index, table)| {
        for_each_entry(index, table, |layout| {
            let choice = Step::Choose(cases(&EntryFields::new(layout)));
            let when = layout
                .kind
                .filter(|_| table.owner.is_none())
                .map(|field| (Value::Field(field), kind.number(Release::DEFAULT).into()));
            vec![Step::Choose(vec![Case { when: when.into_iter().collect(), then: vec![choice] }])]
        })
    }));
    steps
}
