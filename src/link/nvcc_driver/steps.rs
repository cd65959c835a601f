//! Asks the real nvcc, with `--dryrun`, for the steps of a link.
//!
//! So nvcc itself turns `-arch=all-major` into GPUs, finds its libraries and writes the host link, as its own
//! version, profile and environment have it. The steps are shell commands.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::line::{Item, list_of, words_of};
use crate::link::stand_in::Placed;
use crate::origin::Printable;
use crate::sys::path::{folder_of, os_string};
use crate::sys::process::{Command, shell_word};

/// nvcc hides a command of over 4,096 bytes in a file, which a dry run does not write. It keeps inputs, libraries
/// and library folders in a list each, so it is given one word for each list, which is replaced afterwards.
#[derive(Clone)]
struct Placeholder {
    given: &'static str,
    /// How nvcc writes it into a command.
    printed: &'static str,
    words: Vec<OsString>,
}

pub struct Steps {
    /// What nvcc puts into the environment of its steps.
    pub environment: Vec<(OsString, OsString)>,
    /// nvcc's warnings about the line.
    pub warnings: Vec<u8>,
    /// The arguments of nvlink, for each target.
    pub nvlinks: Vec<Vec<OsString>>,
    pub fatbinary: Vec<OsString>,
    /// Where the device-link object goes.
    pub object: PathBuf,
    /// nvcc compiles that object with the host compiler's options, which may hide its symbols.
    pub hides_hooks: bool,
    /// Absent under `-dlink`.
    host_link: Option<Vec<u8>>,
    placeholders: [Placeholder; 3],
}

impl Steps {
    /// `items` must have no sources. An error says why fatlink cannot follow the steps, and `None` that
    /// there is no device link among them, as with `-cudart none`.
    pub fn ask(nvcc: &Path, mut items: Vec<Item>) -> Result<Option<Steps>> {
        let placeholders = take_lists(&mut items);
        let mut query = Command::new(nvcc);
        query.arg("--dryrun").args(words_of(&items));
        query.args(placeholders.iter().filter(|list| !list.words.is_empty()).map(|list| list.given));
        let (status, output) = query.query()?;
        let last_line = output.lines().next_back().unwrap_or_default();
        let complaint = last_line.split_once_str(": ").map_or(last_line, |(_, complaint)| complaint);
        ensure!(status.success(), "nvcc does not accept the line: {}", Printable(complaint));

        let mut environment: Vec<(OsString, OsString)> = Vec::new();
        let mut warnings: Vec<u8> = Vec::new();
        let mut commands: Vec<&[u8]> = Vec::new();
        for line in output.split_str("\n").filter(|line| !line.is_empty()) {
            match line.strip_prefix(b"#$ ") {
                Some(step) if step.starts_with(b"rm ") => {}
                Some(step) => match assignment(step) {
                    Some(variable) => environment.push(variable),
                    None => commands.push(without_redirection(step)),
                },
                None if line.starts_with(b"nvcc ") => warnings.extend(line.iter().chain(b"\n")),
                None => bail!("fatlink does not understand nvcc's step `{}`", Printable(line)),
            }
        }

        let nvlinks = commands.iter().take_while(|command| command.starts_with(b"nvlink ")).count();
        let (fatbinary, stub, host_link) = match commands[nvlinks..] {
            [fatbinary, stub, ref host_link @ ..]
                if nvlinks > 0
                    && fatbinary.starts_with(b"fatbinary ")
                    && stub.contains_str("/link.stub\"")
                    && host_link.len() <= 1 =>
            {
                (fatbinary, stub, host_link.first().map(|command| command.to_vec()))
            }
            _ if nvlinks == 0 && !output.contains_str("#$ nvlink ") => return Ok(None),
            _ => bail!("nvcc has steps to take besides a device link and a host link"),
        };
        let object = stub.rsplit_once_str(" -o ").context("nvcc names no device-link object")?.1;
        let visibility = stub.rsplit_once_str("-fvisibility=").map(|(_, rest)| rest);
        let arguments = |command: &[u8]| -> Result<Vec<OsString>> {
            Ok(split(&fill_in(command, &placeholders), command)?.split_off(1))
        };
        Ok(Some(Steps {
            environment,
            warnings,
            nvlinks: commands[..nvlinks].iter().map(|command| arguments(command)).collect::<Result<_>>()?,
            fatbinary: split(fatbinary, fatbinary)?.split_off(1),
            object: split(object, object)?.into_iter().collect(),
            hides_hooks: visibility.is_some_and(|rest| !rest.starts_with(b"default")),
            host_link,
            placeholders,
        }))
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_os_str())
    }

    /// The shell command of the host link, with `object` as its device-link object.
    pub fn host_link(&self, object: &Path, stand_ins: &Placed) -> Option<Vec<u8>> {
        let printed = [b"\"", self.object.as_os_str().as_bytes(), b"\""].concat();
        let command = self.host_link.as_ref()?.replace(printed, shell_word(object.as_os_str()));
        let copies: BTreeMap<&Path, &Path> =
            stand_ins.paths().map(|(copy, original)| (original, copy)).collect();
        let substitute =
            |word: &OsString| copies.get(Path::new(word)).map_or_else(|| word.clone(), |&copy| copy.into());
        let mut placeholders = self.placeholders.clone();
        // What is not among the inputs is found by `-l`. The inputs come before the library folders.
        let inputs = &mut placeholders[0].words;
        let named: BTreeSet<&Path> = inputs.iter().map(Path::new).collect();
        let searched = stand_ins.paths().filter(|(_, original)| !named.contains(original));
        let folders =
            searched.map(|(copy, _)| ["-L".as_ref(), folder_of(copy).as_os_str()].into_iter().collect());
        *inputs = folders.chain(inputs.iter().map(substitute)).collect();
        Some(fill_in(&command, &placeholders))
    }

    pub fn has_host_link(&self) -> bool {
        self.host_link.is_some()
    }

    /// Whether the host linker gets a script, which the device link does not read.
    pub fn has_linker_script(&self) -> bool {
        let options = [" -T", ",-T", "\"-T", "-script"];
        self.host_link.iter().any(|command| options.iter().any(|option| command.contains_str(option)))
    }

    /// What the host link writes, or else the device link.
    pub fn output(&self) -> PathBuf {
        let named = self.host_link.as_ref().and_then(|command| command.rsplit_once_str(" -o \""));
        let words = named.and_then(|(_, rest)| shlex::bytes::split(&[b"\"", rest].concat()));
        words.and_then(|words| Some(os_string(words.first()?).into())).unwrap_or_else(|| self.object.clone())
    }
}

