//! All that is particular to an operating system.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
pub(crate) use self::linux::{advise_huge_pages, pop_range, push_range};
#[cfg(not(target_os = "linux"))]
pub(crate) use self::other::*;
#[cfg(unix)]
pub(crate) use self::unix::*;
#[cfg(windows)]
pub(crate) use self::windows::*;

/// How much host memory this process may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostLimits {
    pub total: usize,
    pub free: usize,
}

pub(crate) type ForkHandler = Option<unsafe extern "C" fn()>;
