//! Writes the tables of each stage.

use qdp_kernels::gates::{HELD, NONE, Parity, SLOTS, Slot, Stage, flag, stage};

use super::sums::Sums;
use super::tile::Tile;
use super::{Purpose, Schedule};
use crate::program::gates::fused::{Fused, Operation, Qubit, Role};
use crate::program::gates::list::{bits, is_odd};
use crate::program::gates::readout::Word;

/// Fewer signs are worked out faster than they are looked up.
const LEAST_IN_TABLE: usize = 3;

/// The slots whose directions flip a parity.
fn class(stage: &Stage, mask: u64) -> usize {
    (0..SLOTS).map(|slot| usize::from(is_odd(mask & u64::from(stage.directions[slot]))) << slot).sum()
}

fn control(tile: &Tile, stage: &Stage, (mask, wanted): (u64, bool)) -> Parity {
    let (mask, flips) = (tile.mask(mask), class(stage, tile.mask(mask)));
    let index = (0..HELD).map(|held| u32::from(is_odd((held & flips) as u64) == wanted) << held).sum();
    Parity { mask, index, sum: 0 }
}

fn shrink_controls(tile: &Tile, stage: &Stage, shrinks: &[&Operation]) -> Vec<Parity> {
    let mut all = Vec::new();
    for Operation { controls, entry, .. } in shrinks {
        let sum = |at: usize| if at + 1 == controls.len() { *entry } else { NONE };
        all.extend(
            (0..).zip(controls).map(|(at, &own)| Parity { sum: sum(at), ..control(tile, stage, own) }),
        );
    }
    all
}

fn by_role<'a, const N: usize>(operations: &[&'a Operation], roles: [Role; N]) -> [Vec<&'a Operation>; N] {
    roles.map(|role| operations.iter().copied().filter(|each| each.role == role).collect())
}

pub(super) struct Builder<'a> {
    pub fused: &'a Fused,
    pub is_real: bool,
    pub purpose: Purpose,
    pub sums: &'a Sums<'a>,
    pub schedule: Schedule,
}

