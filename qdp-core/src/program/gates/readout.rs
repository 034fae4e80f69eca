//! What is read from a circuit's states.

use std::collections::HashMap;

use qdp_kernels::gates::Entry;

use super::operator::Operator;
use crate::base::error::{Error, Result};

/// The most qubits of a density matrix.
pub(crate) const MAX_MATRIX_QUBITS: usize = 6;

/// A product of Pauli matrices: X on the bits that only `flips` has, Z on those that only `signs` has, and Y on
/// those of both.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Word {
    pub flips: u64,
    pub signs: u64,
}

impl Word {
    /// Back ends work out this times the word's expectation.
    pub(crate) fn sign(self) -> f64 {
        if (self.flips & self.signs).count_ones() & 2 == 0 { 1.0 } else { -1.0 }
    }
}

/// A matrix by rows.
#[derive(Debug)]
pub(crate) struct Sparse {
    pub starts: Vec<u32>,
    pub entries: Vec<Entry>,
}

impl Sparse {
    fn new(rows: usize, entries: impl Iterator<Item = (usize, usize, f64)>) -> Self {
        let (starts, entries) = grouped(
            rows,
            entries.map(|(row, column, coefficient)| (row, Entry { coefficient, column: column as u64 })),
        );
        Self { starts, entries }
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[Entry]> {
        self.starts.windows(2).map(|ends| &self.entries[ends[0] as usize..ends[1] as usize])
    }
}

/// Items in the order of their groups, and where each group starts and the last ends.
pub(crate) fn grouped<T>(groups: usize, items: impl Iterator<Item = (usize, T)>) -> (Vec<u32>, Vec<T>) {
    let mut items: Vec<_> = items.collect();
    items.sort_by_key(|item| item.0);
    let mut starts = vec![0; groups + 1];
    items.iter().for_each(|item| starts[item.0 + 1] += 1);
    (0..groups).for_each(|group| starts[group + 1] += starts[group]);
    (starts, items.into_iter().map(|item| item.1).collect())
}

/// What a term of an observable multiplies by its coefficient.
pub(crate) enum Value {
    Word(Word),
    Operator(Operator),
}

/// Real sums of values, which are the expectations of the words and then of the operators.
#[derive(Debug)]
pub struct Observables {
    /// Distinct, and sorted by their flips.
    pub(crate) words: Vec<Word>,
    pub(crate) operators: Vec<Operator>,
    /// From the values to the observables', and its transpose.
    pub(crate) forward: Sparse,
    pub(crate) backward: Sparse,
    /// Each observable is the value in the same place.
    pub(crate) are_values: bool,
}

impl Observables {
    pub(crate) fn new(observables: Vec<Vec<(Value, f64)>>) -> Self {
        let (mut places, mut words, mut operators) = (HashMap::new(), Vec::new(), Vec::new());
        for (value, _) in observables.iter().flatten() {
            if let Value::Word(word) = value {
                words.extend(places.insert(*word, 0).is_none().then_some(word));
            }
        }
        words.sort_by_key(|word: &Word| word.flips);
        places.extend(words.iter().copied().zip(0..));
        let (count, mut entries) = (observables.len(), Vec::new());
        for (observable, terms) in observables.into_iter().enumerate() {
            entries.extend(terms.into_iter().map(|(value, coefficient)| match value {
                Value::Word(word) => (observable, places[&word], coefficient * word.sign()),
                Value::Operator(own) => {
                    operators.push(own);
                    (observable, words.len() + operators.len() - 1, coefficient)
                }
            }));
        }
        let values = words.len() + operators.len();
        let are_values = entries.iter().copied().eq((0..count).map(|at| (at, at, 1.0)));
        let forward = Sparse::new(count, entries.iter().copied());
        let backward =
            Sparse::new(values, entries.into_iter().map(|(observable, at, value)| (at, observable, value)));
        Self { words, operators, forward, backward, are_values }
    }
}

/// Sums of a mixed state's Pauli coefficients.
#[derive(Debug)]
pub struct Linear {
    /// The reals of a row's result.
    pub(crate) count: usize,
    /// That of the first coefficient. It leads to the highest derivative.
    pub(crate) first: usize,
    /// Without them, the result is the coefficients themselves.
    pub(crate) sums: Option<Sums>,
    pub(crate) is_complex: bool,
    /// They are probabilities, which rounding must not make negative.
    pub(crate) is_clamped: bool,
}

#[derive(Debug)]
pub(crate) struct Sums {
    pub forward: Sparse,
    /// The transpose has a row for each of these coefficients, which are all that are read.
    pub read: Vec<u64>,
    pub backward: Sparse,
}

impl Sums {
    /// Each term has its sum, its Pauli coefficient and its factor.
    pub fn new(count: usize, terms: &[(usize, usize, f64)]) -> Self {
        let mut read: Vec<_> = terms.iter().map(|term| term.1 as u64).collect();
        read.sort_unstable();
        read.dedup();
        let turned = |&(sum, index, factor): &(_, usize, _)| {
            (read.partition_point(|&own| own < index as u64), sum, factor)
        };
        let backward = Sparse::new(read.len(), terms.iter().map(turned));
        Self { forward: Sparse::new(count, terms.iter().copied()), read, backward }
    }
}

#[derive(Debug)]
pub enum Readout {
    Linear(Linear),
    States,
    Expectations(Observables),
    /// The density matrix of these bits, the first of them the least significant; or only its diagonal.
    Reduced {
        bits: Vec<u32>,
        is_matrix: bool,
    },
}

impl Readout {
    pub(crate) fn check(&self, qubits: u32) -> Result<()> {
        let fits = match self {
            Self::States => true,
            Self::Linear(own) => own.count > 0,
            Self::Expectations(Observables { words, forward, .. }) => {
                (1..1 << 27).contains(&forward.entries.len())
                    && words.iter().all(|word| (word.flips | word.signs) >> qubits == 0)
            }
            Self::Reduced { bits, is_matrix } => {
                bits.iter().enumerate().all(|(at, bit)| *bit < qubits && !bits[..at].contains(bit))
                    && !(*is_matrix && bits.len() > MAX_MATRIX_QUBITS)
            }
        };
        if fits { Ok(()) } else { Err(Error::invalid("the read-out does not fit the circuit's qubits")) }
    }

    /// The values for each row, and whether they are complex.
    pub(crate) fn shape(&self, qubits: u32) -> (usize, bool) {
        match self {
            Self::States => (1 << qubits, true),
            Self::Linear(own) => (own.count >> u32::from(own.is_complex), own.is_complex),
            Self::Expectations(observables) => (observables.forward.rows().len(), false),
            Self::Reduced { bits, is_matrix } => (1 << (bits.len() << usize::from(*is_matrix)), *is_matrix),
        }
    }

    pub(crate) fn words(&self) -> &[Word] {
        if let Self::Expectations(observables) = self { &observables.words } else { &[] }
    }

    pub(crate) fn operators(&self) -> &[Operator] {
        if let Self::Expectations(observables) = self { &observables.operators } else { &[] }
    }

    /// The words and the operators.
    pub(crate) fn value_count(&self) -> usize {
        self.words().len() + self.operators().len()
    }

    pub(crate) fn has_only_words(&self) -> bool {
        !self.words().is_empty() && self.operators().is_empty()
    }
}
