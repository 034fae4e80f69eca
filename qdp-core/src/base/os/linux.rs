//! Linux: control groups, huge pages and NVTX.

use std::fs::read_to_string;
use std::path::Path;

use super::HostLimits;

pub(crate) fn advise_huge_pages(address: usize, bytes: usize) {
    // SAFETY: this advice changes no contents, wherever it is given.
    unsafe { libc::madvise(address as *mut _, bytes, libc::MADV_HUGEPAGE) };
}

pub(crate) fn push_range(name: &str) {
    nvtx::range_push!("qdp::{name}");
}

pub(crate) fn pop_range() {
    nvtx::range_pop!();
}

/// Where a version of Linux's control groups keeps its figures.
struct Hierarchy {
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The page cache that gives way. Shared memory is in the cache too, but not on these lists.
    reclaimable: [&'static str; 2],
}

const VERSION_1: Hierarchy = Hierarchy {
    root: "/sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    reclaimable: ["total_active_file", "total_inactive_file"],
};
const VERSION_2: Hierarchy = Hierarchy {
    root: "/sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    reclaimable: ["active_file", "inactive_file"],
};

/// The number after `name` in a table with an entry on each line.
fn entry(table: &str, name: &str) -> Option<usize> {
    let mut lines = table.lines().map(str::split_whitespace);
    lines.find_map(|mut words| {
        words.next().filter(|&word| word == name).and_then(|_| words.next()?.parse().ok())
    })
}

impl Hierarchy {
    fn limits_of(&self, group: &Path) -> Option<HostLimits> {
        let read = |name| read_to_string(Path::new(self.root).join(group).join(name)).unwrap_or_default();
        let total: usize = read(self.limit).trim().parse().ok()?;
        let (usage, table) = (read(self.usage).trim().parse().unwrap_or(0_usize), read("memory.stat"));
        let cache = self.reclaimable.iter().filter_map(|name| entry(&table, name)).sum();
        Some(HostLimits { total, free: total.saturating_sub(usage.saturating_sub(cache)) })
    }
}

impl HostLimits {
    /// The least of the machine's and of every control group's above this process.
    pub fn measure() -> Self {
        let machine = read_to_string("/proc/meminfo").unwrap_or_default();
        let bytes = |name| entry(&machine, name).map_or(usize::MAX, |kibibytes| kibibytes << 10);
        let mut least = Self { total: bytes("MemTotal:"), free: bytes("MemAvailable:") };
        for line in read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
            let (hierarchy, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", group] => (&VERSION_2, group),
                [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                    (&VERSION_1, group)
                }
                _ => continue,
            };
            for limits in Path::new(group.trim_start_matches('/'))
                .ancestors()
                .filter_map(|group| hierarchy.limits_of(group))
            {
                least = Self { total: least.total.min(limits.total), free: least.free.min(limits.free) };
            }
        }
        least
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_memory_counts_against_a_container() {
        let folder = std::env::temp_dir().join(format!("qdp-group-{}", std::process::id()));
        std::fs::create_dir_all(&folder).unwrap();
        let table = "anon 100\nfile 700\nshmem 400\ninactive_file 200\nactive_file 100\n";
        for (name, text) in [("memory.max", "1000\n"), ("memory.current", "800\n"), ("memory.stat", table)] {
            std::fs::write(folder.join(name), text).unwrap();
        }
        let limits = VERSION_2.limits_of(&folder);
        std::fs::remove_dir_all(&folder).unwrap();
        assert_eq!(limits, Some(HostLimits { total: 1000, free: 500 }));
    }
}
