//! Subspaces of bit masks under XOR.

use crate::program::gates::list::is_odd;

/// A basis in reduced echelon form: each vector's lowest bit is in no other.
#[derive(Clone, Default)]
pub(super) struct Span(Vec<u64>);

impl Span {
    pub fn of(vectors: impl IntoIterator<Item = u64>) -> Self {
        let mut span = Self::default();
        vectors.into_iter().for_each(|vector| _ = span.insert(vector));
        span
    }

    pub fn basis(&self) -> &[u64] {
        &self.0
    }

    fn reduced(&self, vector: u64) -> u64 {
        self.0
            .iter()
            .fold(vector, |rest, own| if rest >> own.trailing_zeros() & 1 == 1 { rest ^ own } else { rest })
    }

    /// Returns whether it was outside.
    pub fn insert(&mut self, vector: u64) -> bool {
        let rest = self.reduced(vector);
        if rest != 0 {
            self.0
                .iter_mut()
                .filter(|own| **own >> rest.trailing_zeros() & 1 == 1)
                .for_each(|own| *own ^= rest);
            self.0.push(rest);
        }
        rest != 0
    }

    /// Takes the vector in if it is inside already, or if that leaves at most `dimension` dimensions.
    pub fn admit(&mut self, vector: u64, dimension: u32) -> bool {
        let fits = self.0.len() < dimension as usize || self.reduced(vector) == 0;
        if fits {
            self.insert(vector);
        }
        fits
    }

    pub fn outside(&self, vectors: impl Iterator<Item = u64>) -> usize {
        vectors.filter(|&vector| self.reduced(vector) != 0).count()
    }

    /// As [`Self::admit`], for all of these, or none of them.
    pub fn admit_all(&mut self, vectors: impl Iterator<Item = u64> + Clone, dimension: u32) -> bool {
        let outside = self.outside(vectors.clone());
        let fits = self.0.len() + outside <= dimension as usize;
        if fits && outside > 0 {
            vectors.for_each(|vector| _ = self.insert(vector));
        }
        fits
    }

    /// Whether every vector has an even overlap with the mask.
    pub fn is_orthogonal(&self, mask: u64) -> bool {
        !self.0.iter().any(|own| is_odd(own & mask))
    }
}
