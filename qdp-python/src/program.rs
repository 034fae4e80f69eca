//! The core's programs, and data maps written in Python.

use std::sync::Arc;

use bytemuck::pod_collect_to_vec;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use qdp_core::{Circuit, DataMap};

use crate::callback;
use crate::engine::precision;
use crate::errors::{detached, to_python};
use crate::fork::Held;

/// `map(features, width)` takes and gives the bytes of row-major doubles.
struct PythonMap(Held<Py<PyAny>>);

impl DataMap for PythonMap {
    fn angles(&self, features: &[f64], width: usize) -> qdp_core::Result<Vec<f64>> {
        callback::python(|py| {
            let angles = self.0.bind(py).call1((PyBytes::new(py, bytemuck::cast_slice(features)), width))?;
            Ok(pod_collect_to_vec(angles.cast::<PyBytes>()?.as_bytes()))
        })
    }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Program(pub Arc<qdp_core::Program>);

#[pymethods]
impl Program {
    /// Compiles a circuit's text.
    #[new]
    fn new(py: Python, text: &str, data_map: Option<Py<PyAny>>) -> PyResult<Self> {
        let map = data_map.map(|map| Arc::new(PythonMap(Held::new(map))) as _);
        detached(py, || Circuit::parse(text)?.compile(map)).map(Arc::new).map(Self)
    }

    /// The text of the same circuit, with its built-in encoding written as gates.
    #[staticmethod]
    fn expanded(py: Python, text: &str, is_mapped: bool) -> PyResult<String> {
        detached(py, || Ok(Circuit::parse(text)?.expanded(is_mapped)?.text()))
    }

    /// That of the matrix product states that a kernel matrix should use, if any.
    #[staticmethod]
    fn bond(py: Python, text: &str, is_mapped: bool) -> PyResult<Option<usize>> {
        detached(py, || Circuit::parse(text)?.bond(is_mapped))
    }

    /// `weights` are the bytes of doubles.
    fn bind(&self, weights: &[u8]) -> PyResult<Self> {
        self.0.bind(pod_collect_to_vec(weights).into()).map(Arc::new).map(Self).map_err(to_python)
    }

    fn seeded(&self, seed: u64, first_row: u64) -> Self {
        Self(Arc::new(self.0.seeded(seed, first_row)))
    }

    /// `shape` is that of the rows. `by_rows` is None for a forward pass.
    fn gpu_space(
        &self,
        py: Python,
        shape: [usize; 2],
        double: bool,
        shares_weights: bool,
        by_rows: Option<bool>,
    ) -> PyResult<Option<usize>> {
        detached(py, || qdp_core::gpu_space(&self.0, shape, precision(double), shares_weights, by_rows))
    }

    #[getter]
    fn state_bits(&self) -> Option<u32> {
        self.0.state_bits()
    }

    #[getter]
    fn has_gates(&self) -> bool {
        self.0.has_gates()
    }

    #[getter]
    fn backward_needs_states(&self) -> bool {
        self.0.backward_needs_states()
    }
}
