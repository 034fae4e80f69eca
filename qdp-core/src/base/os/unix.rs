//! Linux and macOS.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::ForkHandler;

/// # Safety
/// The handlers may do only what is safe in the child of a process with threads.
pub(crate) unsafe fn at_fork(before: ForkHandler, in_parent: ForkHandler, in_child: ForkHandler) {
    // SAFETY: the caller vouches for the handlers.
    unsafe { libc::pthread_atfork(before, in_parent, in_child) };
}

pub(crate) fn read_exact_at(file: &File, out: &mut [u8], start: u64) -> io::Result<()> {
    file.read_exact_at(out, start)
}

/// The error's `errno`.
pub(crate) fn error_number(error: &io::Error) -> Option<i32> {
    error.raw_os_error()
}

/// The address of new pages of zeros.
pub(crate) fn map(bytes: usize) -> Option<usize> {
    let (access, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping touches no existing memory.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, private, -1, 0) };
    (address != libc::MAP_FAILED).then_some(address as usize)
}

/// # Safety
/// The pages must come from [`map`] with this size, and must not be used again.
pub(crate) unsafe fn unmap(address: usize, bytes: usize) {
    // SAFETY: the caller gives them up.
    unsafe { libc::munmap(address as *mut _, bytes) };
}
