//! Explains failed links in terms of the user's files rather than our temporary ones.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Error, Result, anyhow, ensure};
use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use crate::args::linker::LinkLine;
use crate::bytes::Bytes;
use crate::format::demangle::demangle;
use crate::format::symbols::{self, State};
use crate::format::{Format, elf, fatbin};
use crate::input::inputs::Inputs;
use crate::origin::{name_some, printable_path};
use crate::plan::{DeviceLink, Plan};
use crate::sys::process::Command;

/// A tool's messages, with each extracted file named after the object that it came from.
pub fn in_users_terms(output: &[u8], link: &DeviceLink, scratch: &Path) -> Vec<u8> {
    let mut text = output.to_vec();
    for input in link.all_inputs().filter(|_| !output.is_empty()) {
        for path in [input.path.clone(), input.path.with_extension("cubin")] {
            text = text.replace(path.as_os_str().as_bytes(), input.origin.to_string());
        }
    }
    text.replace(scratch.join("").as_os_str().as_bytes(), "")
}

/// nvlink and GNU ld can exit with success when the disk is full, and leave what they could write.
pub fn check_whole(made: &Bytes, path: &Path) -> Result<()> {
    let is_whole = match Format::of(made) {
        Format::Cubin => elf::end_of_tables(made).is_some_and(|end| end <= made.len()),
        Format::Elf => elf::Elf::parse(made).is_ok(),
        Format::Fatbin => fatbin::read(made).is_ok(),
        format => format != Format::Unknown,
    };
    ensure!(is_whole, "{} is cut off after {} bytes; is the disk full?", printable_path(path), made.len());
    Ok(())
}

/// An input that we could not read is the likely cause of a failed device link.
pub fn with_unread_inputs(error: Error, inputs: &Inputs) -> Error {
    match &inputs.unread()[..] {
        [] => error,
        unread => anyhow!("{error:#}; cannot find or read {}", name_some(unread)),
    }
}

pub fn device_failure(link: &DeviceLink, command: &Command, status: ExitStatus, output: &[u8]) -> String {
    let origins = name_some(link.all_inputs().map(|input| &input.origin));
    let mut message =
        format!("device link for {} failed ({}, {status}); it linked {origins}", link.target, command.name());
    // After LTO the linker sees one merged object, and cannot say who wanted a symbol.
    if link.all_inputs().any(|input| Format::of(&input.data) == Format::Bitcode) {
        undefined_symbols(link, output).iter().for_each(|note| message += &format!("\n  {note}"));
    }
    message
}

/// Notes on the symbols that no input defines and that `output` complains of.
fn undefined_symbols(link: &DeviceLink, output: &[u8]) -> Vec<String> {
    let tables: Vec<_> =
        link.all_inputs().map(|input| symbols::read(&input.data).unwrap_or_default()).collect();
    let defined: FxHashSet<&[u8]> =
        tables.iter().flatten().filter(|symbol| symbol.is_definition()).map(|symbol| symbol.name).collect();
    let mut notes: Vec<String> = Vec::new();
    for (input, table) in link.all_inputs().zip(&tables) {
        for symbol in
            table.iter().filter(|symbol| symbol.state == State::Undefined && !defined.contains(symbol.name))
        {
            let readable = demangle(symbol.name);
            if output.contains_str(symbol.name) || output.contains_str(&readable) {
                notes.push(format!("{} needs {readable}, which no device code defines", input.origin));
            }
        }
    }
    notes
}

/// After a failed host link: advice for each runtime that no input supplies.
pub fn missing_runtimes(plan: &Plan, inputs: &Inputs, line: &LinkLine) -> Vec<String> {
    if line.relocatable {
        return Vec::new();
    }
    let is_defined = |function: &str| {
        let mut tables =
            inputs.objects.iter().flat_map(|object| symbols::read(&object.part.data).unwrap_or_default());
        tables.any(|symbol| symbol.is_definition() && symbol.name == function.as_bytes())
    };
    let lacking =
        plan.bundles.iter().map(|bundle| bundle.runtime).filter(|runtime| !is_defined(runtime.library().0));
    lacking
        .map(|runtime| {
            let (function, options) = runtime.library();
            format!(
                "the inputs hold {} code, but no library on the line defines {function}; add {options}",
                runtime.kind()
            )
        })
        .collect()
}
