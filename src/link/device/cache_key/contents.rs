//! What the tools make of a file's contents: which parts they read, and whether those name other files.

use std::path::PathBuf;

use anyhow::Result;
use object::elf::SectionType;

use crate::format::archive::{self, Member};
use crate::format::elf::Elf;
use crate::format::{Format, bitcode, cuda_records, debug_line, fatbin, hooks};
use crate::sys::path::os_string;

/// The section that lists the libraries of `#pragma comment(lib, ...)`.
const DEPENDENT_LIBRARIES: SectionType = SectionType(0x6fff_4c04);
/// The commands of a linker script that name files or folders.
const FILE_COMMANDS: [&[u8]; 6] = [b"INPUT", b"GROUP", b"INCLUDE", b"SEARCH_DIR", b"STARTUP", b"OUTPUT"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reader {
    /// lld, for an input or a linker script.
    Lld,
    Other,
}

impl Reader {
    pub fn finds_other_files(self, data: &[u8]) -> bool {
        match Format::of(data) {
            _ if data.starts_with(archive::THIN_MAGIC) => true,
            _ if self == Reader::Other => false,
            Format::Archive => {
                let (members, outcome) = archive::members(data);
                let is_plain = |member: &Member| matches!(member, Member::Stored { data, .. } if !object_names_files(data));
                outcome.is_err() || !members.iter().all(is_plain)
            }
            format if format.is_elf() || format == Format::Bitcode => object_names_files(data),
            // lld takes anything else for a script.
            _ => data
                .split(|byte| !byte.is_ascii_uppercase() && *byte != b'_')
                .any(|word| FILE_COMMANDS.contains(&word)),
        }
    }
}

/// Whether an object may make lld open files that its command line does not name.
pub fn object_names_files(data: &[u8]) -> bool {
    match Format::of(data) {
        Format::Bitcode => bitcode::may_name_files(data),
        format if format.is_elf() => !Elf::parse(data)
            .is_ok_and(|elf| elf.sections.iter().all(|section| section.kind != DEPENDENT_LIBRARIES)),
        _ => false,
    }
}

/// ptxas, also the one inside nvlink, looks up each source file of a line table and records its size and time.
pub fn dated_by_ptxas(output: &[u8]) -> Result<Vec<PathBuf>> {
    if Format::of(output) != Format::Cubin {
        return Ok(Vec::new());
    }
    Ok(debug_line::source_files(output)?.iter().map(|path| os_string(path).into()).collect())
}

/// All that nvlink reads of one of nvcc's host objects: the ELF identification, type and machine, and then
/// the name and contents of each of NVIDIA's sections. `None` for any other file.
pub fn read_by_nvlink(object: &[u8]) -> Option<Vec<&[u8]>> {
    const HEADER_START: usize = 20;
    const NAMES: [&str; 4] =
        [fatbin::RELOCATABLE_SECTION, fatbin::SECTION, cuda_records::SECTION, hooks::MODULE_SECTION];
    let elf = Elf::parse(object).ok().filter(|_| Format::of(object) == Format::Elf)?;
    let (mut name_of, mut read) = (elf.name_reader(), elf.reader());
    let mut parts: Vec<&[u8]> = vec![object.get(..HEADER_START)?];
    for section in &elf.sections {
        if elf.name_starts_with(section, b".nvHR") || NAMES.iter().any(|name| elf.is_named(section, name)) {
            parts.extend([name_of(section).ok()?, read(section).ok()?]);
        }
    }
    Some(parts)
}
