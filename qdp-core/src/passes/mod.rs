//! Pure functions of circuits, which end in a program that the back ends can run.
//!
//! A built-in encoding alone has a [`family`] of kernels. Any other circuit goes through [`expand`],
//! [`decompose`], [`differentiate`] for each order of a derivative, [`prune`] and [`gather`], unless [`recognise`] finds
//! that its gates spell out a built-in encoding after all. A circuit with channels goes through [`density`] too.
//! A [`wide`] one may first be cut into narrow ones.

mod decompose;
pub(crate) mod density;
mod differentiate;
mod draws;
mod expand;
mod family;
mod gather;
pub(crate) mod givens;
mod prune;
mod recognise;
mod tangents;
#[cfg(test)]
mod tests;
mod wide;

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::circuit::encoding::{Pauli, Start};
use crate::circuit::observable::{self, Term};
use crate::circuit::{Circuit, Derivative, MAX_QUBITS, Measurement};
use crate::program::Program;
use crate::program::definition::{DataMap, Definition};
use crate::program::family::Family;
use crate::program::gates::Gates;
use crate::program::gates::fused::Fused;
use crate::program::gates::list::GateList;
use crate::program::gates::operator::Operator;
use crate::program::gates::readout::{Observables, Readout, Value, Word};

impl Circuit {
    /// The same circuit with its layers, or its basis state, written as gates. With `is_mapped`, they read rows that
    /// go on with the angles of a data map.
    pub fn expanded(self, is_mapped: bool) -> Result<Self> {
        self.check().map(|()| expand::expand(self, is_mapped))
    }

    /// The bond dimension of its states as matrix product states, unless a kernel matrix is less work on whole ones.
    pub fn bond(self, is_mapped: bool) -> Result<Option<usize>> {
        wide::bond(&self.expanded(is_mapped)?)
    }

    /// With a `map`, the angles of the phase layers come from that. Where there are gates or a read-out, it must give
    /// them after the row's own values.
    pub fn compile(self, map: Option<Arc<dyn DataMap>>) -> Result<Program> {
        self.check()?;
        if self.qubits.is_none() {
            return Program::new(family::definition(&self, map));
        }
        let features = self.features.filter(|_| self.derivatives.is_empty());
        let circuit = expand::expand(self, map.is_some());
        let is_plain =
            matches!(circuit.start, Start::Zero { .. }) && circuit.readout.is_none() && map.is_none();
        let family = match &circuit.shots {
            Some(shots) => Family::Draws(Arc::new(draws::draws(&circuit, shots)?)),
            None if is_plain
                && circuit.size().0 <= MAX_QUBITS
                && !circuit.is_mixed()
                && circuit.derivatives.is_empty() =>
            {
                let gates = pure(&circuit);
                if let Some(encoding) = recognise::recognise(&circuit.name, &gates) {
                    return Program::new(Definition { features, ..family::definition(&encoding, None) });
                }
                Family::Gates(fused(&circuit, gates)?)
            }
            None => {
                return exact(circuit).map(|own| Program::of_circuit(own.name, own.family, features, map));
            }
        };
        Ok(Program::of_circuit(circuit.name, family, features, map))
    }
}

/// The program of an expanded circuit without shots.
fn exact(circuit: Circuit) -> Result<Program> {
    let parts = match circuit.readout {
        Some(Measurement::Sites(bond)) => Some(wide::tensors(&circuit, bond)?),
        _ => wide::planned(&circuit)?,
    };
    match parts {
        Some(own) => Ok(Program::of_circuit(circuit.name, Family::Parts(Arc::new(own)), None, None)),
        None => whole(&circuit),
    }
}

/// The same, on whole states.
fn whole(circuit: &Circuit) -> Result<Program> {
    let bits = circuit.size().0 + circuit.derivatives.len() as u32;
    if bits > MAX_QUBITS && !circuit.is_mixed() {
        return Err(Error::invalid(format_args!(
            "this needs whole states of {}, which would have {bits} qubits, and {MAX_QUBITS} are the most; measure a read-out of few qubits",
            circuit.name
        )));
    }
    let gates = if circuit.is_mixed() { listed(circuit, density::lowered(circuit)?) } else { pure(circuit) };
    Ok(Program::of_circuit(circuit.name.clone(), Family::Gates(fused(circuit, gates)?), None, None))
}

fn fused(circuit: &Circuit, gates: GateList) -> Result<Gates> {
    let (is_mixed, from_zero) = (gates.mixed_qubits.is_some(), matches!(circuit.start, Start::Zero { .. }));
    let gates = if is_mixed { density::joined(gates) } else { gather::gather(gates, from_zero) };
    let is_link = matches!(circuit.readout, Some(Measurement::Link(_)));
    let fused = Fused { is_link, ..Fused::new(&gates, family::start(circuit.start))? };
    let read = if is_mixed { density::readout } else { in_bits };
    let readout = circuit.readout.as_ref().map_or(Ok(Readout::States), |own| read(circuit, own, &fused))?;
    readout.check(fused.qubits)?;
    Ok(Gates::new(Arc::new(fused), readout))
}

/// The gates of an expanded circuit without channels, or of its derivative.
fn pure(circuit: &Circuit) -> GateList {
    listed(circuit, decompose::decompose(circuit).0)
}

/// Takes any derivatives of a circuit's instructions.
fn listed(circuit: &Circuit, mut list: decompose::Draft) -> GateList {
    let mut weights = circuit.weights;
    for &Derivative { by_features, by_weights } in &circuit.derivatives {
        let (features, keeps_phase) = (by_features.then_some(list.width), circuit.readout.is_none());
        list = differentiate::differentiate(list, features, by_weights.then_some(weights), keeps_phase);
        weights <<= u32::from(by_weights);
    }
    prune::prune(list, weights)
}

/// The derivative of ⟨ψ|O|ψ⟩ is the sum over the ways to share its orders between the two sides. That is the
/// expectation of O times an X on each of the derivative's qubits.
fn in_bits(circuit: &Circuit, measurement: &Measurement, gates: &Fused) -> Result<Readout> {
    let term = |Term(letters, coefficient, operator): &Term| {
        let mask = |left_out| {
            let own = letters.iter().filter(|factor| factor.1 != left_out);
            own.map(|factor| 1 << circuit.bit(factor.0)).sum::<u64>()
        };
        let word = Word { flips: mask(Pauli::Z) | gates.parts, signs: mask(Pauli::X) };
        let with_matrix = |own: &observable::Operator| {
            Value::Operator(Operator::new(
                own,
                &Vec::from_iter(own.qubits.iter().map(|&qubit| circuit.bit(qubit))),
                word,
                gates.qubits,
            ))
        };
        (operator.as_ref().map_or(Value::Word(word), with_matrix), *coefficient)
    };
    Ok(match measurement {
        Measurement::Expectations(sums) => {
            let sums: Vec<_> = sums.iter().map(|terms| terms.iter().map(term).collect()).collect();
            Readout::Expectations(Observables::new(sums))
        }
        Measurement::Probabilities(qubits) => {
            Readout::Reduced { bits: circuit.bits(qubits), is_matrix: false }
        }
        Measurement::DensityMatrix(qubits) => {
            Readout::Reduced { bits: circuit.bits(qubits), is_matrix: true }
        }
        _ => unreachable!("the others are of mixed states, or need shots"),
    })
}
