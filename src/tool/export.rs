//! `fatlink-embed --export-kernels`: an object that registers finished CUDA images by itself, with
//! a host symbol for each kernel. Any linker can link it, and any language can launch from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::bytes::{Bytes, Rope};
use crate::format::demangle::demangle;
use crate::format::fatbin::{self, Compression};
use crate::format::package::{self, PackagedImage};
use crate::format::{Format, cubin, ptx};
use crate::link::args::host_cpu::Host;
use crate::link::register::{Cpu, Payload, Registration, Runtime};
use crate::origin::Printable;
use crate::sys::output;
use crate::target::Sm;

#[derive(clap::Args)]
#[group(id = "export")]
pub struct Arguments {
    /// Make a new object that registers the cubins and PTX with CUDA, and has a symbol for each kernel
    #[arg(long, conflicts_with_all = ["object", "remove"])]
    export_kernels: bool,
    /// Write a C header that declares those symbols
    #[arg(long, value_name = "FILE", requires = "export_kernels", conflicts_with = "object")]
    header: Option<PathBuf>,
    /// Put this in front of each kernel's name to make its symbol
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    symbol_prefix: String,
    /// The host that the new object is for
    #[arg(long, value_name = "TRIPLE", default_value = std::env::consts::ARCH)]
    host_triple: String,
}

/// One module, built for several GPUs.
#[derive(Default)]
struct Module {
    entries: Vec<Rope>,
    seen: Vec<(Format, Sm)>,
    kernels: BTreeSet<Vec<u8>>,
}

impl Module {
    fn add(&mut self, image: &Bytes) -> Result<()> {
        let format = Format::of(image);
        let (sm, entry) = fatbin::finished_entry(image, Compression::FOR_ANY_DRIVER)?;
        let found = if format == Format::Ptx { ptx::kernels(image) } else { cubin::kernels(image)? };
        ensure!(
            !self.seen.contains(&(format, sm)),
            "there are two {format} images for {sm}, and CUDA loads only one; make an object of each"
        );
        let found: BTreeSet<Vec<u8>> = found.into_iter().map(|kernel| kernel.name).collect();
        if let (Some((_, first)), Some(name)) =
            (self.seen.first(), found.symmetric_difference(&self.kernels).next())
        {
            bail!(
                "only one of the images for {first} and {sm} has {}; make an object of each module",
                demangle(name)
            );
        }
        self.seen.push((format, sm));
        self.kernels = found;
        self.entries.push(entry);
        Ok(())
    }
}

pub fn run(arguments: &Arguments, packages: &[(String, Rope)], output: &Path) -> Result<()> {
    let triple = &arguments.host_triple;
    let cpu = Host::of_triple(triple).and_then(|host| Cpu::of_machine(host.machine));
    let cpu = cpu.with_context(|| format!("cannot make an object for {}", Printable(triple.as_bytes())))?;

    let mut module = Module::default();
    for (name, packages) in packages {
        for PackagedImage { image, .. } in package::read(&packages.to_vec().into())? {
            module.add(&image).with_context(|| name.clone())?;
        }
    }
    let Module { entries, kernels, .. } = module;
    ensure!(!kernels.is_empty(), "the images hold no kernel");

    let mut symbols: BTreeMap<String, Vec<u8>> = BTreeMap::new();
    for kernel in kernels {
        let symbol = identifier(&[arguments.symbol_prefix.as_bytes(), &kernel].concat());
        ensure!(!symbols.contains_key(&symbol), "two kernels would both get the symbol {symbol}");
        symbols.insert(symbol, kernel);
    }
    let kernels =
        symbols.iter().map(|(symbol, kernel)| (symbol.clone().into_bytes(), kernel.clone())).collect();
    let registration = Registration { kernels, ..Registration::new(Runtime::Cuda, cpu) };
    let object = registration.object(Payload { data: fatbin::container(entries), images: Vec::new() })?;
    let header = arguments.header.as_deref().map(|path| (path, header(&symbols).into_bytes().into()));
    output::deliver(header.into_iter().chain([(output, object)]))
}

/// Turns a kernel name into a C identifier. PTX allows `$` and `%` in names, and C does not.
fn identifier(name: &[u8]) -> String {
    let is_allowed =
        |index: usize, byte: u8| byte.is_ascii_alphabetic() || (index > 0 && byte.is_ascii_digit());
    name.iter()
        .enumerate()
        .map(|(index, &byte)| if is_allowed(index, byte) { char::from(byte) } else { '_' })
        .collect()
}

fn header(symbols: &BTreeMap<String, Vec<u8>>) -> String {
    let mut text = String::from(
        "/* Made by fatlink-embed. Each of these is a first argument for cudaLaunchKernel. */\n",
    );
    text += "#pragma once\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n";
    for (symbol, kernel) in symbols {
        text += &format!("extern const char {symbol}[]; /* {} */\n", demangle(kernel).replace('/', " "));
    }
    text + "\n#ifdef __cplusplus\n}\n#endif\n"
}
