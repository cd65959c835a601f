//! Registration with libomptarget, which takes one descriptor and reads the entries itself.

use std::ops::Range;

use super::Registration;
use super::program::{Address, Case, Label, Program, Step, Value, Word, call, call_into, finalize_at_exit};
use crate::format::entries::Field;
use crate::format::package;
use crate::target::{OffloadKind, Release};

pub const REGISTER: &str = "__tgt_register_lib";

/// The descriptor and each image record are four words, and end in the bounds of the table.
const RECORD_SIZE: u64 = 32;
const TABLE_START_FIELD: u64 = 16;
const TABLE_STOP_FIELD: u64 = 24;

const COPY_START: Address = Label::State.at(0);
const COPY_STOP: Address = Label::State.at(8);

pub fn program(registration: &Registration, images: &[Range<u64>]) -> Program {
    let pointer = |label: Label, offset: u64| Word::Pointer(label.at(offset));
    let record = |first: Word, second: Word| {
        [first, second, pointer(Label::TableStart(0), 0), pointer(Label::TableStop(0), 0)]
    };
    let mut descriptor: Vec<Word> =
        record(Word::Number(images.len() as u64), pointer(Label::Descriptor, RECORD_SIZE)).into();
    for image in images {
        descriptor.extend(record(pointer(Label::Images, image.start), pointer(Label::Images, image.end)));
    }

    let this = [Value::Address(Label::Descriptor.at(0))];
    let mut program = Program {
        // A later link must not merge a finished image into the packages that it discards.
        images_section: if registration.table_suffix.is_some() {
            ".llvm.offloading.relocatable"
        } else {
            package::SECTION
        },
        images_type: package::SECTION_TYPE,
        images_alignment: package::ALIGNMENT,
        descriptor_section: ".data.rel.ro",
        descriptor,
        constructor: vec![call(REGISTER, this), finalize_at_exit()],
        finalizer: vec![call("__tgt_unregister_lib", this)],
    };
    let layout = registration.tables[0].layout;
    if let Some(kind) = layout.kind.filter(|_| registration.has_foreign_entries) {
        program.descriptor_section = ".data";
        program.constructor.splice(..0, copy_own_entries(kind, layout.stride, images.len() as u64 + 1));
        program.finalizer.push(call("free", [Value::Stored(COPY_START)]));
    }
    program
}

/// The runtime crashes on a CUDA or HIP entry in front of its own, so it gets a copy without them.
fn copy_own_entries(kind: Field, stride: u8, records: u64) -> Vec<Step> {
    let own = Case {
        when: vec![(Value::Field(kind), OffloadKind::OpenMp.number(Release::DEFAULT).into())],
        then: call_into(
            COPY_STOP,
            "mempcpy",
            [Value::Stored(COPY_STOP), Value::Entry, Value::Number(stride.into())],
        ),
    };
    let mut steps = vec![
        call_into(COPY_START, "malloc", [Value::TableSize(0)]),
        Step::Store { value: Value::Stored(COPY_START), to: COPY_STOP },
        Step::ForEach { table: 0, stride, cases: vec![own] },
    ];
    for record in 0..records {
        for (bound, field) in [(COPY_START, TABLE_START_FIELD), (COPY_STOP, TABLE_STOP_FIELD)] {
            steps.push(Step::Store {
                value: Value::Stored(bound),
                to: Label::Descriptor.at(record * RECORD_SIZE + field),
            });
        }
    }
    steps
}
