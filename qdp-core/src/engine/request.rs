//! What an engine is made with, and what a call asks of it.

use std::sync::Arc;

use crate::base::dtype::Precision;
use crate::base::workers::{Interrupt, Workers};
use crate::io::selection::Selection;
use crate::memory::array::Array;
use crate::program::Program;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BackendKind {
    #[default]
    Cpu,
    Cuda,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub backend: BackendKind,
    pub device_id: u32,
    pub precision: Precision,
    /// Host threads. By default, as many as this process may use.
    pub workers: Option<Arc<Workers>>,
    /// The most bytes that are kept for reuse. By default, an eighth of the device's memory.
    pub cache_limit: Option<usize>,
}

/// What to make of some data.
pub struct Request<'a> {
    pub program: Arc<Program>,
    /// By default, the fewest that fit the row width.
    pub qubits: Option<u32>,
    pub selection: Selection,
    /// A dense, writable array of the result's shape, dtype and device, to fill in place.
    pub out: Option<Array>,
    /// Without validation a bad row gives an unspecified state, and a call does not wait for the GPU.
    pub validate: bool,
    pub interrupt: Interrupt<'a>,
}

impl Request<'_> {
    pub fn new(program: Arc<Program>) -> Self {
        Self {
            program,
            qubits: None,
            selection: Selection::default(),
            out: None,
            validate: true,
            interrupt: &|| Ok(()),
        }
    }
}
