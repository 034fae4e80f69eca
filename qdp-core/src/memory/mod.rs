//! Arrays and states on the host and on a GPU, the pool that reuses their memory, and DLPack.

pub(crate) mod array;
mod borrowed;
pub(crate) mod device;
pub mod dlpack;
pub(crate) mod host;
pub(crate) mod pool;
pub(crate) mod staging;
pub(crate) mod state;
