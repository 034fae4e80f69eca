//! A term of an observable that has a matrix, as sparse products with a state.

use num_complex::Complex64;
use qdp_kernels::gates::Element;

use super::readout::{Word, grouped};
use crate::circuit::observable;

/// At an index within `written`, it sums over the elements of the line that the operator's bits have there. Each is
/// times an amplitude, and times −1 if the bits `signs` of that one's index are odd.
#[derive(Debug)]
pub(crate) struct Product {
    pub starts: Vec<u32>,
    pub elements: Vec<Element>,
    pub written: u64,
    pub signs: u64,
}

#[derive(Debug)]
pub(crate) struct Operator {
    /// Its bits. The lines of the products count through them from the lowest.
    pub mask: u64,
    /// For a projector, this first takes the overlap with its vector.
    pub inner: Option<Product>,
    pub outer: Product,
}

impl Operator {
    /// `bits` are those of the matrix's indices, from the least significant. The word is on others, of `qubits` in all.
    pub fn new(given: &observable::Operator, bits: &[u32], word: Word, qubits: u32) -> Self {
        let (mask, all) = (bits.iter().map(|bit| 1_u64 << bit).sum::<u64>(), (1 << qubits) - 1);
        let ranks: Vec<_> = bits.iter().map(|bit| (mask & ((1 << bit) - 1)).count_ones()).collect();
        let moved =
            |index: u64, to: &[u32]| (0..).zip(to).map(|(at, bit)| (index >> at & 1) << bit).sum::<u64>();
        let element = |column, value: Complex64| Element { column, value: [value.re, value.im] };
        let phase = Complex64::I.powu((word.flips & word.signs).count_ones());
        let lines = given.elements.iter().map(|own| {
            (
                moved(own.line, &ranks) as usize,
                element(moved(own.column, bits) | word.flips, own.value * phase),
            )
        });
        let (starts, elements) = grouped(1 << bits.len(), lines);
        let inner = given.is_projector.then(|| Product {
            starts: vec![0, given.elements.len() as u32],
            elements: given
                .elements
                .iter()
                .map(|own| element(moved(own.line, bits), own.value.conj()))
                .collect(),
            written: all & !mask,
            signs: 0,
        });
        Self { mask, inner, outer: Product { starts, elements, written: all, signs: word.signs } }
    }
}
