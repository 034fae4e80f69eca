//! The backward pass of a circuit on the CPU: it makes the states again unless they were kept, and undoes the gates
//! on them and on their gradient together.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex;

use super::amplitude::Amplitude;
use super::angles::{Adjoints, Wide};
use super::passes::Passes;
use super::readouts::{ProductState, multiply};
use super::{Circuit, Group, Space, mixed, parts, room};
use crate::backend::cpu::gradient;
use crate::backend::cpu::lanes::{Lanes, Pairs};
use crate::backend::cpu::real::Real;
use crate::backend::stages::Purpose;
use crate::backend::stages::segments::Step;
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
        run(self, given, kept, by_rows, by_weights).map_err(|error| self.gates.explained(error))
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
            if self.weights.given.stride > 0 { (by_weights, &mut []) } else { (&mut [], by_weights) };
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
                        (is_shared, Purpose::backward(row_floats > 0)),
                        &given[rows.start * width..rows.end * width],
                        kept.get(rows.start * self.floats()..rows.end * self.floats()),
                    )?;
                    let (of_features, of_weights) = adjoints[..expressions.first_constant() as usize]
                        .split_at(expressions.features as usize);
                    by_rows.fill(T::zero());
                    by_weights.fill(T::zero());
                    if !by_rows.is_empty() && self.gates.fused.given.is_some() {
                        self.undo_start(&rows, cast_slice(&space.given), by_rows)?;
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
        how: (bool, Purpose),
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
            self.undo(group, space, how, [given, kept.unwrap_or(&[])], &word_gradients, &mut adjoints)?;
        }
        adjoints.finish(angles);
        Ok(adjoints)
    }

    /// The gradient of the rows, from that of the start that they give.
    fn undo_start<T: Real>(&self, rows: &Range<usize>, start: &[T], by_rows: &mut [T]) -> Result<()> {
        let (fused, mut pure) = (&*self.gates.fused, Vec::new());
        if fused.carried_bits().is_some() {
            for (out, given) in by_rows.chunks_mut(fused.width).zip(start.chunks(self.floats())) {
                mixed::each_carried(fused, |column, index| out[column] += given[index]);
            }
            return Ok(());
        } else if self.gates.is_mixed() {
            pure = self.amplitudes::<T>(rows)?;
            for (own, given) in pure.chunks_mut(1 << fused.given_qubits()).zip(start.chunks(self.floats())) {
                mixed::outer_back(fused, self.rows.cancel, own, given)?;
            }
        }
        let start = if pure.is_empty() { cast_slice(start) } else { cast_slice(&pure) };
        self.as_start(rows, |own, _| gradient::run::<T>(own, start, None, cast_slice_mut(by_rows)))
            .unwrap_or(Ok(()))
    }

    /// The gradient of the last states, as far as the words of a stage do not give it.
    fn seed<T: Real>(
        &self,
        states: &[T],
        given: &[T],
        word_gradients: &[Wide],
        gradients: &mut [T],
    ) -> Result<()> {
        let width = self.rows.plan.result_bytes() / size_of::<T>();
        let mut rows = given.chunks(width).zip(gradients.chunks_mut(self.floats())).enumerate();
        rows.try_for_each(|(row, (given, out))| {
            let state = || cast_slice(&states[row * self.floats()..][..self.floats()]);
            match &*self.gates.readout {
                Readout::States => out.copy_from_slice(given),
                Readout::Linear(own) => mixed::read_back(own, given, &mut out[..self.floats() / 2]),
                Readout::Expectations(own) if own.operators.is_empty() => {}
                Readout::Expectations(own) => {
                    out.fill(T::zero());
                    for (operator, factors) in own.operators.iter().zip(&word_gradients[own.words.len()..]) {
                        let (out, factor): (&mut [Complex<T>], _) =
                            (cast_slice_mut(out), 2.0 * factors.0[row]);
                        multiply::<T>(operator, state(), self.rows.cancel, |index, z| {
                            out[index] += Complex::new(T::of(factor * z.re), T::of(factor * z.im));
                        })?;
                    }
                }
                &Readout::Reduced { ref bits, is_matrix } => {
                    self.marginal(bits, is_matrix).write_gradient(state(), given, cast_slice_mut(out))?
                }
            }
            Ok(())
        })
    }

    /// Takes the schedule's steps.
    fn undo<T: Real, A: Amplitude<Real = T>>(
        &self,
        group: &Group,
        Space { tiles, given: start, stored, gradients, .. }: &mut Space<A>,
        (is_shared, purpose): (bool, Purpose),
        [given, kept]: [&[T]; 2],
        word_gradients: &[Wide],
        adjoints: &mut Adjoints,
    ) -> Result<()> {
        let schedule = self.schedule::<T>(purpose)?;
        let (count, start) = (schedule.segments.len(), cast_slice_mut::<_, T>(start));
        let is_kept = !kept.is_empty() && count == 1;
        let is_stored = !self.is_whole::<T>() || !self.gates.readout.has_only_words() || is_kept;
        let floats = if is_stored { self.floats_of(group.rows.len()) } else { 0 };
        if gradients.is_empty() {
            check_room((schedule.slots + 1).saturating_mul(floats * size_of::<T>()))?;
        }
        stored.resize_with(schedule.slots, Vec::new);
        let mut slots = stored.iter_mut().map(|own| room::<T>(own, floats)).collect::<Result<Vec<_>>>()?;
        let gradients = room(gradients, floats)?;
        for step in &schedule.steps {
            match *step {
                Step::Make { to, .. } if is_kept => slots[to].copy_from_slice(&kept[..floats]),
                Step::Make { ref segments, from, to } => {
                    if let Some(Ok([from, to])) = from.map(|from| slots.get_disjoint_mut([from, to])) {
                        to.copy_from_slice(from);
                    }
                    let forward = self.schedule::<T>(Purpose::States)?;
                    let passes = self.passes(group, &forward, [start, slots[to], &mut []], is_shared);
                    Passes { numbers: forward.passes_of(segments.clone()), ..passes }
                        .run(tiles, &mut |_, _| {})?;
                }
                Step::Undo { segment, slot } => {
                    let states = slot.map_or(&mut [][..], |slot| slots[slot]);
                    if segment + 1 == count {
                        self.seed(states, given, word_gradients, gradients)?;
                    }
                    let mut passes = self.passes(group, &schedule, [start, states, gradients], is_shared);
                    (passes.is_backward, passes.keeps_states) = (true, is_kept || count > 1);
                    (passes.numbers, passes.context.word_gradients) =
                        (schedule.passes_of(segment..segment + 1), word_gradients);
                    passes.run(tiles, &mut |entry, sums| adjoints.add_entry(&group.angles, entry, sums))?;
                }
            }
        }
        Ok(())
    }
}
