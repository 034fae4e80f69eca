//! The families of states that back ends know how to make.

use std::sync::Arc;

use num_complex::Complex64;
use qdp_kernels::params::MAX_PAIRS;

use super::draws::Draws;
use super::gates::Gates;
use super::gates::expressions::fault;
use super::parts::Parts;
use crate::base::error::{Error, Result};
pub(crate) use crate::circuit::encoding::Pairs;

/// Why a row cannot be encoded. The discriminants are the kernels' `Fault`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    NotFinite,
    OutOfRange,
    ZeroNorm,
    NotUnit,
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::NotFinite, Self::OutOfRange, Self::ZeroNorm, Self::NotUnit];
}

#[derive(Clone, Debug)]
pub(crate) enum Family {
    Normalise(Normalise),
    Product(Product),
    /// A basis state. A row is its index, or the bits of its index with the most significant first.
    OneHot {
        bits: bool,
    },
    Layers(Layers),
    Gates(Gates),
    Draws(Arc<Draws>),
    Parts(Arc<Parts>),
}

/// What a circuit takes.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    /// Of the largest state that it makes.
    pub qubits: u32,
    /// The values in a row, after any data map.
    pub width: usize,
    pub weights: usize,
    pub takes_complex: bool,
}

impl Family {
    /// A built-in encoding has none.
    pub fn signature(&self) -> Option<Signature> {
        match self {
            Self::Gates(Gates { fused, .. }) => Some(Signature {
                qubits: fused.qubits,
                width: fused.width,
                weights: fused.expressions.weights as usize,
                takes_complex: fused.given.is_some() && fused.expressions.features == 0,
            }),
            Self::Draws(draws) => draws.first().family.signature(),
            Self::Parts(parts) => Some(parts.signature),
            _ => None,
        }
    }

    /// Of a circuit: what is wrong with a row of finite values that gives an angle which is not.
    pub fn fault(&self) -> Option<String> {
        match self {
            Self::Gates(gates) => Some(fault([&gates.fused.expressions].into_iter())),
            Self::Parts(parts) => Some(fault(parts.programs.iter().filter_map(|own| match &own.family {
                Self::Gates(gates) => Some(&gates.fused.expressions),
                _ => None,
            }))),
            Self::Draws(draws) => draws.first().family.fault(),
            _ => None,
        }
    }
}

/// The row itself, padded and scaled to norm one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Normalise {
    pub pad: Complex64,
    /// If set, rows stay unscaled and their norm must be this close to one.
    pub tolerance: Option<f64>,
}

impl Normalise {
    /// What is wrong with a row that has this squared norm once it is multiplied by `boost`.
    pub fn fault(&self, boost: f64, squared: f64) -> Option<Fault> {
        let off = |tolerance| boost != 1.0 || (squared.sqrt() - 1.0).abs() > tolerance;
        match squared {
            0.0 => Some(Fault::ZeroNorm),
            _ if !squared.is_finite() => Some(Fault::NotFinite),
            _ => self.tolerance.is_some_and(off).then_some(Fault::NotUnit),
        }
    }

    /// What such a row is multiplied by next.
    pub fn scale(&self, boost: f64, squared: f64) -> f64 {
        1.0 / if self.tolerance.is_some() { boost } else { squared.sqrt() }
    }
}

/// A product state. With t = `scale` × its feature (zero if the row has none), a qubit is
/// `mix` · D · (H · D)^(`layers` − 1) · (1, 1), where D is diag(1, e^it), or diag(e^−it, e^it) if `symmetric`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub scale: f64,
    pub symmetric: bool,
    pub layers: u32,
    /// A 2 × 2 matrix, row by row.
    pub mix: [Complex64; 4],
    /// Feature 0 belongs to the most significant bit.
    pub reversed: bool,
}

/// `repeats` times a Hadamard transform and then a quadratic phase, applied to |0…0⟩.
///
/// With y the index bits and u = `scale` × a term's angle, the phase is the sum of
/// u (`single`₀ + `single`₁ yᵢ) over the qubits and u (`pair`₀ + `pair`₁ (yᵢ + yⱼ) + `pair`₂ yᵢ yⱼ) over the pairs.
#[derive(Clone, Debug)]
pub(crate) struct Layers {
    pub repeats: u32,
    /// A row lists its angles this many times. Repeat r takes set r mod `sets`.
    pub sets: u32,
    /// One more Hadamard transform ends the circuit.
    pub closing_transform: bool,
    pub scale: f64,
    pub single: [i32; 2],
    pub pair: [i32; 3],
    pub terms: Terms,
    /// Feature 0 belongs to the most significant bit.
    pub reversed: bool,
}

/// Where the angles of a phase layer come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Terms {
    /// The row lists the angles of the qubits and then of the pairs (0,1), (0,2), …, (1,2), ….
    Listed,
    /// A qubit's angle is its feature, and a pair's is (`shift` − xᵢ)(`shift` − xⱼ). `option` names the
    /// argument that chose the pairs.
    Derived { shift: f64, pairs: Pairs, option: String },
}

/// A step of [`Layers`] on the whole state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    /// With this set of the row's angles.
    Phase(u32),
    Transform,
}

impl Layers {
    /// What follows the first phase layer.
    pub fn operations(&self) -> impl Iterator<Item = Operation> {
        let later =
            (1..self.repeats).flat_map(|layer| [Operation::Transform, Operation::Phase(layer % self.sets)]);
        later.chain(self.closing_transform.then_some(Operation::Transform))
    }

    /// The Hadamard transforms after the first phase layer.
    pub fn transforms(&self) -> u32 {
        self.repeats - 1 + u32::from(self.closing_transform)
    }

    /// The family whose phase layers undo these.
    pub fn inverse(&self) -> Self {
        Self { scale: -self.scale, ..self.clone() }
    }

    /// What the first phase layer and each later one are multiplied by, when transforms only add and subtract.
    pub fn scales(&self, qubits: u32) -> (f64, f64) {
        let size = (1_u64 << qubits) as f64;
        (if self.closing_transform { 1.0 / size } else { 1.0 / size.sqrt() }, 1.0 / size.sqrt())
    }
}

impl Pairs {
    /// Where the pair i < j stands in the order (0,1), (0,2), …, (1,2), ….
    pub(crate) fn position(qubits: u32, i: u32, j: u32) -> usize {
        (i * (2 * qubits - i - 1) / 2 + j - i - 1) as usize
    }

    /// How often each pair acts, by position.
    pub(crate) fn counts(&self, qubits: u32, option: &str) -> Result<[u8; MAX_PAIRS]> {
        let mut counts = [0_u8; MAX_PAIRS];
        let mut add = |(i, j): (u32, u32)| {
            if i == j || i.max(j) >= qubits {
                return Err(Error::invalid(format_args!(
                    "{option} has the pair ({i}, {j}), but a pair must be two different qubits from 0 to {}",
                    qubits - 1
                )));
            }
            let count = &mut counts[Self::position(qubits, i.min(j), i.max(j))];
            let too_often =
                || Error::invalid(format_args!("{option} has the pair ({i}, {j}) more than 255 times"));
            count.checked_add(1).map(|more| *count = more).ok_or_else(too_often)
        };
        let mut chain = (1..qubits).map(|j| (j - 1, j));
        match self {
            Self::All => return Ok([1; MAX_PAIRS]),
            Self::Chain => chain.try_for_each(add)?,
            Self::Ring => chain.chain((qubits > 2).then_some((0, qubits - 1))).try_for_each(add)?,
            Self::List(pairs) => pairs.iter().try_for_each(|&pair| add(pair))?,
        }
        Ok(counts)
    }
}
