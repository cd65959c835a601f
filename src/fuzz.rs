//! Runs each parser on arbitrary bytes, for `scripts/fuzz` and for the seeded test below.
//!
//! A parser may reject its input, with a one-line error free of control characters. Whatever is parsed and
//! written out again must read back the same.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use crate::bytes::Bytes;
use crate::format::bitcode::Bitcode;
use crate::format::demangle::demangle;
use crate::format::elf::{Editor, Elf};
use crate::format::{
    amdgpu, archive, bundle, cubin, fatbin, host_references, package, ptx, response, script, symbols,
};
use crate::input::part::Part;
use crate::inspect::inventory::{File, Inventory};
use crate::inspect::size::Dimension;
use crate::inspect::{check, losses, prune, size};
use crate::link::args::linker::LinkLine;
use crate::link::args::wrapper;
use crate::link::load;
use crate::link::toolchain::linker::Flavor;
use crate::sys::parallel::JobLimit;
use crate::sys::progress::Progress;
use crate::tool::embed;

/// Larger images are valid, but too slow to decompress a thousand times a second.
const MAX_EXPANDED: u64 = 16 << 20;

type Parser = fn(&Bytes) -> Result<()>;

/// `fixtures/seeds` makes a folder of real inputs for each parser.
const PARSERS: [(&str, Parser); 11] = [
    ("archive", read_archive),
    ("bitcode", read_bitcode),
    ("bundle", read_bundles),
    ("cubin", read_gpu_elf),
    ("embed", rewrite_object),
    ("fatbin", read_fatbins),
    ("file", inspect_file),
    ("package", read_packages),
    ("ptx", read_ptx),
    ("response", read_response_file),
    ("script", read_script),
];

/// Returns whether the parser accepted `data`. Panics if the input exposes a bug.
pub fn run(parser: &str, data: &[u8]) -> bool {
    let (_, parse) = PARSERS.iter().find(|(name, _)| *name == parser).expect("no such parser");
    let message = parse(&data.to_vec().into()).err().map(|error| format!("{error:#}"));
    assert!(message.as_ref().is_none_or(|text| !text.contains(char::is_control)), "{message:?}");
    message.is_none()
}

fn read_packages(data: &Bytes) -> Result<()> {
    for entry in package::read(data)? {
        let again = package::read(&entry.write().0.to_vec().into()).unwrap();
        assert!(
            matches!(&again[..], [same] if *same.image == *entry.image && same.pairs.len() == entry.pairs.len())
        );
    }
    Ok(())
}

fn read_fatbins(data: &Bytes) -> Result<()> {
    fatbin::search(data);
    for container in fatbin::read(data)? {
        let entries = container.entries.iter().map(|entry| entry.bytes.clone().into()).collect();
        let again = fatbin::read(&fatbin::container(entries).to_vec().into()).unwrap();
        assert_eq!(again[0].entries.len(), container.entries.len());
        for entry in container.entries.iter().filter(|entry| entry.image_size() <= MAX_EXPANDED) {
            entry.image()?;
        }
    }
    Ok(())
}

fn read_bundles(data: &Bytes) -> Result<()> {
    let images = |bundle: &bundle::Bundle| -> Result<Vec<Vec<u8>>> {
        let plain = bundle.contents.expand()?;
        bundle.entries.iter().map(|entry| Ok(entry.image(&plain)?.to_vec())).collect()
    };
    for bundle in bundle::read(data)?.iter().filter(|bundle| bundle.contents.size <= MAX_EXPANDED) {
        bundle.formats()?;
        let again = bundle::read(&bundle.retain(|_| true)?.to_vec().into()).unwrap();
        assert!(images(&again[0]).unwrap() == images(bundle)?);
    }
    Ok(())
}

fn read_gpu_elf(data: &Bytes) -> Result<()> {
    let results = [
        cubin::arch(data).map(drop),
        cubin::kernels(data).map(|kernels| kernels.iter().for_each(|kernel| drop(demangle(&kernel.name)))),
        host_references::droppable(data).map(drop),
        amdgpu::target_id(data).map(drop),
        amdgpu::kernels(data).map(drop),
        symbols::read(data).map(drop),
    ];
    results.into_iter().collect()
}

fn read_bitcode(data: &Bytes) -> Result<()> {
    let bitcode = Bitcode::parse(data)?;
    bitcode.producer();
    [bitcode.modules().map(drop), bitcode.has_debug_info().map(drop), bitcode.symbols().map(drop)]
        .into_iter()
        .collect()
}

fn read_ptx(data: &Bytes) -> Result<()> {
    drop((ptx::symbols(data), ptx::kernels(data)));
    fatbin::finished_entry(data, fatbin::Compression::FOR_ANY_DRIVER).map(drop)
}

fn read_script(data: &Bytes) -> Result<()> {
    // CRLF and LF must parse the same, except in a quoted name, which may contain line ends.
    if !data.contains(&b'"') {
        assert_eq!(script::parse(&data.replace("\n", "\r\n")), script::parse(data));
    }
    script::parse(data);
    Ok(())
}

