//! Tiling of a fused circuit, for any back end. A pass takes each tile of the states through memory once. A stage
//! is what is done to the 16 amplitudes that four directions span, before other directions are needed.

mod builder;
mod order;
mod span;
#[cfg(test)]
mod tests;
pub(crate) mod tile;

use std::collections::VecDeque;
use std::ops::Range;

use qdp_kernels::gates::{NONE, Parity, SLOTS, Stage};

use self::builder::Builder;
use self::order::Choice;
use self::span::Span;
use self::tile::{Geometry, Tile};
use crate::program::gates::Gates;
use crate::program::gates::fused::{Fused, Role};
use crate::program::gates::list::is_odd;

/// Each tile of a large state has its own part of a pass's sums, so they must be few. A block's count half.
const MAX_SUMS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The states.
    States,
    /// The read-out's words, and no states.
    Words,
    /// To be run in reverse, from the states. Its sums are those of the gates and terms that vary.
    Gradient,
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
    pub stages: Vec<Stage>,
    pub parities: Vec<Parity>,
    pub sign_tables: Vec<u16>,
    /// The first pass's columns in states that are given, which are in the plain frame.
    pub given_columns: Vec<u64>,
    pub sum_of_entry: Vec<u32>,
    pub sum_count: u32,
}

impl Schedule {
    pub fn new(gates: &Gates, geometry: Geometry, purpose: Purpose) -> Self {
        let fused = &*gates.fused;
        let (qubits, tile_bits) = (fused.held_qubits(), geometry.tile_bits);
        let makes_start = fused.given.is_none() && purpose != Purpose::Gradient;
        let start = fused.start.iter().filter(|gate| !makes_start && fused.varies(gate));
        let mut queue: VecDeque<_> = start.chain(gates.operations()).collect();
        let words = if purpose == Purpose::States { &[] } else { gates.readout.words() };

        let schedule = Self { sum_of_entry: vec![NONE; fused.entry_count() as usize], ..Self::default() };
        let mut builder = Builder { fused, is_real: gates.is_real, purpose, schedule };
        let mut done = 0;
        while builder.schedule.passes.is_empty() || !queue.is_empty() || done < words.len() {
            let is_first = builder.schedule.passes.is_empty();
            let mut span = Span::of((0..geometry.run_bits.min(qubits)).map(|bit| 1 << bit));
            // The product start needs its slots. Given states are read in runs of at least four.
            let leading = if makes_start { SLOTS } else { 2 * usize::from(fused.given.is_some()) };
            fused.start[..leading * usize::from(is_first)]
                .iter()
                .for_each(|gate| _ = span.insert(gate.qubits[0].direction));
            let mut sums = 0;
            let mut own = match qubits <= tile_bits {
                true => std::mem::take(&mut queue),
                false => order::take(&mut queue, |operation| {
                    if !span.admit_all(operation.directions().chain([operation.parts]), tile_bits) {
                        return Choice::Leave;
                    }
                    sums += builder.sums_of(operation) as usize >> u32::from(operation.role == Role::Block);
                    if sums >= MAX_SUMS { Choice::TakeLast } else { Choice::Take }
                })
                .into(),
            };
            let most = if !queue.is_empty() {
                0
            } else if qubits <= tile_bits {
                usize::MAX
            } else {
                MAX_SUMS
            };
            let fitting =
                words[done..].iter().take(most).take_while(|word| span.admit(word.flips, tile_bits)).count();

            let tile = Tile::new(geometry, qubits, span);
            let (first_stage, first_sum) = (builder.schedule.stages.len(), builder.schedule.sum_count);
            let changes_states = is_first || !own.is_empty();
            if is_first {
                builder.schedule.given_columns =
                    tile.columns.iter().map(|&column| in_plain_frame(fused, column)).collect();
                if makes_start {
                    builder.add_start(&tile);
                }
            }
            while !own.is_empty() {
                builder.add(&tile, &order::next_stage(fused, &mut own));
            }
            for alike in words[done..done + fitting]
                .chunk_by(|a, b| a.flips == b.flips)
                .flat_map(|all| all.chunks(u16::MAX.into()))
            {
                builder.add_words(&tile, alike, done as u32);
                done += alike.len();
            }
            let Self { passes, stages, sum_count, .. } = &mut builder.schedule;
            passes.push(Pass {
                stages: first_stage..stages.len(),
                sums: first_sum..*sum_count,
                columns: tile.columns,
                changes_states,
            });
        }
        if purpose == Purpose::Words {
            builder.schedule.sum_count = gates.readout.value_count() as u32;
        }
        builder.schedule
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
