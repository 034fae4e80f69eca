//! A built-in encoding as the passes hand it on: a start, and steps.

use std::sync::Arc;

use super::family::Terms;
use crate::base::error::Result;
use crate::circuit::encoding::{Pauli, Start};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A Hadamard gate on each qubit.
    Hadamards,
    /// exp(−i `scale` xₖ P / 2) on each qubit k.
    Rotations {
        axis: Pauli,
        scale: f64,
    },
    Phases(Phases),
}

/// A phase that is quadratic in the qubits' bits y. With u = `scale` × its feature, a qubit adds
/// u (`single`₀ + `single`₁ yᵢ).
#[derive(Clone, Debug, PartialEq)]
pub struct Phases {
    pub scale: f64,
    pub single: [i32; 2],
    pub pairs: Option<PairTerms>,
    /// Which set of a row's angles it takes, where they are listed.
    pub set: u32,
}

/// With u = `scale` × its angle, a pair adds u (`weights`₀ + `weights`₁ (yᵢ + yⱼ) + `weights`₂ yᵢ yⱼ).
#[derive(Clone, Debug, PartialEq)]
pub struct PairTerms {
    pub weights: [i32; 3],
    pub terms: Terms,
}

/// The caller's own map from features to angles.
pub trait DataMap: Send + Sync {
    /// Turns row-major `features` of `width` finite values a row into the rows that the steps read.
    fn angles(&self, features: &[f64], width: usize) -> Result<Vec<f64>>;
}

#[derive(Clone)]
pub struct Definition {
    /// What messages call it.
    pub name: String,
    pub start: Start,
    pub steps: Vec<Step>,
    /// Qubit 0 is the most significant bit of a state's index.
    pub is_big_endian: bool,
    /// The only row width that it takes, if one was stated.
    pub features: Option<usize>,
    pub map: Option<Arc<dyn DataMap>>,
}

impl Definition {
    /// One without steps.
    pub fn new(name: &str, start: Start) -> Self {
        Self { name: name.into(), start, steps: Vec::new(), is_big_endian: false, features: None, map: None }
    }
}
