//! Host memory, the pool that reuses blocks of any kind of memory, and raw access to borrowed arrays.

mod borrowed;
mod host;
mod pool;

pub(crate) use host::{HostMemory, HostStaging, Scratch, zeroed};
pub use pool::MemoryStats;
pub(crate) use pool::{Block, Memory, Pool, block_bytes};
