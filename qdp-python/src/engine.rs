//! The core's engine.

use std::sync::Arc;

use pyo3::prelude::*;
use qdp_core::sync::Mutex;
use qdp_core::{
    Allocator, BackendKind, Backward, Data, Error, Features, Gram, MemoryStats, Precision, Request, Settings,
    Workers,
};

use crate::array::Array;
use crate::callback;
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

fn lent(array: Option<Bound<Array>>) -> Option<qdp_core::Array> {
    array.map(|array| array.get().0.clone())
}

fn needed(array: Option<qdp_core::Array>) -> qdp_core::Result<qdp_core::Array> {
    array.ok_or_else(|| Error::invalid("an array is missing"))
}

/// A framework's functions that borrow one of its tensors, and that give working space of so many bytes.
type Lender = (Py<PyAny>, Option<Py<PyAny>>);

fn borrowed<const N: usize>(
    arrays: [Option<Bound<PyAny>>; N],
    lender: &Option<Lender>,
) -> PyResult<[Option<qdp_core::Array>; N]> {
    let mut all = [const { None }; N];
    for (to, from) in all.iter_mut().zip(arrays) {
        *to = match (from, lender) {
            (None, _) => None,
            (Some(own), None) => lent(Some(own.cast_into()?)),
            (Some(own), Some((borrow, _))) => Some(Array::of(&own, borrow.bind(own.py()))?),
        };
    }
    Ok(all)
}

fn allocator(lender: &Option<Lender>) -> Option<impl Fn(usize) -> qdp_core::Result<qdp_core::Array> + Sync> {
    let (borrow, Some(allocate)) = lender.as_ref()? else { return None };
    Some(move |bytes| callback::python(|py| Array::of(&allocate.bind(py).call1((bytes,))?, borrow.bind(py))))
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

    /// Copies a part of a matrix on the host to `out`, and its transpose to `mirror`.
    fn place(&self, py: Python, values: &Array, out: &Array, mirror: Option<Bound<Array>>) -> PyResult<()> {
        let mirror = lent(mirror);
        detached(py, || qdp_core::place_tile(&values.0, &out.0, mirror.as_ref(), &self.0, &interrupt))
    }
}

pub fn precision(double: bool) -> Precision {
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

    /// The one that frameworks' calls share.
    #[staticmethod]
    fn shared(py: Python, gpu: Option<u32>, double: bool) -> PyResult<Self> {
        detached(py, || qdp_core::Engine::shared(gpu, precision(double))).map(Self)
    }

    #[staticmethod]
    fn all_shared() -> Vec<Self> {
        qdp_core::Engine::all_shared().into_iter().map(Self).collect()
    }

    /// Data that one of the next calls can take, and the width of its rows.
    fn open(
        &self,
        data: &Bound<PyAny>,
        chosen: Option<Chosen>,
        batch: bool,
    ) -> PyResult<(data::Opened, usize)> {
        let (py, data, selection) = (data.py(), data::extract(data)?, data::selection(chosen));
        let opened = detached(py, || self.0.open_ahead(data, &selection, batch, &interrupt))?;
        let width = opened.width();
        Ok((data::Opened(Mutex::new(Some(opened))), width))
    }

    /// `form` is 0 for `encode`, 1 for `encode_batch` and 2 for `encode_batch_tc`.
    fn encode(
        &self,
        data: &Bound<PyAny>,
        options: Options,
        form: u8,
        out: Option<Bound<Array>>,
        validate: bool,
        weights: Option<Bound<Array>>,
    ) -> PyResult<State> {
        let request = Request { out: lent(out), validate, weights: lent(weights), ..request(options) };
        let (py, data) = (data.py(), data::extract(data)?);
        let encode =
            [qdp_core::Engine::encode, qdp_core::Engine::encode_batch, qdp_core::Engine::encode_batch_tc]
                [usize::from(form)];
        detached(py, || encode(&self.0, data, &request)).map(State)
    }

    fn stream(
        &self,
        data: &Bound<PyAny>,
        options: Options,
        batch_size: Option<usize>,
        is_batch: bool,
        validate: bool,
    ) -> PyResult<Stream> {
        let (py, data, request) = (data.py(), data::extract(data)?, Request { validate, ..request(options) });
        detached(py, || self.0.stream(data, &request, batch_size, is_batch)).map(Exclusive::new).map(Stream)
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
        qubits: Option<u32>,
        width: usize,
        rows: usize,
    ) -> PyResult<u128> {
        let backend = if on_gpu { BackendKind::Cuda } else { BackendKind::Cpu };
        qdp_core::estimate_memory(backend, &program.0, qubits, width, rows, precision(double))
            .map_err(to_python)
    }

    fn feed(
        &self,
        py: Python,
        options: Option<Options>,
        batch_size: usize,
        prefetch: usize,
        from_files: bool,
    ) -> PyResult<Feed> {
        let request = options.map(request);
        detached(py, || qdp_core::Feed::start(&self.0, request.as_ref(), batch_size, prefetch, from_files))
            .map(Exclusive::new)
            .map(Feed)
    }

    /// Fills a framework's array. `arrays` are the input, the result, the weights, room to keep a read-out's
    /// states in, and the seeds of any shots. With a lender, they may be its tensors.
    fn forward(
        &self,
        options: Options,
        arrays: [Option<Bound<PyAny>>; 5],
        validate: bool,
        lender: Option<Lender>,
    ) -> PyResult<()> {
        let (py, allocator, [input, out, weights, states, seeds]) =
            (options.0.py(), allocator(&lender), borrowed(arrays, &lender)?);
        let allocator = allocator.as_ref().map(|own| own as Allocator);
        let request = Request {
            out,
            validate,
            never_waits: !validate,
            weights,
            allocator,
            states,
            seeds,
            ..request(options)
        };
        detached(py, || self.0.encode_batch(Data::Array(needed(input)?), &request).map(drop))
    }

    /// `arrays` are the input, the result where it is needed, the weights, the result's gradient and any
    /// states that were kept. `outs` take the gradients of the input and the weights.
    fn backward(
        &self,
        options: Options,
        arrays: [Option<Bound<PyAny>>; 5],
        outs: [Option<Bound<PyAny>>; 2],
        lender: Option<Lender>,
    ) -> PyResult<()> {
        let (py, allocator) = (options.0.py(), allocator(&lender));
        let ([input, states, weights, given, kept], [out, weights_out]) =
            (borrowed(arrays, &lender)?, borrowed(outs, &lender)?);
        let request = Request {
            weights,
            states: kept,
            allocator: allocator.as_ref().map(|own| own as Allocator),
            ..request(options)
        };
        detached(py, || {
            let (input, result_gradient) = (needed(input)?, needed(given)?);
            self.0.backward(Backward { input, states, result_gradient, out, weights_out }, &request)
        })
    }

    /// `arrays` are the left rows, any right ones, the result and any room for its transpose. Returns false where
    /// the device has no kernel for them.
    fn fidelities(
        &self,
        py: Python,
        are_points: bool,
        bond: Option<usize>,
        arrays: [Option<Bound<Array>>; 4],
    ) -> PyResult<bool> {
        let plain = if are_points { Features::Points } else { Features::Amplitudes };
        let features = bond.map_or(plain, |bond| Features::Sites { bond });
        let [left, right, out, mirror] = arrays.map(lent);
        detached(py, || {
            self.0.fidelities(
                &Gram { features, left: needed(left)?, right, out: needed(out)?, mirror },
                &interrupt,
            )
        })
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
