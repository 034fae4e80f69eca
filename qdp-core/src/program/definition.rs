//! An encoding as plain data: a start, and steps that act on it. It fits any number of qubits, and feature k
//! belongs to qubit k.

use std::sync::Arc;

use num_complex::Complex64;

use super::family::Terms;
use super::gates::list::GateList;
use crate::base::error::Result;

#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// |0…0⟩. With `may_be_short`, a row may lack the last features, which are then zero.
    Zero { may_be_short: bool },
    /// A basis state. The row is its index or, with `bits`, the bits of that, the most significant first.
    OneHot { bits: bool },
    /// The row itself, scaled to norm one. Without `pad` it must have every amplitude. With `tolerance` it
    /// stays unscaled, and its norm must be that close to one.
    Normalise { pad: Option<Complex64>, tolerance: Option<f64> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pauli {
    X,
    Y,
    Z,
}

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
    /// Any gates, on a fixed number of qubits.
    Gates(Arc<GateList>),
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
