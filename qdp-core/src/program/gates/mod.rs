//! Circuits of any gates: their expressions, their fusion and their read-outs.

pub(crate) mod blocks;
pub(crate) mod expressions;
pub(crate) mod fused;
pub(crate) mod fusion;
pub(crate) mod list;
pub(crate) mod operator;
pub(crate) mod readout;
pub(crate) mod undoing;

use std::any::Any;
use std::fmt::{self, Debug};
use std::sync::Arc;

use self::fused::{Fused, Operation};
use self::readout::Readout;
use super::cache::Cache;
use crate::base::error::{Error, ErrorKind, Result};

/// A fused circuit with what is read from it.
#[derive(Clone)]
pub(crate) struct Gates {
    pub fused: Arc<Fused>,
    pub readout: Arc<Readout>,
    /// The amplitudes are real, and back ends work on no imaginary parts.
    pub is_real: bool,
    cache: Cache,
}

impl Debug for Gates {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} fused operations", self.fused.operations.len())
    }
}

impl Gates {
    pub fn new(fused: Arc<Fused>, readout: Readout) -> Self {
        let mut gates = Self { fused, readout: Arc::new(readout), is_real: false, cache: Cache::default() };
        let fused = &gates.fused;
        gates.is_real = !gates.has_closed_form()
            && (gates.is_mixed() || fused.given.is_none_or(|start| start.pad.im == 0.0))
            && fused.start.iter().chain(gates.operations()).all(|each| fused.is_real(each));
        gates
    }

    /// Those after the start that bear on the result. A global phase shows only in the states.
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        let keeps_phase = matches!(*self.readout, Readout::States);
        self.fused.operations.iter().filter(move |each| keeps_phase || !each.is_global_phase())
    }

    /// Whether states in memory have no imaginary parts either. That takes a real circuit whose stages alone see them.
    pub fn is_packed(&self) -> bool {
        self.is_mixed() || self.is_real && self.fused.given.is_none() && self.readout.has_only_words()
    }

    /// Whether the states are the Pauli coefficients of density matrices.
    pub fn is_mixed(&self) -> bool {
        self.fused.mixed_qubits.is_some()
    }

    /// Tells why so few qubits have run out of memory.
    pub fn explained(&self, error: Error) -> Error {
        if !(self.is_mixed() && matches!(error.kind, ErrorKind::OutOfMemory)) {
            return error;
        }
        let qubits = (self.fused.qubits - self.fused.parts.count_ones()) / 2;
        let cause = format!("with noise, each row has a density matrix of 4^{qubits} values");
        Error { message: format!("{cause}, so {}", error.message), ..error }
    }

    /// Whether each value is a product over the qubits, and needs no state.
    pub fn has_closed_form(&self) -> bool {
        self.readout.has_only_words() && self.fused.is_product()
    }

    /// What a back end has made of the circuit and the read-out.
    pub fn cached<T: Any + Send + Sync>(
        &self,
        [a, b, c]: [u32; 3],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        self.cache.get([a, b, c, self.is_real.into()], make)
    }
}
