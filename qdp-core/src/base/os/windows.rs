//! Windows, in the place of `unix`, which describes these functions.

use std::alloc::{self, Layout};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::windows::fs::FileExt;

use super::ForkHandler;

const PAGE_BYTES: usize = 4096;

/// There is no fork.
pub(crate) unsafe fn at_fork(_: ForkHandler, _: ForkHandler, _: ForkHandler) {}

pub(crate) fn read_exact_at(file: &File, mut out: &mut [u8], mut start: u64) -> io::Result<()> {
    while !out.is_empty() {
        match file.seek_read(out, start)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => (out, start) = (&mut out[count..], start + count as u64),
        }
    }
    Ok(())
}

/// The system's own codes are not `errno`'s.
pub(crate) fn error_number(error: &io::Error) -> Option<i32> {
    error.raw_os_error().map(|_| match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidFilename => libc::ENOENT,
        ErrorKind::PermissionDenied => libc::EACCES,
        ErrorKind::NotADirectory => libc::ENOTDIR,
        ErrorKind::StorageFull => libc::ENOSPC,
        _ => libc::EIO,
    })
}

pub(crate) fn map(bytes: usize) -> Option<usize> {
    // SAFETY: the size is not zero.
    let address = unsafe { alloc::alloc_zeroed(Layout::from_size_align(bytes.max(1), PAGE_BYTES).ok()?) };
    (!address.is_null()).then_some(address as usize)
}

pub(crate) unsafe fn unmap(address: usize, bytes: usize) {
    // SAFETY: `map` made this layout, and the caller gives the pages up.
    unsafe {
        alloc::dealloc(address as *mut u8, Layout::from_size_align_unchecked(bytes.max(1), PAGE_BYTES))
    };
}
