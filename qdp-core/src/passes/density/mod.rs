//! A circuit with channels as a real circuit on twice as many bits.
//!
//! A density matrix ρ is held as its Pauli coefficients Tr(ρ P). A qubit has two bits of their index, x and z, and its
//! letter is I, X, Z or Y for x + 2 z. All that is done to one qubit is a real 4 × 4 block. A CNOT is two CNOTs of the
//! index's bits, which cost nothing, and a sign. Depolarising noise is a factor. Every read-out is a sum of coefficients.

mod channels;
mod gates;
mod join;
mod readout;
mod transfer;

use num_complex::Complex64;

pub(super) use self::join::joined;
pub(super) use self::readout::{letter_index, readout, sums};
use super::decompose::{Draft, decompose};
use crate::base::error::{Error, ErrorKind, Result};
use crate::circuit::encoding::Start;
use crate::circuit::expression::Graph;
use crate::circuit::operation::Gate;
use crate::circuit::{Circuit, MAX_QUBITS, Measurement};
use crate::program::gates::list::{Body, Instruction, Kind};

/// From the coefficients of I and Z to the probabilities of zero and one. It does the same to those of X and Y.
const TO_PROBABILITIES: [f64; 16] =
    [0.5, 0.0, 0.5, 0.0, 0.0, 0.5, 0.0, 0.5, 0.5, 0.0, -0.5, 0.0, 0.0, 0.5, 0.0, -0.5];
/// From a qubit's elements, with the line for x and the column for z, to their overlaps with I, X, Z and −iY.
const FROM_ELEMENTS: [f64; 16] =
    [1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 0.0, 1.0, 0.0, 0.0, -1.0, 0.0, 1.0, -1.0, 0.0];

/// The x and the z bit of what would be a bit of a pure state's index. So many qubits have the lowest, and any ancillas
/// follow them.
fn pair(qubits: u32, bit: u32) -> [u32; 2] {
    if bit < qubits { [bit, qubits + bit] } else { [2 * bit, 2 * bit + 1] }
}

struct Writer {
    qubits: u32,
    graph: Graph,
    list: Draft,
}

impl Writer {
    fn pair(&self, bit: u32) -> [u32; 2] {
        pair(self.qubits, bit)
    }

    fn pairs(&self, bits: &[u32]) -> Vec<u32> {
        bits.iter().flat_map(|&bit| self.pair(bit)).collect()
    }

    /// A CNOT of two bits of the index.
    fn add_bit(&mut self, from: u32, to: u32) {
        self.list.instructions.push(Instruction::new(Kind::Not, to, 1 << from));
    }

    /// −1 where the bits `ones` are one and the bits `zeros` are zero.
    fn sign(&mut self, ones: u64, zeros: u64) {
        let target = ones.ilog2();
        let sign = Instruction::new(Kind::Sign, target, (ones ^ 1 << target) | zeros);
        self.list.instructions.push(Instruction { zeros, ..sign });
    }

    fn constant(&mut self, bits: Vec<u32>, elements: &[f64]) {
        let block =
            self.list.add_block(bits, Body::Constant(elements.iter().map(Complex64::from).collect()), 0);
        self.list.instructions.push(block);
    }

    /// A matrix of expressions, where the bits `controls` are one but for `zeros`.
    fn block(&mut self, bits: Vec<u32>, elements: &[u32], controls: u64, zeros: u64) {
        let zero = self.graph.constant(0.0);
        let body = match elements.iter().map(|&own| self.graph.value(own).map(Complex64::from)).collect() {
            Some(values) => Body::Constant(values),
            None => Body::Given(elements.iter().flat_map(|&own| [own, zero]).collect()),
        };
        let block = self.list.add_block(bits, body, controls);
        self.list.instructions.push(Instruction { zeros, ..block });
    }

    /// |0…0⟩ has a one for each word of I and Z.
    fn start_from_zero(&mut self, all: u32) {
        self.list.matrices.push([1.0, 1.0, 1.0, -1.0].map(Complex64::from));
        for bit in 0..all {
            self.list.instructions.push(Instruction::new(Kind::Fixed, self.pair(bit)[1], 0));
        }
    }

    /// Back ends give Re ρ + Im ρ for amplitudes. A word's overlap with that lacks a sign for each two Ys in it.
    fn start_from_elements(&mut self, all: u32) {
        (0..all).for_each(|bit| self.constant(self.pair(bit).into(), &FROM_ELEMENTS));
        for high in 0..self.qubits {
            for low in 0..high {
                self.sign(self.pairs(&[low, high]).iter().map(|bit| 1 << bit).sum(), 0);
            }
        }
    }
}

/// The circuit must have been expanded.
pub(super) fn lowered(circuit: &Circuit) -> Result<Draft> {
    let ((qubits, width), all) = (circuit.size(), circuit.size().0 + circuit.ancillas);
    let Some(measurement) = &circuit.readout else {
        return Err(Error::invalid("a circuit with noise has no state vector; measure its DensityMatrix"));
    };
    if 2 * all as usize + circuit.derivatives.len() > MAX_QUBITS as usize {
        let message =
            format!("with noise, each row has a density matrix of 4^{all} values, which no memory holds");
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    let (mut pure, counts) = decompose(circuit);
    let list = Draft { qubits: 2 * all, mixed_qubits: Some(qubits), width, ..Draft::default() };
    let mut writer = Writer { qubits, graph: Graph::after(std::mem::take(&mut pure.expressions)), list };
    match circuit.start {
        // Back ends make a link's start.
        _ if matches!(measurement, Measurement::Link(_)) => {}
        Start::Zero { .. } => writer.start_from_zero(all),
        _ => writer.start_from_elements(all),
    }
    let mut instructions = pure.instructions.iter();
    for (operation, count) in circuit.operations.iter().zip(counts) {
        if operation.0.is_channel() && operation.0 != Gate::ReadoutError {
            writer.channel(circuit, operation)?;
        }
        instructions.by_ref().take(count).try_for_each(|each| writer.gate(&pure, each))?;
    }
    if matches!(
        measurement,
        Measurement::Expectations(_) | Measurement::Probabilities(_) | Measurement::Link(_)
    ) {
        let mut errors = circuit.operations.iter().filter(|each| each.0 == Gate::ReadoutError);
        errors.try_for_each(|operation| writer.channel(circuit, operation))?;
    }
    if let Measurement::Probabilities(read) = measurement {
        circuit
            .bits(read)
            .into_iter()
            .for_each(|bit| writer.constant(writer.pair(bit).into(), &TO_PROBABILITIES));
    }
    Ok(Draft { expressions: writer.graph.expressions, ..writer.list })
}
