//! Finds private kernels and variables that share a device name, so that one would be used for the other.

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bytes::Bytes;
use crate::format::demangle::demangle;
use crate::format::openmp_names::PrivateName;
use crate::link::objects::ObjectId;
use crate::link::selection::{Selection, Source};

/// A warning for the first private name of OpenMP's that loading could not make unique.
pub fn check_openmp(selection: &Selection, entry_names: &[Vec<&[u8]>]) -> Result<Option<String>> {
    let objects = &selection.inputs.objects;
    let warning = |holders: String, owner: &[u8], cure: &str| {
        let owner = demangle(owner);
        Ok(Some(format!(
            "{holders} give one device name to their own copies of {owner}, so one is used for all; {cure}"
        )))
    };
    let mut seen: FxHashMap<&[u8], (ObjectId, PrivateName)> = FxHashMap::default();
    for &id in &selection.host_objects {
        let offload = objects[id].offload()?;
        if offload.tables.is_empty() && !offload.has_renamed_table {
            continue;
        }
        for name in PrivateName::all_in(objects[id].symbols()?) {
            if let Some((first, _)) = seen.insert(name.name, (id, name)) {
                let holders = format!("{} and {}", objects[first].part.origin, objects[id].part.origin);
                return warning(holders, name.owner, "name them on the command line");
            }
        }
    }
    for (source, entries) in selection.taken.iter().zip(entry_names).filter(|_| !seen.is_empty()) {
        let mut own: FxHashSet<&[u8]> = FxHashSet::default();
        if let Some((_, name)) =
            entries.iter().filter(|entry| !own.insert(entry)).find_map(|entry| seen.get(entry))
        {
            let holders = format!("the objects merged into {}", source.origin());
            return warning(holders, name.owner, "link them without merging them first");
        }
    }
    Ok(None)
}

/// Clang makes the device name of a static kernel or variable unique with a hash of the compiler's command
/// line. Files of one name that are compiled in their own folders get the same hash, and one kernel would
/// run in place of the other.
pub fn refuse_clashes(taken: &[Source], entry_names: &[Vec<&[u8]>]) -> Result<()> {
    const MARKS: [&str; 4] = ["__intern__", "__static__", ".intern.", ".static."];
    let images = |source: &Source| -> Result<Vec<Bytes>> {
        source.offload.images.iter().map(|image| image.data().cloned()).collect()
    };
    let marks = MARKS.map(memchr::memmem::Finder::new);
    let mut owners: FxHashMap<&[u8], &Source> = FxHashMap::default();
    for (source, names) in taken.iter().zip(entry_names) {
        for &name in names.iter().filter(|name| marks.iter().any(|mark| mark.find(name).is_some())) {
            let Some(first) = owners.insert(name, source) else { continue };
            // The same code twice is harmless.
            if first.id == source.id
                || !images(first)?
                    .iter()
                    .map(|data| &data[..])
                    .eq(images(source)?.iter().map(|data| &data[..]))
            {
                bail!(
                    "{} and {} give one device name to two private definitions of {}, so one would be used in place of the other; compile them with different -cuid=ID, or name their sources by different paths",
                    first.origin(),
                    source.origin(),
                    demangle(name)
                );
            }
        }
    }
    Ok(())
}
