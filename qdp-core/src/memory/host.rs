//! Ordinary host memory.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::sync::Arc;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::pool::{Block, Memory, Pool, out_of_memory};
use crate::Result;
use crate::source::{Cursor, Staging};

/// JAX copies what is aligned to less than 64 bytes, and CUDA consumers expect 256.
const ALIGNMENT: usize = 256;
/// From here up, blocks are mappings of their own, in huge pages where the system grants them.
const MAPPED_BYTES: usize = 2 << 20;
/// Asking the system what is free takes longer than filling less than this.
const CHECKED_BYTES: usize = 32 << 20;

pub(crate) struct HostMemory;

impl HostMemory {
    /// All memory and free memory, within the limit of this process's container.
    fn measure() -> (usize, usize) {
        let Ok(mut system) = System::new() else { return (usize::MAX, usize::MAX) };
        system.refresh_memory();
        let (mut total, mut free) = (system.total_memory(), system.available_memory());
        let own = sysinfo::Pid::from_u32(std::process::id());
        let bare = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, bare);
        if let Some(container) = system.process(own).and_then(|process| process.cgroup_limits()) {
            // The page cache counts as used by a container, but gives way.
            total = total.min(container.total_memory);
            free = free.min(container.total_memory.saturating_sub(container.rss));
        }
        (total as usize, free as usize)
    }

    /// The system grants far more than it has and kills the process that touches it, so ask first.
    fn has_room(bytes: usize) -> bool {
        bytes < CHECKED_BYTES || bytes <= Self::measure().1
    }
}

impl Memory for HostMemory {
    type Fence = ();

    fn name(&self) -> String {
        "host memory".into()
    }

    fn total(&self) -> usize {
        Self::measure().0
    }

    fn available(&self) -> usize {
        Self::measure().1
    }

    fn allocate(&self, bytes: usize) -> Result<Option<usize>> {
        if bytes < MAPPED_BYTES {
            // SAFETY: the pool never asks for zero bytes.
            let address = unsafe { alloc::alloc(small_layout(bytes)) };
            return Ok((!address.is_null()).then_some(address as usize));
        }
        if !Self::has_room(bytes) {
            return Ok(None);
        }
        let (access, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches no existing memory, and the advice concerns only it.
        unsafe {
            let address = libc::mmap(std::ptr::null_mut(), bytes, access, private, -1, 0);
            if address == libc::MAP_FAILED {
                return Ok(None);
            }
            libc::madvise(address, bytes, libc::MADV_HUGEPAGE);
            Ok(Some(address as usize))
        }
    }

    unsafe fn free(&self, address: usize, bytes: usize) {
        // SAFETY: the block came from `allocate` with this size, which chose the same branch.
        unsafe {
            if bytes < MAPPED_BYTES {
                alloc::dealloc(address as *mut u8, small_layout(bytes));
            } else {
                libc::munmap(address as *mut libc::c_void, bytes);
            }
        }
    }

    fn fence(&self) -> Option<()> {
        Some(())
    }
}

fn small_layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, ALIGNMENT).expect("a small size")
}

/// Pooled host bytes of unspecified contents.
pub(crate) struct Scratch {
    block: Block<HostMemory>,
    bytes: usize,
}

impl Scratch {
    pub fn take(pool: &Arc<Pool<HostMemory>>, bytes: usize) -> Result<Self> {
        Ok(Self { block: pool.take(bytes)?.0, bytes })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block is at least this long and is ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.block.address() as *mut u8, self.bytes) }
    }
}

/// At least `bytes` of zeroed, 16-byte aligned memory, or an error where a vector would abort.
pub(crate) fn zeroed(bytes: usize) -> Result<Vec<u128>> {
    let words = HostMemory::has_room(bytes).then(|| bytemuck::try_zeroed_vec(bytes.div_ceil(16)).ok());
    words.flatten().ok_or_else(|| out_of_memory(&HostMemory, bytes as u128))
}

/// Host memory that the parts of a source fill in parallel.
pub(crate) struct HostStaging<'a> {
    start: usize,
    end: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> HostStaging<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        let start = bytes.as_mut_ptr() as usize;
        Self { start, end: start + bytes.len(), borrow: PhantomData }
    }
}

impl Staging for HostStaging<'_> {
    fn cursor(&self, offset: usize) -> Box<dyn Cursor + '_> {
        Box::new(HostStaging { start: self.start + offset, ..*self })
    }
}

impl Cursor for HostStaging<'_> {
    fn advance(&mut self, bytes: usize) -> Result<&mut [u8]> {
        let start = self.start;
        self.start += bytes;
        assert!(self.start <= self.end, "a source wrote past its rows");
        // SAFETY: the bytes are inside the borrowed slice, and parts that run together write disjoint values.
        Ok(unsafe { std::slice::from_raw_parts_mut(start as *mut u8, bytes) })
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