fn read_response_file(data: &Bytes) -> Result<()> {
    let words: Vec<Vec<u8>> = response::split(data, response::GNU_QUOTES)?.collect();
    assert!(
        response::split(&response::join(words.iter().map(Vec::as_slice)), response::GNU_QUOTES)
            .unwrap()
            .eq(words.clone())
    );
    let args: Vec<OsString> = words.into_iter().map(OsString::from_vec).collect();
    LinkLine::parse(wrapper::extract(&args, Flavor::Lld)?.1);
    Ok(())
}

fn read_archive(data: &Bytes) -> Result<()> {
    archive::members(data).1
}

fn rewrite_object(data: &Bytes) -> Result<()> {
    const PACKAGE: &[u8] = b"12345678";
    let edited = embed::edit(data, PACKAGE.to_vec().into(), false)?.to_vec();
    let (old, new) = (Editor::new(data).unwrap().elf, Elf::parse(&edited).unwrap());
    let is_packages = |section: &&crate::format::elf::Section| section.kind == package::SECTION_TYPE;
    assert!(
        new.sections
            .iter()
            .filter(is_packages)
            .any(|section| new.contents(section).unwrap().ends_with(PACKAGE))
    );
    // Only the section name table and the package section may change, and only by appending.
    let mut grown: usize = 0;
    for (before, after) in old.sections.iter().zip(&new.sections) {
        let (before, after) = (old.contents(before).unwrap(), new.contents(after).unwrap());
        assert!(after.starts_with(before));
        grown += usize::from(after != before);
    }
    assert!(grown <= 2);
    let removed = embed::edit(&edited.into(), Vec::new().into(), true).unwrap().to_vec();
    Elf::parse(&removed).unwrap();
    Ok(())
}

/// Runs the linker wrapper's scan and the inspector's commands on a whole file.
fn inspect_file(data: &Bytes) -> Result<()> {
    // Skip thin archives, which would make the fuzzer open arbitrary local files.
    if data.contains_str(archive::THIN_MAGIC) {
        return Ok(());
    }
    let scanned = load::scan(&Part::new(Path::new("input"), data.clone()).into()).entry_names().map(drop);
    drop(host_references::patterns(data));
    let file = File::of_known_kind(Part::new(Path::new("input"), data.clone()), true)?;
    let inventory = Inventory { files: vec![file], ..Inventory::default() };
    if inventory.images().any(|image| image.size > MAX_EXPANDED) {
        return scanned;
    }
    let jobs = JobLimit::Fixed(std::num::NonZeroUsize::MIN);
    let gpus = ["sm_80", "gfx90a"].map(|name| name.parse().unwrap());
    let request = prune::Request {
        gpus: &gpus,
        keep_ptx: false,
        allow_empty: true,
        compression: None,
        jobs,
        progress: &Progress::new("Pruning", 0),
    };
    let pruned = prune::prune_file(&inventory.files[0], &request);
    if let Ok(prune::Pruned { contents: Some(contents), .. }) = &pruned
        && crate::format::elf::is_linked(data)
    {
        File::read(Part::new(Path::new("pruned"), contents.to_bytes()), false)
            .expect("a pruned file is readable");
    }
    let results = [
        scanned,
        size::measure(&inventory, &[Dimension::Section, Dimension::Gpu, Dimension::Kernel], jobs).map(drop),
        losses::find(&inventory, jobs).and_then(|findings| {
            let mut checker = check::Checker::new(&inventory, &findings, jobs);
            gpus.iter().try_for_each(|gpu| checker.reports(gpu).map(drop))
        }),
        if Bitcode::parse(data).is_ok() || crate::format::elf::is_linked(data) {
            Ok(())
        } else {
            pruned.map(drop)
        },
    ];
    results.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    fn damage(data: &mut Vec<u8>, random: &mut fastrand::Rng) {
        // Favour the start and the end of the file, where the headers and tables are.
        let reach = data.len().min([64, 1024, usize::MAX][random.usize(..3)]);
        let distance = random.usize(..reach);
        let index = if random.bool() { distance } else { data.len() - 1 - distance };
        match random.u8(..8) {
            0 => data.truncate(index + 1),
            1 => data[index - index % 8..].iter_mut().take(8).for_each(|byte| *byte = 0xFF),
            2 => data[index] = 0,
            3 => data[index] ^= 1 << random.u8(..8),
            _ => data[index] = random.u8(..),
        }
    }

    #[test]
    fn real_inputs_are_read_and_damaged_ones_are_read_or_refused() {
        let seeds = tempfile::tempdir().unwrap();
        let maker = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/seeds");
        assert!(Command::new(maker).arg(seeds.path()).status().unwrap().success());
        let mut random = fastrand::Rng::with_seed(7);
        for (parser, _) in PARSERS {
            let mut paths: Vec<_> =
                fs::read_dir(seeds.path().join(parser)).unwrap().map(|entry| entry.unwrap().path()).collect();
            paths.sort();
            let mut refused = 0;
            for path in &paths {
                let original = fs::read(path).unwrap();
                assert!(run(parser, &original), "{path:?}");
                for _ in 0..1000 {
                    let mut data = original.clone();
                    (0..random.usize(1..4)).for_each(|_| damage(&mut data, &mut random));
                    refused += usize::from(!run(parser, &data));
                }
            }
            // The script parser rejects nothing: reporting a bad script is left to the linker.
            assert!(refused > 0 || parser == "script", "{parser}");
        }
    }
}
