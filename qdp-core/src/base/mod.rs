//! Errors, dtypes, conversion, threads, SIMD dispatch and tracing.

pub(crate) mod convert;
pub(crate) mod dtype;
pub(crate) mod environment;
pub(crate) mod error;
pub(crate) mod simd;
pub mod sync;
pub(crate) mod trace;
pub(crate) mod workers;
