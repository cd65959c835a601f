//! Gathers the images for each GPU, and adds the archive members that their undefined symbols need.

use anyhow::{Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::best_fit;
use super::host::Prediction;
use crate::format::symbols::{State, Symbol};
use crate::format::{Format, cubin, elf};
use crate::input::image::DeviceImage;
use crate::link::nvcc;
use crate::link::objects::{Inputs, ObjectId};
use crate::link::selection::{Group, Member, Reason, Source};
use crate::origin::Printable;
use crate::sys::parallel;
use crate::target::{Consumer, Family, Form, Target};

/// `requested` are the GPUs that the user named, if any.
pub fn groups<'a>(
    inputs: &'a Inputs,
    taken: &[Source<'a>],
    unused: &[Source<'a>],
    targets: &[Target],
    requested: &[String],
    host: &Prediction,
) -> Result<Vec<Group<'a>>> {
    let cost = |_: &Target| (taken.len() + unused.len()) * (16 << 10);
    let groups = parallel::map(targets, cost, |target| {
        let mut members: Vec<Member> = Vec::with_capacity(taken.len());
        for source in taken {
            members.extend(best_fit::members(source, target)?);
        }
        let mut group = Group::new(target, members);
        ensure!(!group.kinds.is_empty(), "none of the inputs has device code that {target} can run");
        add_needed_members(&mut group, unused, inputs, host)?;
        Ok(group)
    });
    let mut groups: Vec<Group> = groups.into_iter().collect::<Result<_>>()?;
    let is_left_out = groups.iter().map(|group| {
        let is_requested = requested.iter().any(|arch| Family::of_arch(arch) == group.target.family());
        Ok(!is_requested && is_library_only_gpu(group, &groups)?)
    });
    let mut is_left_out = is_left_out.collect::<Result<Vec<bool>>>()?.into_iter();
    groups.retain(|_| is_left_out.next() == Some(false));
    Ok(groups)
}

/// Whether only a library asks for this GPU, and cannot be linked for it because it calls device code that
/// the program has only for other GPUs.
fn is_library_only_gpu(group: &Group, groups: &[Group]) -> Result<bool> {
    let ids = |group: &Group| -> FxHashSet<ObjectId> {
        group.members.iter().map(|member| member.source.id).collect()
    };
    let is_from_archives = group.members.iter().all(|member| !matches!(member.source.reason, Reason::Named));
    // An object on the command line counts as a library only if a later GPU links the same code.
    let has_more = |other: &&Group| {
        other.members.len() > group.members.len()
            && (is_from_archives || group.target.fit(Form::Machine, &other.target, Consumer::Link).is_some())
    };
    let Some(fuller) = groups.iter().filter(has_more).find(|other| ids(group).is_subset(&ids(other))) else {
        return Ok(false);
    };
    let defined = symbol_names(group, |symbol| symbol.is_definition())?;
    let defined_there = symbol_names(fuller, |symbol| symbol.is_definition())?;
    let undefined = symbol_names(group, |symbol| symbol.state == State::Undefined)?;
    Ok(undefined.iter().any(|name| !defined.contains(name) && defined_there.contains(name)))
}

fn symbol_names<'a>(group: &Group<'a>, is_wanted: fn(&Symbol) -> bool) -> Result<FxHashSet<&'a [u8]>> {
    let mut names: FxHashSet<&[u8]> = FxHashSet::default();
    for member in &group.members {
        names.extend(
            member.known_symbols()?.iter().filter(|symbol| is_wanted(symbol)).map(|symbol| symbol.name),
        );
    }
    Ok(names)
}

fn comes_from_driver(name: &[u8], image: &DeviceImage) -> bool {
    cubin::comes_from_driver(name)
        && !image.is(Format::Bitcode)
        && image.target.family() == Some(Family::Nvidia)
}

/// The archive members that the host does not take, for one GPU.
#[derive(Default)]
struct UnusedMembers<'a> {
    /// The first member that defines each symbol.
    definers: FxHashMap<&'a [u8], Member<'a>>,
    /// Members that are linked as soon as a symbol is left undefined, since we cannot see what they define.
    undecidable: Vec<Member<'a>>,
    /// Damage in a member that nothing needs is no error, so these are reported only if the link fails.
    errors: Vec<String>,
}