impl Builder<'_> {
    fn new_sum(&mut self, operation: &Operation) -> u32 {
        let (count, first) = (self.sums.of(operation), self.schedule.sum_count);
        self.schedule.sum_count += count;
        self.schedule.sum_of_entry[operation.entry as usize] = if count == 0 { NONE } else { first };
        self.schedule.sum_of_entry[operation.entry as usize]
    }

    fn push(&mut self, mut stage: Stage, mut parities: Vec<Parity>) {
        if !(self.is_real && matches!(stage.kind, stage::GATES | stage::TWO_BLOCKS)) {
            parities.sort_by_cached_key(|parity| class(&stage, parity.mask));
            stage.ends = std::array::from_fn(|last| {
                parities.partition_point(|parity| class(&stage, parity.mask) <= last) as u16
            });
        }
        (stage.first_parity, stage.parity_count) =
            (self.schedule.parities.len() as u32, parities.len() as u16);
        self.schedule.parities.append(&mut parities);
        self.schedule.stages.push(stage);
    }

    /// A stage with a slot for each of these qubits.
    fn with_slots(tile: &Tile, kind: u16, qubits: impl Iterator<Item = Qubit>, control: u64) -> Stage {
        let qubits: Vec<_> = qubits.collect();
        let mut stage = Stage { used_slots: qubits.len() as u16, ..tile.stage(kind, &qubits, control) };
        for (slot, mask) in qubits.iter().map(|qubit| tile.mask(qubit.mask)).enumerate() {
            (stage.slots[slot], stage.tile_masks[slot]) =
                (Slot { mask, controls: [0; 2] }, (mask >> tile.geometry.tile_bits) as u32);
        }
        stage
    }

    /// Puts operations in the places from `first` on. A shear of several parts acts where those are all alike.
    fn place(&mut self, tile: &Tile, stage: &mut Stage, first: usize, operations: &[&Operation]) {
        for (slot, own) in (first..).zip(operations) {
            let lowest = own.parts & own.parts.wrapping_neg();
            let alike = bits(own.parts ^ lowest).map(|bit| (lowest | 1 << bit, false));
            let start = self.schedule.parities.len() as u32;
            self.schedule
                .parities
                .extend(own.controls.iter().copied().chain(alike).map(|each| control(tile, stage, each)));
            stage.slots[slot].controls = [start, self.schedule.parities.len() as u32];
            (stage.gates[slot], stage.sums[slot]) = (own.entry, self.new_sum(own));
            stage.flags |= if stage.slots[slot].controls == [start; 2] { 0 } else { flag::CONTROLS };
            stage.flags |= if stage.sums[slot] == NONE { 0 } else { flag::SUMS };
        }
    }

    fn with_gates(&mut self, tile: &Tile, kind: u16, gates: &[&Operation]) -> Stage {
        let control = gates.first().and_then(|gate| gate.controls.first()).map_or(0, |own| own.0);
        let mut stage =
            Self::with_slots(tile, kind, gates.iter().flat_map(|gate| gate.qubits.iter().copied()), control);
        self.place(tile, &mut stage, 0, gates);
        stage
    }

    pub fn add_start(&mut self, tile: &Tile) {
        let (held, others) = self.fused.start.split_at(SLOTS);
        let stage = self.with_gates(tile, stage::START, &held.iter().collect::<Vec<_>>());
        let other =
            |gate: &Operation| Parity { mask: tile.mask(gate.qubits[0].mask), index: gate.entry, sum: NONE };
        self.push(stage, others.iter().map(other).collect());
    }

    /// Signs that are the same in every tile go into a table.
    fn add_signs(&mut self, tile: &Tile, stage: &mut Stage, signs: &[&Operation]) {
        let controls =
            |sign: &&Operation| sign.controls.iter().map(|&each| control(tile, stage, each)).collect();
        let is_local =
            |controls: &Vec<Parity>| controls.iter().all(|own| own.mask >> tile.geometry.tile_bits == 0);
        let (mut local, mut others): (Vec<Vec<_>>, Vec<_>) = signs.iter().map(controls).partition(is_local);
        if local.len() < LEAST_IN_TABLE || stage.tile_masks != [0; SLOTS] {
            others.append(&mut local);
        } else {
            stage.sign_table = self.schedule.sign_tables.len() as u32;
            let groups = 1 << self.fused.held_qubits().min(tile.geometry.tile_bits) >> SLOTS;
            self.schedule.sign_tables.extend((0..groups).map(|group| {
                let met = |own: &Parity| own.met(stage.first(group) as u64);
                local.iter().fold(0, |odd, sign| odd ^ sign.iter().fold(u32::MAX, |all, own| all & met(own)))
                    as u16
            }));
        }
        others.iter_mut().filter_map(|sign| sign.last_mut()).for_each(|last| last.sum = 1);
        stage.signs[0] = self.schedule.parities.len() as u32;
        self.schedule.parities.extend(others.into_iter().flatten());
        stage.signs[1] = self.schedule.parities.len() as u32;
        stage.flags |= if signs.is_empty() { 0 } else { flag::SIGNS };
    }

    fn add_gates(&mut self, tile: &Tile, operations: &[&Operation]) {
        let [gates, terms, signs, shrinks] =
            by_role(operations, [Role::Gate, Role::Term, Role::Sign, Role::Shrink]);
        let mut stage = self.with_gates(tile, stage::GATES, &gates);
        self.add_signs(tile, &mut stage, &signs);
        let is_start = |own: &&Operation| self.fused.start.as_ptr_range().contains(&std::ptr::from_ref(*own));
        let is_full = terms.is_empty()
            && shrinks.is_empty()
            && gates.len() == SLOTS
            && stage.flags & flag::CONTROLS == 0;
        let are_real = !self.is_real && gates.iter().all(|gate| self.fused.is_real(gate));
        let flags = [
            (operations.iter().all(is_start), flag::LEADING),
            (is_full, flag::FULL),
            (are_real, flag::REAL_GATES),
        ];
        stage.flags |= flags.iter().map(|&(is_set, flag)| u16::from(is_set) * flag).sum::<u16>();
        let parity = |term: &&Operation| Parity {
            mask: tile.mask(term.qubits[0].mask),
            index: term.entry - self.fused.gate_count(),
            sum: self.new_sum(term),
        };
        let mut parities: Vec<_> = terms.iter().map(parity).collect();
        parities.extend(shrink_controls(tile, &stage, &shrinks));
        self.push(stage, parities);
    }

    fn add_blocks(&mut self, tile: &Tile, operations: &[&Operation]) {
        let [blocks, signs, shrinks] = by_role(operations, [Role::Block, Role::Sign, Role::Shrink]);
        let kind = if self.fused.can_pair(blocks[0]) { stage::TWO_BLOCKS } else { stage::BLOCK };
        let mut stage = self.with_gates(tile, kind, &blocks);
        self.add_signs(tile, &mut stage, &signs);
        for (at, block) in blocks.iter().enumerate() {
            let entries = u32::from(self.fused.has_undoing(block.entry)) << (2 * block.qubits.len() - 2);
            stage.gates[2 + at] = block.entry + entries;
        }
        self.push(stage, shrink_controls(tile, &stage, &shrinks));
    }

    fn add_shears(&mut self, tile: &Tile, shears: &[&Operation]) {
        let direction = shears[0].parts;
        let derivative = Qubit { mask: direction & direction.wrapping_neg(), direction };
        let qubits = [derivative].into_iter().chain(shears.iter().map(|shear| shear.qubits[0]));
        let mut stage = Self::with_slots(tile, stage::SHEARS, qubits, 0);
        self.place(tile, &mut stage, 1, shears);
        self.push(stage, Vec::new());
    }

    /// Adds the stage of operations that can share one.
    pub fn add(&mut self, tile: &Tile, operations: &[&Operation]) {
        match operations.iter().find(|each| !each.is_diagonal()).map(|each| each.role) {
            Some(Role::Block) => self.add_blocks(tile, operations),
            Some(Role::Shear) => self.add_shears(tile, operations),
            _ => self.add_gates(tile, operations),
        }
    }

    /// The words flip the same bits, and are numbered from `first`.
    pub fn add_words(&mut self, tile: &Tile, words: &[Word], first: u32) {
        let stage = match words[0].flips {
            0 => tile.stage(stage::DIAGONAL_WORDS, &[], 0),
            direction => {
                tile.stage(stage::FLIPPING_WORDS, &[Qubit { mask: 1 << direction.ilog2(), direction }], 0)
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
