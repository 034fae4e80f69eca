//! A circuit as its user wrote it: a built-in encoding, a list of operations, and a read-out. It knows no method of
//! simulation and no device. Its text is the JSON of these types, which `docs/circuit-format.md` describes.

pub(crate) mod encoding;
pub(crate) mod expression;
pub(crate) mod observable;
pub(crate) mod operation;

use serde::{Deserialize, Serialize};

use self::encoding::{Layer, Start};
use self::expression::{Expression, Symbol};
use self::observable::Term;
use self::operation::Operation;
use crate::base::error::{Error, Result};

/// Of a state, and of a circuit.
pub(crate) const MAX_QUBITS: u32 = 40;
const MAX_WIDE_QUBITS: u32 = 1024;
/// Of the text. Python reads the earlier one.
const VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BitOrder {
    /// Qubit 0 is the least significant bit of a state's index.
    #[default]
    Little,
    Big,
}

/// One order of a directional derivative. It doubles the row, the weights or both: the second half is the direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Derivative {
    pub by_features: bool,
    pub by_weights: bool,
}

/// What is read from the states, in the place of the states themselves.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measurement {
    /// Of real sums of terms.
    Expectations(Vec<Vec<Term>>),
    Probabilities(Vec<u32>),
    DensityMatrix(Vec<u32>),
    /// The expectation of every Pauli word. The low half of an index has its X bits, and the high half its Z bits.
    Coefficients,
    /// The outcome of each shot, and how often each outcome came. They need shots.
    Samples(Vec<u32>),
    Counts(Vec<u32>),
    /// The tensors of a matrix product state of this bond dimension, which has the same overlaps as the state.
    Sites(usize),
    #[serde(skip_deserializing)]
    Link(Link),
}

/// What a link of a sweep gives. Its circuit starts from the Pauli coefficients of its qubits, with the ancillas at zero.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Link {
    /// The qubits that the next link is given.
    pub(crate) kept: Vec<u32>,
    /// For each of these indices, the coefficients that have its letters and any on the kept qubits.
    pub(crate) onward: Vec<usize>,
    /// Then the coefficients at these.
    pub(crate) ends: Vec<usize>,
}

/// A read-out that is estimated from draws.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Shots {
    pub count: u64,
    /// For each term of each observable in turn, the number of the group whose shots it is read from.
    pub groups: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Circuit {
    pub version: u32,
    /// What messages call it.
    pub name: String,
    pub bit_order: BitOrder,
    /// Without a count it is a built-in encoding alone, which fits any number of qubits.
    pub qubits: Option<u32>,
    /// Further qubits, which only the operations use.
    #[serde(default)]
    pub ancillas: u32,
    /// The values in a row. Only a built-in encoding alone may leave that open.
    pub features: Option<usize>,
    pub weights: u32,
    /// With the layers, it is the built-in encoding that the operations follow.
    pub start: Start,
    pub layers: Vec<Layer>,
    /// Each refers only to those before it.
    pub expressions: Vec<Expression>,
    pub operations: Vec<Operation>,
    pub readout: Option<Measurement>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shots: Option<Shots>,
    /// With any, the result is the read-out's derivative. A state is followed by its own derivative, once for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub derivatives: Vec<Derivative>,
}

impl Circuit {
    /// A built-in encoding alone.
    pub fn encoding(name: &str, start: Start, layers: Vec<Layer>) -> Self {
        Self { version: VERSION, name: name.into(), start, layers, ..Self::default() }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let unreadable = |error| Error::invalid(format_args!("the circuit's text cannot be read: {error}"));
        serde_json::from_str(text).map_err(unreadable)
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }

    /// The qubit count and the row width of a circuit that has been checked, and has them.
    pub(crate) fn size(&self) -> (u32, usize) {
        (self.qubits.unwrap_or(0), self.features.unwrap_or(0))
    }

    /// The bit of a state's index for a qubit.
    pub(crate) fn bit(&self, qubit: u32) -> u32 {
        if self.bit_order == BitOrder::Big && qubit < self.size().0 {
            self.size().0 - 1 - qubit
        } else {
            qubit
        }
    }

