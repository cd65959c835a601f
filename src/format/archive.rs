//! Static libraries: GNU, BSD and thin archives are read, and GNU archives written.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use object::archive::{Header, TERMINATOR};
use object::pod;
use object::read::archive::{ArchiveFile, ArchiveMember, ArchiveOffset};

use super::budget::Budget;
use super::fields::Fields;
use super::magic;
use crate::bytes::{Bytes, Rope};
use crate::origin::Printable;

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

pub struct NewMember<'a> {
    pub name: &'a [u8],
    pub data: Bytes,
    /// The symbols to list for this member in the archive's index.
    pub symbols: Vec<&'a [u8]>,
}

/// Writes a GNU archive with a symbol index. Dates and owners are zero, so the output is reproducible.
///
/// The `ar_archive_writer` crate does not fit here: it takes only UTF-8 names, finds symbols itself,
/// and copies each member to a stream, where this shares the members' bytes.
pub fn write(members: &[NewMember]) -> Result<Rope> {
    let mut long_names: Vec<u8> = Vec::new();
    let mut body = Rope::default();
    let mut index: Vec<(u64, &[u8])> = Vec::new();
    for member in members {
        index.extend(member.symbols.iter().map(|symbol| (body.len(), *symbol)));
        let mut name = [member.name, b"/"].concat();
        if name.len() > 16 || member.name.contains(&b'/') {
            let reference = format!("/{}", long_names.len());
            long_names.extend(name.iter().chain(b"\n"));
            name = reference.into_bytes();
        }
        push_member(&mut body, &name, "644", member.data.clone());
    }
    let mut names = Rope::default();
    if !long_names.is_empty() {
        push_member(&mut names, b"//", "0", long_names.into());
    }

    let index_size: u64 = 4 + index.iter().map(|(_, symbol)| 5 + symbol.len() as u64).sum::<u64>();
    let body_offset = MAGIC.len() as u64 + HEADER_SIZE + index_size.next_multiple_of(2) + names.len();
    ensure!(u32::try_from(body_offset + body.len()).is_ok(), "an archive cannot exceed 4 GiB");
    let mut table: Vec<u8> = (index.len() as u32).to_be_bytes().into();
    table.extend(index.iter().flat_map(|(offset, _)| ((body_offset + offset) as u32).to_be_bytes()));
    table.extend(index.iter().flat_map(|(_, symbol)| symbol.iter().chain(&[0])));

    let mut archive = Rope::from(MAGIC.to_vec());
    push_member(&mut archive, b"/", "0", table.into());
    archive.append(names);
    archive.append(body);
    Ok(archive)
}

fn push_member(archive: &mut Rope, name: &[u8], mode: &str, data: Bytes) {
    let header = Header {
        name: space_padded(name),
        date: space_padded(b"0"),
        uid: space_padded(b"0"),
        gid: space_padded(b"0"),
        mode: space_padded(mode.as_bytes()),
        size: space_padded(data.len().to_string().as_bytes()),
        terminator: TERMINATOR,
    };
    let padding = vec![b'\n'; data.len() % 2];
    archive.push(pod::bytes_of(&header).to_vec());
    archive.push(data);
    archive.push(padding);
}

fn space_padded<const N: usize>(text: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| text.get(index).copied().unwrap_or(b' '))
}
