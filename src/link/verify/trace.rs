//! Asks the host linker which files it takes, by running it again with `--trace`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::{Format, elf};
use crate::input::part::Part;
use crate::link::load;
use crate::link::objects::{Element, Object, ObjectId};
use crate::link::selection::{Corrections, Selection};
use crate::link::stand_in::Placed;
use crate::link::toolchain::linker::Flavor;
use crate::sys::changes;
use crate::sys::path::os_string;
use crate::sys::process::Command;

/// GNU ld lists archive members only if it is asked twice. wild takes the second for a value.
const TRACE: [&str; 2] = ["--trace"; 2];

/// A file by its real path, or a member of it by its base name.
type Name = (PathBuf, Option<PathBuf>);

/// What the linker says, where it differs from the selection.
#[derive(Default)]
pub struct Account {
    pub corrections: Corrections,
    /// The files with device code that are not among the inputs.
    pub files: Vec<PathBuf>,
    /// The archive members of which it does not say whether it takes them.
    pub untold: Vec<ObjectId>,
}

/// For a link in which we saw no device code.
pub fn files_with_device_code(command: &Command) -> Result<Vec<PathBuf>> {
    let (_, printed) = command.clone().args(TRACE).query()?;
    let names = printed.lines().filter_map(|line| parse_name(line.strip_prefix(b"trace: ").unwrap_or(line)));
    let files: BTreeSet<PathBuf> = names.map(|(file, _)| file).collect();
    Ok(files.into_iter().filter(|path| has_device_code(path)).collect())
}

pub fn ask_linker(
    command: &Command,
    flavor: Flavor,
    selection: &Selection,
    stand_ins: &Placed,
) -> Result<Account> {
    let objects = &selection.inputs.objects;
    let named: FxHashSet<ObjectId> = (selection.inputs.sequence.iter())
        .filter_map(|element| if let Element::Object(id) = element { Some(*id) } else { None })
        .collect();
    let lazy = (0..objects.len()).filter(|id| objects[*id].may_offload() && !named.contains(id));
    let lazy: Vec<ObjectId> = lazy.collect();

    let mut command = command.clone();
    command.args(TRACE);
    // mold lists every member that it reads, but reports the symbols of only those that it takes.
    let lists_unused_members = flavor == Flavor::Mold;
    for &id in lazy.iter().filter(|_| lists_unused_members) {
        let symbol = objects[id].symbols()?.iter().find(|symbol| symbol.is_definition());
        command.args(symbol.map(|symbol| os_string(&[b"--trace-symbol=", symbol.name].concat())));
    }
    let (_, printed) = command.query()?;

    let real = |path: &Path| path.canonicalize().ok();
    let originals: FxHashMap<PathBuf, PathBuf> =
        stand_ins.paths().filter_map(|(copy, original)| real(copy).zip(real(original))).collect();
    let mut files: BTreeSet<PathBuf> = BTreeSet::new();
    let mut taken: FxHashSet<Name> = FxHashSet::default();
    for line in printed.lines() {
        let with_symbol =
            line.strip_prefix(b"trace-symbol: ").and_then(|rest| Some(rest.rsplit_once_str(": ")?.0));
        if let Some((file, member)) =
            parse_name(with_symbol.or(line.strip_prefix(b"trace: ")).unwrap_or(line))
        {
            let name = (originals.get(&file).cloned().unwrap_or(file), member);
            files.insert(name.0.clone());
            taken.extend((!lists_unused_members || with_symbol.is_some()).then_some(name));
        }
    }
    // A linker that listed nothing has not understood the question.
    if files.is_empty() {
        return Ok(Account { untold: lazy, ..Account::default() });
    }

    let mut owners: FxHashMap<Name, usize> = FxHashMap::default();
    for name in objects.iter().flat_map(names_of) {
        files.remove(&name.0);
        *owners.entry(name).or_default() += 1;
    }
    let predicted: FxHashSet<ObjectId> = selection.host_objects.iter().copied().collect();
    let mut account = Account::default();
    for id in lazy {
        let names = names_of(&objects[id]);
        let is_taken = names.iter().any(|name| taken.contains(name));
        // An archive can have several members of one name, and then the trace does not say which is meant.
        let is_unambiguous = !names.is_empty() && names.iter().all(|name| owners[name] == 1);
        // wild lists archives, but not the members that it takes.
        if !is_unambiguous || flavor == Flavor::Wild {
            account.untold.push(id);
        } else if is_taken != predicted.contains(&id) {
            account.corrections.insert(id, is_taken);
        }
    }
    account.files = files.into_iter().filter(|path| has_device_code(path)).collect();
    Ok(account)
}

/// Reads `FILE`, `ARCHIVE(MEMBER)` or GNU ld's `(ARCHIVE)MEMBER`. Any of the names may hold parentheses.
fn parse_name(text: &[u8]) -> Option<Name> {
    let path = |bytes: &[u8]| Path::new(OsStr::from_bytes(bytes)).to_owned();
    let name = |file: &[u8], member: Option<&[u8]>| {
        let real = path(file).canonicalize().ok().filter(|real| real.is_file())?;
        Some((real, member.and_then(|member| path(member).file_name().map(PathBuf::from))))
    };
    let gnu = || {
        text.strip_prefix(b"(")
            .and_then(|rest| rest.find_iter(")").find_map(|at| name(&rest[..at], Some(&rest[at + 1..]))))
    };
    let llvm = || {
        text.strip_suffix(b")")
            .and_then(|rest| rest.find_iter("(").find_map(|at| name(&rest[..at], Some(&rest[at + 1..]))))
    };
    name(text, None).or_else(gnu).or_else(llvm)
}

/// The names under which a linker may list an object. A thin archive's member has two.
fn names_of(object: &Object) -> Vec<Name> {
    let origin = &object.part.origin;
    let member = origin.members.last().and_then(|_| origin.name().file_name()).map(PathBuf::from);
    let own_file =
        object.part.own_file.as_ref().map(|file| (file, member.clone().filter(|_| origin.members.len() > 1)));
    let names = [(&origin.file, member)].into_iter().chain(own_file);
    names.filter_map(|(file, member)| Some((file.canonicalize().ok()?, member))).collect()
}

/// Our own registration objects have none that is still to be linked.
fn has_device_code(path: &Path) -> bool {
    let is_input = |part: &Part| Format::of(&part.data) != Format::Unknown && !elf::is_shared(&part.data);
    let members = Part::open(path).ok().filter(is_input).map(|part| part.readable_members().parts);
    let has_device_code =
        members.into_iter().flatten().any(|member| load::scan(&member.into()).may_offload());
    // If the file is needed, loading it will watch it again.
    changes::forget(path);
    has_device_code
}
