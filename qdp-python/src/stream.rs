//! The core's stream of batches.

use parking_lot::Mutex;
use pyo3::prelude::*;
use qdp_core::StateStream;

use crate::errors::{detached, interrupt};
use crate::state::State;

/// The lock is only ever taken without the GIL, which the stream's thread may need in order to go on.
#[pyclass(frozen, weakref, module = "qdp._native")]
pub struct Stream(Mutex<StateStream>);

impl Stream {
    pub fn new(stream: StateStream) -> Self {
        Self(Mutex::new(stream))
    }
}

#[pymethods]
impl Stream {
    fn next_batch(&self, py: Python) -> PyResult<Option<State>> {
        detached(py, || Ok(self.0.lock().next_batch(&interrupt)?.map(State)))
    }

    fn close(&self, py: Python) {
        py.detach(|| self.0.lock().close());
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
    }
}
