//! macOS and Windows, in the place of `linux`.

use sysinfo::System;

use super::HostLimits;

pub(crate) fn advise_huge_pages(_: usize, _: usize) {}

pub(crate) fn push_range(_: &str) {}

pub(crate) fn pop_range() {}

impl HostLimits {
    /// These systems compress or swap memory to make room, so all of it counts as free.
    pub fn measure() -> Self {
        let mut system = System::new();
        system.refresh_memory();
        let total =
            usize::try_from(system.total_memory()).ok().filter(|&total| total > 0).unwrap_or(usize::MAX);
        Self { total, free: total }
    }
}
