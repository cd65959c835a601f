//! Lists the members of a wheel, and expands them one at a time.

use std::io::{self, Cursor, Read, Write};

use anyhow::{Context, Result, ensure};
use zip::ZipArchive;

use crate::bytes::Bytes;
use crate::origin::Printable;

/// A member that expands to more than this is refused. The largest libraries in wheels have about 2 GiB.
pub const MAX_MEMBER_SIZE: u64 = 16 << 30;
/// The limit for all the members together.
const MAX_TOTAL_SIZE: u64 = 64 << 30;

const LOCAL_HEADER_MAGIC: &[u8] = b"PK\x03\x04";

/// Whether `data` starts as a zip file does.
pub fn starts(data: &[u8]) -> bool {
    data.starts_with(LOCAL_HEADER_MAGIC)
}

/// A wheel whose list of members has been checked. Several threads may expand members at once.
pub struct Wheel {
    archive: ZipArchive<Cursor<Bytes>>,
    /// In the order of the central directory, with folders and symbolic links.
    pub members: Vec<Member>,
}

pub struct Member {
    /// Its place in the central directory.
    pub index: usize,
    /// A relative path that stays inside the wheel.
    pub name: Vec<u8>,
    pub size: u64,
    pub stored_size: u64,
    /// It is neither a folder nor a symbolic link.
    pub is_file: bool,
}

impl Wheel {
    /// Reads the headers. Nothing is expanded.
    pub fn parse(data: &Bytes) -> Result<Wheel> {
        let mut archive = ZipArchive::new(Cursor::new(data.clone()))?;
        // Installers differ in which of the two they take.
        ensure!(!archive.has_duplicate_names(), "two members have the same name");
        // Otherwise a small file could expand the same bytes any number of times.
        ensure!(!archive.has_overlapping_files()?, "the data of its members overlap");
        let member = |index: usize| {
            let entry = archive.by_index_data(index)?;
            let (name, size) = (entry.name_raw(), entry.size());
            ensure!(stays_inside(name), "the name of the member {} leads outside the wheel", Printable(name));
            ensure!(
                size <= MAX_MEMBER_SIZE,
                "the member {} expands to {size} bytes; the limit is {} GiB",
                Printable(name),
                MAX_MEMBER_SIZE >> 30
            );
            let stored_size = entry.compressed_size();
            Ok(Member { index, name: name.to_vec(), size, stored_size, is_file: entry.is_file() })
        };
        let members: Vec<Member> = (0..archive.len()).map(member).collect::<Result<_>>()?;
        let total = members.iter().map(|member| member.size).fold(0, u64::saturating_add);
        ensure!(
            total <= MAX_TOTAL_SIZE,
            "its members expand to {total} bytes; the limit is {} GiB",
            MAX_TOTAL_SIZE >> 30
        );
        Ok(Wheel { archive, members })
    }

    /// A reader of its own for the zip file, which shares the parsed directory.
    pub(super) fn archive(&self) -> ZipArchive<Cursor<Bytes>> {
        self.archive.clone()
    }

    /// At most the first `length` bytes of `member`. The rest is not expanded.
    pub fn start_of(&self, member: &Member, length: u64) -> Result<Vec<u8>> {
        let mut start: Vec<u8> = Vec::new();
        self.archive().by_index(member.index)?.take(length).read_to_end(&mut start).context(CANNOT_EXPAND)?;
        Ok(start)
    }

    /// Streams `member` to `out`, and checks its size and checksum. The caller names the member in an error.
    pub fn expand(&self, member: &Member, out: &mut (impl Write + ?Sized)) -> Result<()> {
        let mut archive = self.archive();
        let mut stream = archive.by_index(member.index)?.take(member.size + 1);
        let size = io::copy(&mut stream, out).context(CANNOT_EXPAND)?;
        ensure!(size == member.size, "it does not expand to the declared {} bytes", member.size);
        Ok(())
    }
}

const CANNOT_EXPAND: &str = "cannot expand it";

