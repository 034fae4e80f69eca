//! Tiling of a fused circuit, for any back end. A pass takes each tile of the states through memory once. A stage
//! is what is done to the 16 amplitudes that four directions span, before other directions are needed.

mod builder;
mod order;
mod passes;
pub(crate) mod segments;
mod span;
mod sums;
#[cfg(test)]
mod tests;
pub(crate) mod tile;

use std::ops::Range;

use qdp_kernels::gates::{NONE, Parity, SLOTS, Stage};

use self::builder::Builder;
use self::order::Queue;
use self::passes::{Passes, most_sums};
use self::segments::{Segment, Step};
use self::span::Span;
use self::sums::Sums;
use self::tile::{Geometry, Tile};
use crate::program::gates::Gates;
use crate::program::gates::fused::{Fused, Operation, Role};
use crate::program::gates::list::is_odd;
use crate::program::gates::readout::Word;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The states, in the same segments as for a gradient.
    States,
    /// The read-out: its words, and no states unless it needs them.
    Words,
    /// To be run in reverse, from the states. Its sums are those of the gates and terms that vary.
    Gradient,
    /// The same where the rows need no gradient.
    WeightGradient,
}

impl Purpose {
    pub fn backward(by_rows: bool) -> Self {
        if by_rows { Self::Gradient } else { Self::WeightGradient }
    }

    pub fn is_backward(self) -> bool {
        matches!(self, Self::Gradient | Self::WeightGradient)
    }
}

pub(crate) struct Pass {
    pub stages: Range<usize>,
    pub sums: Range<u32>,
    /// The bits of the index that each bit of a position flips.
    pub columns: Vec<u64>,
    /// It has more than words.
    pub changes_states: bool,
}

#[derive(Default)]
pub(crate) struct Schedule {
    pub passes: Vec<Pass>,
    pub segments: Vec<Segment>,
    /// Those of a backward pass, and the states that it holds at a time.
    pub steps: Vec<Step>,
    pub slots: usize,
    pub stages: Vec<Stage>,
    pub parities: Vec<Parity>,
    pub sign_tables: Vec<u16>,
    /// The first pass's columns in states that are given, which are in the plain frame.
    pub given_columns: Vec<u64>,
    pub sum_of_entry: Vec<u32>,
    pub sum_count: u32,
}

