//! The core's stream of batches.

use pyo3::prelude::*;
use qdp_core::StateStream;

use crate::errors::{detached, interrupt};
use crate::exclusive::Exclusive;
use crate::state::State;

#[pyclass(frozen, weakref, module = "qdp._native")]
pub struct Stream(pub Exclusive<StateStream>);

#[pymethods]
impl Stream {
    fn next_batch(&self, py: Python) -> PyResult<Option<State>> {
        detached(py, || Ok(self.0.lock()?.next_batch(&interrupt)?.map(State)))
    }

    fn close(&self, py: Python) {
        drop(detached(py, || self.0.lock().map(|mut stream| stream.close())));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
    }
}
