//! Registration with libomptarget, which takes one descriptor and reads the entries itself.

use std::ops::Range;

use super::Registration;
use super::program::{
    Address, Case, Label, Program, Step, Value, Word, call, call_into, for_each_entry, unregister_at_exit,
};
use crate::format::entries::{self, Field, LONG, Layout};
use crate::format::package;
use crate::target::{OffloadKind, Release};

pub const REGISTER: &str = "__tgt_register_lib";

/// The descriptor and each image record have four words. The last two are the start and the end of
/// the table of entries.
const RECORD_SIZE: u64 = 32;
const TABLE_START_FIELD: u64 = 16;
const TABLE_STOP_FIELD: u64 = 24;

/// The bounds of the table that [`gather_entries`] builds.
const COPY_START: Address = Label::State.at(0);
const COPY_STOP: Address = Label::State.at(8);
/// Scratch space for converting a short entry to a long one.
const WIDENED: Address = Label::State.at(16);

pub fn program(registration: &Registration, images: &[Range<u64>]) -> Program {
    let pointer = |label: Label, offset: u64| Word::Pointer(label.at(offset));
    // The runtime tells tables apart by their addresses, and an empty section has the same address as
    // its neighbour. So with no entries, the descriptor's own address serves as the empty table.
    let (start, stop) = match registration.tables[..] {
        [] => (Label::Descriptor, Label::Descriptor),
        _ => (Label::TableStart(0), Label::TableStop(0)),
    };
    let record = |first: Word, second: Word| [first, second, pointer(start, 0), pointer(stop, 0)];
    let mut descriptor: Vec<Word> =
        record(Word::Number(images.len() as u64), pointer(Label::Descriptor, RECORD_SIZE)).into();
    for image in images {
        descriptor.extend(record(pointer(Label::Images, image.start), pointer(Label::Images, image.end)));
    }

    let this = [Value::Address(Label::Descriptor.at(0))];
    let mut register = vec![call(REGISTER, this), unregister_at_exit()];
    let mut unregister = vec![call("__tgt_unregister_lib", this)];
    if registration.is_mixed {
        register.splice(..0, gather_entries(registration, images.len() as u64 + 1));
        unregister.push(call("free", [Value::Stored(COPY_START)]));
    }
    Program {
        // After a relocatable link the images need a section name of their own. Otherwise a later link
        // would merge them with other objects' packages, which it discards.
        images_section: if registration.table_suffix.is_some() {
            ".llvm.offloading.relocatable"
        } else {
            package::SECTION
        },
        images_type: package::SECTION_TYPE,
        images_alignment: package::ALIGNMENT,
        descriptor_section: if registration.is_mixed { ".data" } else { ".data.rel.ro" },
        descriptor,
        state_size: WIDENED.offset + u64::from(LONG.stride),
        functions: vec![register, unregister],
        ..Program::default()
    }
}

/// The runtime takes one table of one layout, and crashes on a CUDA or HIP entry in front of its
/// own. So these steps copy the OpenMP entries to a new table, in the long layout, and point the
/// descriptor and the image records at it.
fn gather_entries(registration: &Registration, records: u64) -> Vec<Step> {
    let own_kind: i32 = OffloadKind::OpenMp.number(Release::DEFAULT).into();
    let append = |entry: Value| {
        call_into(COPY_STOP, "mempcpy", [Value::Stored(COPY_STOP), entry, Value::Number(LONG.stride.into())])
    };
    let copy = |layout: &'static Layout| match layout.kind {
        Some(kind) => vec![Step::Choose(vec![Case {
            when: vec![(Value::Field(kind), own_kind)],
            then: vec![append(Value::Entry)],
        }])],
        None => {
            let set = |field: Field, value: Value| Step::Store {
                value,
                to: Label::State.at(WIDENED.offset + u64::from(field.0)),
            };
            // In the order of their offsets, since each store writes a whole word.
            vec![
                set(entries::VERSION, Value::Number(1 | own_kind << 16)),
                set(LONG.flags, Value::Field(layout.flags)),
                set(LONG.address, Value::Field(layout.address)),
                set(LONG.name, Value::Field(layout.name)),
                set(LONG.size, Value::Field(layout.size)),
                set(LONG.data, Value::Field(layout.data)),
                append(Value::Address(WIDENED)),
            ]
        }
    };

    // Twice the size of the tables is enough, since a long entry is less than twice as large as a short one.
    let mut steps = vec![
        call_into(COPY_START, "calloc", [Value::SizeOfTables(registration.tables.len()), Value::Number(2)]),
        Step::Store { value: Value::Stored(COPY_START), to: COPY_STOP },
    ];
    steps.extend(
        registration.tables.iter().enumerate().map(|(index, table)| for_each_entry(index, table, copy)),
    );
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
