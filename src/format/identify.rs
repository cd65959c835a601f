//! Tells formats apart by content, since file names and declared kinds are often wrong.

use std::fmt::{self, Display};

use object::{FileKind, elf};

use super::magic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Package,
    Archive,
    Bitcode,
    /// ELF for a CPU.
    Elf,
    Cubin,
    /// ELF for an AMD GPU.
    AmdCodeObject,
    Coff,
    Fatbin,
    Spirv,
    Ptx,
    Unknown,
}

impl Format {
    pub fn of(data: &[u8]) -> Format {
        if data.starts_with(&elf::ELFMAG) {
            return match super::elf::machine(data) {
                Some(elf::EM_CUDA) => Format::Cubin,
                Some(elf::EM_AMDGPU) => Format::AmdCodeObject,
                _ => Format::Elf,
            };
        }
        let magics: [(&[u8], Format); 7] = [
            (&magic::PACKAGE, Format::Package),
            (magic::ARCHIVE, Format::Archive),
            (magic::THIN_ARCHIVE, Format::Archive),
            (&magic::BITCODE, Format::Bitcode),
            (&magic::BITCODE_WRAPPER, Format::Bitcode),
            (&magic::FATBIN, Format::Fatbin),
            (&magic::SPIRV, Format::Spirv),
        ];
        if let Some((_, format)) = magics.iter().find(|(magic, _)| data.starts_with(magic)) {
            return *format;
        }
        match FileKind::parse(data) {
            Ok(FileKind::Coff | FileKind::CoffBig | FileKind::Pe32 | FileKind::Pe64) => Format::Coff,
            _ if is_ptx(data) => Format::Ptx,
            _ => Format::Unknown,
        }
    }

    pub fn is_elf(self) -> bool {
        matches!(self, Format::Elf | Format::Cubin | Format::AmdCodeObject)
    }
}

/// PTX has no magic number, but its first directive must be `.version`.
fn is_ptx(mut text: &[u8]) -> bool {
    loop {
        text = text.trim_ascii_start();
        let comment_end: &[u8] = match text.first_chunk() {
            Some(b"//") => b"\n",
            Some(b"/*") => b"*/",
            _ => return text.starts_with(b".version"),
        };
        match memchr::memmem::find(text, comment_end) {
            Some(end) => text = &text[end + comment_end.len()..],
            None => return false,
        }
    }
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Format::Package => "package",
            Format::Archive => "archive",
            Format::Bitcode => "bitcode",
            Format::Elf => "elf",
            Format::Cubin => "cubin",
            Format::AmdCodeObject => "hsaco",
            Format::Coff => "coff",
            Format::Fatbin => "fatbin",
            Format::Spirv => "spirv",
            Format::Ptx => "ptx",
            Format::Unknown => "unknown",
        })
    }
}
