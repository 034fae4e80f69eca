//! Turns classical data into batches of quantum state vectors, on a CUDA GPU or on the CPU.
//!
//! Data flows one way: source → rows → plan → back end → state → DLPack.
//!
//! ```
//! use qdp_core::{Array, BackendKind, Data, Encoding, Engine, Request, Settings};
//!
//! let engine = Engine::new(&Settings { backend: BackendKind::Cpu, ..Settings::default() })?;
//! let rows = Array::from_vec(vec![3.0_f32, 4.0, 0.0, 2.0], &[2, 2])?;
//! let states = engine.encode(Data::Array(rows), &Request::new(Encoding::named("amplitude")?))?;
//! assert_eq!(states.shape(), [2, 2]);
//! assert_eq!(states.to_vec::<f32>()?[1].re, 0.8);
//! # Ok::<(), qdp_core::Error>(())
//! ```

mod ahead;
mod array;
mod backend;
mod convert;
mod dataset;
pub mod dlpack;
mod dtype;
pub mod encoding;
mod engine;
mod error;
mod estimate;
mod feed;
mod memory;
mod pages;
mod pipeline;
mod plan;
mod simd;
mod source;
mod state;
mod stream;
mod trace;
mod workers;

pub use array::{Array, Device, Place};
pub use backend::Backward;
pub use backend::cuda::{CaptureGuard, CudaStatus, Stream as CudaStream, status as cuda_status};
pub use dataset::{Dataset, Order, Values};
pub use dtype::{Dtype, Precision};
pub use encoding::Encoding;
pub use engine::{BackendKind, Engine, Request, Settings};
pub use error::{Error, ErrorKind, Result, contain};
pub use estimate::estimate_memory;
pub use feed::{Feed, Labelled};
pub use memory::MemoryStats;
pub use num_complex::Complex64;
pub use pages::Pages;
pub use simd::vector_bits;
pub use source::{Access, ArrowData, Data, Nulls, Opener, Selection, Stored, Vocabulary};
pub use state::State;
pub use stream::StateStream;
pub use workers::Interrupt;