    /// Whether it needs density matrices.
    pub(crate) fn is_mixed(&self) -> bool {
        self.ancillas > 0
            || matches!(self.readout, Some(Measurement::Coefficients | Measurement::Link(_)))
            || self.operations.iter().any(|each| each.0.is_channel())
    }

    /// Of one that has been expanded: whether nothing joins its qubits.
    pub(crate) fn is_product(&self) -> bool {
        matches!(self.start, Start::Zero { .. })
            && self.operations.iter().all(|each| each.1.len() + each.2.len() <= 1)
    }

    /// The bits of these qubits, from the one that is least significant in an index of theirs.
    pub(crate) fn bits(&self, qubits: &[u32]) -> Vec<u32> {
        let mut bits: Vec<_> = qubits.iter().map(|&qubit| self.bit(qubit)).collect();
        if self.bit_order == BitOrder::Big {
            bits.reverse();
        }
        bits
    }

    /// Whether they differ, and are among the qubits and so many ancillas.
    fn are_qubits(&self, qubits: impl IntoIterator<Item = u32>, ancillas: u32) -> bool {
        let mut seen = [false; MAX_WIDE_QUBITS as usize];
        let all = &mut seen[..(self.size().0 + ancillas) as usize];
        qubits
            .into_iter()
            .all(|qubit| all.get_mut(qubit as usize).is_some_and(|own| !std::mem::replace(own, true)))
    }

    /// Whether the derivatives that it asks for exist. Amplitudes must be the whole row, as it is given.
    fn has_derivatives(&self) -> bool {
        let ((qubits, features), orders) = (self.size(), self.derivatives.len());
        let is_linear = |tolerance| {
            tolerance == Some(f64::MAX)
                && Some(features) == 1_usize.checked_shl(qubits)
                && self.derivatives.iter().all(|each| each.by_features)
                && self.expressions.iter().all(|each| each.0 != Symbol::Feature)
        };
        orders == 0
            || orders < MAX_QUBITS as usize
                && u128::from(self.weights) << orders < 1 << 30
                && match self.start {
                    Start::Normalise { tolerance, .. } => is_linear(tolerance),
                    _ => (features as u128) << orders < 1 << 30,
                }
    }

    /// The passes trust every number that passes.
    pub(crate) fn check(&self) -> Result<()> {
        if self.version != VERSION {
            return Err(Error::invalid(format_args!(
                "this circuit is in version {} of its format, and this qdp reads version {VERSION}; update qdp",
                self.version
            )));
        }
        let (qubits, features) = self.size();
        let has_size = (1..=MAX_WIDE_QUBITS.saturating_sub(self.ancillas)).contains(&qubits)
            && self.features.is_some()
            && self.has_derivatives();
        let is_bare = self.qubits.is_none()
            && self.operations.is_empty()
            && self.readout.is_none()
            && self.shots.is_none()
            && self.ancillas == 0
            && self.derivatives.is_empty();
        let is_sound = |operation: &Operation| {
            let Operation(_, own, controls, angles, _) = operation;
            self.are_qubits(own.iter().chain(controls).copied(), self.ancillas)
                && angles.iter().all(|&angle| (angle as usize) < self.expressions.len())
                && operation.has_its_arguments()
        };
        let readout_fits = || match &self.readout {
            Some(Measurement::Expectations(sums)) => {
                sums.iter().flatten().all(|term| self.are_qubits(term.qubits(), 0) && term.is_sound())
            }
            Some(Measurement::Probabilities(read) | Measurement::DensityMatrix(read)) => {
                self.are_qubits(read.iter().copied(), 0)
            }
            Some(Measurement::Samples(read) | Measurement::Counts(read)) => {
                self.shots.is_some() && self.are_qubits(read.iter().copied(), 0)
            }
            Some(Measurement::Coefficients | Measurement::Sites(_)) | None => true,
            Some(Measurement::Link(_)) => false,
        };
        let fits = (is_bare || has_size && self.start.fits(&self.layers, qubits, features))
            && (0..).zip(&self.expressions).all(|(at, each)| each.is_sound(at, features, self.weights))
            && self.operations.iter().all(is_sound);
        match fits && readout_fits() {
            true => Ok(()),
            false => Err(self.malformed()),
        }
    }

    pub(crate) fn malformed(&self) -> Error {
        Error::invalid(format_args!("{} is malformed", self.name))
    }
}
