//! `qdp._native`: converts between Python's objects and the core's. The public API is in the Python package.

mod array;
mod callback;
mod capture;
mod data;
mod dataset;
mod engine;
mod errors;
mod exclusive;
mod fork;
mod pages;
mod program;
mod state;
mod stream;

use pyo3::prelude::*;

/// Decoding threads allocate and free a page at a time, for which the system allocator goes to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Has freed memory go back to the system after 100 ms. With the default of a second, a decoder's pages would
/// still count when the loader fills its buffers.
fn shorten_purge_delay() {
    // mimalloc.h's `mi_option_purge_delay`, which the crate does not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: none of our threads has started yet.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 100) }
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;
    use qdp_core::CudaStatus;

    #[pymodule_export]
    use super::{
        array::Array,
        callback::{after_fork, before_exit},
        capture::CaptureGuard,
        data::{Files, Lent, Picked, Table},
        dataset::{Dataset, Feed},
        engine::{Engine, Threads},
        fork::{after_fork_in_parent, before_fork},
        pages::Pages,
        program::{Program, Start, Step},
        state::State,
        stream::Stream,
    };

    /// The number of usable GPUs, and why there is none although a driver is installed.
    #[pyfunction]
    fn cuda_status(py: Python) -> (u32, Option<String>) {
        match py.detach(qdp_core::cuda_status) {
            CudaStatus::Usable { devices } => (devices, None),
            CudaStatus::NoDriver => (0, None),
            CudaStatus::Unusable(cause) => (0, Some(cause)),
        }
    }

    /// nvcc's version, the oldest driver and the architectures, unless the build is for the CPU alone.
    #[pyfunction]
    fn cuda_build() -> Option<((u32, u32), String, Vec<u32>)> {
        qdp_core::CUDA_BUILD.map(|build| (build.toolkit, build.driver(), build.architectures.into()))
    }

    #[pyfunction]
    fn vector_bits() -> PyResult<usize> {
        qdp_core::vector_bits().map_err(super::errors::to_python)
    }

    /// All host memory, within a container's limit.
    #[pyfunction]
    fn host_bytes() -> usize {
        qdp_core::HostLimits::measure().total
    }

    /// For the tables that Python reads.
    #[pyfunction]
    fn check_default_columns(names: Vec<String>) -> PyResult<()> {
        let checked = qdp_core::Selection::default().check_default(names.iter().map(String::as_str));
        checked.map_err(super::errors::to_python)
    }

    #[pyfunction]
    fn fast_parquet_pages() -> usize {
        qdp_core::fast_parquet_pages()
    }

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        super::shorten_purge_delay();
        // Every panic is caught and becomes an exception with its text.
        if std::env::var_os("RUST_BACKTRACE").is_none() {
            std::panic::set_hook(Box::new(|_| {}));
        }
        Ok(())
    }
}
