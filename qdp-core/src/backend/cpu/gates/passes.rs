//! Takes the states of a group of rows through a schedule's passes. Up to sixteen small states are in the lanes
//! from start to end. A large one is alone in its group, and its tiles take turns in the lanes.

use super::angles::Wide;
use super::mover::Mover;
use super::stage::{Context, Emit, Tiles};
use crate::backend::cpu::lanes::{LANES, Lanes, Overlaps, Pairs};
use crate::backend::cpu::real::Real;
use crate::backend::stages::Pass;
use crate::backend::stages::tile::Geometry;
use crate::base::error::Result;
use crate::base::workers::{Cancel, collect};
use crate::program::gates::fusion::Fused;

/// Tiles of this many bytes in all stay in the second-level cache.
const TILE_BYTES: usize = 512 << 10;

pub(super) fn geometry<T: Real>(fused: &Fused) -> Geometry {
    let (qubits, most) = (fused.held_qubits(), (TILE_BYTES / size_of::<Pairs<T>>()).ilog2());
    let tile_bits = if qubits <= most { qubits } else { most.min(qubits - LANES.ilog2()) };
    Geometry { tile_bits, run_bits: 4, bank_bits: 4 }
}

/// The group's states in memory, as floats that threads may share. An empty one is neither read nor written.
pub(super) struct Memory<'a, T: Real> {
    /// The start, if it is given. A backward pass leaves its gradient here.
    pub given: &'a [T::Shared],
    pub states: &'a [T::Shared],
    pub gradients: &'a [T::Shared],
}

pub(super) struct Passes<'a, T: Real> {
    pub context: Context<'a>,
    pub memory: Memory<'a, T>,
    pub rows: usize,
    pub is_backward: bool,
    /// The last states are in memory, even where sums alone are wanted or a tile holds them whole.
    pub keeps_states: bool,
    /// The tiles of a large state are spread over the threads.
    pub is_parallel: bool,
    pub cancel: &'a Cancel,
}

impl<T: Real> Passes<'_, T> {
    /// `tiles` is working space, which may be kept from one call to the next.
    pub fn run(&self, tiles: &mut Tiles<T>, emit: Emit) -> Result<()> {
        let (fused, passes) = (self.context.angles.fused, &self.context.schedule.passes);
        let spare_bits = fused.held_qubits() - geometry::<T>(fused).tile_bits;
        if spare_bits == 0 {
            return self.run_tiles(0, 0, tiles, emit);
        }
        for step in 0..passes.len() {
            let pass = if self.is_backward { passes.len() - 1 - step } else { step };
            let sums_of = |turn: usize, tiles: &mut Tiles<T>| {
                let mut sums = Vec::new();
                let mut keep = |index, values: &Overlaps<f64>| {
                    sums.push((index, values.map(|lanes| lanes.0.iter().sum::<f64>())))
                };
                self.run_tiles(pass, turn * LANES, tiles, &mut keep).map(|()| sums)
            };
            let turns = (1 << spare_bits) / LANES;
            let parts = match self.is_parallel {
                true => collect(turns, |turn| sums_of(turn, &mut Tiles::default()))?,
                false => (0..turns).map(|turn| sums_of(turn, tiles)).collect::<Result<_>>()?,
            };
            for (at, &(index, _)) in parts[0].iter().enumerate() {
                emit(
                    index,
                    &std::array::from_fn(|k| Wide::all(parts.iter().map(|part| part[at].1[k]).sum())),
                );
            }
        }
        Ok(())
    }

    fn run_tiles(&self, number: usize, first_tile: usize, tiles: &mut Tiles<T>, emit: Emit) -> Result<()> {
        let (Context { angles, schedule, .. }, Memory { given, states, gradients }) =
            (&self.context, &self.memory);
        let (pass, tile_bits): (&Pass, _) = (&schedule.passes[number], geometry::<T>(angles.fused).tile_bits);
        let (is_first, is_last) = (number == 0, number + 1 == schedule.passes.len());
        let is_whole = tile_bits == angles.fused.held_qubits();
        tiles.positions =
            Lanes::from_fn(|lane| if is_whole { 0 } else { ((first_tile + lane) as u64) << tile_bits });
        tiles.states.resize(1 << tile_bits, Pairs::default());
        tiles.gradients.clear();
        let (own, of_given) = (self.mover(&pass.columns, tiles), self.mover(&schedule.given_columns, tiles));
        let mut stages = schedule.stages[pass.stages.clone()].iter();

        if self.is_backward {
            tiles.gradients.resize(1 << tile_bits, Pairs::default());
            // A small state that has just been made is still in the tile. Memory has no idle qubits.
            if self.keeps_states && angles.fused.qubits < tile_bits {
                tiles.states.fill(Pairs::default());
            }
            if !is_whole || self.keeps_states {
                own.load(states, &mut tiles.states);
            }
            if !is_last || self.context.word_gradients.is_empty() {
                own.load(gradients, &mut tiles.gradients);
            }
            stages
                .rev()
                .try_for_each(|stage| self.cancel.check().map(|()| tiles.run(&self.context, stage, emit)))?;
            if is_first {
                of_given.store(&tiles.gradients, given);
            } else {
                own.store(&tiles.gradients, gradients);
                own.store(&tiles.states, if pass.changes_states { states } else { &[] });
            }
            return Ok(());
        }
        if !is_first {
            own.load(states, &mut tiles.states);
        } else if angles.fused.given.is_some() {
            tiles.states.fill(Pairs::default());
            of_given.load(given, &mut tiles.states);
            let scale = angles.scale.map(T::of);
            tiles.states.iter_mut().for_each(|z| *z = z.scaled(scale));
        }
        stages.try_for_each(|stage| self.cancel.check().map(|()| tiles.run(&self.context, stage, emit)))?;
        if pass.changes_states && (self.keeps_states || !(is_last && schedule.sum_count > 0)) {
            own.store(&tiles.states, states);
        }
        Ok(())
    }

    fn mover<'c>(&self, columns: &'c [u64], tiles: &Tiles<T>) -> Mover<'c> {
        let fused = self.context.angles.fused;
        match tiles.states.len() >> fused.held_qubits() == 1 {
            true => Mover::of_rows(columns, fused.qubits, self.rows),
            false => Mover::of_tiles(columns, fused.qubits, tiles.positions),
        }
    }
}
