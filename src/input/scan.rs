//! What one host object brings to an offload link.

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::carrier::Carrier;
use super::image::Image;
use crate::bytes::Bytes;
use crate::format::bitcode::Bitcode;
use crate::format::elf::Elf;
use crate::format::entries::{self, Table};
use crate::format::hooks::Hook;
use crate::format::{Format, bundle, fatbin, symbols};
use crate::origin::Printable;
use crate::target::Release;

#[derive(Default)]
pub struct Offload {
    pub images: Vec<Image>,
    /// The tables that it adds kernels or variables to.
    pub tables: Vec<Table>,
    /// The hooks that it leaves for a device link to define.
    pub hooks: Vec<Vec<u8>>,
    /// The hooks that it defines, being the result of another tool's device link.
    pub supplied_hooks: Vec<Vec<u8>>,
    /// It is itself a registration object, so a wrapper has already been over this link.
    pub is_registration: bool,
    /// It registers CUDA kernels without our help.
    pub has_cuda_stubs: bool,
}

impl Offload {
    pub fn scan(data: &Bytes) -> Result<Offload> {
        let carrier = Carrier::parse(data)?;
        let mut offload = Offload::default();
        match &carrier {
            Carrier::Elf(elf) => {
                offload.tables.extend(
                    entries::tables_of(elf)?
                        .into_iter()
                        .filter(|&(_, size)| size > 0)
                        .map(|(table, _)| table),
                );
                offload.has_cuda_stubs = elf.section_named(".nvFatBinSegment").is_some();
                offload.is_registration =
                    elf.section_named(".init_array.101").is_some() && walks_open_table(data)?;
                offload.scan_self_registering(elf, data)?;
            }
            Carrier::Bitcode(bitcode, modules) => {
                let producer = bitcode.producer();
                for name in modules.iter().flat_map(|module| &module.section_names) {
                    offload.tables.extend(Table::of_bitcode_section(name, producer)?);
                }
            }
            Carrier::Package | Carrier::Coff | Carrier::Other => {}
        }
        offload.images.extend(
            carrier.into_images(data)?.into_iter().filter(|image| !image.is_linked).map(Image::packaged),
        );
        Ok(offload)
    }

    /// Objects of nvcc and of clang's old driver, and what their device links make.
    fn scan_self_registering(&mut self, elf: &Elf, data: &Bytes) -> Result<()> {
        let telling =
            [fatbin::RELOCATABLE_SECTION.as_bytes(), b"__nv_module_id", b".hip_gpubin_handle", bundle::MAGIC];
        if !elf
            .sections
            .iter()
            .any(|section| telling.iter().any(|prefix| elf.name_starts_with(section, prefix)))
        {
            return Ok(());
        }
        for symbol in symbols::read(data)?.into_iter().filter(|symbol| Hook::of(symbol.name).is_some()) {
            if symbol.is_definition() { &mut self.supplied_hooks } else { &mut self.hooks }
                .push(symbol.name.to_vec());
        }
        if self.hooks.is_empty() {
            return Ok(());
        }
        ensure!(
            self.supplied_hooks.is_empty(),
            "it merges device code that is linked with device code that is not"
        );

        let mut containers: Vec<fatbin::Fatbin> = Vec::new();
        let mut read = elf.reader();
        for (name, section) in elf.named_sections()? {
            let mut contents = || read(section).map(|bytes| data.share(bytes));
            let place = || Printable(name).to_string();
            if name == fatbin::RELOCATABLE_SECTION.as_bytes() {
                containers.extend(contents().and_then(|bytes| fatbin::read(&bytes)).with_context(place)?);
            } else if let Some(id) = bundle::Id::of_section(name) {
                self.images.extend(Image::bundled(id, contents().with_context(place)?));
            }
        }
        for (module, container) in containers.into_iter().enumerate() {
            self.images
                .extend(container.entries.into_iter().filter_map(|entry| Image::in_fatbin(entry, module)));
        }
        Ok(())
    }

    /// Forgets the device code that another tool's device link has taken care of.
    pub fn leave_alone_if(&mut self, is_supplied: impl Fn(&[u8]) -> bool) {
        if self.hooks.iter().any(|hook| is_supplied(hook)) {
            self.hooks.clear();
            self.images.clear();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.tables.is_empty()
    }

    /// Whether the host can launch, or name, anything in its device code.
    pub fn registers_something(&self) -> bool {
        !self.tables.is_empty() || !self.hooks.is_empty()
    }

    /// The names of the kernels and variables that the object in `data` has entries for.
    pub fn entry_names<'a>(&self, data: &'a [u8]) -> Result<Vec<&'a [u8]>> {
        if Format::of(data) == Format::Bitcode {
            return Ok(self.entry_symbols(data)?.into_iter().filter_map(entries::name_of_symbol).collect());
        }
        let names: Vec<Vec<&[u8]>> =
            self.tables.iter().map(|table| entries::names(data, table)).collect::<Result<_>>()?;
        Ok(names.concat())
    }

    /// The symbols that stand for those entries.
    pub fn entry_symbols<'a>(&self, data: &'a [u8]) -> Result<Vec<&'a [u8]>> {
        if self.tables.is_empty() {
            return Ok(Vec::new());
        }
        let defined = symbols::read(data)?.into_iter().filter(symbols::Symbol::is_definition);
        Ok(defined.map(|symbol| symbol.name).filter(|name| entries::name_of_symbol(name).is_some()).collect())
    }
}

/// Whether the object calls a runtime to register the entries of other objects.
fn walks_open_table(data: &[u8]) -> Result<bool> {
    let symbols = symbols::read(data)?;
    let needs = |wanted: &dyn Fn(&[u8]) -> bool| {
        symbols.iter().any(|symbol| !symbol.is_definition() && wanted(symbol.name))
    };
    Ok(needs(&|name| name.starts_with(b"__start_") && name.ends_with(b"_entries"))
        && needs(&|name| name == b"__tgt_register_lib" || name.ends_with(b"RegisterFatBinary")))
}

/// The release of clang that compiled a host object, where it says.
pub fn producer(data: &[u8]) -> Option<Release> {
    if Format::of(data) == Format::Bitcode {
        return Bitcode::parse(data).ok()?.producer();
    }
    let elf = Elf::parse(data).ok()?;
    Release::parse(elf.contents_named(".comment").ok()?.split_once_str("clang version ")?.1)
}
