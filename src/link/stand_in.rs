//! Edited copies of input files, which the host linker reads in place of the user's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::Result;

use super::objects::{InputFile, Inputs, ObjectId};
use crate::bytes::Rope;
use crate::format::archive::{self, NewMember};
use crate::sys::output;
use crate::sys::path::folder_of;
use crate::sys::process::Command;

pub struct StandIn<'a> {
    pub original: &'a InputFile,
    pub contents: Rope,
}

/// A stand-in for each file that holds one of [`Inputs::edited`], or an object with `new_contents`.
pub fn make<'a>(inputs: &'a Inputs, new_contents: &BTreeMap<ObjectId, Rope>) -> Result<Vec<StandIn<'a>>> {
    let data = |id: ObjectId| {
        new_contents.get(&id).cloned().unwrap_or_else(|| inputs.objects[id].part.data.clone().into())
    };
    let member = |id: ObjectId| {
        let origin = &inputs.objects[id].part.origin;
        NewMember {
            origin,
            name: origin.name().file_name().unwrap_or_default().as_bytes(),
            data: data(id).to_bytes(),
        }
    };
    let mut stand_ins: Vec<StandIn> = Vec::new();
    for original in &inputs.files {
        let ids = original.objects.clone();
        if ids.clone().any(|id| inputs.edited.contains(&id) || new_contents.contains_key(&id)) {
            let contents = match original.is_archive {
                true => archive::write(&ids.map(member).collect::<Vec<NewMember>>())?,
                false => data(ids.start),
            };
            stand_ins.push(StandIn { original, contents });
        }
    }
    Ok(stand_ins)
}

/// Stand-ins with their paths. Each has a folder of its own and keeps the original's file name, by which `-l`,
/// `--exclude-libs` and linker scripts know it.
pub struct Placed<'a>(Vec<(&'a StandIn<'a>, PathBuf)>);

impl<'a> Placed<'a> {
    pub fn new(stand_ins: &'a [StandIn<'a>], mut new_folder: impl FnMut() -> PathBuf) -> Placed<'a> {
        let place = |stand_in: &'a StandIn| {
            (stand_in, new_folder().join(stand_in.original.path.file_name().unwrap_or_default()))
        };
        Placed(stand_ins.iter().map(place).collect())
    }

    /// The path of each stand-in, and that of its original.
    pub fn paths(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.0.iter().map(|(stand_in, path)| (path.as_path(), stand_in.original.path.as_path()))
    }

    /// The options that make `-l` find the stand-ins. They must come before any other `-L`.
    pub fn search_options(&self) -> impl Iterator<Item = OsString> {
        let searched = self.0.iter().filter(|(stand_in, _)| stand_in.original.is_searched);
        searched.map(|(_, path)| ["-L".as_ref(), folder_of(path).as_os_str()].into_iter().collect())
    }

    /// The linker's arguments, with the stand-ins in place of the originals.
    pub fn substitute(&self, args: &[OsString]) -> Vec<OsString> {
        let mut args = args.to_vec();
        for (stand_in, path) in &self.0 {
            stand_in.original.args.iter().for_each(|&arg| args[arg] = path.into());
        }
        args
    }

    /// Runs the linker. Its messages are returned, not printed, if they could name a stand-in or `holds_messages`.
    pub fn run(&self, linker: &Command, holds_messages: bool) -> Result<(ExitStatus, Vec<u8>)> {
        if self.0.is_empty() && !holds_messages {
            return Ok((linker.run()?, Vec::new()));
        }
        let (status, messages) = linker.run_collecting_errors()?;
        Ok((status, self.name_originals(&messages)))
    }

    /// What the linker has written, as if it had read the originals.
    pub fn name_originals(&self, text: &[u8]) -> Vec<u8> {
        let bytes = |path: &'_ Path| path.as_os_str().as_bytes().to_vec();
        let originals: BTreeMap<Vec<u8>, Vec<u8>> =
            self.paths().map(|(copy, original)| (bytes(copy), bytes(original))).collect();
        let Some((first, last)) = originals.keys().next().zip(originals.keys().next_back()) else {
            return text.to_vec();
        };
        // A map file can be large, so search it once, for the start that all the paths share.
        let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        let longest = originals.keys().map(Vec::len).max().unwrap_or_default();
        let (mut named, mut done): (Vec<u8>, usize) = Default::default();
        for at in memchr::memmem::find_iter(text, &first[..shared]) {
            let rest = text[at..text.len().min(at + longest)].to_vec();
            let found = originals.range(..=rest).next_back();
            if let Some((copy, original)) =
                found.filter(|(copy, _)| at >= done && text[at..].starts_with(copy))
            {
                named.extend(text[done..at].iter().chain(original));
                done = at + copy.len();
            }
        }
        named.extend(&text[done..]);
        named
    }

    pub fn write(&self) -> Result<()> {
        self.0.iter().try_for_each(|(stand_in, path)| {
            output::make_folder(folder_of(path))?;
            output::write(path, stand_in.contents.clone())
        })
    }
}
