//! Takes the states of a group of rows through a schedule's passes. Up to sixteen small states are in the lanes
//! from start to end, unless the call has so few that each takes all lanes. A large one is alone in its group, and
//! its tiles take turns in the lanes.

use std::ops::Range;

use super::amplitude::Amplitude;
use super::angles::Wide;
use super::mover::Mover;
use super::walk::{Context, Emit, Tiles};
use crate::backend::cpu::lanes::{LANES, Lanes, Pairs};
use crate::backend::cpu::real::Real;
use crate::backend::stages::Pass;
use crate::backend::stages::tile::Geometry;
use crate::base::error::Result;
use crate::base::workers::{Cancel, collect, pieces};
use crate::program::gates::fused::Fused;

/// Tiles of this many bytes in all stay in the second-level cache.
const TILE_BYTES: usize = 512 << 10;
/// From so many qubits on, one state has tiles for two threads.
const TWO_THREADS: u32 = 14;
/// The sums of so many turns of a large state's tiles are in memory together.
const TURNS_AT_ONCE: usize = 1024;

pub(super) fn geometry<T: Real>(fused: &Fused) -> Geometry {
    let (qubits, most) = (fused.held_qubits(), (TILE_BYTES / size_of::<Pairs<T>>()).ilog2());
    let tile_bits = if qubits <= most {
        qubits
    } else {
        most.min(qubits - LANES.ilog2() - u32::from(qubits >= TWO_THREADS))
    };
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
    /// Which of the schedule's.
    pub numbers: Range<usize>,
    pub rows: usize,
    /// The one row has the lanes to itself.
    pub is_row: bool,
    /// The states in memory have no imaginary parts.
    pub is_packed: bool,
    pub is_backward: bool,
    /// The gradient starts from the one in memory, and not from the words alone.
    pub loads_gradients: bool,
    /// The last states are in memory, even where sums alone are wanted or a tile holds them whole.
    pub keeps_states: bool,
    /// The tiles of a large state are spread over the threads.
    pub is_parallel: bool,
    pub cancel: &'a Cancel,
}

impl<T: Real> Passes<'_, T> {
    /// `tiles` is working space, which may be kept from one call to the next.
    pub fn run<A: Amplitude<Real = T>>(&self, tiles: &mut Tiles<A>, emit: Emit) -> Result<()> {
        let (fused, passes) = (self.context.angles.fused, &self.numbers);
        let spare_bits = fused.held_qubits() - geometry::<T>(fused).tile_bits;
        for step in 0..passes.len() {
            let pass = if self.is_backward { passes.end - 1 - step } else { passes.start + step };
            if spare_bits == 0 {
                self.run_tiles(pass, 0, tiles, emit)?;
                continue;
            }
            let sums_of = |turn: usize, tiles: &mut Tiles<A>| {
                let mut sums = Vec::new();
                let mut keep = |index, values: &[Wide]| {
                    sums.extend(values.iter().map(|lanes| (index, lanes.0.iter().sum::<f64>())))
                };
                self.run_tiles(pass, turn * LANES, tiles, &mut keep).map(|()| sums)
            };
            let turns = (1 << spare_bits) / LANES;
            let mut totals = Vec::new();
            for own in pieces(0..turns, TURNS_AT_ONCE) {
                let parts = match self.is_parallel {
                    true => collect(own.len(), |at| sums_of(own.start + at, &mut Tiles::default()))?,
                    false => own.map(|turn| sums_of(turn, tiles)).collect::<Result<_>>()?,
                };
                totals.resize(parts[0].len(), (0, 0.0));
                for (&(index, sum), at) in parts.iter().flatten().zip((0..totals.len()).cycle()) {
                    totals[at] = (index, totals[at].1 + sum);
                }
            }
            for own in totals.chunk_by(|a, b| a.0 == b.0) {
                emit(own[0].0, &own.iter().map(|each| Wide::all(each.1)).collect::<Vec<_>>());
            }
        }
        Ok(())
    }

    fn run_tiles<A: Amplitude<Real = T>>(
        &self,
        number: usize,
        first_tile: usize,
        tiles: &mut Tiles<A>,
        emit: Emit,
    ) -> Result<()> {
        let (Context { angles, schedule, .. }, Memory { given, states, gradients }) =
            (&self.context, &self.memory);
        let (pass, tile_bits): (&Pass, _) = (&schedule.passes[number], geometry::<T>(angles.fused).tile_bits);
        let (is_first, is_last) = (number == 0, number + 1 == schedule.passes.len());
        let is_whole = tile_bits == angles.fused.held_qubits();
        tiles.positions =
            Lanes::from_fn(|lane| if is_whole { 0 } else { ((first_tile + lane) as u64) << tile_bits });
        tiles.states.resize(1 << tile_bits, self.is_row);
        tiles.gradients.resize(0, false);
        let [own, of_given] = [&pass.columns, &schedule.given_columns].map(|columns| match is_whole {
            true => Mover::of_rows(columns, angles.fused.qubits, self.rows, self.is_packed),
            false => Mover::of_tiles(columns, angles.fused.qubits, tiles.positions, self.is_packed),
        });
        let mut stages = schedule.stages[pass.stages.clone()].iter();

        if self.is_backward {
            tiles.gradients.resize(1 << tile_bits, self.is_row);
            // A small state that has just been made is still in the tile. Memory has no idle qubits.
            if self.keeps_states && angles.fused.qubits < tile_bits {
                tiles.states.lanes.fill(A::default());
            }
            if (!is_whole || self.keeps_states) && !states.is_empty() {
                own.load(states, &mut tiles.states);
            }
            if !is_last || self.loads_gradients {
                own.load(gradients, &mut tiles.gradients);
            }
            stages
                .rev()
                .try_for_each(|stage| self.cancel.check().map(|()| tiles.run(&self.context, stage, emit)))?;
            if is_first {
                of_given.store(&tiles.gradients, given);
            } else {
                own.store(&tiles.gradients, gradients);
                own.store(
                    &tiles.states,
                    if pass.changes_states && number > self.numbers.start { states } else { &[] },
                );
            }
            return Ok(());
        }
        if !is_first {
            own.load(states, &mut tiles.states);
        } else if angles.fused.given.is_some() {
            tiles.states.lanes.fill(A::default());
            of_given.load(given, &mut tiles.states);
            let scale = angles.scale.map(T::of);
            tiles.states.lanes.iter_mut().for_each(|z| *z = z.scaled(scale));
            tiles.states.row.as_flattened_mut().iter_mut().for_each(|part| *part *= scale.0[0]);
        }
        stages.try_for_each(|stage| self.cancel.check().map(|()| tiles.run(&self.context, stage, emit)))?;
        if pass.changes_states && (self.keeps_states || !(is_last && schedule.sum_count > 0)) {
            own.store(&tiles.states, states);
        }
        Ok(())
    }
}
