//! The core's guard for CUDA graph captures.

use pyo3::prelude::*;
use qdp_core::sync::Mutex;

#[pyclass(frozen, module = "qdp._native")]
pub struct CaptureGuard(Mutex<Option<qdp_core::CaptureGuard>>);

#[pymethods]
impl CaptureGuard {
    #[new]
    fn new(py: Python) -> Self {
        Self(Mutex::new(Some(py.detach(qdp_core::CaptureGuard::begin))))
    }

    fn end(&self, py: Python) {
        py.detach(|| drop(self.0.lock().take()));
    }
}
