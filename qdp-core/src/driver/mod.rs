//! The CUDA driver: its functions, contexts, streams and graph captures.

pub(crate) mod api;
pub(crate) mod capture;
pub(crate) mod context;
pub(crate) mod status;
pub(crate) mod stream;
