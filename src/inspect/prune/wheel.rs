//! Prunes the files in a wheel.

use std::io::{BufWriter, Seek};

use anyhow::{Context, Result, ensure};

use super::{Pruned, Request, Summary, may_hold_containers, prune_found};
use crate::bytes::Rope;
use crate::format::wheel::{Member, Wheel, record};
use crate::input::part::Part;
use crate::input::wheel::expand;
use crate::origin::printable_path;
use crate::sys::{file, parallel};

pub fn prune(part: &Part, request: &Request) -> Result<Pruned> {
    let place = || part.origin.to_string();
    let wheel = Wheel::parse(&part.data).with_context(place)?;
    let record = wheel.record().with_context(place)?;
    request.progress.add_to_total(wheel.members.iter().map(|member| member.size).sum());
    let prune_member = |member: &Member| -> Result<Pruned> {
        const BYTES_TO_IDENTIFY: u64 = 64;
        let start = wheel
            .start_of(member, BYTES_TO_IDENTIFY)
            .with_context(|| part.origin.member(&member.name).to_string())?;
        let expanded = if may_hold_containers(&start) { expand(part, &wheel, member, false)? } else { None };
        let pruned = expanded.map(|expanded| prune_found(&expanded, request)).unwrap_or_default();
        request.progress.advance(member.size);
        Ok(pruned)
    };
    let results =
        parallel::try_map(&wheel.members, request.jobs, |member| member.size as usize, prune_member)?;
    let (mut replacements, summaries): (Vec<Option<Rope>>, Vec<Vec<Summary>>) =
        results.into_iter().map(|pruned| (pruned.contents, pruned.summaries)).unzip();
    let mut summaries: Vec<Summary> = summaries.into_iter().flatten().collect();
    if replacements.iter().all(Option::is_none) {
        return Ok(Pruned { contents: None, summaries });
    }
    if wheel.is_signed() {
        summaries[0].warnings.push(format!("{}: the signature of its RECORD no longer holds", part.origin));
    }

    let changed = wheel.members.iter().zip(&replacements);
    let rows: Vec<record::Row> = changed
        .filter_map(|(member, contents)| Some(record::Row::new(member.name.clone(), contents.as_ref()?)))
        .collect();
    let new_record = || {
        ensure!(
            record.size <= record::MAX_SIZE,
            "it has {} bytes; the limit is {} MiB",
            record.size,
            record::MAX_SIZE >> 20
        );
        let mut text: Vec<u8> = Vec::new();
        wheel.expand(record, &mut text)?;
        record::update(&text, &rows, record::Missing::Add)
    };
    let text = new_record().with_context(|| part.origin.member(&record.name).to_string())?;
    replacements[record.index] = Some(text.into());

    request.progress.add_to_total(replacements.iter().flatten().map(Rope::len).sum());
    let write = || -> Result<Rope> {
        let mut out = BufWriter::new(tempfile::tempfile()?);
        wheel.write(&replacements, &mut out, |size| request.progress.advance(size))?;
        let mut written = out.into_inner().map_err(|error| error.into_error())?;
        written.rewind()?;
        Ok(file::read_open(written)?.into())
    };
    let cannot_write = || {
        format!("{}: cannot write the new wheel in {}", part.origin, printable_path(&std::env::temp_dir()))
    };
    Ok(Pruned { contents: Some(write().with_context(cannot_write)?), summaries })
}
