//! The core's encodings, and data maps written in Python.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use qdp_core::Complex64;
use qdp_core::encoding::{DataMap, Pairs, pennylane, qiskit};

use crate::errors::{from_python, to_python};

/// `map(features, width)` takes and gives the bytes of row-major doubles.
struct PythonMap(Py<PyAny>);

impl DataMap for PythonMap {
    fn angles(&self, features: &[f64], width: usize) -> qdp_core::Result<Vec<f64>> {
        Python::attach(|py| {
            let angles = self.0.bind(py).call1((PyBytes::new(py, bytemuck::cast_slice(features)), width))?;
            Ok(bytemuck::pod_collect_to_vec(angles.cast::<PyBytes>()?.as_bytes()))
        })
        .map_err(from_python)
    }
}

/// `"all"`, `"chain"`, `"ring"`, or a list of pairs.
fn pairs_of(pairs: &Bound<PyAny>) -> PyResult<Pairs> {
    Ok(match pairs.extract::<&str>() {
        Ok("all") => Pairs::All,
        Ok("chain") => Pairs::Chain,
        Ok("ring") => Pairs::Ring,
        _ => Pairs::List(pairs.extract()?),
    })
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Encoding(pub qdp_core::Encoding);

fn made(encoding: qdp_core::Result<qdp_core::Encoding>) -> PyResult<Encoding> {
    encoding.map(Encoding).map_err(to_python)
}

#[pymethods]
impl Encoding {
    #[staticmethod]
    fn named(name: &str) -> PyResult<Self> {
        made(qdp_core::Encoding::named(name))
    }

    #[staticmethod]
    fn amplitude_embedding(pad_with: Option<(f64, f64)>, normalize: bool) -> PyResult<Self> {
        made(pennylane::amplitude_embedding(pad_with.map(|(re, im)| Complex64::new(re, im)), normalize))
    }

    #[staticmethod]
    fn angle_embedding(rotation: &str) -> PyResult<Self> {
        made(pennylane::angle_embedding(rotation))
    }

    #[staticmethod]
    fn basis_embedding() -> Self {
        Self(pennylane::basis_embedding())
    }

    #[staticmethod]
    fn iqp_embedding(n_repeats: u32, pairs: &Bound<PyAny>) -> PyResult<Self> {
        made(pennylane::iqp_embedding(n_repeats, pairs_of(pairs)?))
    }

    #[staticmethod]
    fn z_feature_map(reps: u32, map: Option<Py<PyAny>>) -> PyResult<Self> {
        made(qiskit::z_feature_map(reps, map.map(|map| Arc::new(PythonMap(map)) as _)))
    }

    #[staticmethod]
    fn zz_feature_map(reps: u32, pairs: &Bound<PyAny>, alpha: f64) -> PyResult<Self> {
        made(qiskit::zz_feature_map(reps, pairs_of(pairs)?, alpha))
    }

    #[staticmethod]
    fn mapped_zz_feature_map(reps: u32, alpha: f64, sets: u32, map: Py<PyAny>) -> PyResult<Self> {
        made(qiskit::mapped_zz_feature_map(reps, alpha, sets, Arc::new(PythonMap(map))))
    }
}
