//! Ordinary host memory.

use std::alloc::{self, Layout};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::pool::{Block, Memory, Pool, out_of_memory};
use crate::base::error::Result;
use crate::base::os::{self, HostLimits};

/// JAX copies what is aligned to less than 64 bytes, and CUDA consumers expect 256.
const ALIGNMENT: usize = 256;
/// From here up, blocks are mappings of their own, in huge pages where the system grants them.
const MAPPED_BYTES: usize = 2 << 20;
/// Asking the system what is free takes longer than filling less than this.
const CHECKED_BYTES: usize = 32 << 20;

/// Its blocks start as zeros, so no byte of one is ever uninitialised.
pub(crate) struct HostMemory;

impl HostMemory {
    /// The system grants far more than it has and kills the process that touches it, so ask first.
    fn has_room(bytes: usize) -> bool {
        bytes < CHECKED_BYTES || bytes <= HostLimits::measure().free
    }
}

impl Memory for HostMemory {
    type Fence = ();

    fn name(&self) -> String {
        "host memory".into()
    }

    fn total(&self) -> usize {
        HostLimits::measure().total
    }

    fn available(&self) -> usize {
        HostLimits::measure().free
    }

    fn allocate(&self, bytes: usize) -> Result<Option<usize>> {
        if bytes < MAPPED_BYTES {
            // SAFETY: the pool never asks for zero bytes.
            let address = unsafe { alloc::alloc_zeroed(small_layout(bytes)) };
            return Ok((!address.is_null()).then_some(address as usize));
        }
        let address = Self::has_room(bytes).then(|| os::map(bytes)).flatten();
        Ok(address.inspect(|&address| os::advise_huge_pages(address, bytes)))
    }

    unsafe fn free(&self, address: usize, bytes: usize) {
        // SAFETY: the block came from `allocate` with this size, which chose the same branch.
        unsafe {
            if bytes < MAPPED_BYTES {
                alloc::dealloc(address as *mut u8, small_layout(bytes));
            } else {
                os::unmap(address, bytes);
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
        // SAFETY: the block is at least this long, initialised, and ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.block.address() as *mut u8, self.bytes) }
    }
}

/// Floats as atomic integers, so that threads can each write their own scattered values.
macro_rules! shared_floats {
    ($name:ident, $float:ty, $atomic:ty) => {
        pub(crate) fn $name(floats: &mut [$float]) -> &[$atomic] {
            const { assert!(align_of::<$float>() == align_of::<$atomic>()) };
            // SAFETY: both have the same layout and take any bits, and nothing else has the floats meanwhile.
            unsafe { std::slice::from_raw_parts(floats.as_mut_ptr().cast(), floats.len()) }
        }
    };
}
shared_floats!(shared_singles, f32, AtomicU32);
shared_floats!(shared_doubles, f64, AtomicU64);

/// Memory that has not been touched yet still counts as free, so buffers that are made together are checked together.
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    HostMemory::has_room(bytes).then_some(()).ok_or_else(|| out_of_memory(&HostMemory, bytes as u128))
}

/// At least `bytes` of zeroed, 16-byte aligned memory, or an error where a vector would abort.
pub(crate) fn zeroed(bytes: usize) -> Result<Vec<u128>> {
    check_room(bytes)?;
    bytemuck::try_zeroed_vec(bytes.div_ceil(16)).map_err(|()| out_of_memory(&HostMemory, bytes as u128))
}

/// Room for `count` values in a buffer, which grows if it must.
pub(crate) fn room<T: bytemuck::Pod>(buffer: &mut Vec<u128>, count: usize) -> Result<&mut [T]> {
    if size_of_val(&**buffer) < count * size_of::<T>() {
        *buffer = zeroed(count * size_of::<T>())?;
    }
    Ok(&mut bytemuck::cast_slice_mut(buffer)[..count])
}
