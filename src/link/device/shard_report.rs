//! What `--print-shards` says of one device link.

use std::path::PathBuf;

use crate::format::demangle::demangle;
use crate::jobs::Products;
use crate::origin::name_some;

pub enum ShardReport {
    Whole { target: String, reason: String },
    Split(Vec<ShardSummary>),
}

pub struct ShardSummary {
    /// The GPU and the shard's name.
    pub subject: String,
    pub object: PathBuf,
    pub kernels: Vec<Vec<u8>>,
    /// What keeps several of its kernels together.
    pub tie: Option<String>,
}

impl ShardReport {
    /// With `products`, the slowest shard comes first.
    pub fn lines(&self, products: Option<&Products>) -> Vec<String> {
        let shards = match self {
            ShardReport::Whole { target, reason } => {
                return vec![format!("{target}: not split, because {reason}")];
            }
            ShardReport::Split(shards) => shards,
        };
        let mut shards: Vec<_> = shards
            .iter()
            .map(|shard| (shard, products.and_then(|products| products.record(&shard.object))))
            .collect();
        shards.sort_by_key(|(_, record)| std::cmp::Reverse(record.map(|(time, _)| *time)));
        let mut lines: Vec<String> = Vec::new();
        for (ShardSummary { subject, kernels, tie, .. }, record) in shards {
            let mut line =
                format!("{subject}: {} kernel{}", kernels.len(), if kernels.len() == 1 { "" } else { "s" });
            if let Some((time, cache)) = record {
                line +=
                    &format!(", {:.2} s, {}", time.as_secs_f64(), cache.as_deref().unwrap_or("not cached"));
            }
            line.extend(tie.iter().map(|tie| format!(", tied by {tie}")));
            if !kernels.is_empty() {
                line += &format!(": {}", name_some(kernels.iter().map(|name| short_name(name))));
            }
            lines.push(line);
        }
        lines
    }
}

/// The names of template kernels run to thousands of characters.
fn short_name(name: &[u8]) -> String {
    const MAX_LENGTH: usize = 80;
    let name = demangle(name);
    match name.char_indices().nth(MAX_LENGTH) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name,
    }
}
