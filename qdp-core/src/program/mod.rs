//! Programs: what an encoding does, whatever the data's source and the device.

pub(crate) mod definition;
pub(crate) mod family;
mod fusion;
pub(crate) mod gates;
pub(crate) mod plan;
pub(crate) mod width;

use std::sync::Arc;

use self::definition::{DataMap, Definition};
use self::family::{Family, Layers, Terms};
use self::gates::Gates;
use self::gates::readout::Readout;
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
}

impl Program {
    pub(crate) fn new(definition: Definition) -> Result<Self> {
        let family = fusion::fuse(&definition)?;
        let Definition { name, start, features, map, .. } = definition;
        let lists_pairs =
            map.is_none() && matches!(family, Family::Layers(Layers { terms: Terms::Listed, .. }));
        let width = match (start, &family) {
            (_, Family::Gates(gates)) => {
                Width::Exactly(features.filter(|_| map.is_some()).unwrap_or(gates.fused.width))
            }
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
        Ok(Self { name, width, features, family, map })
    }

    fn with_gates(&self, change: impl FnOnce(&Gates) -> Result<Gates>) -> Result<Self> {
        let Family::Gates(gates) = &self.family else {
            return Err(Error::invalid(format_args!("{} is no circuit of gates", self.name)));
        };
        Ok(Self { family: Family::Gates(change(gates)?), ..self.clone() })
    }

    /// The same circuit, which gives this in place of its states.
    pub(crate) fn with_readout(&self, readout: Readout) -> Result<Self> {
        self.with_gates(|gates| {
            readout.check(gates.fused.qubits)?;
            Ok(Gates::new(gates.fused.clone(), readout).with_weights(gates.weights.clone()))
        })
    }

    /// The same circuit with these weights. Nothing is compiled anew.
    pub fn bind(&self, weights: Arc<[f64]>) -> Result<Self> {
        self.with_gates(|gates| match gates.fused.expressions.weights as usize {
            count if count == weights.len() => Ok(gates.clone().with_weights(Some(weights))),
            count => {
                Err(Error::invalid(format_args!("the circuit has {count} weights, not {}", weights.len())))
            }
        })
    }

    /// Whether it runs gate by gate, and not on the kernels of a built-in encoding.
    pub fn has_gates(&self) -> bool {
        matches!(self.family, Family::Gates(_))
    }

    /// Whether the backward pass starts from the states, and not from the input alone.
    pub fn backward_needs_states(&self) -> bool {
        matches!(&self.family, Family::Layers(layers) if !layers.closing_transform)
    }
}
