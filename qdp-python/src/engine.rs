//! The core's engine.

use std::sync::Arc;

use pyo3::prelude::*;
use qdp_core::{BackendKind, Backward, MemoryStats, Precision, Request, Settings, Workers};

use crate::array::Array;
use crate::data::{self, Chosen};
use crate::dataset::Feed;
use crate::errors::{detached, interrupt, to_python};
use crate::exclusive::Exclusive;
use crate::pages::Pages;
use crate::program::Program;
use crate::state::State;
use crate::stream::Stream;

/// The arguments that every call shares.
type Options<'py> = (Bound<'py, Program>, Option<u32>, Option<Chosen>);

fn request((program, qubits, chosen): Options) -> Request<'static> {
    let selection = data::selection(chosen);
    Request { qubits, selection, interrupt: &interrupt, ..Request::new(program.get().0.clone()) }
}

/// Host threads, which engines and data sets may share.
#[pyclass(frozen, module = "qdp._native")]
pub struct Threads(pub Arc<Workers>);

#[pymethods]
impl Threads {
    #[new]
    fn new(count: Option<usize>) -> Self {
        Self(Arc::new(Workers::new(count)))
    }
}

fn precision(double: bool) -> Precision {
    if double { Precision::F64 } else { Precision::F32 }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Engine(qdp_core::Engine);

#[pymethods]
impl Engine {
    /// An engine on this GPU, or on the CPU.
    #[new]
    fn new(
        py: Python,
        gpu: Option<u32>,
        double: bool,
        threads: &Threads,
        cache_limit: Option<usize>,
    ) -> PyResult<Self> {
        let settings = Settings {
            backend: gpu.map_or(BackendKind::Cpu, |_| BackendKind::Cuda),
            device_id: gpu.unwrap_or(0),
            precision: precision(double),
            workers: Some(threads.0.clone()),
            cache_limit,
        };
        detached(py, || qdp_core::Engine::new(&settings)).map(Self)
    }

    /// `form` is 0 for `encode`, 1 for `encode_batch` and 2 for `encode_batch_tc`.
    fn encode(
        &self,
        data: &Bound<PyAny>,
        options: Options,
        form: u8,
        out: Option<Bound<Array>>,
        validate: bool,
    ) -> PyResult<State> {
        let request = Request { out: out.map(|out| out.get().0.clone()), validate, ..request(options) };
        let (py, data) = (data.py(), data::extract(data)?);
        let encode =
            [qdp_core::Engine::encode, qdp_core::Engine::encode_batch, qdp_core::Engine::encode_batch_tc]
                [usize::from(form)];
        detached(py, || encode(&self.0, data, &request)).map(State)
    }

    fn stream(&self, data: &Bound<PyAny>, options: Options, batch_size: Option<usize>) -> PyResult<Stream> {
        let (py, data, request) = (data.py(), data::extract(data)?, request(options));
        detached(py, || self.0.stream(data, &request, batch_size)).map(Exclusive::new).map(Stream)
    }

    fn default_batch_size(&self, data: &Bound<PyAny>, options: Options) -> PyResult<usize> {
        let (py, data, request) = (data.py(), data::extract(data)?, request(options));
        detached(py, || self.0.default_batch_size(data, &request))
    }

    fn pages(&self, data: &Bound<PyAny>, options: Options, page_qubits: u32) -> PyResult<Pages> {
        let (py, data, request) = (data.py(), data::extract(data)?, request(options));
        detached(py, || self.0.pages(data, &request, page_qubits)).map(Pages::new)
    }

    #[staticmethod]
    fn estimate_memory(
        on_gpu: bool,
        double: bool,
        program: &Program,
        qubits: u32,
        rows: usize,
    ) -> PyResult<u128> {
        let backend = if on_gpu { BackendKind::Cuda } else { BackendKind::Cpu };
        qdp_core::estimate_memory(backend, &program.0, qubits, rows, precision(double)).map_err(to_python)
    }

    fn feed(
        &self,
        py: Python,
        options: Options,
        batch_size: usize,
        prefetch: usize,
        from_files: bool,
    ) -> PyResult<Feed> {
        let request = request(options);
        detached(py, || qdp_core::Feed::start(&self.0, &request, batch_size, prefetch, from_files))
            .map(Exclusive::new)
            .map(Feed)
    }

    fn backward(
        &self,
        options: Options,
        input: &Bound<Array>,
        states: Option<Bound<Array>>,
        state_gradient: &Array,
        out: &Array,
    ) -> PyResult<()> {
        let states = states.map(|states| states.get().0.clone());
        let arrays = Backward {
            input: input.get().0.clone(),
            states,
            state_gradient: state_gradient.0.clone(),
            out: out.0.clone(),
        };
        let request = request(options);
        detached(input.py(), || self.0.backward(arrays, &request))
    }

    /// Bytes in use, cached, and in use at the peak.
    fn memory_stats(&self) -> (usize, usize, usize) {
        let MemoryStats { in_use_bytes, cached_bytes, peak_bytes } = self.0.memory_stats();
        (in_use_bytes, cached_bytes, peak_bytes)
    }

    fn empty_cache(&self, py: Python) {
        py.detach(|| self.0.empty_cache());
    }
}
