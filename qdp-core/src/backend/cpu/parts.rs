//! Wide circuits on the CPU. A thread takes a few rows through all the steps.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use qdp_kernels::parts::{Entry, source};

use super::gates::angles::Weights;
use super::gates::{self, Circuit, OWN_STATE_BYTES};
use super::lanes::LANES;
use super::real::Real;
use super::rows::Rows;
use super::{GivenWeights, circuit_work};
use crate::backend::Task;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::memory::host::{check_room, room};
use crate::program::family::{Family, Fault};
use crate::program::parts::{Gather, Parts, Step};
use crate::program::plan::Plan;

/// What a chunk of rows should take, and what it may take to fill the lanes.
const CHUNK_BYTES: [usize; 2] = [1 << 20, 32 << 20];
/// A call has up to so many tasks. They do not depend on the threads, since gradients are summed by task.
const MAX_TASKS: usize = 64;

pub(super) fn work(parts: &Parts) -> usize {
    let of = |step: &Step| circuit_work(&parts.programs[step.program].family).saturating_mul(step.instances);
    parts.steps.iter().map(of).fold(0, usize::saturating_add)
}

fn task_rows(count: usize) -> usize {
    count.div_ceil(MAX_TASKS).max(count.div_ceil(8).min(4 * LANES)).next_multiple_of(LANES)
}

pub(super) struct Call<'a> {
    parts: &'a Parts,
    rows: &'a Rows<'a>,
    weights: GivenWeights<'a>,
    plans: Vec<Plan>,
}

/// Some rows of a call, and their working space.
struct Chunk<'a, T> {
    call: &'a Call<'a>,
    own: Range<usize>,
    tape: &'a mut [T],
    /// The gradient of their result.
    given: &'a [T],
}

impl<T: Real> Chunk<'_, T> {
    #[inline(always)]
    fn value(&self, entry: &Entry, row: usize, along: usize) -> f64 {
        let (Call { parts, rows, weights, .. }, index) = (self.call, entry.index as usize + along);
        match entry.source {
            source::TAPE => {
                self.tape[entry.first as usize * self.own.len() + row * entry.size as usize + index].wide()
            }
            source::ROWS => rows.unchecked(self.own.start + row, index),
            source::WEIGHTS => weights.value(rows.first + self.own.start + row, index),
            source::GRADIENT => self.given[row * parts.reals + index].wide(),
            _ => 1.0,
        }
    }

    /// Leaves alone what no line has.
    fn gather<O: Real>(&self, gathers: &[Gather], out: &mut [O]) {
        let size = out.len() / self.own.len();
        for (row, out) in out.chunks_mut(size.max(1)).enumerate() {
            for Gather { length, places, starts, entries } in gathers {
                for (&place, ends) in places.iter().zip(starts.windows(2)) {
                    let line = &entries[ends[0] as usize..ends[1] as usize];
                    for (along, out) in out[place as usize..][..*length].iter_mut().enumerate() {
                        *out = O::of(
                            line.iter().fold(0.0, |sum, own| sum + own.factor * self.value(own, row, along)),
                        );
                    }
                }
            }
        }
    }

    /// Runs a step forward or, with the gradient of its results, backward.
    fn run(&mut self, step: &Step, inputs: &mut Vec<u128>, gradients: Option<&[T]>) -> Result<()> {
        let (count, plan) = (self.own.len(), &self.call.plans[step.program]);
        let Family::Gates(gates) = &plan.family else { unreachable!("a part has gates") };
        let inputs = room::<f64>(inputs, count * step.sizes[0])?;
        self.gather(&step.inputs, inputs);
        let rows = self.call.rows.inner(plan, Dtype::F64, cast_slice(inputs));
        let weights = Weights::new(&gates.fused, GivenWeights::default());
        let (circuit, side) = (
            Circuit { gates, rows: &rows, weights, count: count * step.instances },
            usize::from(gradients.is_none()),
        );
        let out = &mut self.tape[count * step.offsets[side]..][..count * step.sizes[side]];
        match gradients {
            None => circuit.forward(out, &mut []),
            Some(given) => circuit.backward(given, &[], out, &mut []),
        }
    }
}

impl<'a> Call<'a> {
    pub fn new(task: &'a Task, rows: &'a Rows, parts: &'a Parts) -> Result<Self> {
        let plans =
            parts.programs.iter().map(|own| rows.plan.of_part(own, Dtype::F64)).collect::<Result<_>>()?;
        Ok(Self { parts, rows, weights: GivenWeights::of(task, rows.plan), plans })
    }

