//! What is read from a circuit's states.

use qdp_kernels::gates::Entry;

use crate::base::error::{Error, Result};

/// The most qubits of a density matrix.
const MAX_MATRIX_QUBITS: usize = 6;

/// A product of Pauli matrices: X on the bits that only `flips` has, Z on those that only `signs` has, and Y on
/// those of both.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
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
    let starts = (0..=groups).map(|group| items.partition_point(|item| item.0 < group) as u32).collect();
    (starts, items.into_iter().map(|item| item.1).collect())
}

/// Real sums of Pauli words.
#[derive(Debug)]
pub struct Observables {
    /// Sorted and distinct.
    pub(crate) words: Vec<Word>,
    /// From the words' values to the observables', and its transpose.
    pub(crate) forward: Sparse,
    pub(crate) backward: Sparse,
}

impl Observables {
    pub fn new(observables: &[Vec<(Word, f64)>]) -> Self {
        let mut words: Vec<_> = observables.iter().flatten().map(|term| term.0).collect();
        words.sort_unstable();
        words.dedup();
        let entries = observables.iter().enumerate().flat_map(|(observable, terms)| {
            let place = |word| words.binary_search(word).expect("every word is listed");
            terms.iter().map(move |(word, coefficient)| (observable, place(word), coefficient * word.sign()))
        });
        let forward = Sparse::new(observables.len(), entries.clone());
        let backward =
            Sparse::new(words.len(), entries.map(|(observable, word, value)| (word, observable, value)));
        Self { words, forward, backward }
    }
}

#[derive(Debug)]
pub enum Readout {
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
            Self::Expectations(observables) => (observables.forward.rows().len(), false),
            Self::Reduced { bits, is_matrix } => (1 << (bits.len() << usize::from(*is_matrix)), *is_matrix),
        }
    }

    pub(crate) fn words(&self) -> &[Word] {
        if let Self::Expectations(observables) = self { &observables.words } else { &[] }
    }
}
