//! What a method costs, in gates on one value of one row. It depends on the circuit alone, so that a row gives the same
//! bits in any batch.

use std::fmt::{self, Display};

use crate::circuit::{Circuit, MAX_QUBITS};

/// The launches of a step, shared among a few hundred rows.
pub(super) const STEP: f64 = 262_144.0;
/// A part makes the matrix of each gate for each row, which takes as long as applying it to so many values.
const MATRIX: f64 = 128.0;
/// The start and the read-out, as gates.
const ENDS: f64 = 8.0;

/// A state of so many qubits has 2 to this power values.
pub(super) fn bits(circuit: &Circuit, qubits: usize, is_mixed: bool) -> usize {
    (qubits << usize::from(is_mixed)) + circuit.derivatives.len()
}

pub(super) fn of_state(bits: usize, gates: usize, words: usize) -> f64 {
    let values = if bits > MAX_QUBITS as usize { f64::INFINITY } else { (bits as f64).exp2() };
    (gates as f64 + words as f64 / 2.0 + ENDS) * values
}

pub(super) fn of_part(bits: usize, gates: usize, words: usize) -> f64 {
    of_state(bits, gates, words) + MATRIX * of_state(0, gates, words)
}

/// The state that something needs, for messages.
#[derive(Default)]
pub(super) struct Need {
    what: String,
    qubits: usize,
    is_mixed: bool,
    pub bits: usize,
}

impl Need {
    pub fn new(circuit: &Circuit, what: String, qubits: usize, is_mixed: bool) -> Self {
        Self { what, qubits, is_mixed, bits: bits(circuit, qubits, is_mixed) }
    }
}

impl Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, bytes) =
            if self.is_mixed { ("density matrix", self.bits + 2) } else { ("state", self.bits + 3) };
        write!(out, "{} needs a {kind} of {} qubits (2^{bytes} bytes or more)", self.what, self.qubits)
    }
}