fn take_lists(items: &mut Vec<Item>) -> [Placeholder; 3] {
    let inputs = items.extract_if(.., |item| item.is_link_input()).flat_map(|item| item.words).collect();
    let mut options = |letter: u8, value_of: fn(&Item) -> Option<&[u8]>| -> Vec<OsString> {
        let words = list_of(items, letter, value_of);
        // nvcc leaves these characters to the shell.
        if words.iter().any(|word| word.len() == 2 || word.as_bytes().find_byteset(b"\"\\$`").is_some()) {
            return Vec::new();
        }
        items.retain(|item| value_of(item).is_none());
        words
    };
    [
        Placeholder { given: "fatlink-inputs.o", printed: "\"fatlink-inputs.o\"", words: inputs },
        Placeholder {
            given: "-lfatlink-libraries",
            printed: "-lfatlink-libraries",
            words: options(b'l', Item::library),
        },
        Placeholder {
            given: "-Lfatlink-folders",
            printed: "-L\"fatlink-folders\"",
            words: options(b'L', Item::folder),
        },
    ]
}

fn fill_in(command: &[u8], placeholders: &[Placeholder]) -> Vec<u8> {
    placeholders.iter().fold(command.to_vec(), |command, Placeholder { printed, words, .. }| {
        command
            .replace(printed, words.iter().map(|word| shell_word(word)).collect::<Vec<Vec<u8>>>().join(&b' '))
    })
}

/// The words of `command`, unless only a shell can tell what they are. `printed` is the part that nvcc wrote.
fn split(command: &[u8], printed: &[u8]) -> Result<Vec<OsString>> {
    let words = shlex::bytes::split(command).filter(|_| printed.find_byteset(b"$`").is_none());
    let words =
        words.with_context(|| format!("only a shell can read nvcc's step `{}`", Printable(printed)))?;
    Ok(words.iter().map(|word| os_string(word)).collect())
}

fn assignment(step: &[u8]) -> Option<(OsString, OsString)> {
    let (name, value) = step.split_once_str("=")?;
    let is_name = name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    is_name.then(|| (os_string(name), os_string(value)))
}

/// Under `--threads`, nvcc collects each step's messages in files.
fn without_redirection(step: &[u8]) -> &[u8] {
    step.rsplit_once_str(" > ")
        .filter(|_| step.trim_ascii_end().ends_with(b"_stderr"))
        .map_or(step, |(step, _)| step)
}
