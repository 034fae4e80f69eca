//! Pure functions of circuits, which end in a program that the back ends can run.
//!
//! A built-in encoding alone has a [`family`] of kernels. Any other circuit goes through [`expand`], [`restrict`] and
//! [`decompose`], unless [`recognise`] then finds that its gates spell out a built-in encoding after all.

mod decompose;
mod expand;
mod family;
pub(crate) mod givens;
mod recognise;
mod restrict;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::base::error::Result;
use crate::circuit::encoding::{Pauli, Start};
use crate::circuit::{Circuit, Measurement, Term};
use crate::program::Program;
use crate::program::definition::{DataMap, Definition, Step};
use crate::program::gates::readout::{Observables, Readout, Word};

impl Circuit {
    /// The same circuit with its layers, or its basis state, written as gates. With `is_mapped`, they read rows that
    /// go on with the angles of a data map.
    pub fn expanded(self, is_mapped: bool) -> Result<Self> {
        self.check().map(|()| expand::expand(self, is_mapped))
    }

    /// With a `map`, the angles of the phase layers come from that. Where there are gates or a read-out, it must give
    /// them after the row's own values.
    pub fn compile(self, map: Option<Arc<dyn DataMap>>) -> Result<Program> {
        self.check()?;
        if self.qubits.is_none() {
            return Program::new(family::definition(&self, map));
        }
        let features = self.features;
        let circuit = restrict::restrict(expand::expand(self, map.is_some()));
        let gates = decompose::decompose(&circuit);
        let is_plain =
            circuit.readout.is_none() && map.is_none() && matches!(circuit.start, Start::Zero { .. });
        if let Some(encoding) = is_plain.then(|| recognise::recognise(&circuit.name, &gates)).flatten() {
            return Program::new(Definition { features, ..family::definition(&encoding, None) });
        }
        let (steps, start) = (vec![Step::Gates(Arc::new(gates))], family::start(circuit.start));
        let program =
            Program::new(Definition { steps, features, map, ..Definition::new(&circuit.name, start) })?;
        match &circuit.readout {
            None => Ok(program),
            Some(measurement) => program.with_readout(in_bits(&circuit, measurement)),
        }
    }
}

fn in_bits(circuit: &Circuit, measurement: &Measurement) -> Readout {
    let term = |(word, coefficient): &Term| {
        let mask = |left_out| {
            word.iter().filter(|factor| factor.1 != left_out).map(|factor| 1 << circuit.bit(factor.0)).sum()
        };
        (Word { flips: mask(Pauli::Z), signs: mask(Pauli::X) }, *coefficient)
    };
    match measurement {
        Measurement::Expectations(sums) => {
            let sums: Vec<_> = sums.iter().map(|terms| terms.iter().map(term).collect()).collect();
            Readout::Expectations(Observables::new(&sums))
        }
        Measurement::Probabilities(qubits) => {
            Readout::Reduced { bits: circuit.bits(qubits), is_matrix: false }
        }
        Measurement::DensityMatrix(qubits) => {
            Readout::Reduced { bits: circuit.bits(qubits), is_matrix: true }
        }
    }
}
