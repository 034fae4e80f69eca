//! The CUDA back end.

mod job;
mod lane;
pub(crate) mod launch;
mod parameters;
mod tiling;
mod upload;

use std::sync::Arc;

use qdp_kernels::Kernel;

use self::job::CudaJob;
use self::lane::Lane;
use self::upload::Slots;
use super::{Backend, Backward, COPIES_BYTES, Gram, Job, Task, host_array};
use crate::base::dtype::Dtype;
use crate::base::environment::limit_from_env;
use crate::base::error::{Error, Result};
use crate::base::sync::Mutex;
use crate::base::workers::{Interrupt, Workers};
use crate::driver::context::{Context, Limits};
use crate::driver::stream::Stream;
use crate::memory::array::{Array, Device, Place};
use crate::memory::device::{DeviceMemory, PinnedMemory};
use crate::memory::host::HostMemory;
use crate::memory::pool::{Block, MemoryStats, Pool};

/// The least shared memory of any supported GPU.
const MIN_SHARED_BYTES: usize = 64 << 10;

pub(crate) struct Cuda {
    context: &'static Context,
    limits: Limits,
    pool: Arc<Pool<DeviceMemory>>,
    slots: Slots,
    /// Where pinned memory is limited, the slots have all of it.
    copies: Option<Arc<Pool<PinnedMemory>>>,
    idle_lanes: Mutex<Vec<Lane>>,
}

impl Cuda {
    pub fn new(ordinal: u32, cache_limit: Option<usize>, threads: usize) -> Result<Self> {
        let context = Context::get(ordinal)?;
        let claimed = match limit_from_env(usize::MAX, "QDP_CLAIMED_MULTIPROCESSORS", 1)? {
            usize::MAX => context.limits.multiprocessors,
            claimed => claimed,
        };
        let limits = Limits {
            shared_bytes: limit_from_env(
                context.limits.shared_bytes,
                "QDP_MAX_SHARED_BYTES",
                MIN_SHARED_BYTES,
            )?,
            multiprocessors: limit_from_env(claimed, "QDP_MAX_MULTIPROCESSORS", 1)?,
            cluster_blocks: limit_from_env(context.limits.cluster_blocks, "QDP_MAX_CLUSTER_BLOCKS", 1)?,
        };
        let pool = Pool::new(DeviceMemory(context), cache_limit);
        let most_pinned = limit_from_env(usize::MAX, "QDP_MAX_PINNED_BYTES", 0)?;
        Ok(Self {
            context,
            limits,
            pool,
            slots: Slots::new(context, threads, most_pinned),
            copies: (most_pinned == usize::MAX).then(|| Pool::new(PinnedMemory(context), Some(COPIES_BYTES))),
            idle_lanes: Mutex::default(),
        })
    }

    /// Working memory for what is queued on `stream` from now on.
    fn take_for(&self, stream: Stream, bytes: usize) -> Result<Block<DeviceMemory>> {
        let (block, fence) = self.pool.take(bytes)?;
        fence.map_or(Ok(()), |fence| stream.wait_for(&fence)).map(|()| block)
    }

    /// The blocks of the largest cluster that `kernel` can have, a power of two up to `wanted`.
    fn cluster_for(&self, kernel: Kernel, wanted: usize) -> Result<usize> {
        let most = self.context.function(kernel)?.cluster_blocks.min(self.limits.cluster_blocks);
        Ok(1 << wanted.min(most).ilog2())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.pool.close();
    }
}

impl Backend for Cuda {
    fn device(&self) -> Device {
        Device::Cuda(self.context.ordinal)
    }

    fn stats(&self) -> MemoryStats {
        self.pool.stats()
    }

    fn empty_cache(&self) {
        self.pool.empty();
        self.slots.clear();
        self.copies.iter().for_each(|copies| copies.empty());
    }

    fn check_room(&self, bytes: u128) -> Result<()> {
        self.pool.check_room(bytes)
    }

    fn check_tensor_cores(&self) -> Result<()> {
        let _scope = self.context.enter()?;
        // A GPU that the image has no machine code for runs the PTX of the oldest.
        match self.context.function(Kernel::Check)?.architecture {
            80.. => Ok(()),
            _ => Err(Error::device(
                "the tensor-core path needs compute capability 8.0 or later, and kernels built for this GPU; use encode_batch",
            )),
        }
    }

    fn room_for_copy(&self, shape: [usize; 2], dtype: Dtype) -> Result<Array> {
        let pinned = self.copies.as_ref().and_then(|copies| host_array(copies, shape, dtype).ok());
        pinned.map_or_else(|| host_array(&Pool::new(HostMemory, Some(0)), shape, dtype), Ok)
    }

    fn start<'a>(&'a self, task: &'a Task, input: Place, out: Option<Array>) -> Result<Box<dyn Job + 'a>> {
        Ok(Box::new(CudaJob::start(self, task, input, out)?))
    }

    fn backward(&self, task: &Task, arrays: Backward) -> Result<()> {
        launch::gradient::run(self, task, &arrays)
    }

    fn fidelities(&self, gram: &Gram, _: &Workers, _: Interrupt) -> Result<bool> {
        launch::gram::run(self, gram)
    }
}
