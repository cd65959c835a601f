//! Finds what one host object brings to an offload link.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::format::elf::{self, Elf};
use crate::format::entries::{self, Table};
use crate::format::hooks::{self, CUDA_ENTRIES, Hook};
use crate::format::symbols::Symbol;
use crate::format::{bundle, cuda_records, fatbin};
use crate::input::image::{self, Producer};
use crate::input::part::Part;
use crate::input::symbols::LazySymbols;
use crate::input::walk::{Carrier, Scope};
use crate::link::nvcc;
use crate::link::objects::{CONTAINER_SECTIONS, Object, Offload};

pub fn scan(part: &Arc<Part>) -> Object {
    let mut object =
        Object { part: Arc::clone(part), offload: Ok(Offload::default()), symbols: LazySymbols::default() };
    // A shared library has had a device link of its own.
    if !elf::is_shared(&part.data) {
        object.offload = read_offload(&object);
    }
    object
}

fn read_offload(object: &Object) -> Result<Offload> {
    let carrier = Carrier::parse(&object.part.data)?;
    let mut offload = Offload::default();
    match &carrier {
        Carrier::Elf(elf) => {
            let tables = entries::tables_of(elf)?.into_iter().filter(|&(_, size)| size > 0);
            offload.tables.extend(tables.map(|(table, _)| table));
            offload.has_cuda_stubs = elf.section_named(cuda_records::SECTION).is_some();
            offload.has_renamed_table =
                elf.sections.iter().any(|section| entries::is_renamed_table(elf, section));
            offload.has_linked_container =
                [fatbin::SECTION, bundle::SECTION].iter().any(|name| elf.section_named(name).is_some());
            let containers = CONTAINER_SECTIONS.iter().filter_map(|name| elf.section_named(name));
            offload.container_bytes =
                containers.map(|section| section.size.min(object.part.data.len() as u64)).sum();
            offload.has_host_lto =
                offload.has_cuda_stubs && elf.sections.iter().any(|section| nvcc::is_host_lto(elf, section));
            offload.has_unretained_table = offload.has_renamed_table
                && elf.sections.iter().any(|section| entries::is_unretained_renamed_table(elf, section));
            if let Some(section) = elf.section_named(".deplibs") {
                let names = elf.contents(section)?.split(|&byte| byte == 0).filter(|name| !name.is_empty());
                offload.dependent_libraries.extend(names.map(<[u8]>::to_vec));
            }
            offload.is_registration = elf.section_named(".init_array.101").is_some()
                && registers_other_objects(object.symbols_without_context()?);
            if may_have_hooks(elf) {
                read_hooks(&mut offload, object.symbols_without_context()?)?;
                // A device-link object has only the CUDA code, and leaves the rest to the wrapper.
                offload.is_registration &= offload.supplied_hooks.is_empty();
            }
        }
        Carrier::Bitcode(bitcode, modules) => {
            offload
                .dependent_libraries
                .extend(bitcode.dependent_libraries()?.into_iter().map(<[u8]>::to_vec));
            offload.has_linked_container = (modules.iter())
                .any(|module| module.has_section(fatbin::SECTION) || module.has_section(bundle::SECTION));
            offload.has_cuda_stubs = modules.iter().any(|module| module.has_section(cuda_records::SECTION));
            let release = bitcode.producer();
            for name in modules.iter().flat_map(|module| &module.section_names) {
                offload.tables.extend(Table::of_bitcode_section(name, release)?);
            }
        }
        Carrier::Other => {}
    }
    // Code that is linked already need not be readable.
    let scope = if offload.supplied_hooks.is_empty() { Scope::LinkInputs } else { Scope::Packages };
    offload.images = image::images_in(&carrier.into_holders(&object.part, scope)?)?;
    offload.images.retain(|image| match image.producer {
        Producer::Clang => image.is_relocatable,
        // A file of only device functions has no hooks.
        Producer::OldClang => true,
        // Without an undefined hook, the object's device link has been done.
        Producer::Nvcc { .. } => !offload.hooks.is_empty() && nvcc::is_linkable(image),
        Producer::Unknown => false,
    });
    Ok(offload)
}

/// True of the objects of nvcc and of clang's old driver, and of what their device links make.
fn may_have_hooks(elf: &Elf) -> bool {
    let prefixes = [
        fatbin::RELOCATABLE_SECTION.as_bytes(),
        hooks::MODULE_SECTION.as_bytes(),
        b".hip_gpubin_handle",
        bundle::MAGIC,
    ];
    elf.sections.iter().any(|section| prefixes.iter().any(|prefix| elf.name_starts_with(section, prefix)))
}

fn read_hooks(offload: &mut Offload, symbols: &[Symbol]) -> Result<()> {
    for symbol in
        symbols.iter().filter(|symbol| Hook::of(symbol.name).is_some() || symbol.name == CUDA_ENTRIES)
    {
        let hooks = if symbol.is_definition() { &mut offload.supplied_hooks } else { &mut offload.hooks };
        hooks.push(symbol.name.to_vec());
    }
    offload.calls_runtime =
        !offload.hooks.is_empty() && symbols.iter().any(|symbol| hooks::is_registration_call(symbol.name));
    ensure!(
        offload.hooks.is_empty() || offload.supplied_hooks.is_empty(),
        "it merges device code that is linked with device code that is not"
    );
    Ok(())
}

/// Whether the object calls a runtime to register the entries of other objects.
fn registers_other_objects(symbols: &[Symbol]) -> bool {
    let needs = |is_wanted: fn(&[u8]) -> bool| {
        symbols.iter().any(|symbol| !symbol.is_definition() && is_wanted(symbol.name))
    };
    needs(|name| name.starts_with(b"__start_") && name.ends_with(b"_entries"))
        && needs(|name| name == b"__tgt_register_lib" || name.ends_with(b"RegisterFatBinary"))
}
