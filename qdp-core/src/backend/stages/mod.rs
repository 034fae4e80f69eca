//! Tiling of a fused circuit, for any back end. A pass takes each tile of the states through memory once. A stage
//! is what is done to the 16 amplitudes that four directions span, before other directions are needed.

mod order;
mod span;
#[cfg(test)]
mod tests;
pub(crate) mod tile;

use std::collections::VecDeque;
use std::ops::Range;

use qdp_kernels::gates::{HELD, NONE, Parity, SLOTS, Slot, Stage, flag, stage};

use self::order::Choice;
use self::span::Span;
use self::tile::{Geometry, Tile};
use crate::program::gates::Gates;
use crate::program::gates::fusion::{Fused, Operation, Qubit};
use crate::program::gates::list::is_odd;
use crate::program::gates::readout::{Readout, Word};

/// Each tile of a large state has its own part of a pass's sums, so they must be few.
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
        let start = fused.start.iter().filter(|gate| !makes_start && fused.varies(gate.entry));
        // A global phase shows only in the states.
        let keeps_phase = matches!(*gates.readout, Readout::States);
        let mut queue: VecDeque<_> =
            start.chain(fused.operations.iter().filter(|each| keeps_phase || each.qubit.mask != 0)).collect();
        let words = if purpose == Purpose::States { &[] } else { gates.readout.words() };

        let schedule = Self { sum_of_entry: vec![NONE; fused.entry_count() as usize], ..Self::default() };
        let mut builder = Builder { fused, purpose, schedule };
        let mut done = 0;
        while builder.schedule.passes.is_empty() || !queue.is_empty() || done < words.len() {
            let is_first = builder.schedule.passes.is_empty();
            let mut span =
                Span::of((0..geometry.run_bits.max(geometry.bank_bits).min(qubits)).map(|bit| 1 << bit));
            // The product start needs its slots. Given states are read in runs of at least four.
            let leading = if makes_start { SLOTS } else { 2 * usize::from(fused.given.is_some()) };
            fused.start[..leading * usize::from(is_first)]
                .iter()
                .for_each(|gate| _ = span.insert(gate.qubit.direction));
            let mut sums = 0;
            let mut own = match qubits <= tile_bits {
                true => std::mem::take(&mut queue),
                false => order::take(&mut queue, |operation| {
                    if !span.admit(operation.qubit.direction, tile_bits) {
                        return Choice::Leave;
                    }
                    sums += builder.sums_of(operation) as usize;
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
                let (terms, gates) = order::next_stage(&mut own);
                builder.add_gates(&tile, &terms, &gates);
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
        .fold(rows, |plain, (bit, gate)| plain | u64::from(is_odd(gate.qubit.mask & index)) << bit)
}

/// The slots whose directions flip a parity.
fn class(stage: &Stage, mask: u64) -> usize {
    (0..SLOTS).map(|slot| usize::from(is_odd(mask & u64::from(stage.directions[slot]))) << slot).sum()
}

struct Builder<'a> {
    fused: &'a Fused,
    purpose: Purpose,
    schedule: Schedule,
}

impl Builder<'_> {
    fn sums_of(&self, operation: &Operation) -> u32 {
        match self.purpose == Purpose::Gradient && self.fused.varies(operation.entry) {
            true if operation.is_term() => 1,
            true => 4,
            false => 0,
        }
    }

    fn new_sum(&mut self, operation: &Operation) -> u32 {
        let (count, first) = (self.sums_of(operation), self.schedule.sum_count);
        self.schedule.sum_count += count;
        self.schedule.sum_of_entry[operation.entry as usize] = if count == 0 { NONE } else { first };
        self.schedule.sum_of_entry[operation.entry as usize]
    }

    fn push(&mut self, mut stage: Stage, mut parities: Vec<Parity>) {
        parities.sort_by_cached_key(|parity| class(&stage, parity.mask));
        stage.ends = std::array::from_fn(|last| {
            parities.partition_point(|parity| class(&stage, parity.mask) <= last) as u16
        });
        (stage.first_parity, stage.parity_count) =
            (self.schedule.parities.len() as u32, parities.len() as u16);
        self.schedule.parities.append(&mut parities);
        self.schedule.stages.push(stage);
    }

    /// A stage with a slot for each of these gates.
    fn with_slots(&mut self, tile: &Tile, kind: u16, gates: &[&Operation]) -> Stage {
        let mut stage = tile.stage(kind, &gates.iter().map(|gate| gate.qubit).collect::<Vec<_>>());
        stage.used_slots = gates.len() as u16;
        for (slot, gate) in gates.iter().enumerate() {
            let first = self.schedule.parities.len() as u32;
            for &(mask, wanted) in &gate.controls {
                let (mask, flips) = (tile.mask(mask), class(&stage, tile.mask(mask)));
                let index =
                    (0..HELD).map(|held| u32::from(is_odd((held & flips) as u64) == wanted) << held).sum();
                self.schedule.parities.push(Parity { mask, index, sum: NONE });
            }
            let controls = [first, self.schedule.parities.len() as u32];
            let mask = tile.mask(gate.qubit.mask);
            (stage.slots[slot], stage.tile_masks[slot]) =
                (Slot { mask, controls }, (mask >> tile.geometry.tile_bits) as u32);
            (stage.gates[slot], stage.sums[slot]) = (gate.entry, self.new_sum(gate));
            stage.flags |= if gate.controls.is_empty() { 0 } else { flag::CONTROLS };
            stage.flags |= if stage.sums[slot] == NONE { 0 } else { flag::SUMS };
        }
        stage
    }

    fn add_start(&mut self, tile: &Tile) {
        let (held, others) = self.fused.start.split_at(SLOTS);
        let stage = self.with_slots(tile, stage::START, &held.iter().collect::<Vec<_>>());
        let other =
            |gate: &Operation| Parity { mask: tile.mask(gate.qubit.mask), index: gate.entry, sum: NONE };
        self.push(stage, others.iter().map(other).collect());
    }

    fn add_gates(&mut self, tile: &Tile, terms: &[&Operation], gates: &[&Operation]) {
        let (mut stage, first_term) = (self.with_slots(tile, stage::GATES, gates), self.fused.gate_count());
        let is_start =
            |gate: &&Operation| self.fused.start.as_ptr_range().contains(&std::ptr::from_ref(*gate));
        stage.flags |= if terms.is_empty() && gates.iter().all(is_start) { flag::LEADING } else { 0 };
        let is_full = terms.is_empty() && gates.len() == SLOTS && stage.flags & flag::CONTROLS == 0;
        stage.flags |= if is_full { flag::FULL } else { 0 };
        let parity = |term: &&Operation| Parity {
            mask: tile.mask(term.qubit.mask),
            index: term.entry - first_term,
            sum: self.new_sum(term),
        };
        let parities = terms.iter().map(parity).collect();
        self.push(stage, parities);
    }

    /// The words flip the same bits, and are numbered from `first`.
    fn add_words(&mut self, tile: &Tile, words: &[Word], first: u32) {
        let stage = match words[0].flips {
            0 => tile.stage(stage::DIAGONAL_WORDS, &[]),
            direction => {
                tile.stage(stage::FLIPPING_WORDS, &[Qubit { mask: 1 << direction.ilog2(), direction }])
            }
        };
        let is_summed = self.purpose == Purpose::Words;
        self.schedule.sum_count += if is_summed { words.len() as u32 } else { 0 };
        let parity = |(index, word): (u32, &Word)| Parity {
            mask: tile.mask(word.signs),
            index,
            sum: if is_summed { index } else { NONE },
        };
        self.push(stage, (first..).zip(words).map(parity).collect());
    }
}
