//! Expands the members of a wheel into parts. Only the inspector comes this way: to a linker, a zip file is no input.

use anyhow::{Context, Result, ensure};

use super::part::Part;
use super::walk;
use crate::format::archive;
use crate::format::wheel::{Member, Wheel};
use crate::sys::file;

/// Enough to get past the comments at the top of PTX.
const BYTES_TO_IDENTIFY: u64 = 16 << 10;

/// Expands `member` of the wheel in `part`, unless its first bytes show a format that holds no device code.
/// With `search`, any format may.
pub fn expand(part: &Part, wheel: &Wheel, member: &Member, search: bool) -> Result<Option<Part>> {
    let origin = part.origin.member(&member.name);
    let contents = || {
        if !member.is_file || !(search || walk::is_understood(&wheel.start_of(member, BYTES_TO_IDENTIFY)?)) {
            return Ok(None);
        }
        let data = file::collect(member.size, |out| wheel.expand(member, out))?;
        ensure!(
            !data.starts_with(archive::THIN_MAGIC),
            "it is a thin archive, which names files outside the wheel"
        );
        Ok(Some(data))
    };
    let data = contents().with_context(|| origin.to_string())?;
    Ok(data.map(|data| Part { origin, data, own_file: None }))
}
