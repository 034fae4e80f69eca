//! Errors, dtypes, conversion, threads, SIMD dispatch, tracing and the operating system.

pub(crate) mod convert;
pub(crate) mod dtype;
pub(crate) mod environment;
pub(crate) mod error;
pub(crate) mod os;
pub(crate) mod simd;
pub mod sync;
pub(crate) mod trace;
pub(crate) mod workers;