impl Builder<'_> {
    /// Adds at least one pass.
    fn add_passes(&mut self, geometry: Geometry, mut queue: Queue, words: &[Word]) {
        let (fused, first_pass) = (self.fused, self.schedule.passes.len());
        let (qubits, tile_bits) = (fused.held_qubits(), geometry.tile_bits);
        let makes_start = fused.given.is_none() && !self.purpose.is_backward();
        let runs = Span::of((0..geometry.run_bits.min(qubits)).map(|bit| 1 << bit));
        // The product start needs its slots. Given states are read in runs of at least four.
        let leading = if makes_start { SLOTS } else { 2 * usize::from(fused.given.is_some()) };
        let starting = fused.start[..if first_pass == 0 { leading } else { 0 }].iter();
        let first =
            Span::of(runs.basis().iter().copied().chain(starting.map(|gate| gate.qubits[0].direction)));
        // A block's sums count half.
        let sums = self.sums;
        let counted = |own: &Operation| sums.of(own) as usize >> u32::from(own.role == Role::Block);
        let passes = (qubits > tile_bits)
            .then(|| Passes::new(&queue, [&first, &runs], tile_bits, most_sums(qubits), counted));
        let mut done = 0;
        while self.schedule.passes.len() == first_pass || !queue.is_empty() || done < words.len() {
            let is_first = self.schedule.passes.is_empty();
            let mut span = if is_first { &first } else { &runs }.clone();
            let mut own = match &passes {
                Some(passes) => passes.next(&mut queue, &mut span).into(),
                None => std::mem::take(&mut queue),
            };
            let most = if !queue.is_empty() {
                0
            } else if qubits <= tile_bits {
                usize::MAX
            } else {
                most_sums(qubits)
            };
            let fitting =
                words[done..].iter().take(most).take_while(|word| span.admit(word.flips, tile_bits)).count();

            let tile = Tile::new(geometry, qubits, span);
            let (first_stage, first_sum) = (self.schedule.stages.len(), self.schedule.sum_count);
            let changes_states = is_first || !own.is_empty();
            if is_first {
                self.schedule.given_columns =
                    tile.columns.iter().map(|&column| in_plain_frame(fused, column)).collect();
                if makes_start {
                    self.add_start(&tile);
                }
            }
            while !own.is_empty() {
                // What is diagonal needs no stage of its own if it waits for the next pass.
                let has_begun = self.schedule.stages.len() > first_stage;
                if has_begun && !queue.is_empty() && own.iter().all(|each| each.is_diagonal()) {
                    own.drain(..).rev().for_each(|each| queue.push_front(each));
                    break;
                }
                self.add(&tile, &order::next_stage(fused, &mut own));
            }
            for alike in words[done..done + fitting]
                .chunk_by(|a, b| a.flips == b.flips)
                .flat_map(|all| all.chunks(u16::MAX.into()))
            {
                self.add_words(&tile, alike, done as u32);
                done += alike.len();
            }
            let Schedule { passes, stages, sum_count, .. } = &mut self.schedule;
            passes.push(Pass {
                stages: first_stage..stages.len(),
                sums: first_sum..*sum_count,
                columns: tile.columns,
                changes_states,
            });
        }
    }
}

impl Schedule {
    pub fn new(gates: &Gates, geometry: Geometry, purpose: Purpose) -> Self {
        let fused = &*gates.fused;
        let (sums, has_start) = (&Sums::new(gates, purpose), fused.given.is_some());
        let start = fused.start.iter().filter(|gate| {
            if purpose.is_backward() { sums.of(gate) > 0 } else { has_start && fused.varies(gate) }
        });
        // A backward pass ends at the first operation that has sums, unless it must reach the start or follow segments.
        let may_end =
            purpose.is_backward() && !gates.is_mixed() && !(has_start && purpose == Purpose::Gradient);
        let queue = start.chain(gates.operations()).skip_while(|own| may_end && sums.of(own) == 0).collect();
        let words = if purpose == Purpose::States { &[] } else { gates.readout.words() };

        let schedule = Self { sum_of_entry: vec![NONE; fused.entry_count() as usize], ..Self::default() };
        let mut builder = Builder { fused, is_real: gates.is_real, purpose, sums, schedule };
        let is_cut = gates.is_mixed() && purpose != Purpose::Words;
        for (queue, state) in if is_cut { segments::cut(fused, queue) } else { vec![(queue, Some(1))] } {
            let first = builder.schedule.passes.len();
            builder.add_passes(geometry, queue, words);
            builder.schedule.segments.push(Segment { passes: first..builder.schedule.passes.len(), state });
        }
        let mut schedule = builder.schedule;
        (schedule.steps, schedule.slots) = segments::steps(&schedule.segments);
        if purpose == Purpose::Words {
            schedule.sum_count = gates.readout.value_count() as u32;
        }
        schedule
    }

    pub fn parities_of(&self, stage: &Stage) -> &[Parity] {
        &self.parities[stage.first_parity as usize..][..stage.parity_count as usize]
    }
}

/// The qubits' values at an index of the first frame. Bits that step to other rows stay.
fn in_plain_frame(fused: &Fused, index: u64) -> u64 {
    let rows = index >> fused.held_qubits() << fused.held_qubits();
    (0..)
        .zip(&fused.start)
        .fold(rows, |plain, (bit, gate)| plain | u64::from(is_odd(gate.qubits[0].mask & index)) << bit)
}
