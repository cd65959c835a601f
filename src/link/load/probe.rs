//! Reads just enough of an input to rule out device code, and keeps no object or library in memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use super::scan::scan;
use crate::bytes::Bytes;
use crate::format::archive::header::{self, Role};
use crate::format::elf::Elf;
use crate::format::{Format, archive, elf};
use crate::input::part::Part;
use crate::sys::file;

/// Covers an ELF file header, or an archive's magic number and first member header.
const HEAD_SIZE: usize = archive::MAGIC.len() + header::SIZE;

/// An object that registers a kernel or a variable defines a symbol with one of these in its name: an offload
/// entry, the record of a relocatable CUDA fat binary, or the ID of a HIP source file.
const SIGNS: [&[u8]; 3] = [b"offloading.entry.", b"__fatbinwrap", b"__hip_cuid_"];

#[derive(Default)]
pub struct Probe {
    /// Once one file may have device code, the others need not be read.
    has_given_up: AtomicBool,
}

impl Probe {
    /// Fails if the file may have device code. Otherwise returns what the search for further inputs needs
    /// of it: all of a script, and of anything else only a header that tells its processor.
    pub fn read(&self, path: &Path) -> Result<Part> {
        ensure!(!self.has_given_up.load(Ordering::Relaxed), "another input may have device code");
        let data = abridge(path).inspect_err(|_| self.has_given_up.store(true, Ordering::Relaxed))?;
        Ok(Part::new(path, data))
    }
}

/// Whether a linked file calls an offload runtime, or holds CUDA's static one.
pub fn uses_offload_runtime(output: &Path) -> Result<bool> {
    // The static runtime loads the driver with the last of these, which little else calls.
    const IMPORTS: [&[u8]; 6] = [b"cuda", b"__cuda", b"hip", b"__hip", b"__tgt_", b"dlmopen"];
    let data = file::read(output)?;
    let elf = Elf::parse(&data)?;
    let table = if elf.is_relocatable() { elf.symbol_table()? } else { elf.dynamic_symbol_table()? };
    let mut imports =
        table.iter().filter(|symbol| !symbol.is_defined()).filter_map(|symbol| table.name(&symbol).ok());
    Ok(imports.any(|name| IMPORTS.iter().any(|start| name.starts_with(start))))
}

fn abridge(path: &Path) -> Result<Bytes> {
    let file = File::open(path)?;
    let head = head_at(&file, 0)?;
    if elf::is_shared(&head) {
        return Ok(head.into());
    }
    if Format::of(&head) == Format::Archive {
        return abridge_archive(&file, &head).map(Bytes::from);
    }
    let data = file::read_open(file)?;
    if Format::of(&data) == Format::Unknown {
        return Ok(data);
    }
    let offload = scan(&Arc::new(Part::new(path, data))).offload?;
    ensure!(
        offload.is_empty() && !offload.is_registration && !offload.has_unretained_table,
        "it has device code"
    );
    ensure!(offload.dependent_libraries.is_empty(), "it names further inputs");
    Ok(head.into())
}

/// Judges an archive by its symbol index. Returns the ELF header of its first member, or an empty archive.
fn abridge_archive(file: &File, head: &[u8]) -> Result<Vec<u8>> {
    let start = archive::MAGIC.len();
    if head.len() == start {
        return Ok(archive::MAGIC.to_vec());
    }
    let index = header::parse(&head[start..], start as u64).filter(|(role, _)| *role == Role::Index);
    let (_, index) = index.context("it has no index")?;
    ensure!(!has_sign(file, index.clone())?, "a member has device code");

    let after = |contents: Range<u64>| {
        let offset = contents.end.next_multiple_of(2);
        header::parse(&head_at(file, offset).ok()?, offset)
    };
    let first_member = match after(index) {
        Some((Role::LongNames, names)) => after(names),
        other => other,
    };
    // In a thin archive no ELF header follows, and so the processor stays unknown.
    let member_head = first_member.map(|(_, contents)| head_at(file, contents.start)).transpose()?;
    Ok(member_head.filter(|head| elf::machine(head).is_some()).unwrap_or_else(|| archive::MAGIC.to_vec()))
}

/// Searches the index piece by piece, since it can be tens of megabytes.
fn has_sign(file: &File, index: Range<u64>) -> Result<bool> {
    const STEP: usize = 32 << 10;
    /// Longer than any sign, so that each lies whole in some piece.
    const OVERLAP: usize = 32;
    let mut buffer = [0; STEP + OVERLAP];
    for offset in index.clone().step_by(STEP) {
        let piece = &mut buffer[..(index.end - offset).min((STEP + OVERLAP) as u64) as usize];
        file.read_exact_at(piece, offset)?;
        if SIGNS.iter().any(|sign| memmem::find(piece, sign).is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Shorter than [`HEAD_SIZE`] only at the end of the file.
fn head_at(file: &File, offset: u64) -> Result<Vec<u8>> {
    let mut head = vec![0; HEAD_SIZE];
    let size = file.read_at(&mut head, offset)?;
    head.truncate(size);
    Ok(head)
}
