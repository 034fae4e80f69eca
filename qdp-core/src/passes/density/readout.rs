//! Read-outs as sums of Pauli coefficients.

use std::collections::BTreeMap;

use num_complex::Complex64;

use super::pair;
use crate::base::error::{Error, Result};
use crate::circuit::encoding::Pauli;
use crate::circuit::observable::{Element, Operator, Term};
use crate::circuit::{Circuit, Link, Measurement};
use crate::program::gates::fused::Fused;
use crate::program::gates::readout::{Linear, MAX_MATRIX_QUBITS, Readout, Sums};

/// The most terms of all sums, and the most coefficients that are read as they are.
const MAX_TERMS: usize = 1 << 24;
const MAX_COEFFICIENTS: usize = 1 << 30;

fn too_large() -> Error {
    Error::invalid(
        "with noise, this read-out has too many Pauli words; read fewer qubits, or a sparser matrix",
    )
}

/// The index of the word that has these x and z bits on these bits of a pure state's index.
fn index(qubits: u32, bits: &[u32], x: usize, z: usize) -> usize {
    let own = |(at, &bit): (u32, &u32)| {
        (x >> at & 1) << pair(qubits, bit)[0] | (z >> at & 1) << pair(qubits, bit)[1]
    };
    (0..).zip(bits).map(own).sum()
}

/// A matrix on these bits as a sum of Pauli words. The elements of those with the same x bits are a Walsh transform apart.
fn words(
    qubits: u32,
    bits: &[u32],
    elements: impl Iterator<Item = Element>,
) -> Result<Vec<(usize, Complex64)>> {
    let (size, mut diagonals) = (1 << bits.len(), BTreeMap::new());
    for Element { line, column, value } in elements {
        diagonals.entry((line ^ column) as usize).or_insert_with(|| vec![Complex64::ZERO; size])
            [line as usize] += value;
        if diagonals.len() * size > MAX_TERMS {
            return Err(too_large());
        }
    }
    let mut words = Vec::new();
    for (x, mut values) in diagonals {
        for step in (0..bits.len()).map(|bit| 1 << bit) {
            for at in (0..size).filter(|at| at & step == 0) {
                (values[at], values[at | step]) =
                    (values[at] + values[at | step], values[at] - values[at | step]);
            }
        }
        let word = |(z, value): (usize, Complex64)| {
            (index(qubits, bits, x, z), value * Complex64::I.powu((x & z).count_ones()) / size as f64)
        };
        words.extend(values.into_iter().enumerate().map(word));
    }
    Ok(words)
}

fn of_operator(circuit: &Circuit, own: &Operator) -> Result<Vec<(usize, Complex64)>> {
    let (bits, all) =
        (Vec::from_iter(own.qubits.iter().map(|&qubit| circuit.bit(qubit))), own.elements.iter());
    if !own.is_projector {
        return words(circuit.size().0, &bits, all.copied());
    }
    let product =
        |a: &Element, b: &Element| Element { line: a.line, column: b.line, value: a.value * b.value.conj() };
    words(circuit.size().0, &bits, all.clone().flat_map(|a| all.clone().map(move |b| product(a, b))))
}

/// The index of the word that has only this letter.
pub(in crate::passes) fn letter_index(qubits: u32, bit: u32, letter: Pauli) -> usize {
    index(qubits, &[bit], usize::from(letter != Pauli::Z), usize::from(letter != Pauli::X))
}

/// A sum, the index of a coefficient in it, and its factor.
type Terms = Vec<(usize, usize, f64)>;

/// The count of a read-out's sums, and their terms.
pub(in crate::passes) fn sums(circuit: &Circuit, measurement: &Measurement) -> Result<(usize, Terms)> {
    let (qubits, mut terms) = (circuit.size().0, Vec::new());
    let count = match measurement {
        Measurement::Samples(_) | Measurement::Counts(_) | Measurement::Sites(_) => {
            unreachable!("those are made of others")
        }
        Measurement::Link(Link { kept, onward, ends }) => {
            let all = || (0..1 << (2 * kept.len())).map(|both| index(qubits, kept, both, both >> kept.len()));
            let read: Vec<_> = onward
                .iter()
                .flat_map(|pick| all().map(move |own| own | pick))
                .chain(ends.iter().copied())
                .collect();
            let parts =
                (0..1 << circuit.derivatives.len()).map(|part| part << (2 * (qubits + circuit.ancillas)));
            let each = parts.flat_map(|part: usize| read.iter().map(move |own| own | part));
            terms.extend(each.enumerate().map(|(sum, index)| (sum, index, 1.0)));
            terms.len()
        }
        Measurement::Coefficients => 1 << (2 * qubits),
        Measurement::Expectations(sums) => {
            for (sum, own) in sums.iter().enumerate() {
                for Term(letters, factor, operator) in own {
                    let letter = |&(qubit, own): &(u32, Pauli)| letter_index(qubits, circuit.bit(qubit), own);
                    let word: usize = letters.iter().map(letter).sum();
                    let others = operator
                        .as_ref()
                        .map_or(Ok(vec![(0, Complex64::ONE)]), |own| of_operator(circuit, own))?;
                    terms.extend(
                        others.into_iter().map(|(other, value)| (sum, word | other, factor * value.re)),
                    );
                    (terms.len() <= MAX_TERMS).then_some(()).ok_or_else(too_large)?;
                }
            }
            sums.len()
        }
        Measurement::Probabilities(read) => {
            let bits = circuit.bits(read);
            terms
                .extend((0..1 << bits.len()).map(|outcome| (outcome, index(qubits, &bits, 0, outcome), 1.0)));
            terms.len()
        }
        Measurement::DensityMatrix(read) => {
            let (bits, size) = (circuit.bits(read), 1_u64 << read.len());
            (read.len() <= MAX_MATRIX_QUBITS).then_some(()).ok_or_else(too_large)?;
            for at in 0..size * size {
                let turned = Element { line: at % size, column: at / size, value: Complex64::ONE };
                for (word, value) in words(qubits, &bits, [turned].into_iter())? {
                    terms.extend([(2 * at as usize, word, value.re), (2 * at as usize + 1, word, value.im)]);
                }
            }
            2 << (2 * read.len())
        }
    };
    terms.retain(|term| term.2 != 0.0);
    (count <= MAX_COEFFICIENTS).then_some((count, terms)).ok_or_else(too_large)
}

pub(in crate::passes) fn readout(
    circuit: &Circuit,
    measurement: &Measurement,
    gates: &Fused,
) -> Result<Readout> {
    let (count, terms) = sums(circuit, measurement)?;
    Ok(Readout::Linear(Linear {
        count,
        first: if gates.is_link { 0 } else { gates.parts as usize },
        sums: (*measurement != Measurement::Coefficients).then(|| Sums::new(count, &terms)),
        is_complex: matches!(measurement, Measurement::DensityMatrix(_)),
        is_clamped: matches!(measurement, Measurement::Probabilities(_)) && gates.parts == 0,
    }))
}
