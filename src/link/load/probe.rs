//! Reads just enough of an input to rule out device code, and keeps no object or library in memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use super::scan::scan;
use crate::bytes::Bytes;
use crate::format::archive::header::{self, Role};
use crate::format::elf::Elf;
use crate::format::openmp_names::PrivateName;
use crate::format::{Format, archive, elf};
use crate::input::part::Part;
use crate::link::objects::HUGE_PAYLOAD;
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
    /// An upper bound for the size of the finished containers so far.
    container_bytes: AtomicU64,
}

impl Probe {
    /// Fails if the file may have device code. Otherwise returns what the search for further inputs needs
    /// of it: all of a script, and of anything else only a header that tells its processor.
    pub fn read(&self, path: &Path) -> Result<Part> {
        ensure!(!self.has_given_up.load(Ordering::Relaxed), "another input may have device code");
        let data = self.abridge(path).inspect_err(|_| self.has_given_up.store(true, Ordering::Relaxed))?;
        Ok(Part::new(path, data))
    }

    fn abridge(&self, path: &Path) -> Result<Bytes> {
        let file = File::open(path)?;
        // System calls are most of the probe's time, and one read takes in all of a small file.
        let mut start = [0; 16 << 10];
        let size = file.read_at(&mut start, 0)?;
        let head = start[..size.min(HEAD_SIZE)].to_vec();
        if elf::is_shared(&head) {
            return Ok(head.into());
        }
        if Format::of(&head) == Format::Archive {
            let (abridged, has_kernels) = abridge_archive(&file, &head)?;
            if has_kernels {
                self.count_containers(file.metadata()?.len())?;
            }
            return Ok(abridged.into());
        }
        let data = if size < start.len() { start[..size].to_vec().into() } else { file::read_open(file)? };
        if Format::of(&data) == Format::Unknown {
            return Ok(data);
        }
        let object = scan(&Arc::new(Part::new(path, data)));
        let offload = object.offload()?;
        ensure!(
            offload.is_empty() && !offload.is_registration && !offload.has_unretained_table,
            "it has device code"
        );
        ensure!(offload.dependent_libraries.is_empty(), "it names further inputs");
        ensure!(
            !offload.has_renamed_table || PrivateName::all_in(object.symbols()?).is_empty(),
            "another object may have the same private names"
        );
        ensure!(!offload.has_host_lto, "host LTO may fail on its fat binary");
        self.count_containers(offload.container_bytes)?;
        Ok(head.into())
    }

    fn count_containers(&self, bytes: u64) -> Result<()> {
        let before = self.container_bytes.fetch_add(bytes, Ordering::Relaxed);
        ensure!(before + bytes <= HUGE_PAYLOAD, "the containers may need a place of their own");
        Ok(())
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

/// Judges an archive by its symbol index. Returns the ELF header of its first member, or an empty archive,
/// and whether it has kernels that need no device link.
fn abridge_archive(file: &File, head: &[u8]) -> Result<(Vec<u8>, bool)> {
    let start = archive::MAGIC.len();
    if head.len() == start {
        return Ok((archive::MAGIC.to_vec(), false));
    }
    let index = header::parse(&head[start..], start as u64).filter(|(role, _)| *role == Role::Index);
    let (_, index) = index.context("it has no index")?;
    ensure!(!has_sign(file, index.clone(), &SIGNS)?, "a member has device code");
    // Most archives are too small for their kernels to matter.
    let has_kernels =
        file.metadata()?.len() > HUGE_PAYLOAD / 256 && has_sign(file, index.clone(), &[b"__device_stub_"])?;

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
    let member_head = member_head.filter(|head| elf::machine(head).is_some());
    Ok((member_head.unwrap_or_else(|| archive::MAGIC.to_vec()), has_kernels))
}

/// Searches the index piece by piece, since it can be tens of megabytes.
fn has_sign(file: &File, index: Range<u64>, signs: &[&[u8]]) -> Result<bool> {
    const STEP: usize = 32 << 10;
    /// Longer than any sign, so that each lies whole in some piece.
    const OVERLAP: usize = 32;
    let mut buffer = [0; STEP + OVERLAP];
    for offset in index.clone().step_by(STEP) {
        let piece = &mut buffer[..(index.end - offset).min((STEP + OVERLAP) as u64) as usize];
        file.read_exact_at(piece, offset)?;
        if signs.iter().any(|sign| memmem::find(piece, sign).is_some()) {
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