impl<'a> UnusedMembers<'a> {
    fn new(unused: &[Source<'a>], group: &Group) -> UnusedMembers<'a> {
        let mut spare = UnusedMembers::default();
        let mut members: Vec<Member> = Vec::new();
        for source in unused {
            match best_fit::members(source, &group.target) {
                Ok(found) => members.extend(found),
                Err(error) => spare.errors.push(format!("{error:#}")),
            }
        }
        if members.is_empty() {
            return spare;
        }
        spare.undecidable = nvcc::take_members_with_unknown_symbols(&mut members, &group.members);
        spare.undecidable.iter_mut().for_each(|member| member.source.reason = Reason::DeviceMayNeed);
        for member in members {
            match member.known_symbols() {
                Ok(symbols) => {
                    for symbol in symbols.iter().filter(|symbol| symbol.is_definition()) {
                        spare.definers.entry(symbol.name).or_insert(member);
                    }
                }
                Err(error) => spare.errors.push(format!("{error:#}")),
            }
        }
        spare
    }
}

/// The archive members without entries or hooks, taken or not, that have a strong definition of a symbol
/// that the group defines weakly.
fn silent_overriders(group: &Group, unused: &FxHashMap<&[u8], Member>) -> Result<Vec<ObjectId>> {
    let is_silent =
        |Member { source, .. }: &Member| source.offload.tables.is_empty() && source.offload.hooks.is_empty();
    let is_predicted = |member: &&Member| matches!(member.source.reason, Reason::HostNeeds { .. });
    let mut seen: FxHashSet<*const DeviceImage> = FxHashSet::default();
    let mut strong: Vec<(&[u8], ObjectId)> = Vec::new();
    for member in group.members.iter().filter(is_predicted).chain(unused.values()) {
        if is_silent(member) && seen.insert(member.image) {
            let defined = member.known_symbols()?.iter().filter(|symbol| symbol.state == State::Defined);
            strong.extend(defined.map(|symbol| (symbol.name, member.source.id)));
        }
    }
    if !strong.is_empty() {
        let weak = symbol_names(group, |symbol| symbol.state == State::WeakDefined)?;
        strong.retain(|(name, _)| weak.contains(name));
    }
    Ok(strong.into_iter().map(|(_, id)| id).collect())
}

/// Adds the members that the host does not need but that define what the device code lacks.
fn add_needed_members<'a>(
    group: &mut Group<'a>,
    unused: &[Source<'a>],
    inputs: &Inputs,
    host: &Prediction,
) -> Result<()> {
    let UnusedMembers { definers, mut undecidable, errors } = UnusedMembers::new(unused, group);
    group.unread = errors;
    group.silent_overriders = silent_overriders(group, &definers)?;
    if definers.is_empty() && undecidable.is_empty() {
        return Ok(());
    }
    if group.members.iter().any(nvcc::hides_symbols) {
        group.members.append(&mut undecidable);
    }

    let mut defined: FxHashSet<&[u8]> = FxHashSet::default();
    let mut wanted: Vec<(&[u8], ObjectId)> = Vec::new();
    let (mut members_read, mut next): (usize, usize) = (0, 0);
    loop {
        for member in &group.members[members_read..] {
            for symbol in member.known_symbols()? {
                if symbol.is_definition() {
                    defined.insert(symbol.name);
                } else if symbol.state == State::Undefined && !comes_from_driver(symbol.name, member.image) {
                    wanted.push((symbol.name, member.source.id));
                }
            }
        }
        members_read = group.members.len();
        let Some(&(symbol, by)) = wanted.get(next) else { return Ok(()) };
        next += 1;
        if defined.contains(symbol) {
            continue;
        }
        let Some(mut member) = definers.get(symbol).copied() else {
            group.members.append(&mut undecidable);
            continue;
        };
        let id = member.source.id;
        let is_shared = |(definer, _): (ObjectId, bool)| elf::is_shared(&inputs.objects[definer].part.data);
        // Code for a CPU is linked against the same shared library as the host.
        if group.target.family() == Some(Family::Cpu) && host.definition(symbol, id).is_some_and(is_shared) {
            continue;
        }
        // Fail if the host and the device would take this symbol, or a weak one that the member overrides,
        // from different objects.
        let strong = member.known_symbols()?.iter().filter(|other| other.state == State::Defined);
        for Symbol { name, .. } in strong.filter(|other| other.name == symbol || defined.contains(other.name))
        {
            // A shared library has had a device link of its own, so its definitions do not conflict.
            if let Some((definer, true)) = host.definition(name, id).filter(|&found| !is_shared(found)) {
                bail!(
                    "the host takes '{}' from {}, but {} would get another definition of it, from {}",
                    Printable(name),
                    inputs.objects[definer].part.origin,
                    group.target,
                    member.source.origin()
                );
            }
        }
        member.source.reason = Reason::DeviceNeeds { symbol, by };
        group.members.push(member);
    }
}
