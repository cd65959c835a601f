//! How much memory there is for child processes.

use std::fs;
use std::path::Path;

use procfs::{Current, Meminfo};

/// The bytes that are free or can be reclaimed, within the limits of our control groups.
pub fn available() -> u64 {
    let of_machine = Meminfo::current().ok().and_then(|info| info.mem_available);
    let groups =
        procfs::process::Process::myself().and_then(|process| process.cgroups()).map(|groups| groups.0);
    let mut limits: Vec<u64> = Vec::from_iter(of_machine);
    for group in groups.unwrap_or_default() {
        let (root, file) = match group.controllers.iter().any(|controller| controller == "memory") {
            true => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            false => ("/sys/fs/cgroup", "memory.max"),
        };
        // A limit also holds for the groups below it. "max" means none.
        for folder in Path::new(group.pathname.trim_start_matches('/')).ancestors() {
            let text = fs::read_to_string(Path::new(root).join(folder).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>());
        }
    }
    limits.into_iter().min().unwrap_or(u64::MAX)
}
