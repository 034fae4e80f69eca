//! The core's data sets, and the feeds that the loader takes its batches from.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use qdp_core::{Access, Order, Values};

use crate::data::{self, Chosen, Described};
use crate::engine::Threads;
use crate::errors::{detached, interrupt};
use crate::exclusive::Exclusive;
use crate::state::State;

type Blocks = Option<Vec<(usize, usize)>>;

/// `rows` are the bytes of 64-bit row numbers.
fn order(rows: &[u8], blocks: Blocks) -> Order {
    let blocks = blocks.map(|blocks| blocks.into_iter().map(|(start, end)| start..end).collect());
    Order { rows: bytemuck::pod_collect_to_vec(rows), blocks }
}

/// A list of strings, or the dtype, the row width and the bytes of numbers.
fn to_python(py: Python, values: Values) -> PyResult<Py<PyAny>> {
    match values {
        Values::Numbers { dtype, width, bytes } => {
            (dtype.name(), width, PyByteArray::new(py, &bytes)).into_py_any(py)
        }
        Values::Text(texts) => texts.iter().map(AsRef::as_ref).collect::<Vec<&str>>().into_py_any(py),
    }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Dataset(pub Arc<qdp_core::Dataset>);

#[pymethods]
impl Dataset {
    #[new]
    fn new(data: &Bound<PyAny>, chosen: Option<Chosen>, batch: bool, threads: &Threads) -> PyResult<Self> {
        let (py, data, selection, workers) =
            (data.py(), data::extract(data)?, data::selection(chosen), threads.0.clone());
        detached(py, || qdp_core::Dataset::open(data, &selection, batch, workers, &interrupt))
            .map(Arc::new)
            .map(Self)
    }

    /// The same as `describe`, without counting the rows.
    #[staticmethod]
    fn peek(data: &Bound<PyAny>, chosen: Option<Chosen>, threads: &Threads) -> PyResult<Described> {
        let (py, data, selection) = (data.py(), data::extract(data)?, data::selection(chosen));
        detached(py, || qdp_core::Dataset::peek(data, &selection, &threads.0, &interrupt))
            .map(data::described)
    }

    #[getter]
    fn width(&self) -> usize {
        self.0.width()
    }

    fn describe(&self) -> Described {
        data::described(self.0.describe())
    }

    /// The rows, the bytes in each, how they can be reached, and whether they are in files.
    fn sizes(&self) -> (usize, usize, &'static str, bool) {
        let access = match self.0.access() {
            Access::Sequential => "sequential",
            Access::Blocks => "blocks",
            Access::Random => "random",
        };
        (self.0.rows(), self.0.row_bytes(), access, self.0.is_stored())
    }

    fn read(&self, py: Python, rows: &[u8], blocks: Blocks) -> PyResult<(Py<PyAny>, Option<Py<PyAny>>)> {
        let (features, labels) = detached(py, || self.0.read(order(rows, blocks), &interrupt))?;
        Ok((to_python(py, features)?, labels.map(|labels| to_python(py, labels)).transpose()?))
    }
}

#[pyclass(frozen, weakref, module = "qdp._native")]
pub struct Feed(pub Exclusive<qdp_core::Feed>);

#[pymethods]
impl Feed {
    fn submit(&self, py: Python, dataset: &Dataset, rows: &[u8], blocks: Blocks) -> PyResult<()> {
        detached(py, || self.0.lock().map(|mut feed| feed.submit(dataset.0.clone(), order(rows, blocks))))
    }

    fn submit_copy(&self, data: &Bound<PyAny>) -> PyResult<()> {
        let (py, data) = (data.py(), data::extract(data)?);
        detached(py, || self.0.lock()?.submit_copy(data, &interrupt))
    }

    fn next_batch(&self, py: Python) -> PyResult<(State, Option<Py<PyAny>>)> {
        let (states, labels) = detached(py, || self.0.lock()?.next_batch(&interrupt))?;
        Ok((State(states), labels.map(|labels| to_python(py, labels)).transpose()?))
    }

    fn close(&self, py: Python) {
        drop(detached(py, || self.0.lock().map(|mut feed| feed.close())));
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
    }
}
