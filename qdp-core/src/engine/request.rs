//! What an engine is made with, and what a call asks of it.

use std::sync::Arc;

use crate::backend::Allocator;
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
    /// For a framework's step, which validates nothing: even long work is only queued, and a bad row gives NaN.
    pub never_waits: bool,
    pub interrupt: Interrupt<'a>,
    /// A circuit's weights, in place of any that are bound: a dense array of one set, or of one for each row.
    pub weights: Option<Array>,
    pub allocator: Option<Allocator<'a>>,
    /// Room for the states that a circuit's read-out is taken from. A backward pass that is given the same
    /// array need not make them again. Its contents are otherwise unspecified.
    pub states: Option<Array>,
    /// A seed for each row's shots, in place of the program's. A CUDA graph can give new ones in each replay.
    pub seeds: Option<Array>,
}

impl Request<'_> {
    pub fn new(program: Arc<Program>) -> Self {
        Self {
            program,
            never_waits: false,
            qubits: None,
            selection: Selection::default(),
            out: None,
            validate: true,
            interrupt: &|| Ok(()),
            weights: None,
            allocator: None,
            states: None,
            seeds: None,
        }
    }
}
