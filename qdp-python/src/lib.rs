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
    use pyo3::types::PyBytes;
    use qdp_core::CudaStatus;

    #[pymodule_export]
    use super::{
        array::Array,
        callback::{after_fork, before_exit},
        capture::CaptureGuard,
        data::{Files, Lent, Opened, Picked, Table},
        dataset::{Dataset, Feed},
        engine::{Engine, Threads},
        fork::{after_fork_in_parent, before_fork},
        pages::Pages,
        program::Program,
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

    /// A unitary matrix, as the bytes of its complex doubles, in one-qubit gates. Each is the real and imaginary parts
    /// of its entries, the bit that it acts on, and the values that all other bits must have.
    #[pyfunction]
    fn givens_rotations(entries: &[u8]) -> Vec<([f64; 8], usize, usize)> {
        let rotations = qdp_core::givens_rotations(&bytemuck::pod_collect_to_vec(entries));
        rotations.into_iter().map(|(matrix, bit, values)| (bytemuck::cast(matrix), bit, values)).collect()
    }

    /// The bytes of the cells; as int32, the ends of the cells, those of the records, and the lines up to each; whether
    /// a quote is misplaced; and where a last record starts that ends inside quotes.
    #[pyfunction]
    fn csv_records<'py>(
        py: Python<'py>,
        text: &[u8],
        delimiter: u8,
    ) -> ([Bound<'py, PyBytes>; 4], bool, Option<usize>) {
        let own = py.detach(|| qdp_core::csv_records(text, delimiter));
        let [cells, records, lines] =
            [&own.cell_ends, &own.record_ends, &own.lines].map(|ends| bytemuck::cast_slice(ends));
        let parts = [&own.bytes, cells, records, lines].map(|part| PyBytes::new(py, part));
        (parts, own.has_misplaced_quote, own.unfinished)
    }

    /// The bytes of the numbers, of the cells beside them, and of their ends.
    #[pyfunction]
    fn csv_columns<'py>(
        py: Python<'py>,
        text: &str,
        delimiter: u8,
        width: usize,
        columns: Vec<usize>,
        beside: Option<usize>,
        meanwhile: Option<Py<PyAny>>,
    ) -> PyResult<Option<[Bound<'py, PyBytes>; 3]>> {
        let found = super::errors::detached(py, || {
            let mut called = Ok(());
            let found = qdp_core::csv_columns(text.as_bytes(), delimiter, width, &columns, beside, || {
                called = meanwhile
                    .as_ref()
                    .map_or(Ok(()), |own| super::callback::python(|py| own.call0(py).map(drop)));
            });
            called.map(|()| found)
        })?;
        Ok(found.map(|own| {
            [bytemuck::cast_slice(&own.numbers), &own.bytes[..], bytemuck::cast_slice(&own.cell_ends)]
                .map(|part| PyBytes::new(py, part))
        }))
    }

    /// The addresses of the functions that XLA calls: on the host, on a GPU, and on a GPU in a graph.
    #[pyfunction]
    fn xla_handlers() -> [usize; 5] {
        use qdp_core::xla::{drawing_handler, handler};
        [
            handler::<false, false>,
            handler::<true, false>,
            handler::<true, true>,
            drawing_handler::<false>,
            drawing_handler::<true>,
        ]
        .map(|own| own as usize)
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
