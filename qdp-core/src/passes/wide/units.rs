//! A read-out as the units that each have a light cone.

use std::collections::HashMap;
use std::fmt::{self, Display};

use num_complex::Complex64;

use super::net::Axis;
use crate::circuit::encoding::Pauli;
use crate::circuit::observable::{Element, Operator, Term};
use crate::circuit::{BitOrder, Circuit, Measurement};
use crate::passes::density;

/// The most qubits of a matrix or a distribution that is written as Pauli words.
const MAX_SPELLED_QUBITS: usize = 8;
/// A message names so many of a unit's qubits.
const NAMED_QUBITS: usize = 4;

pub(super) type Word = Vec<(u32, Pauli)>;
/// The places in a row's result that a value is added to, with its factors.
pub(super) type Uses = Vec<(usize, f64)>;

pub(super) enum Unit<'a> {
    /// Its coefficient is in its uses.
    Term(&'a Term, Uses),
    /// The whole read-out. The first qubit is the least significant.
    Marginal { qubits: Vec<u32>, is_matrix: bool },
}

/// With the units comes the number of reals in a row's result. Other read-outs need whole states.
pub(super) fn units(circuit: &Circuit) -> Option<(Vec<Unit<'_>>, usize)> {
    let (read, is_matrix) = match circuit.readout.as_ref()? {
        Measurement::Probabilities(read) => (read, false),
        Measurement::DensityMatrix(read) => (read, true),
        Measurement::Expectations(sums) => {
            let (mut terms, mut places) = (Vec::<(_, Uses)>::new(), HashMap::new());
            for (column, term) in
                sums.iter().enumerate().flat_map(|(at, own)| own.iter().map(move |term| (at, term)))
            {
                let place = if term.2.is_some() {
                    terms.len()
                } else {
                    *places.entry(&term.0).or_insert(terms.len())
                };
                terms.extend((place == terms.len()).then(|| (term, Vec::new())));
                terms[place].1.push((column, term.1));
            }
            return Some((
                terms.into_iter().map(|(term, uses)| Unit::Term(term, uses)).collect(),
                sums.len(),
            ));
        }
        _ => return None,
    };
    let mut qubits = read.clone();
    if circuit.bit_order == BitOrder::Big {
        qubits.reverse();
    }
    let bits = if is_matrix { 2 * read.len() + 1 } else { read.len() };
    Some((vec![Unit::Marginal { qubits, is_matrix }], 1_usize.checked_shl(bits as u32).unwrap_or(usize::MAX)))
}

/// The words that a read-out of these qubits is made of, each with the value that it adds to, and its factor.
fn spelled(qubits: &[u32], measurement: &Measurement) -> Option<Vec<(Word, usize, f64)>> {
    let narrow = Circuit { qubits: Some(qubits.len() as u32), ..Circuit::default() };
    let word = |index: usize| {
        let letter = |at: usize| {
            [None, Some(Pauli::X), Some(Pauli::Z), Some(Pauli::Y)]
                [(index >> at & 1) + 2 * (index >> qubits.len() >> at & 1)]
        };
        qubits.iter().enumerate().filter_map(|(at, &qubit)| Some((qubit, letter(at)?))).collect()
    };
    let (_, terms) = density::sums(&narrow, measurement).ok()?;
    Some(terms.into_iter().map(|(value, index, factor)| (word(index), value, factor)).collect())
}

impl Unit<'_> {
    pub fn seeds(&self) -> impl Iterator<Item = (u32, Axis)> {
        let (word, others, axis): (&[_], &[_], _) = match self {
            Self::Term(Term(word, _, matrix), _) => {
                (word, matrix.as_ref().map_or(&[], |own| &own.qubits), None)
            }
            Self::Marginal { qubits, is_matrix } => (&[], qubits, (!is_matrix).then_some(Pauli::Z)),
        };
        word.iter()
            .map(|&(qubit, letter)| (qubit, Some(letter)))
            .chain(others.iter().map(move |&qubit| (qubit, axis)))
    }

    /// The same as Pauli words, unless those would be too many.
    pub fn words(&self) -> Option<Vec<(Word, Uses)>> {
        let places = |qubits: &[u32]| {
            (qubits.len() <= MAX_SPELLED_QUBITS).then(|| Vec::from_iter(0..qubits.len() as u32))
        };
        let of = |matrix: Operator| vec![Term(Vec::new(), 1.0, Some(matrix))];
        match self {
            Self::Term(Term(word, _, None), uses) => Some(vec![(word.clone(), uses.clone())]),
            Self::Term(Term(word, _, Some(matrix)), uses) => {
                let own = Measurement::Expectations(vec![of(Operator {
                    qubits: places(&matrix.qubits)?,
                    ..matrix.clone()
                })]);
                let joined = |(other, _, factor): (Word, _, f64)| {
                    (
                        [&word[..], &other].concat(),
                        uses.iter().map(|&(place, own)| (place, own * factor)).collect(),
                    )
                };
                Some(spelled(&matrix.qubits, &own)?.into_iter().map(joined).collect())
            }
            Self::Marginal { qubits, is_matrix } => {
                let read = places(qubits)?;
                let outcome = |line| {
                    let elements = vec![Element { line, column: 0, value: Complex64::ONE }];
                    of(Operator { qubits: read.clone(), is_projector: true, elements })
                };
                let own = match is_matrix {
                    true => Measurement::DensityMatrix(read),
                    false => Measurement::Expectations((0..1 << qubits.len()).map(outcome).collect()),
                };
                let mut all = spelled(qubits, &own)?;
                all.sort_by(|a, b| a.0.cmp(&b.0));
                let alike = all.chunk_by(|a, b| a.0 == b.0);
                Some(
                    alike
                        .map(|own| (own[0].0.clone(), own.iter().map(|each| (each.1, each.2)).collect()))
                        .collect(),
                )
            }
        }
    }
}

impl Display for Unit<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_word = matches!(self, Self::Term(Term(_, _, None), _));
        out.write_str(match self {
            Self::Term(..) if is_word => "the word",
            Self::Term(..) => "the observable on the qubits",
            Self::Marginal { is_matrix: true, .. } => "the density matrix of the qubits",
            Self::Marginal { .. } => "the distribution of the qubits",
        })?;
        for (qubit, axis) in self.seeds().take(NAMED_QUBITS) {
            match axis.filter(|_| is_word) {
                Some(letter) => write!(out, " {letter:?}{qubit}")?,
                None => write!(out, " {qubit}")?,
            }
        }
        let count = self.seeds().count();
        if count > NAMED_QUBITS { write!(out, " … ({count} in all)") } else { Ok(()) }
    }
}
