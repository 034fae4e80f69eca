//! Encodings. Each is a rule for the row width and a setting of one of four families.

mod family;
mod named;
pub mod pennylane;
pub mod qiskit;

use std::sync::Arc;

pub use family::Pairs;
pub(crate) use family::{Family, Layers, Normalise, Product, Terms};

use crate::{Error, Result};

pub const MAX_QUBITS: u32 = 40;
/// The most repeats of a feature map.
pub const MAX_REPEATS: u32 = 1000;

/// How many values a row of n qubits has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    UpToAmplitudes,
    Amplitudes,
    UpToQubits,
    Qubits,
    /// One, whatever n is.
    Index,
    /// One for each qubit and each pair of qubits.
    Terms,
}

impl Width {
    /// The widths that fit `qubits`.
    pub fn range(self, qubits: u32) -> std::ops::RangeInclusive<usize> {
        let n = qubits as usize;
        match self {
            Self::UpToAmplitudes => 1..=1 << n,
            Self::Amplitudes => 1 << n..=1 << n,
            Self::UpToQubits => 1..=n,
            Self::Qubits => n..=n,
            Self::Index => 1..=1,
            Self::Terms => term_count(qubits)..=term_count(qubits),
        }
    }

    pub fn rule(self) -> &'static str {
        match self {
            Self::UpToAmplitudes => "1 to 2**n values",
            Self::Amplitudes => "exactly 2**n values (set pad_with to allow fewer)",
            Self::UpToQubits => "1 to n values",
            Self::Qubits => "n values",
            Self::Index => "one index (give several to encode_batch, or as a column)",
            Self::Terms => "n + n(n-1)/2 values",
        }
    }
}

/// The number of qubits and pairs of qubits.
pub(crate) fn term_count(qubits: u32) -> usize {
    (qubits * (qubits + 1) / 2) as usize
}

/// The caller's own map from features to angles.
pub trait DataMap: Send + Sync {
    /// Turns row-major `features` of `width` finite values a row into the angles that the encoding's
    /// constructor asks for.
    fn angles(&self, features: &[f64], width: usize) -> Result<Vec<f64>>;
}

#[derive(Clone)]
pub struct Encoding {
    pub(crate) name: &'static str,
    pub(crate) width: Width,
    pub(crate) family: Family,
    pub(crate) map: Option<Arc<dyn DataMap>>,
}

impl Encoding {
    fn new(name: &'static str, width: Width, family: Family) -> Self {
        Self { name, width, family, map: None }
    }

    /// One of [`Self::names`], in any letter case.
    pub fn named(name: &str) -> Result<Self> {
        let entry =
            named::TABLE.iter().find(|entry| entry.0.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let known = Self::names().collect::<Vec<_>>().join(", ");
                Error::invalid(format_args!(
                    "unknown encoding_method {name:?}; use one of {known}, or a qdp.encodings object"
                ))
            })?;
        Ok(Self::new(entry.0, entry.1, entry.2()))
    }

    /// Whether the backward pass starts from the states, and not from the input alone.
    pub fn backward_needs_states(&self) -> bool {
        matches!(&self.family, Family::Layers(layers) if !layers.closing_transform)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        named::TABLE.iter().map(|entry| entry.0)
    }
}

fn repeats(option: &str, count: u32) -> Result<u32> {
    match count {
        1..=MAX_REPEATS => Ok(count),
        _ => Err(Error::invalid(format_args!("{option} must be from 1 to {MAX_REPEATS}, not {count}"))),
    }
}
