//! Programs: what an encoding does, whatever the data's source and the device.

pub(crate) mod cache;
pub(crate) mod definition;
pub(crate) mod draws;
pub(crate) mod family;
mod fusion;
pub(crate) mod gates;
pub(crate) mod parts;
pub(crate) mod plan;
pub(crate) mod width;

use std::sync::Arc;

use self::definition::{DataMap, Definition};
use self::family::{Family, Layers, Terms};
use self::width::Width;
use crate::base::error::{Error, Result};
use crate::circuit::encoding::Start;

/// A definition whose steps have been fused.
#[derive(Clone)]
pub struct Program {
    pub(crate) name: String,
    pub(crate) width: Width,
    pub(crate) features: Option<usize>,
    pub(crate) family: Family,
    pub(crate) map: Option<Arc<dyn DataMap>>,
    pub(crate) bound: Bound,
}

/// What a program can be given without being compiled anew.
#[derive(Clone, Default)]
pub(crate) struct Bound {
    pub weights: Option<Arc<[f64]>>,
    /// Of the shots, which also depend on a row's number. The rows of a call are numbered from `first_row`.
    pub seed: u64,
    pub first_row: u64,
}

impl Program {
    /// Of a circuit's family. With a map, rows have so many `features`.
    pub(crate) fn of_circuit(
        name: String,
        family: Family,
        features: Option<usize>,
        map: Option<Arc<dyn DataMap>>,
    ) -> Self {
        let own = family.signature().expect("it is a circuit's").width;
        let width = Width::Exactly(features.filter(|_| map.is_some()).unwrap_or(own));
        Self { name, width, features, family, map, bound: Bound::default() }
    }

    pub(crate) fn new(definition: Definition) -> Result<Self> {
        let family = fusion::fuse(&definition)?;
        let Definition { name, start, features, map, .. } = definition;
        let lists_pairs =
            map.is_none() && matches!(family, Family::Layers(Layers { terms: Terms::Listed, .. }));
        let width = match (start, &family) {
            (Start::Normalise { pad: Some(_), .. }, _) => Width::UpToAmplitudes,
            (Start::Normalise { pad: None, .. }, _) => Width::Amplitudes,
            (Start::OneHot { bits: false }, _) => Width::Index,
            (Start::Zero { may_be_short: true }, Family::Product(_)) => Width::UpToQubits,
            (Start::Zero { may_be_short: false }, Family::Layers(Layers { sets: 1, .. })) if lists_pairs => {
                Width::Terms
            }
            (Start::Zero { may_be_short: false } | Start::OneHot { bits: true }, _) if !lists_pairs => {
                Width::Qubits
            }
            (Start::Zero { .. } | Start::OneHot { .. }, _) => {
                return Err(Error::invalid(format_args!("no kernel takes the rows of {name}")));
            }
        };
        Ok(Self { name, width, features, family, map, bound: Bound::default() })
    }

    /// The same circuit with these weights.
    pub fn bind(&self, weights: Arc<[f64]>) -> Result<Self> {
        match self.family.signature().map_or(0, |own| own.weights) {
            count if count == weights.len() => {
                Ok(Self { bound: Bound { weights: Some(weights), ..self.bound }, ..self.clone() })
            }
            count => {
                Err(Error::invalid(format_args!("the circuit has {count} weights, not {}", weights.len())))
            }
        }
    }

    /// The same circuit with this seed for its shots. The rows of a call are those from `first_row` on.
    pub fn seeded(&self, seed: u64, first_row: u64) -> Self {
        Self { bound: Bound { seed, first_row, ..self.bound.clone() }, ..self.clone() }
    }

    /// Of a circuit: a row's largest state has 2 to this power values.
    pub fn state_bits(&self) -> Option<u32> {
        self.family.signature().map(|own| own.qubits)
    }

    /// Of a circuit of gates: the values in a row, and the reals in its result.
    pub(crate) fn row_sizes(&self) -> [usize; 2] {
        let Family::Gates(gates) = &self.family else { unreachable!("only parts are asked") };
        let (values, is_complex) = gates.readout.shape(gates.fused.qubits);
        [gates.fused.width, values << u32::from(is_complex)]
    }

    /// Whether it runs gate by gate, and not on the kernels of a built-in encoding.
    pub fn has_gates(&self) -> bool {
        self.family.signature().is_some()
    }

    /// Whether the backward pass starts from the states, and not from the input alone.
    pub fn backward_needs_states(&self) -> bool {
        matches!(&self.family, Family::Layers(layers) if !layers.closing_transform)
    }
}
