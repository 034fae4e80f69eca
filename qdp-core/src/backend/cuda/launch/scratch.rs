//! Working memory for kernels: the caller's if it has an allocator, and else the pool's. Either way it may be
//! dropped once they are queued, since its next user comes after them.

use super::Launcher;
use crate::backend::cuda::upload::Upload;
use crate::base::error::{Error, Result};
use crate::driver::status::cuda;
use crate::memory::array::{Array, Device};
use crate::memory::device::DeviceMemory;
use crate::memory::pool::Block;
use crate::memory::staging::Staging;

pub(super) enum Scratch {
    Pooled(Block<DeviceMemory>),
    Lent(Array),
}

impl Scratch {
    pub fn address(&self) -> usize {
        match self {
            Self::Pooled(block) => block.address(),
            Self::Lent(array) => array.address(),
        }
    }
}

impl Launcher<'_> {
    pub(super) fn scratch(&self, bytes: usize) -> Result<Scratch> {
        let Some(allocate) = self.task.allocator else {
            return self.cuda.take_for(self.stream, bytes).map(Scratch::Pooled);
        };
        let array = allocate(bytes)?;
        let fits = array.place().device == Device::Cuda(self.cuda.context.ordinal)
            && (array.writable() && array.is_dense() && array.address().is_multiple_of(16))
            && array.shape().iter().product::<usize>() * array.dtype().size() >= bytes;
        if fits {
            Ok(Scratch::Lent(array))
        } else {
            Err(Error::invalid("the allocator gave memory that does not fit"))
        }
    }

    pub(super) fn zeroed_scratch(&self, bytes: usize) -> Result<Scratch> {
        let scratch = self.scratch(bytes)?;
        // SAFETY: it is this long, and ours in the stream's order.
        unsafe { self.zero(scratch.address(), bytes) }.map(|()| scratch)
    }

    /// # Safety
    /// So many bytes there must be ours in the stream's order.
    pub(super) unsafe fn zero(&self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for them.
        unsafe { cuda!(cuMemsetD8Async(address as u64, 0, bytes, self.stream.raw())) }
    }

    /// Working memory in parts of these sizes, and the address of each.
    pub(super) fn scratches<const N: usize>(&self, sizes: [usize; N]) -> Result<(Scratch, [usize; N])> {
        let sizes = sizes.map(|bytes| bytes.next_multiple_of(256));
        let (scratch, mut end) = (self.scratch(sizes.iter().sum())?, 0);
        let addresses = sizes.map(|bytes| {
            end += bytes;
            scratch.address() + end - bytes
        });
        Ok((scratch, addresses))
    }

    /// A copy of host bytes. A graph could not repeat it.
    pub(super) fn upload(&self, mut bytes: &[u8]) -> Result<Scratch> {
        self.stream.refuse_capture()?;
        let scratch = self.scratch(bytes.len())?;
        // SAFETY: it is this long, and ours in the stream's order.
        let upload = unsafe {
            Upload::new(&self.cuda.slots, self.stream, scratch.address()..scratch.address() + bytes.len())
        };
        let mut cursor = upload.cursor(0..bytes.len());
        while !bytes.is_empty() {
            let staged = cursor.advance(bytes.len())?;
            staged.copy_from_slice(bytes.split_off(..staged.len()).expect("no more than was asked for"));
        }
        cursor.flush().map(|()| scratch)
    }
}
