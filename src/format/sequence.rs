//! Containers as a linker leaves them in a section: one after another, with zero fill between.

use anyhow::{Context, Result};

use crate::bytes::Bytes;

/// Calls `read` for each container, with the bytes from its start to the end of `data`. `read` returns
/// the container's size, which must not be zero, and its parsed form.
pub fn read_each<T>(data: &Bytes, what: &str, read: impl Fn(&Bytes) -> Result<(usize, T)>) -> Result<Vec<T>> {
    let mut containers: Vec<T> = Vec::new();
    let mut offset: usize = 0;
    while let Some(fill) = data[offset..].iter().position(|&byte| byte != 0) {
        offset += fill;
        let (size, container) =
            read(&data.share(&data[offset..])).with_context(|| format!("{what} at offset {offset}"))?;
        offset += size;
        containers.push(container);
    }
    Ok(containers)
}
