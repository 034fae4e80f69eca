//! Circuits of gates on the CPU. Threads take groups of rows, or the tiles of one very large state.

mod amplitude;
pub(super) mod angles;
mod backward;
mod blocks;
mod dense;
mod mixed;
mod mover;
mod passes;
mod readouts;
mod shears;
mod shrinks;
mod stage;
mod walk;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex;
use qdp_kernels::gates::SLOTS;

use self::amplitude::{Amplitude, Exact};
use self::angles::{Angles, Weights, Wide};
use self::passes::{Memory, Passes, geometry};
use self::readouts::{Marginal, ProductState, multiply};
use self::walk::{Context, Tiles};
use super::lanes::{LANES, Lanes, Pairs};
use super::normalise;
use super::real::Real;
use super::rows::Rows;
use crate::backend::stages::{Purpose, Schedule};
use crate::base::error::Result;
use crate::base::workers::each_item;
use crate::memory::host::room;
use crate::program::family::Normalise;
use crate::program::gates::Gates;
use crate::program::gates::readout::Readout;

/// A thread takes at least this much of [`work`] at a time.
const TASK_WORK: usize = 1 << 16;
/// The weights' gradient is summed over at most so many parts of the rows, which take at most so many bytes.
const MAX_PARTS: (usize, usize) = (256, 64 << 20);
/// Up to this size, each thread has a state of its own.
pub(super) const OWN_STATE_BYTES: usize = 4 << 20;

/// About the bytes whose filling takes as long as a row does.
pub(super) fn work(gates: &Gates) -> usize {
    let amplitudes = if gates.has_closed_form() { 0 } else { 1 << gates.fused.held_qubits() };
    let operators = gates
        .readout
        .operators()
        .iter()
        .map(|own| 16 + 8 * own.outer.elements.len() / own.outer.starts.len());
    let steps =
        gates.fused.entry_count() as usize + gates.readout.words().len() / 4 + operators.sum::<usize>();
    steps.saturating_mul(amplitudes / 2 + 50)
}

pub(super) struct Circuit<'a> {
    pub gates: &'a Gates,
    pub rows: &'a Rows<'a>,
    pub weights: Weights<'a>,
    /// The number of rows.
    pub count: usize,
}

/// What a thread keeps from one group of rows to the next.
#[derive(Default)]
struct Space<A: Amplitude> {
    tiles: Tiles<A>,
    given: Vec<u128>,
    states: Vec<u128>,
    /// Further states, for the segments of a backward pass.
    stored: Vec<Vec<u128>>,
    gradients: Vec<u128>,
}

/// Consecutive parts of a slice. An empty one has as many empty parts as are asked for.
pub(super) fn parts<T>(values: &mut [T], length: usize) -> impl Iterator<Item = &mut [T]> {
    values.chunks_mut(length.max(1)).chain(std::iter::repeat_with(Default::default))
}

/// Rows that go through the circuit together.
struct Group<'a> {
    rows: Range<usize>,
    angles: Angles<'a>,
    start: Vec<(u32, Exact)>,
}

