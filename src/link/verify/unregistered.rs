//! Finds the instances of kernel templates that only nvcc's host pass has seen, which it does not register.
//!
//! The host function of an instance calls a wrapper. The device pass specializes that for each instance that it
//! sees, and the wrapper that is left for the others calls `cudaLaunchKernel` with no kernel. An optimizing host
//! compiler inlines the wrapper, and leaves nothing to find.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use super::definitions::shorten;
use crate::format::demangle::demangle_without_parameters;
use crate::format::elf::{Elf, Place};
use crate::link::nvcc;
use crate::link::selection::Source;
use crate::origin::{Origin, name_some};

const WRAPPER: &str = "__wrapper__device_stub_";
const LAUNCH: &[u8] = b"cudaLaunchKernel";

/// Returns a warning for each object with such an instance.
pub fn check(taken: &[Source]) -> Result<Vec<String>> {
    let mut gaps: Vec<(&Origin, String)> = Vec::new();
    for (index, source) in taken.iter().enumerate() {
        let launches = || {
            Ok::<_, anyhow::Error>(
                source.object.symbols()?.iter().any(|symbol| symbol.name.starts_with(LAUNCH)),
            )
        };
        if nvcc::module_count(source.offload).is_none() || !launches()? {
            continue;
        }
        let origin = source.origin();
        let mut kernels = without_kernel(&source.object.part.data).with_context(|| origin.to_string())?;
        remove_overridden(&mut kernels, source, &taken[..index])?;
        if !kernels.is_empty() {
            let warning = format!(
                "no device code in {origin} for {}, which only nvcc's host pass instantiates; instantiate it outside any test of __CUDA_ARCH__",
                name_some(kernels)
            );
            gaps.push((origin, warning));
        }
    }
    Ok(shorten(gaps))
}

/// The instances whose wrapper launches no kernel.
fn without_kernel(object: &[u8]) -> Result<BTreeSet<String>> {
    let elf = Elf::parse(object)?;
    let symbols = elf.named_symbols()?;
    let mut launches: Vec<(usize, u64)> = Vec::new();
    elf.for_each_relocation(
        |section| elf.name_starts_with(section, b".text"),
        |section, relocation| {
            if symbols.get(relocation.symbol).is_some_and(|(name, _)| name.starts_with(LAUNCH)) {
                launches.push((section, relocation.offset));
            }
            Ok(())
        },
    )?;
    launches.sort_unstable();
    let wrappers = symbols.iter().filter(|(name, symbol)| {
        let Place::Section(section) = symbol.place else { return false };
        let next = launches.get(launches.partition_point(|&launch| launch < (section, symbol.value)));
        next.is_some_and(|&launch| launch < (section, symbol.value.saturating_add(symbol.size)))
            && name.contains_str(WRAPPER)
    });
    Ok(wrappers.map(|(name, _)| demangle_without_parameters(name).replacen(WRAPPER, "", 1)).collect())
}

/// The host function is weak, so the linker takes that of an `earlier` object, which may be registered.
fn remove_overridden(kernels: &mut BTreeSet<String>, source: &Source, earlier: &[Source]) -> Result<()> {
    if kernels.is_empty() {
        return Ok(());
    }
    let names = source.object.symbols()?.iter().map(|symbol| symbol.name);
    let functions: FxHashSet<&[u8]> =
        names.filter(|name| kernels.contains(&demangle_without_parameters(name))).collect();
    for other in earlier {
        for symbol in other.object.symbols()? {
            if symbol.is_definition() && functions.contains(symbol.name) {
                kernels.remove(&demangle_without_parameters(symbol.name));
            }
        }
    }
    Ok(())
}
