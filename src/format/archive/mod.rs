//! Static libraries: GNU, BSD and thin archives are read, and GNU archives written.

pub mod header;
mod write;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use object::archive::Header;
use object::pod;
use object::read::archive::{ArchiveFile, ArchiveMember, ArchiveOffset};

use super::budget::Budget;
use super::fields::Fields;
use super::magic;
use crate::origin::Printable;
pub use write::{NewMember, write};

pub const MAGIC: &[u8] = magic::ARCHIVE;
pub const THIN_MAGIC: &[u8] = magic::THIN_ARCHIVE;
const HEADER_SIZE: u64 = size_of::<Header>() as u64;
/// The longest path that Linux allows. Names are limited because every message about a nested member
/// repeats the names of the archives around it.
const MAX_NAME_SIZE: usize = 4096;

pub enum Member<'a> {
    Stored {
        name: &'a [u8],
        data: &'a [u8],
    },
    /// A thin archive's reference to a file, relative to the archive's folder.
    File {
        path: &'a [u8],
    },
    /// A thin archive's reference to the member at `offset` of another archive.
    InArchive {
        path: &'a [u8],
        offset: u64,
    },
}

/// The members that can be read, and an error if the archive is damaged and some cannot.
pub fn members(data: &[u8]) -> (Vec<Member<'_>>, Result<()>) {
    let mut members: Vec<Member> = Vec::new();
    let read = if data.starts_with(THIN_MAGIC) { read_thin } else { read_stored };
    let outcome = read(data, &mut members).context("damaged archive");
    (members, outcome)
}

fn read_stored<'a>(data: &'a [u8], members: &mut Vec<Member<'a>>) -> Result<()> {
    let archive =
        ArchiveFile::parse(data).with_context(|| format!("the tables from offset {}", MAGIC.len()))?;
    let mut names = Budget::for_text(data, "the names of members");
    // Returns where the next member starts.
    let mut add = |member: ArchiveMember<'a>| -> Result<u64> {
        let (name, (offset, size)) = (checked_name(names.spend(member.name())?)?, member.file_range());
        let contents =
            Fields(data).slice(offset, size, "member").with_context(|| Printable(name).to_string())?;
        members.push(Member::Stored { name, data: contents });
        Ok((offset + size).next_multiple_of(2))
    };
    let mut next = MAGIC.len() as u64;
    let outcome = archive.members().try_for_each(|member| {
        next = add(member.with_context(|| format!("member header after offset {next}"))?)?;
        Ok(())
    });
    // Linkers find members through the symbol index, so they can reach those after a damaged member.
    if outcome.is_err() {
        let indexed = archive.symbols().into_iter().flatten().flatten().map_while(Result::ok);
        for offset in indexed.map(|symbol| symbol.offset().0).collect::<BTreeSet<u64>>() {
            if let (true, Ok(member)) = (offset > next, archive.member(ArchiveOffset(offset))) {
                next = add(member).map_or(next, |end| end - 1);
            }
        }
    }
    outcome
}

fn checked_name(name: &[u8]) -> Result<&[u8]> {
    ensure!(
        name.len() <= MAX_NAME_SIZE,
        "a member's name is {} bytes long; the limit is {MAX_NAME_SIZE}",
        name.len()
    );
    Ok(name)
}

/// The name and contents of the member whose header is at `offset`.
pub fn member_at(data: &[u8], offset: u64) -> Result<(&[u8], &[u8])> {
    let read = || -> Result<(&[u8], &[u8])> {
        let member = ArchiveFile::parse(data)?.member(ArchiveOffset(offset))?;
        Ok((checked_name(member.name())?, member.data(data)?))
    };
    read().with_context(|| format!("damaged archive: member header at offset {offset}"))
}

/// Thin archives are parsed here because `object` rejects the `/name:offset` form that GNU ar
/// uses for the members of a nested archive.
fn read_thin<'a>(data: &'a [u8], members: &mut Vec<Member<'a>>) -> Result<()> {
    let mut budget = Budget::for_text(data, "the names of members");
    let mut names: &[u8] = &[];
    let mut offset = THIN_MAGIC.len() as u64;
    while offset < data.len() as u64 {
        let start = offset;
        let place = |field: &str| format!("member header at offset {start}: bad {field}");
        let number = |text: &[u8], field: &str| -> Result<u64> {
            text.trim_ascii().to_str().ok().and_then(|text| text.parse().ok()).with_context(|| place(field))
        };
        let (header, _) =
            pod::from_bytes::<Header>(Fields(data).slice(offset, HEADER_SIZE, "member header")?)
                .expect("the slice has the size of a header");
        offset += HEADER_SIZE;
        let name = header.name.split(|&byte| byte == b' ').next().unwrap_or_default();
        if let b"/" | b"/SYM64/" | b"//" = name {
            let table = Fields(data).slice(offset, number(&header.size, "size")?, "archive table")?;
            offset = (offset + table.len() as u64).next_multiple_of(2);
            if name == b"//" {
                names = table;
            }
            continue;
        }
        let Some(reference) = name.strip_prefix(b"/") else {
            members.push(Member::File { path: name.strip_suffix(b"/").unwrap_or(name) });
            continue;
        };
        let mut numbers = reference.strip_suffix(b"/").unwrap_or(reference).split(|&byte| byte == b':');
        let rest =
            names.get(number(numbers.next().unwrap_or_default(), "name")? as usize..).unwrap_or_default();
        let path = checked_name(budget.spend(rest.split_once_str("/\n").with_context(|| place("name"))?.0)?)?;
        members.push(match numbers.next() {
            Some(offset) => Member::InArchive { path, offset: number(offset, "offset")? },
            None => Member::File { path },
        });
    }
    Ok(())
}
