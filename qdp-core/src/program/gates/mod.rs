//! Circuits of any gates: their expressions, their fusion and their read-outs.

pub(crate) mod expressions;
pub(crate) mod fusion;
pub(crate) mod list;
pub(crate) mod readout;

use std::any::Any;
use std::fmt::{self, Debug};
use std::sync::Arc;

use self::fusion::Fused;
use self::readout::Readout;
use crate::base::error::Result;
use crate::base::sync::BriefMutex;

/// A fused circuit with what is read from it.
#[derive(Clone)]
pub(crate) struct Gates {
    pub fused: Arc<Fused>,
    pub readout: Arc<Readout>,
    /// The weights, if they have been bound.
    pub weights: Option<Arc<[f64]>>,
    /// What back ends have made of the circuit and the read-out, whatever the weights.
    cache: Arc<BriefMutex<Vec<Cached>>>,
}

type Cached = ([u32; 3], Arc<dyn Any + Send + Sync>);

impl Debug for Gates {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} fused operations", self.fused.operations.len())
    }
}

impl Gates {
    pub fn new(fused: Arc<Fused>, readout: Readout) -> Self {
        Self { fused, readout: Arc::new(readout), weights: None, cache: Arc::default() }
    }

    pub fn with_weights(self, weights: Option<Arc<[f64]>>) -> Self {
        Self { weights, ..self }
    }

    /// Whether each value is a product over the qubits, and needs no state.
    pub fn has_closed_form(&self) -> bool {
        matches!(*self.readout, Readout::Expectations(_)) && self.fused.is_product()
    }

    /// What `make` gave the first time that this type was asked for under this key.
    pub fn cached<T: Any + Send + Sync>(
        &self,
        key: [u32; 3],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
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
