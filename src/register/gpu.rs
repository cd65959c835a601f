//! Registration with the CUDA and HIP runtimes, which take a fat binary and then a call per entry.

use object::elf::SHT_PROGBITS;

use super::program::{Address, Case, Label, Program, Step, Value, Word, call, call_into, finalize_at_exit};
use crate::format::bundle;
use crate::format::entries::{Layout, Table};
use crate::target::{OffloadKind, Release};

pub const CUDA_REGISTER: &str = "__cudaRegisterFatBinary";
pub const HIP_REGISTER: &str = "__hipRegisterFatBinary";

const HANDLE_SLOT: Address = Label::State.at(0);
const HANDLE: Value = Value::Stored(HANDLE_SLOT);
const NULL: Value = Value::Number(0);

/// What an entry with a size is, in the low bits of its flags.
const VARIABLE: i32 = 0;
const MANAGED: i32 = 1;
const SURFACE: i32 = 2;
const TEXTURE: i32 = 3;

/// The fields of the entry that the loop is at.
struct Entry {
    address: Value,
    name: Value,
    size: Value,
    data: Value,
    /// A managed variable's host pointer. Short entries lack it, so theirs cannot be registered.
    aux: Option<Value>,
    sort: Value,
    is_extern: Value,
    is_constant: Value,
    is_normalized: Value,
}

impl Entry {
    fn new(layout: &Layout) -> Entry {
        let flags = |shift: u8, mask: u8| Value::Bits { field: layout.flags, shift, mask };
        Entry {
            address: Value::Field(layout.address),
            name: Value::Field(layout.name),
            size: Value::Field(layout.size),
            data: Value::Field(layout.data),
            aux: layout.aux.map(Value::Field),
            sort: flags(0, 7),
            is_extern: flags(3, 1),
            is_constant: flags(4, 1),
            is_normalized: flags(5, 1),
        }
    }

    fn when(&self, sort: i32, then: Step) -> Case {
        Case { when: vec![(self.sort, sort)], then }
    }

    /// The two calls that both runtimes declare alike. An entry without a size is a kernel.
    fn kernel_and_variable(
        &self,
        register_function: &'static str,
        register_variable: &'static str,
    ) -> Vec<Case> {
        let Entry { address, name, size, is_extern, is_constant, .. } = *self;
        let no_thread_limit = Value::Number(-1);
        let kernel = call(
            register_function,
            [HANDLE, address, name, name, no_thread_limit, NULL, NULL, NULL, NULL, NULL],
        );
        let variable =
            call(register_variable, [HANDLE, address, name, name, is_extern, size, is_constant, NULL]);
        vec![Case { when: vec![(size, 0)], then: kernel }, self.when(VARIABLE, variable)]
    }
}

pub fn cuda(tables: &[Table]) -> Program {
    // libcudart no longer has functions to register surfaces and textures.
    let cases = |entry: &Entry| {
        let Entry { address, name, size, is_extern, is_constant, .. } = *entry;
        let mut cases = entry.kernel_and_variable("__cudaRegisterFunction", "__cudaRegisterVar");
        cases.extend(entry.aux.map(|pointer| {
            let args = [HANDLE, pointer, address, name, is_extern, size, is_constant, NULL];
            entry.when(MANAGED, call("__cudaRegisterManagedVar", args))
        }));
        cases
    };
    let mut constructor = register_all(CUDA_REGISTER, OffloadKind::Cuda, tables, cases);
    constructor.extend([call("__cudaRegisterFatBinaryEnd", [HANDLE]), finalize_at_exit()]);
    Program {
        images_section: ".nv_fatbin",
        images_type: SHT_PROGBITS,
        images_alignment: 16,
        descriptor_section: ".nvFatBinSegment",
        descriptor: descriptor(0x4662_43B1),
        constructor,
        finalizer: vec![call("__cudaUnregisterFatBinary", [HANDLE])],
    }
}

pub fn hip(tables: &[Table]) -> Program {
    let cases = |entry: &Entry| {
        let Entry { address, name, size, data, is_extern, is_normalized, .. } = *entry;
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
    let mut constructor = register_all(HIP_REGISTER, OffloadKind::Hip, tables, cases);
    constructor.push(finalize_at_exit());
    Program {
        images_section: ".hip_fatbin",
        images_type: SHT_PROGBITS,
        images_alignment: bundle::ALIGNMENT,
        descriptor_section: ".hipFatBinSegment",
        descriptor: descriptor(0x4849_5046),
        constructor,
        finalizer: vec![call("__hipUnregisterFatBinary", [HANDLE])],
    }
}

/// A magic number and version 1, the fat binary, and a null pointer.
fn descriptor(magic: u32) -> Vec<Word> {
    vec![Word::Number(u64::from(magic) | 1 << 32), Word::Pointer(Label::Images.at(0)), Word::Number(0)]
}

fn register_all(
    register: &'static str,
    kind: OffloadKind,
    tables: &[Table],
    cases: impl Fn(&Entry) -> Vec<Case>,
) -> Vec<Step> {
    let mut steps = vec![call_into(HANDLE_SLOT, register, [Value::Address(Label::Descriptor.at(0))])];
    for (index, table) in tables.iter().enumerate() {
        let mut cases = cases(&Entry::new(table.layout));
        if let (None, Some(field)) = (table.owner, table.layout.kind) {
            let is_ours = (Value::Field(field), kind.number(Release::DEFAULT).into());
            cases.iter_mut().for_each(|case| case.when.insert(0, is_ours));
        }
        steps.push(Step::ForEach { table: index, stride: table.layout.stride, cases });
    }
    steps
}
