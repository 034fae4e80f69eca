//! DLPack 1.3, versioned and legacy: exporting states and borrowing other libraries' tensors.

pub mod abi;
pub(crate) mod export;
pub(crate) mod import;

pub use abi::Managed;
pub use export::export;
pub use import::import;
