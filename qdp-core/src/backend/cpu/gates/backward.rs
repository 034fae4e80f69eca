//! The backward pass of a circuit on the CPU: it makes the states again unless they were kept, and undoes the gates
//! on them and on their gradient together.

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex;

use super::amplitude::Amplitude;
use super::angles::{Adjoints, Wide};
use super::readouts::{ProductState, multiply};
use super::{Circuit, Group, Space, parts, room};
use crate::backend::cpu::gradient;
use crate::backend::cpu::lanes::{Lanes, Pairs};
use crate::backend::cpu::real::Real;
use crate::backend::stages::Purpose;
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::memory::host::check_room;
use crate::program::gates::readout::Readout;

impl Circuit<'_> {
    /// `by_rows` and `by_weights` have the shapes of the input and the weights, or are empty if not wanted.
    pub fn backward<T: Real>(
        &self,
        given: &[T],
        kept: &[T],
        by_rows: &mut [T],
        by_weights: &mut [T],
    ) -> Result<()> {
        let run = if self.gates.is_real {
            Self::backward_in::<T, Lanes<T>>
        } else {
            Self::backward_in::<T, Pairs<T>>
        };
        run(self, given, kept, by_rows, by_weights)
    }

    fn backward_in<T: Real, A: Amplitude<Real = T>>(
        &self,
        given: &[T],
        kept: &[T],
        by_rows: &mut [T],
        by_weights: &mut [T],
    ) -> Result<()> {
        let (expressions, width) =
            (&self.gates.fused.expressions, self.rows.plan.result_bytes() / size_of::<T>());
        let (rows, weights, step) =
            (given.len() / width, expressions.weights as usize, self.group_rows::<T>());
        let (task_rows, is_shared, row_floats) =
            (self.task_rows::<T>(rows), self.shares_states::<T>(rows), by_rows.len() / rows);
        let (each_own, shared): (&mut [T], &mut [T]) =
            if self.weights.stride > 0 { (by_weights, &mut []) } else { (&mut [], by_weights) };
        let read = || expressions.read_weights.iter().map(|&weight| weight as usize);
        let mut totals = vec![vec![0.0; read().len().min(shared.len())]; rows.div_ceil(task_rows)];
        let outputs = parts(by_rows, task_rows * row_floats).zip(parts(each_own, task_rows * weights));
        Self::each_task(
            is_shared,
            totals.iter_mut().zip(outputs),
            |task, (totals, (by_rows, by_weights))| {
                let (mut space, own) =
                    (Space::<A>::default(), task * task_rows..rows.min((task + 1) * task_rows));
                let outputs = parts(by_rows, step * row_floats).zip(parts(by_weights, step * weights));
                for (rows, (by_rows, by_weights)) in pieces(own, step).zip(outputs) {
                    let group = self.group::<T>(rows.clone(), &mut space.given)?;
                    let Adjoints(adjoints) = self.backward_group(
                        &group,
                        &mut space,
                        is_shared,
                        &given[rows.start * width..rows.end * width],
                        kept.get(rows.start * self.floats()..rows.end * self.floats()),
                    )?;
                    let (of_features, of_weights) = adjoints[..expressions.first_constant() as usize]
                        .split_at(expressions.features as usize);
                    by_rows.fill(T::zero());
                    by_weights.fill(T::zero());
                    if !by_rows.is_empty() {
                        let start = cast_slice(&space.given);
                        self.as_start(&rows, |own, _| {
                            gradient::run::<T>(own, start, None, cast_slice_mut(by_rows))
                        })
                        .transpose()?;
                    }
                    for (lane, (by_row, by_weights)) in
                        (0..rows.len()).zip(parts(by_rows, row_floats).zip(parts(by_weights, weights)))
                    {
                        by_row.iter_mut().zip(of_features).for_each(|(out, own)| *out += T::of(own.0[lane]));
                        for (weight, own) in read().zip(of_weights).take(by_weights.len()) {
                            by_weights[weight] = T::of(own.0[lane]);
                        }
                        totals.iter_mut().zip(of_weights).for_each(|(total, own)| *total += own.0[lane]);
                    }
                }
                Ok(())
            },
        )?;
        shared.fill(T::zero());
        for (at, weight) in read().enumerate().take(shared.len()) {
            shared[weight] = T::of(totals.iter().map(|part| part[at]).sum());
        }
        Ok(())
    }

    /// Also leaves the gradient of a given start in its place.
    fn backward_group<T: Real, A: Amplitude<Real = T>>(
        &self,
        group: &Group,
        space: &mut Space<A>,
        is_shared: bool,
        given: &[T],
        kept: Option<&[T]>,
    ) -> Result<Adjoints> {
        let (readout, angles, rows) = (&*self.gates.readout, &group.angles, group.rows.len());
        let (mut adjoints, width) = (Adjoints::new(&self.gates.fused), given.len() / rows);
        let mut word_gradients = Vec::new();
        if let Readout::Expectations(observables) = readout {
            let own = |column: u64| {
                Wide::from_fn(|lane| given[lane.min(rows - 1) * width + column as usize].wide())
            };
            word_gradients.extend(observables.backward.rows().map(|entries| {
                entries.iter().fold(Wide::default(), |sum, entry| {
                    sum + own(entry.column) * Wide::all(entry.coefficient)
                })
            }));
        }
        if self.gates.has_closed_form() {
            let state = ProductState::new(&group.start);
            for ((gate, _), overlaps) in
                group.start.iter().zip(state.overlaps(readout.words(), &word_gradients))
            {
                adjoints.add_entry(angles, *gate, &overlaps.map(|sum| sum * angles.scale));
            }
        } else {
            let is_stored = !self.is_whole::<T>() || !readout.has_only_words() || kept.is_some();
            let floats = if is_stored { rows * self.floats() } else { 0 };
            if space.gradients.is_empty() {
                check_room(2 * floats * size_of::<T>())?;
            }
            let (states, gradients) = (room(&mut space.states, floats)?, room(&mut space.gradients, floats)?);
            let start: &mut [T] = cast_slice_mut(&mut space.given);
            match kept {
                Some(kept) => states.copy_from_slice(kept),
                None => self
                    .passes(
                        group,
                        &*self.schedule::<T>(Purpose::States)?,
                        [start, states, &mut []],
                        is_shared,
                    )
                    .run(&mut space.tiles, &mut |_, _| {})?,
            }
            match readout {
                Readout::States => gradients.copy_from_slice(given),
                Readout::Expectations(own) if own.operators.is_empty() => {}
                Readout::Expectations(own) => {
                    gradients.fill(T::zero());
                    for (operator, factors) in own.operators.iter().zip(&word_gradients[own.words.len()..]) {
                        let each = states.chunks(self.floats()).zip(gradients.chunks_mut(self.floats()));
                        for ((state, out), factor) in each.zip(factors.0) {
                            let out: &mut [Complex<T>] = cast_slice_mut(out);
                            multiply::<T>(operator, cast_slice(state), self.rows.cancel, |index, z| {
                                out[index] +=
                                    Complex::new(T::of(2.0 * factor * z.re), T::of(2.0 * factor * z.im));
                            })?;
                        }
                    }
                }
                &Readout::Reduced { ref bits, is_matrix } => {
                    let each = states
                        .chunks(self.floats())
                        .zip(given.chunks(width))
                        .zip(gradients.chunks_mut(self.floats()));
                    for ((state, given), out) in each {
                        self.marginal(bits, is_matrix).write_gradient(
                            cast_slice(state),
                            given,
                            cast_slice_mut(out),
                        )?;
                    }
                }
            }
            let schedule = self.schedule::<T>(Purpose::Gradient)?;
            let mut passes = self.passes(group, &schedule, [start, states, gradients], is_shared);
            (passes.is_backward, passes.keeps_states, passes.context.word_gradients) =
                (true, kept.is_some(), &word_gradients);
            passes.run(&mut space.tiles, &mut |entry, sums| adjoints.add_entry(angles, entry, sums))?;
        }
        adjoints.finish(angles);
        Ok(adjoints)
    }
}
