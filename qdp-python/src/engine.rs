//! The core's engine.

use pyo3::prelude::*;
use qdp_core::{BackendKind, Backward, MemoryStats, Precision, Request, Settings};

use crate::array::Array;
use crate::data;
use crate::dataset::{Dataset, Feed};
use crate::encoding::Encoding;
use crate::errors::{detached, interrupt, to_python};
use crate::pages::Pages;
use crate::state::State;
use crate::stream::Stream;

/// The arguments that every call shares: encoding, qubits, columns, and whether nulls are zeros.
type Options<'py> = (Bound<'py, Encoding>, Option<u32>, Option<Vec<String>>, bool);

fn request((encoding, qubits, columns, fill_zero): Options) -> Request<'static> {
    let selection = data::selection(columns, fill_zero);
    Request { qubits, selection, interrupt: &interrupt, ..Request::new(encoding.get().0.clone()) }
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
        threads: Option<usize>,
        cache_limit: Option<usize>,
    ) -> PyResult<Self> {
        let settings = Settings {
            backend: gpu.map_or(BackendKind::Cpu, |_| BackendKind::Cuda),
            device_id: gpu.unwrap_or(0),
            precision: precision(double),
            threads,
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
        detached(py, || self.0.stream(data, &request, batch_size)).map(Stream::new)
    }

    fn pages(&self, data: &Bound<PyAny>, options: Options, page_qubits: u32) -> PyResult<Pages> {
        let (py, data, request) = (data.py(), data::extract(data)?, request(options));
        detached(py, || self.0.pages(data, &request, page_qubits)).map(Pages::new)
    }

    #[staticmethod]
    fn estimate_memory(
        on_gpu: bool,
        double: bool,
        encoding: &Encoding,
        qubits: u32,
        rows: usize,
    ) -> PyResult<u128> {
        let backend = if on_gpu { BackendKind::Cuda } else { BackendKind::Cpu };
        qdp_core::estimate_memory(backend, &encoding.0, qubits, rows, precision(double)).map_err(to_python)
    }

    fn feed(
        &self,
        dataset: &Bound<Dataset>,
        options: Options,
        batch_size: usize,
        prefetch: usize,
    ) -> PyResult<Feed> {
        let (py, dataset, request) = (dataset.py(), dataset.get().0.clone(), request(options));
        detached(py, || qdp_core::Feed::start(&self.0, &dataset, &request, batch_size, prefetch))
            .map(Feed::new)
    }

    fn backward(
        &self,
        options: Options,
        input: &Bound<Array>,
        states: Option<Bound<Array>>,
        incoming: &Array,
        out: &Array,
    ) -> PyResult<()> {
        let states = states.map(|states| states.get().0.clone());
        let arrays = Backward {
            input: input.get().0.clone(),
            states,
            incoming: incoming.0.clone(),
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