impl Circuit<'_> {
    fn is_whole<T: Real>(&self) -> bool {
        self.gates.has_closed_form()
            || geometry::<T>(&self.gates.fused).tile_bits == self.gates.fused.held_qubits()
    }

    /// Whether the rows are so few that each is faster with the lanes to itself, although its groups must be gathered.
    fn spreads_rows<T: Real>(&self) -> bool {
        // Making a stage's matrices takes about as long as three groups do.
        let groups = 1 << self.gates.fused.held_qubits() >> SLOTS;
        self.is_whole::<T>()
            && !self.gates.has_closed_form()
            && self.count * (3 * (groups / LANES).max(1) + 3) < groups + 3
    }

    fn group_rows<T: Real>(&self) -> usize {
        if self.is_whole::<T>() && !self.spreads_rows::<T>() { LANES } else { 1 }
    }

    /// The floats of a state.
    fn floats(&self) -> usize {
        2 << self.gates.fused.qubits
    }

    /// Those of so many rows' states. The last needs no room for imaginary parts that it lacks.
    fn floats_of(&self, rows: usize) -> usize {
        rows * self.floats() - usize::from(self.gates.is_packed()) * self.floats() / 2
    }

    /// Whether threads share each state, and take the rows one after another.
    fn shares_states<T: Real>(&self, rows: usize) -> bool {
        let tile_groups = self.floats() >> 1 >> geometry::<T>(&self.gates.fused).tile_bits >> LANES.ilog2();
        !self.is_whole::<T>() && (self.floats() * size_of::<T>() > OWN_STATE_BYTES || rows < tile_groups)
    }

    /// The rows of a task. They do not depend on the threads, since gradients are summed by task.
    fn task_rows<T: Real>(&self, rows: usize) -> usize {
        let parts =
            (MAX_PARTS.1 / 8 / self.gates.fused.expressions.read_weights.len().max(1)).clamp(1, MAX_PARTS.0);
        rows.div_ceil(parts).max(TASK_WORK / work(self.gates)).next_multiple_of(self.group_rows::<T>())
    }

    fn schedule<T: Real>(&self, purpose: Purpose) -> Result<Arc<Schedule>> {
        let make = || Ok(Schedule::new(self.gates, geometry::<T>(&self.gates.fused), purpose));
        self.gates.cached([0, size_of::<T>() as u32, purpose as u32], make)
    }

    /// Calls `use_rows` with these rows as the normalise family sees them.
    fn as_start<R>(&self, own: &Range<usize>, use_rows: impl FnOnce(&Rows, &Normalise) -> R) -> Option<R> {
        let family = self.gates.fused.given?;
        Some(use_rows(&self.rows.some(&self.rows.plan.of_start(family), own), &family))
    }

    /// Those that a mixed start is made of.
    fn amplitudes<T: Real>(&self, rows: &Range<usize>) -> Result<Vec<Complex<T>>> {
        let mut all = vec![Complex::default(); rows.len() << self.gates.fused.given_qubits()];
        self.as_start(rows, |own, family| normalise::encode::<T>(own, family, &mut all))
            .transpose()
            .map(|_| all)
    }

    /// Checks the rows, and writes their start to `given` if they have one.
    fn group<T: Real>(&self, rows: Range<usize>, given: &mut Vec<u128>) -> Result<Group<'_>> {
        self.rows.cancel.check()?;
        let fused = &*self.gates.fused;
        let (angles, bad) = Angles::new(fused, self.rows, &self.weights, &rows);
        let checked = rows.start..bad.filter(|_| self.rows.validate).map_or(rows.end, |(row, _)| row + 1);
        if fused.given.is_some() {
            let given = room::<T>(given, self.floats_of(checked.len()))?;
            if fused.carried_bits().is_some() {
                for (row, out) in checked.clone().zip(given.chunks_mut(self.floats())) {
                    out[..self.floats() / 2].fill(T::zero());
                    mixed::each_carried(fused, |column, index| {
                        out[index] = T::of(self.rows.unchecked(row, column))
                    });
                }
            } else if self.gates.is_mixed() {
                let amplitudes = self.amplitudes::<T>(&checked)?;
                for (own, out) in
                    amplitudes.chunks(1 << fused.given_qubits()).zip(given.chunks_mut(self.floats()))
                {
                    mixed::outer(fused, self.rows.cancel, own, out)?;
                }
            } else {
                self.as_start(&checked, |own, family| {
                    normalise::encode::<T>(own, family, cast_slice_mut(given))
                })
                .transpose()?;
            }
        }
        bad.map_or(Ok(()), |(row, fault)| self.rows.reject(row, fault))?;
        let gates = if fused.given.is_none() { &fused.start[..] } else { &[] };
        let start = gates.iter().map(|gate| (gate.entry, angles.wide_matrices(gate.entry))).collect();
        Ok(Group { rows, angles, start })
    }

    fn passes<'p, T: Real>(
        &'p self,
        group: &'p Group,
        schedule: &'p Schedule,
        memory: [&'p mut [T]; 3],
        is_parallel: bool,
    ) -> Passes<'p, T> {
        let [given, states, gradients] = memory.map(T::shared);
        Passes {
            context: Context { angles: &group.angles, schedule, start: &group.start, word_gradients: &[] },
            memory: Memory { given, states, gradients },
            numbers: 0..schedule.passes.len(),
            rows: group.rows.len(),
            is_row: self.spreads_rows::<T>(),
            is_packed: self.gates.is_packed(),
            is_backward: false,
            loads_gradients: !self.gates.readout.has_only_words(),
            keeps_states: false,
            is_parallel,
            cancel: self.rows.cancel,
        }
    }

    fn marginal<'m>(&'m self, kept: &'m [u32], is_matrix: bool) -> Marginal<'m> {
        Marginal { kept, is_matrix, parts: self.gates.fused.parts as usize, cancel: self.rows.cancel }
    }

    /// Runs `task` on each of `items`: side by side, unless the threads share each state.
    pub fn each_task<I: Send>(
        is_shared: bool,
        items: impl Iterator<Item = I>,
        task: impl Fn(usize, I) -> Result<()> + Sync,
    ) -> Result<()> {
        if is_shared {
            items.enumerate().try_for_each(|(index, item)| task(index, item))
        } else {
            each_item(items, task)
        }
    }

    /// `kept` takes the states of a read-out, unless it is empty.
    pub fn forward<T: Real>(&self, out: &mut [T], kept: &mut [T]) -> Result<()> {
        let run = if self.gates.is_real {
            Self::forward_in::<T, Lanes<T>>
        } else {
            Self::forward_in::<T, Pairs<T>>
        };
        run(self, out, kept).map_err(|error| self.gates.explained(error))
    }

    fn forward_in<T: Real, A: Amplitude<Real = T>>(&self, out: &mut [T], kept: &mut [T]) -> Result<()> {
        let width = self.rows.plan.result_bytes() / size_of::<T>();
        let (rows, step) = (out.len() / width, self.group_rows::<T>());
        let (task_rows, is_shared) = (self.task_rows::<T>(rows), self.shares_states::<T>(rows));
        let tasks =
            out.chunks_mut(task_rows * width).zip(parts(kept, task_rows.saturating_mul(self.floats())));
        Self::each_task(is_shared, tasks, |task, (out, kept)| {
            let (mut space, groups) =
                (Space::<A>::default(), out.chunks_mut(step * width).zip(parts(kept, step * self.floats())));
            groups.enumerate().try_for_each(|(index, (out, kept))| {
                let first = task * task_rows + index * step;
                let group = self.group::<T>(first..first + out.len() / width, &mut space.given)?;
                self.forward_group(&group, &mut space, is_shared, out, kept)
            })
        })
    }

    fn forward_group<T: Real, A: Amplitude<Real = T>>(
        &self,
        group: &Group,
        space: &mut Space<A>,
        is_shared: bool,
        out: &mut [T],
        kept: &mut [T],
    ) -> Result<()> {
        let (floats, width) = (self.floats_of(group.rows.len()), out.len() / group.rows.len());
        let (given, tiles) = (cast_slice_mut(&mut space.given), &mut space.tiles);
        let mut write_states = |given, states: &mut [T]| {
            self.passes(
                group,
                &*self.schedule::<T>(Purpose::States)?,
                [cast_slice_mut::<T, T>(given), states, &mut []],
                is_shared,
            )
            .run(tiles, &mut |_, _| {})
        };
        match &*self.gates.readout {
            Readout::States => write_states(given, out)?,
            Readout::Linear(readout) => {
                let (schedule, states) = (
                    self.schedule::<T>(Purpose::Words)?,
                    if kept.is_empty() { room(&mut space.states, floats)? } else { kept },
                );
                self.passes(group, &schedule, [given, states, &mut []], is_shared)
                    .run(tiles, &mut |_, _| {})?;
                states
                    .chunks(self.floats())
                    .zip(out.chunks_mut(width))
                    .for_each(|(state, out)| mixed::read(readout, state, out));
            }
            &Readout::Reduced { ref bits, is_matrix } => {
                let (states, marginal) = (
                    if kept.is_empty() { room(&mut space.states, floats)? } else { kept },
                    self.marginal(bits, is_matrix),
                );
                write_states(given, states)?;
                for (state, out) in states.chunks(self.floats()).zip(out.chunks_mut(width)) {
                    marginal.write(cast_slice(state), out)?;
                }
            }
            Readout::Expectations(observables) => {
                let mut words = vec![Wide::default(); self.gates.readout.value_count()];
                if self.gates.has_closed_form() {
                    let state = ProductState::new(&group.start);
                    words
                        .iter_mut()
                        .zip(&observables.words)
                        .for_each(|(value, word)| *value = state.word(word, 0) * group.angles.scale);
                } else {
                    let schedule = self.schedule::<T>(Purpose::Words)?;
                    let keeps_states = !(kept.is_empty() && observables.operators.is_empty());
                    let floats = if keeps_states || schedule.passes.len() > 1 { floats } else { 0 };
                    let states = if kept.is_empty() { room(&mut space.states, floats)? } else { kept };
                    Passes {
                        keeps_states,
                        ..self.passes(group, &schedule, [given, states, &mut []], is_shared)
                    }
                    .run(tiles, &mut |word, sums| words[word as usize] = sums[0])?;
                    for (operator, value) in
                        observables.operators.iter().zip(&mut words[observables.words.len()..])
                    {
                        for (state, value) in states.chunks(self.floats()).map(cast_slice).zip(&mut value.0) {
                            multiply::<T>(operator, state, self.rows.cancel, |index, z| {
                                *value += state[index].re.wide() * z.re + state[index].im.wide() * z.im;
                            })?;
                        }
                    }
                }
                for (column, entries) in observables.forward.rows().enumerate() {
                    let sum = entries.iter().fold(Wide::default(), |sum, entry| {
                        sum + words[entry.column as usize] * Wide::all(entry.coefficient)
                    });
                    out.chunks_mut(width).zip(sum.0).for_each(|(row, value)| row[column] = T::of(value));
                }
            }
        }
        Ok(())
    }
}