    /// Gives `work` each chunk of `count` rows, with the item of its task.
    fn each_chunk<T: Real, I: Send>(
        &self,
        count: usize,
        given: &[T],
        mut items: Vec<I>,
        work: impl Fn(&mut Chunk<T>, &mut [Vec<u128>; 2], &mut I, usize) -> Result<()> + Sync,
    ) -> Result<Vec<I>> {
        let (parts, is_backward) = (self.parts, !given.is_empty());
        let (state, row) = (
            self.rows.plan.state_bytes() / 2,
            parts.row_bytes(size_of::<T>(), is_backward).iter().sum::<usize>().max(1),
        );
        let task_rows = task_rows(count);
        let step = (CHUNK_BYTES[0] / row / LANES * LANES).max((CHUNK_BYTES[1] / row).clamp(1, LANES));
        let task = |number: usize, item: &mut I| {
            let (first, (mut tape, mut space)) = (number * task_rows, Default::default());
            pieces(first..count.min(first + task_rows), step).try_for_each(|own| {
                let (tape, done) =
                    (room(&mut tape, own.len() * parts.tape[usize::from(is_backward)])?, own.start - first);
                let given = given.get(own.start * parts.reals..).unwrap_or_default();
                work(&mut Chunk { call: self, own, tape, given }, &mut space, item, done)
            })
        };
        check_room(state.saturating_add(row))
            .and_then(|()| Circuit::each_task(state.max(row) > OWN_STATE_BYTES, items.iter_mut(), task))
            .map_err(|error| parts.explained(error))
            .map(|()| items)
    }

    pub fn forward<T: Real>(&self, out: &mut [u8]) -> Result<()> {
        let (Self { parts, rows, .. }, out) = (self, cast_slice_mut::<_, T>(out));
        let (count, width) = (out.len() / parts.reals, rows.plan.width);
        let items = out.chunks_mut(task_rows(count).saturating_mul(parts.reals)).collect();
        let work = |chunk: &mut Chunk<T>,
                    [inputs, _]: &mut [Vec<u128>; 2],
                    out: &mut &mut [T],
                    done: usize| {
            parts.steps.iter().try_for_each(|step| chunk.run(step, inputs, None))?;
            let out = &mut out[done * parts.reals..][..chunk.own.len() * parts.reals];
            out.fill(T::zero());
            chunk.gather(&parts.result, out);
            for (row, out) in chunk.own.clone().zip(out.chunks_mut(parts.reals)) {
                if (0..width).any(|column| !rows.unchecked(row, column).is_finite()) {
                    rows.reject(row, Fault::NotFinite)?;
                } else if out.iter().any(|value| value.is_nan()) {
                    rows.reject(row, Fault::OutOfRange)?;
                } else {
                    out.iter_mut().take_while(|_| parts.is_clamped).for_each(|own| *own = own.max(T::zero()));
                    continue;
                }
                out.fill(T::nan());
            }
            Ok(())
        };
        self.each_chunk(count, &[], items, work).map(drop)
    }

    /// `by_rows` and `by_weights` have the shapes of the input and the weights, or are empty if not wanted.
    pub fn backward<T: Real>(&self, given: &[T], by_rows: &mut [T], by_weights: &mut [T]) -> Result<()> {
        let (parts, count) = (self.parts, given.len() / self.parts.reals);
        let (each_own, shared): (&mut [T], &mut [T]) =
            if self.weights.stride > 0 { (by_weights, &mut []) } else { (&mut [], by_weights) };
        let sizes = [by_rows.len() / count, each_own.len() / count];
        let task_rows = task_rows(count);
        let both =
            gates::parts(by_rows, task_rows * sizes[0]).zip(gates::parts(each_own, task_rows * sizes[1]));
        let items =
            both.take(count.div_ceil(task_rows)).map(|own| (own.into(), vec![0.0; shared.len()])).collect();
        type Outs<'o, T> = ([&'o mut [T]; 2], Vec<f64>);
        let work = |chunk: &mut Chunk<T>,
                    [inputs, gradients]: &mut [Vec<u128>; 2],
                    (outs, totals): &mut Outs<T>,
                    done: usize| {
            let rows = chunk.own.len();
            parts
                .steps
                .iter()
                .filter(|step| step.is_followed)
                .try_for_each(|step| chunk.run(step, inputs, None))?;
            for step in parts.steps.iter().rev().filter(|step| !step.gradients.is_empty()) {
                let gradients = room::<T>(gradients, rows * step.sizes[1])?;
                gradients.fill(T::zero());
                chunk.gather(&step.gradients, gradients);
                chunk.run(step, inputs, Some(gradients))?;
            }
            for ((out, size), gathers) in outs.iter_mut().zip(sizes).zip([&parts.by_rows, &parts.by_weights])
            {
                let out = &mut out[done * size..][..rows * size];
                out.fill(T::zero());
                chunk.gather(gathers, out);
            }
            let each = room::<f64>(inputs, rows * totals.len())?;
            each.fill(0.0);
            chunk.gather(&parts.by_weights, each);
            each.chunks(totals.len().max(1))
                .for_each(|own| totals.iter_mut().zip(own).for_each(|(total, own)| *total += own));
            Ok(())
        };
        let tasks = self.each_chunk(count, given, items, work)?;
        for (weight, out) in shared.iter_mut().enumerate() {
            *out = T::of(tasks.iter().map(|task| task.1[weight]).sum());
        }
        Ok(())
    }
}
