//! Turns classical data into batches of quantum state vectors, on a CUDA GPU or on the CPU.
//!
//! Data flows one way: source → rows → compiled circuit → back end → state → DLPack. Each module below imports only from
//! those before it.
//!
//! ```
//! use std::sync::Arc;
//! use qdp_core::{Array, Circuit, Data, Engine, Request, Settings, Start};
//!
//! let amplitude = Circuit::encoding("amplitude", Start::Normalise { pad: None, tolerance: None }, vec![]).compile(None)?;
//! let rows = Array::from_vec(vec![3.0_f32, 4.0, 0.0, 2.0], &[2, 2])?;
//! let states = Engine::new(&Settings::default())?.encode(Data::Array(rows), &Request::new(Arc::new(amplitude)))?;
//! assert_eq!(states.shape(), [2, 2]);
//! assert_eq!(states.to_vec::<f32>()?[1].re, 0.8);
//! # Ok::<(), qdp_core::Error>(())
//! ```

mod base;

mod driver;

mod memory;

mod circuit;

mod program;

mod passes;

mod io;

mod backend;

mod engine;

pub mod xla;

pub use backend::{Allocator, Backward, Features, Gram};
pub use base::dtype::{Dtype, Precision};
pub use base::error::{Error, ErrorKind, Result, catch_panic};
pub use base::os::HostLimits;
pub use base::simd::vector_bits;
pub use base::sync;
pub use base::workers::{Interrupt, Workers, in_callback};
pub use circuit::Circuit;
pub use circuit::encoding::Start;
pub use driver::capture::CaptureGuard;
pub use driver::status::{CudaStatus, status as cuda_status};
pub use driver::stream::Stream as CudaStream;
pub use engine::Engine;
pub use engine::dataset::{Dataset, Order, Values};
pub use engine::estimate::{estimate_memory, gpu_space};
pub use engine::feed::{Feed, Labelled};
pub use engine::gram::place_tile;
pub use engine::pages::Pages;
pub use engine::request::{BackendKind, Request, Settings};
pub use engine::stream::StateStream;
pub use io::arrow::ArrowData;
pub use io::csv::{csv_columns, csv_records};
pub use io::data::{Data, Encoded, FileSet, Opener, Stated, Stored};
pub use io::input::Opened;
pub use io::lent::{Lent, Reader, Stretch};
pub use io::parquet::fast_parquet_pages;
pub use io::selection::{Nulls, Selection};
pub use io::source::{Access, Description};
pub use io::vocabulary::Vocabulary;
pub use memory::array::{Array, Device, Place};
pub use memory::dlpack;
pub use memory::pool::MemoryStats;
pub use memory::state::State;
pub use num_complex::Complex64;
pub use passes::givens::rotations as givens_rotations;
pub use program::Program;
pub use program::definition::DataMap;
pub use qdp_kernels::BUILD as CUDA_BUILD;
