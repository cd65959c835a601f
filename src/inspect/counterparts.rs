//! Finds out which file of a new release stands for which file of an earlier one.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::check::Checker;
use super::stable_name::stable_name;

/// For each file of `new`, the index of its counterpart in `old`. No file is the counterpart of two.
pub fn find(old: &mut Checker, new: &mut Checker) -> Result<Vec<Option<usize>>> {
    if let ([before], [after]) = (&old.files[..], &new.files[..])
        && (before.is_named || after.is_named)
    {
        return Ok(vec![Some(0)]);
    }
    let [old_paths, new_paths]: [Vec<PathBuf>; 2] = [&*old, &*new].map(|checker| {
        checker.files.iter().map(|file| checker.inventory.relative_path(&file.part.origin)).collect()
    });
    let mut found: Vec<Option<usize>> = vec![None; new_paths.len()];
    let mut left: Vec<usize> = (0..old_paths.len()).collect();
    let mut pair_by = |key: fn(&Path) -> Vec<u8>, left: &mut Vec<usize>| {
        let old_keys: Vec<Vec<u8>> = old_paths.iter().map(|path| key(path)).collect();
        for (counterpart, path) in found.iter_mut().zip(&new_paths).filter(|(found, _)| found.is_none()) {
            let key = key(path);
            *counterpart = left.iter().position(|&index| old_keys[index] == key).map(|at| left.remove(at));
        }
    };
    pair_by(|path| path.as_os_str().as_bytes().to_vec(), &mut left);
    pair_by(without_versions, &mut left);
    // A file that is still there, without device code, was neither moved nor renamed.
    let without_code: FxHashSet<Vec<u8>> = new
        .inventory
        .unrelated
        .iter()
        .map(|origin| without_versions(&new.inventory.relative_path(origin)))
        .collect();
    left.retain(|&index| !without_code.contains(&without_versions(&old_paths[index])));
    pair_by(|path| without_versions(path.file_name().unwrap_or_default().as_ref()), &mut left);

    // A renamed file has most of the kernels that it had. Unrelated ones may share a few from headers.
    if left.is_empty() || !found.contains(&None) {
        return Ok(found);
    }
    let mut left: Vec<(usize, FxHashSet<String>)> =
        left.into_iter().map(|index| Ok((index, kernels(old, index)?))).collect::<Result<_>>()?;
    for (index, counterpart) in found.iter_mut().enumerate().filter(|(_, found)| found.is_none()) {
        let now = kernels(new, index)?;
        let position =
            left.iter().position(|(_, before)| 2 * before.intersection(&now).count() > before.len());
        *counterpart = position.map(|at| left.remove(at).0);
    }
    Ok(found)
}

fn kernels(checker: &mut Checker, file: usize) -> Result<FxHashSet<String>> {
    let images: Vec<_> = checker.files[file].members.iter().flat_map(|member| &member.images).collect();
    Ok(checker.catalog.exports(&images)?.kernels.iter().map(|name| stable_name(name)).collect())
}

/// A path without versions and the hashes that auditwheel adds: `libfoo.so` for `libfoo-1a2b3c4d.so.2`.
fn without_versions(path: &Path) -> Vec<u8> {
    let is_version = |word: &[u8]| {
        word.first().is_some_and(u8::is_ascii_digit)
            || (word.len() == 8 && word.iter().all(u8::is_ascii_hexdigit))
    };
    let plain = |name: &std::ffi::OsStr| {
        let words = name.as_bytes().split(|byte| b".-".contains(byte)).enumerate();
        let kept = words.filter(|(index, word)| *index == 0 || !is_version(word));
        kept.map(|(_, word)| word).collect::<Vec<&[u8]>>().join(&b'.')
    };
    path.iter().map(plain).collect::<Vec<Vec<u8>>>().join(&b'/')
}
