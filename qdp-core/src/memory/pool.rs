//! A bounded cache of memory blocks that never hands out a block which queued work may still read.
//!
//! When a consumer releases a result, its kernels may still be queued, on a stream that we never saw. So a
//! released block goes into quarantine. The next allocation that wants one records a single fence behind
//! all of the device's work, and the block's new user starts after that fence.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::error::{Error, ErrorKind, Result, Size};
use crate::base::sync::BriefMutex;

/// Bounds the search for a block.
const MAX_CACHED_BLOCKS: usize = 256;
/// Up to here, sizes are powers of two.
const SMALL_BYTES: usize = 1 << 20;
/// By default the cache may hold this fraction of the memory.
const DEFAULT_SHARE: usize = 8;

/// A kind of memory.
pub(crate) trait Memory: Send + Sync + 'static {
    /// A point in the device's work.
    type Fence: Clone + Send;

    /// How many small blocks of one size gather in quarantine before a fence is made for them all.
    const BLOCKS_PER_FENCE: usize = 1;

    fn name(&self) -> String;
    fn total(&self) -> usize;
    fn available(&self) -> usize;
    /// The address of a new block, or `None` if there is no room.
    fn allocate(&self, bytes: usize) -> Result<Option<usize>>;
    /// Frees a block once the work that is queued on it has finished.
    ///
    /// # Safety
    /// The block must come from `allocate` with this size, and must not be used again.
    unsafe fn free(&self, address: usize, bytes: usize);
    /// A fence behind everything queued so far, or `None` if none can be made just now.
    fn fence(&self) -> Option<Self::Fence>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    /// Held by live results and running calls.
    pub in_use_bytes: usize,
    /// Kept for reuse.
    pub cached_bytes: usize,
    /// The most that was ever in use at once.
    pub peak_bytes: usize,
}

enum Reuse<Fence> {
    Now,
    After(Fence),
    Quarantined,
}

struct Cached<Fence> {
    address: usize,
    bytes: usize,
    reuse: Reuse<Fence>,
}

struct Shelf<Fence> {
    /// Oldest first.
    cached: VecDeque<Cached<Fence>>,
    stats: MemoryStats,
    limit: usize,
}

impl<Fence> Shelf<Fence> {
    fn lend(&mut self, bytes: usize) {
        self.stats.in_use_bytes += bytes;
        self.stats.peak_bytes = self.stats.peak_bytes.max(self.stats.in_use_bytes);
    }

    fn evict_down_to(&mut self, limit: usize) -> Vec<Cached<Fence>> {
        let mut evicted = Vec::new();
        while self.stats.cached_bytes > limit || self.cached.len() > MAX_CACHED_BLOCKS {
            let oldest = self.cached.pop_front().expect("cached bytes are in blocks");
            self.stats.cached_bytes -= oldest.bytes;
            evicted.push(oldest);
        }
        evicted
    }
}

pub(crate) struct Pool<M: Memory> {
    pub memory: M,
    shelf: BriefMutex<Shelf<M::Fence>>,
}

/// The size of the block that a request gets. Few distinct sizes make for more reuse.
pub(crate) fn block_bytes(bytes: u128) -> u128 {
    if bytes <= SMALL_BYTES as u128 {
        bytes.max(512).next_power_of_two()
    } else {
        bytes.next_multiple_of(1 << 20)
    }
}

pub(crate) fn out_of_memory(memory: &impl Memory, needed: u128) -> Error {
    let message = format_args!(
        "this needs {} of {}, but {} are free; use stream() for fewer rows at a time, or encode_pages() for parts of a state",
        Size(needed),
        memory.name(),
        Size(memory.available() as u128),
    );
    Error::new(ErrorKind::OutOfMemory, message)
}

impl<M: Memory> Pool<M> {
    pub fn new(memory: M, limit: Option<usize>) -> Arc<Self> {
        let limit = limit.unwrap_or_else(|| memory.total() / DEFAULT_SHARE);
        let shelf = Shelf { cached: VecDeque::new(), stats: MemoryStats::default(), limit };
        Arc::new(Self { memory, shelf: BriefMutex::new(shelf) })
    }

