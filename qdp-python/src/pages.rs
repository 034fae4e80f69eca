//! The core's pages.

use pyo3::prelude::*;

use crate::errors::{detached, interrupt};
use crate::exclusive::Exclusive;
use crate::state::State;

#[pyclass(frozen, module = "qdp._native")]
pub struct Pages {
    #[pyo3(get)]
    count: usize,
    pages: Exclusive<qdp_core::Pages>,
}

impl Pages {
    pub fn new(pages: qdp_core::Pages) -> Self {
        Self { count: pages.count(), pages: Exclusive::new(pages) }
    }
}

#[pymethods]
impl Pages {
    fn page(&self, py: Python, number: usize) -> PyResult<State> {
        detached(py, || self.pages.lock()?.page(number, &interrupt)).map(State)
    }
}