/// Windows' separator and drive letters count too, since a wheel may be installed there.
fn stays_inside(name: &[u8]) -> bool {
    let is_absolute = matches!(name, [] | [b'/' | b'\\', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', ..]);
    !is_absolute && !name.contains(&0) && name.split(|byte| b"/\\".contains(byte)).all(|part| part != b"..")
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;
    use zip::ZipWriter;
    use zip::write::SimpleFileOptions;

    use super::*;

    const CENTRAL_HEADER_MAGIC: &[u8] = b"PK\x01\x02";
    const CONTENTS: &[u8] = &[7; 5000];

    fn zip_of(names: &[&str], options: SimpleFileOptions) -> Vec<u8> {
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        for name in names {
            writer.start_file(name, options).unwrap();
            writer.write_all(CONTENTS).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }

    fn expand_all(zip: Vec<u8>) -> Result<Vec<u8>> {
        let (wheel, mut all) = (Wheel::parse(&zip.into())?, Vec::new());
        wheel.members.iter().try_for_each(|member| wheel.expand(member, &mut all))?;
        Ok(all)
    }

    fn error_of(zip: Vec<u8>) -> String {
        format!("{:#}", expand_all(zip).unwrap_err())
    }

    /// A zip file of two members, with a field of the second one's central header overwritten.
    fn with_field(offset: usize, value: u32) -> Vec<u8> {
        let mut zip = zip_of(&["a", "b"], SimpleFileOptions::default());
        let header = zip.rfind(CENTRAL_HEADER_MAGIC).unwrap();
        zip[header + offset..][..4].copy_from_slice(&value.to_le_bytes());
        zip
    }

    #[test]
    fn members_are_listed_in_order_and_expanded() {
        let zip = zip_of(&["z/lib..so", "a.py"], SimpleFileOptions::default());
        assert!(starts(&zip));
        let wheel = Wheel::parse(&zip.clone().into()).unwrap();
        let names: Vec<&[u8]> = wheel.members.iter().map(|member| &member.name[..]).collect();
        assert_eq!(names, [&b"z/lib..so"[..], b"a.py"]);
        assert!(wheel.members.iter().all(|member| member.is_file && member.stored_size < member.size));
        assert_eq!(wheel.start_of(&wheel.members[1], 3).unwrap(), [7; 3]);
        assert_eq!(expand_all(zip).unwrap(), CONTENTS.repeat(2));
    }

    #[test]
    fn names_that_lead_outside_are_refused() {
        for name in ["../a", "a/../../b", "a/..", "/etc/a", "a\\..\\..\\b", "\\a", "C:a"] {
            let error = error_of(zip_of(&[name], SimpleFileOptions::default()));
            assert!(error.contains("leads outside the wheel") && error.contains(name), "{error}");
        }
    }

    #[test]
    fn a_member_past_the_limit_is_refused_before_it_is_expanded() {
        let zip = zip_of(&["big"], SimpleFileOptions::default().large_file(true));
        let declared = (CONTENTS.len() as u64).to_le_bytes();
        let error = error_of(zip.replace(declared, (MAX_MEMBER_SIZE + 1).to_le_bytes()));
        assert!(error.contains("big expands to 17179869185 bytes; the limit is 16 GiB"), "{error}");
        let zip = zip_of(&["a", "b", "c", "d", "e"], SimpleFileOptions::default().large_file(true));
        let error = error_of(zip.replace(declared, MAX_MEMBER_SIZE.to_le_bytes()));
        assert!(error.contains("the limit is 64 GiB"), "{error}");
    }

    #[test]
    fn false_sizes_and_checksums_are_errors() {
        const CHECKSUM: usize = 16;
        const SIZE: usize = 24;
        for (offset, value) in [(CHECKSUM, 1), (SIZE, 10), (SIZE, 6000)] {
            assert!(error_of(with_field(offset, value)).contains("expand"), "{offset}: {value}");
        }
    }

    #[test]
    fn members_that_share_data_or_a_name_are_refused() {
        const LOCAL_HEADER_OFFSET: usize = 42;
        assert!(error_of(with_field(LOCAL_HEADER_OFFSET, 0)).contains("overlap"));
        let twins = zip_of(&["twin1", "twin2"], SimpleFileOptions::default()).replace("twin2", "twin1");
        assert!(error_of(twins).contains("the same name"));
    }
}