    /// A block of at least `bytes`, and the fence that its first use must come after.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<(Block<M>, Option<M::Fence>)> {
        let size = usize::try_from(block_bytes(bytes as u128)).map_err(|_| self.refuse(bytes as u128))?;
        if let Some(reused) = self.reuse(size) {
            return Ok(reused);
        }
        let address = match self.memory.allocate(size)? {
            Some(address) => address,
            None => {
                self.empty();
                self.memory.allocate(size)?.ok_or_else(|| self.refuse(bytes as u128))?
            }
        };
        self.shelf.lock().lend(size);
        Ok((Block { address, bytes: size, idle: false, pool: self.clone() }, None))
    }

    fn reuse(self: &Arc<Self>, size: usize) -> Option<(Block<M>, Option<M::Fence>)> {
        let mut shelf = self.shelf.lock();
        let slack = (size / 4).min(64 << 20);
        let candidates = shelf.cached.iter().enumerate().rev();
        let (index, best) = candidates
            .filter(|(_, block)| block.bytes >= size && block.bytes - size <= slack)
            .min_by_key(|(_, block)| (block.bytes, matches!(block.reuse, Reuse::Quarantined)))?;
        if matches!(best.reuse, Reuse::Quarantined) {
            let waiting = shelf.cached.iter().filter(|block| block.bytes == size).count();
            let room =
                shelf.stats.cached_bytes + size <= shelf.limit && shelf.cached.len() < MAX_CACHED_BLOCKS;
            if size <= SMALL_BYTES && waiting < M::BLOCKS_PER_FENCE && room {
                return None;
            }
            let fence = self.memory.fence()?;
            for block in shelf.cached.iter_mut().filter(|block| matches!(block.reuse, Reuse::Quarantined)) {
                block.reuse = Reuse::After(fence.clone());
            }
        }
        let Cached { address, bytes, reuse } = shelf.cached.remove(index)?;
        shelf.stats.cached_bytes -= bytes;
        shelf.lend(bytes);
        let fence = if let Reuse::After(fence) = reuse { Some(fence) } else { None };
        Some((Block { address, bytes, idle: false, pool: self.clone() }, fence))
    }

    /// The error for a request that does not fit, raised with the cache released.
    pub fn refuse(&self, needed: u128) -> Error {
        self.empty();
        out_of_memory(&self.memory, needed)
    }

    /// Fails if `bytes` could not be had even with the cache released.
    pub fn check_room(&self, bytes: u128) -> Result<()> {
        let room = self.memory.available() + self.stats().cached_bytes;
        if bytes <= room as u128 { Ok(()) } else { Err(self.refuse(bytes)) }
    }

    pub fn stats(&self) -> MemoryStats {
        self.shelf.lock().stats
    }

    pub fn empty(&self) {
        let evicted = self.shelf.lock().evict_down_to(0);
        self.free(evicted);
    }

    /// Stops caching. Blocks that are still out are freed as they come back.
    pub fn close(&self) {
        self.shelf.lock().limit = 0;
        self.empty();
    }

    fn free(&self, blocks: Vec<Cached<M::Fence>>) {
        for block in blocks {
            // SAFETY: the block came from `allocate`, and has left both its user and the cache.
            unsafe { self.memory.free(block.address, block.bytes) };
        }
    }
}

impl<M: Memory> Drop for Pool<M> {
    fn drop(&mut self) {
        self.empty();
    }
}

/// Memory that goes back to its pool when dropped, which may happen on any thread.
pub(crate) struct Block<M: Memory> {
    address: usize,
    bytes: usize,
    idle: bool,
    pool: Arc<Pool<M>>,
}

impl<M: Memory> Block<M> {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Returns the block without a quarantine.
    ///
    /// # Safety
    /// All work that was queued on it must have finished.
    pub unsafe fn release_idle(mut self) {
        self.idle = true;
    }
}

impl<M: Memory> Drop for Block<M> {
    fn drop(&mut self) {
        let reuse = if self.idle { Reuse::Now } else { Reuse::Quarantined };
        let block = Cached { address: self.address, bytes: self.bytes, reuse };
        let mut shelf = self.pool.shelf.lock();
        shelf.stats.in_use_bytes -= block.bytes;
        let limit = shelf.limit;
        let evicted = if block.bytes > limit {
            vec![block]
        } else {
            shelf.stats.cached_bytes += block.bytes;
            shelf.cached.push_back(block);
            shelf.evict_down_to(limit)
        };
        drop(shelf);
        self.pool.free(evicted);
    }
}

#[cfg(test)]
mod tests;
