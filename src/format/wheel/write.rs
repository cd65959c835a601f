//! Writes a wheel again, with some members replaced.

use std::io::{Seek, Write};

use anyhow::{Result, bail};
use zip::ZipWriter;

use super::{Member, Wheel, record};
use crate::bytes::Rope;

impl Wheel {
    /// The wheel's own `RECORD`. Vendored packages have theirs in deeper folders.
    pub fn record(&self) -> Result<&Member> {
        let is_own = |member: &&Member| {
            member.is_file
                && record::is_path(&member.name)
                && memchr::memchr_iter(b'/', &member.name).count() == 1
        };
        match self.members.iter().filter(is_own).collect::<Vec<&Member>>()[..] {
            [record] => Ok(record),
            [] => bail!("this zip file is not a wheel: it has no .dist-info/RECORD"),
            _ => bail!("it has more than one .dist-info/RECORD"),
        }
    }

    pub fn is_signed(&self) -> bool {
        self.members.iter().any(|member| {
            [b".jws", b".p7s"]
                .iter()
                .any(|suffix| member.name.strip_suffix(*suffix).is_some_and(record::is_path))
        })
    }

    /// `replacements` has a place for each member. Those without one are copied as they are stored. All keep
    /// their order, mode, time and method. `advance` is told how many bytes of replacements are written.
    pub fn write(
        &self,
        replacements: &[Option<Rope>],
        out: impl Write + Seek,
        advance: impl Fn(u64),
    ) -> Result<()> {
        let mut archive = self.archive();
        let mut writer = ZipWriter::new(out);
        writer.set_raw_comment(archive.comment().into())?;
        for (member, replacement) in self.members.iter().zip(replacements) {
            let old = archive.by_index_raw(member.index)?;
            let Some(contents) = replacement else {
                writer.raw_copy_file(old)?;
                continue;
            };
            writer.start_file(old.name()?, old.options())?;
            contents.for_each_chunk(|chunk| writer.write_all(chunk).map(|()| advance(chunk.len() as u64)))?;
        }
        Ok(writer.finish()?.flush()?)
    }
}
