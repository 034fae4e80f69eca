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
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sync::BriefMutex;

/// A fused circuit with what is read from it.
#[derive(Clone)]
pub(crate) struct Gates {
    pub fused: Arc<Fused>,
    pub readout: Arc<Readout>,
    /// The amplitudes are real, and back ends work on no imaginary parts.
    pub is_real: bool,
    /// The weights, if they have been bound.
    pub weights: Option<Arc<[f64]>>,
    /// What back ends have made of the circuit and the read-out, whatever the weights.
    cache: Arc<BriefMutex<Vec<Cached>>>,
}

type Cached = (([u32; 3], bool), Arc<dyn Any + Send + Sync>);

impl Debug for Gates {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} fused operations", self.fused.operations.len())
    }
}

impl Gates {
    pub fn new(fused: Arc<Fused>, readout: Readout) -> Self {
        let mut gates =
            Self { fused, readout: Arc::new(readout), is_real: false, weights: None, cache: Arc::default() };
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

    pub fn with_weights(self, weights: Option<Arc<[f64]>>) -> Self {
        Self { weights, ..self }
    }

    /// Whether each value is a product over the qubits, and needs no state.
    pub fn has_closed_form(&self) -> bool {
        self.readout.has_only_words() && self.fused.is_product()
    }

    /// What `make` gave the first time that this type was asked for under this key.
    pub fn cached<T: Any + Send + Sync>(
        &self,
        key: [u32; 3],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let key = (key, self.is_real);
        let find = |cache: &[Cached]| {
            cache.iter().filter(|entry| entry.0 == key).find_map(|entry| entry.1.clone().downcast().ok())
        };
        if let Some(found) = find(&self.cache.lock()) {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        let mut cache = self.cache.lock();
        let found = find(&cache);
        if found.is_none() {
            cache.push((key, made.clone()));
        }
        drop(cache);
        Ok(found.unwrap_or(made))
    }
}
