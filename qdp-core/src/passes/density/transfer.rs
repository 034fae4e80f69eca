//! The Pauli transfer matrix of a map ρ → Σ K ρ K†, whose elements are Tr(P K Q K†) / d. Its indices have the x and
//! the z bit of each qubit in turn.

use num_complex::Complex64;

use crate::circuit::expression::{Graph, Symbol};

/// Anything smaller is rounding.
const NOTHING: f64 = 1e-15;

/// In the column `at` of a word's matrix, the line of its one element, and that element.
fn element(word: usize, qubits: u32, at: usize) -> (usize, Complex64) {
    let part =
        |first: u32| (0..qubits).map(|qubit| (word >> (2 * qubit + first) & 1) << qubit).sum::<usize>();
    let (x, z) = (part(0), part(1));
    (at ^ x, Complex64::I.powu((x & z).count_ones() + 2 * (z & at).count_ones()))
}

/// An element of the transfer matrix is the sum of the real parts of `factor` × K[`own`] × conj(K[`other`]).
fn terms(qubits: u32, place: usize) -> impl Iterator<Item = (Complex64, usize, usize)> {
    let size = 1 << qubits;
    (0..size * size).map(move |own| {
        let (other_line, left) = element(place / (size * size), qubits, own / size);
        let (other_column, right) = element(place % (size * size), qubits, own % size);
        (left * right.conj() / size as f64, own, other_line * size + other_column)
    })
}

/// The matrices follow one another. They must keep the trace, and the result keeps it exactly.
pub(super) fn of_constants(matrices: &[Complex64], qubits: u32) -> Vec<f64> {
    let words = 1 << (2 * qubits);
    let sum = |place| {
        let term = |(factor, own, other): (Complex64, usize, usize)| {
            (factor * matrices.chunks(words).map(|k| k[own] * k[other].conj()).sum::<Complex64>()).re
        };
        if place < words { f64::from(place == 0) } else { terms(qubits, place).map(term).sum() }
    };
    (0..words * words).map(sum).map(|value| if value.abs() < NOTHING { 0.0 } else { value }).collect()
}

/// Of one matrix, with expressions for the real and the imaginary part of each element.
pub(super) fn of_expressions(graph: &mut Graph, parts: &[u32], qubits: u32) -> Vec<u32> {
    let sum = |place| {
        let mut sum = None;
        for (factor, own, other) in terms(qubits, place) {
            let ([a, b], [c, d]) =
                ([0, 1].map(|at| parts[2 * own + at]), [0, 1].map(|at| parts[2 * other + at]));
            for (scale, left, right) in
                [(factor.re, a, c), (factor.re, b, d), (factor.im, a, d), (-factor.im, b, c)]
            {
                let product = (scale != 0.0)
                    .then(|| graph.function(Symbol::Multiply, left.min(right), left.max(right)));
                let term = graph.times_number(scale, product);
                sum = graph.sum(sum, term);
            }
        }
        sum.unwrap_or_else(|| graph.constant(0.0))
    };
    (0..1 << (4 * qubits)).map(sum).collect()
}
