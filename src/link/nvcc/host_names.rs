//! The kernels and variables that nvcc's host code names. It records them as patterns in `.nvHR*` sections.

use anyhow::{Context, Result};

use super::modules::is_from_nvcc;
use crate::format::elf::Elf;
use crate::format::host_references::{self, PatternSet};
use crate::link::selection::Source;

#[derive(Default)]
pub struct HostNames<'a> {
    pub(super) patterns: PatternSet<'a>,
    pub(super) count: usize,
}

impl<'a> HostNames<'a> {
    pub fn of(sources: impl IntoIterator<Item = &'a Source<'a>>) -> Result<HostNames<'a>> {
        let mut names = HostNames::default();
        for source in sources.into_iter().filter(|source| source.offload.images.iter().any(is_from_nvcc)) {
            for pattern in host_references::patterns(&source.object.part.data)
                .with_context(|| source.origin().to_string())?
            {
                names.patterns.add(pattern);
                names.count += 1;
            }
        }
        Ok(names)
    }

    /// The device names that `source` registers and that some host code uses. It hands each name to the
    /// runtime as a string.
    pub fn registered_by(&self, source: &Source<'a>) -> Result<Vec<&'a [u8]>> {
        let strings = Elf::parse(&source.object.part.data).and_then(|elf| elf.constant_strings());
        let mut names = strings.with_context(|| source.origin().to_string())?;
        names.retain(|name| self.patterns.matches(name));
        Ok(names)
    }
}
