//! What `--print-shards` says of one device link.

use std::path::{Path, PathBuf};
use std::time::Duration;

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
    /// With `products`, the slowest shard comes first. `output` is one of the whole link's.
    pub fn lines(&self, products: Option<&Products>, output: &Path) -> Vec<String> {
        let shards = match self {
            ShardReport::Whole { target, reason } => {
                let record = products.and_then(|products| products.record(output));
                let whole = record.map(|record| format!("; in one piece: {}", describe(record)));
                return vec![format!("{target}: not split, because {reason}{}", whole.unwrap_or_default())];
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
            line.extend(record.map(|record| format!(", {}", describe(record))));
            line.extend(tie.iter().map(|tie| format!(", tied by {tie}")));
            if !kernels.is_empty() {
                line += &format!(": {}", name_some(kernels.iter().map(|name| short_name(name))));
            }
            lines.push(line);
        }
        lines
    }
}

fn describe((time, cache): &(Duration, Option<String>)) -> String {
    format!("{:.2} s, {}", time.as_secs_f64(), cache.as_deref().unwrap_or("not cached"))
}

/// The names of template kernels run to thousands of characters. Both ends help to tell them apart.
fn short_name(name: &[u8]) -> String {
    const END: usize = 40;
    let name: Vec<char> = demangle(name).chars().collect();
    match name.len() > 2 * END {
        true => name[..END].iter().chain(&['.'; 3]).chain(&name[name.len() - END..]).collect(),
        false => name.into_iter().collect(),
    }
}
