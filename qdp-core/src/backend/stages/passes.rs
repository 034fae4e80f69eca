//! Chooses the operations of each pass over a state that is larger than a tile.

use super::order::{Choice, Queue, find, take};
use super::span::Span;
use crate::program::gates::fused::Operation;

/// Each tile has its own part of a pass's sums, so those of a large state must be few.
pub(super) fn most_sums(qubits: u32) -> usize {
    if qubits <= 20 { 512 } else { 256 }
}

/// How a tile gets its directions.
#[derive(Clone, Copy)]
enum Growth {
    /// From the operations in their order, which suits layers that wait for each other.
    Wide,
    /// From the latest operation that could act, so that a pass follows a few qubits through many layers.
    Deep,
}

pub(super) struct Passes<F> {
    tile_bits: u32,
    most_sums: usize,
    /// What an operation counts against those.
    sums_of: F,
    growth: Growth,
}

fn needed(operation: &Operation) -> impl Iterator<Item = u64> + Clone {
    operation.directions().chain([operation.parts])
}

impl<F: Fn(&Operation) -> usize + Copy> Passes<F> {
    /// It takes the way with fewer passes. The tile of the first starts from one span, and the others from the second.
    pub fn new(queue: &Queue, spans: [&Span; 2], tile_bits: u32, most_sums: usize, sums_of: F) -> Self {
        let count = |own: &Self| {
            let (mut left, mut count) = (queue.clone(), 0);
            while !left.is_empty() {
                own.next(&mut left, &mut spans[count.min(1)].clone());
                count += 1;
            }
            count
        };
        let both = [Growth::Wide, Growth::Deep].map(|growth| Self { tile_bits, most_sums, sums_of, growth });
        both.into_iter().min_by_key(count).expect("there are two")
    }

    /// Takes the operations that `fits` accepts, until they have too many sums.
    fn chooser<'a>(
        &self,
        mut fits: impl FnMut(&'a Operation) -> bool,
    ) -> impl FnMut(&'a Operation) -> Choice {
        let mut sums = 0;
        move |operation| {
            if !fits(operation) {
                return Choice::Leave;
            }
            sums += (self.sums_of)(operation);
            if sums >= self.most_sums { Choice::TakeLast } else { Choice::Take }
        }
    }

    fn deepen(&self, queue: &Queue, span: &mut Span) {
        while let room @ 1.. = self.tile_bits as usize - span.basis().len() {
            let mut latest = None;
            let is_inside = |operation| {
                let outside = span.outside(needed(operation));
                latest = if (1..=room).contains(&outside) { Some(operation) } else { latest };
                outside == 0
            };
            find(queue, self.chooser(is_inside));
            let Some(operation) = latest else { return };
            span.admit_all(needed(operation), self.tile_bits);
        }
    }

    /// The operations of the next pass, whose directions join the span.
    pub fn next<'a>(&self, queue: &mut Queue<'a>, span: &mut Span) -> Vec<&'a Operation> {
        if matches!(self.growth, Growth::Deep) {
            self.deepen(queue, span);
        }
        take(queue, self.chooser(|operation| span.admit_all(needed(operation), self.tile_bits)))
    }
}
