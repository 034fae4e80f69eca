//! Launches of a wide circuit, a chunk of rows at a time.

use std::cell::Cell;
use std::sync::Arc;

use bytemuck::cast_slice;
use qdp_kernels::GatesKernel;
use qdp_kernels::gates::Totals;
use qdp_kernels::params::Batch;
use qdp_kernels::parts::Lines;

use super::gates::Gradients;
use super::uploaded::{Uploaded, upload};
use super::{Launcher, check};
use crate::backend::cuda::parameters::inner_batch;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::program::family::Family;
use crate::program::parts::{Gather, Parts};
use crate::program::plan::Plan;

/// What the values between the steps of a chunk of rows may take.
const BYTES: usize = 256 << 20;

struct Tables {
    /// For each step, those of its rows and those of the gradient of its results.
    steps: Vec<[Vec<Lines>; 2]>,
    result: Vec<Lines>,
    by_rows: Vec<Lines>,
    by_weights: Vec<Lines>,
}

struct Chunk<'a> {
    launcher: Launcher<'a>,
    parts: &'a Parts,
    tables: &'a Tables,
    plans: &'a [Plan],
    /// It has what its gathers read.
    sources: Lines,
    /// Room for a step's rows, and for the gradient of its results or of each row's weights.
    inputs: usize,
    gradients: usize,
    queued: &'a Cell<usize>,
}

/// The rows of a chunk, and the bytes of its buffers.
pub(crate) fn space(plan: &Plan, parts: &Parts, rows: usize, is_backward: bool) -> (usize, [usize; 3]) {
    let real = plan.precision.dtype().real().size();
    let mut row_bytes = parts.row_bytes(real, is_backward);
    row_bytes[2] = row_bytes[2].max(usize::from(is_backward) * parts.signature.weights * real);
    let step = (BYTES / row_bytes.iter().sum::<usize>().max(1)).clamp(1, rows.max(1));
    (step, row_bytes.map(|bytes| (step * bytes).max(1)))
}

impl Chunk<'_> {
    /// Writes `size` values for each row. Without `strides`, a row's values are side by side.
    ///
    /// # Safety
    /// `output` must have room for them, and what the tables read must have been made.
    unsafe fn gather(&self, tables: &[Lines], size: usize, like: Lines) -> Result<()> {
        let (rows, strides) =
            (self.launcher.batch.rows, if like.strides == [0; 2] { [size, 1] } else { like.strides });
        let bytes = if like.writes_doubles == 1 { 8 } else { self.launcher.amplitude_bytes() / 2 };
        // SAFETY: the caller vouches for the memory.
        unsafe {
            if tables.iter().map(|own| own.lines * own.length).sum::<usize>() < size {
                self.launcher.zero(like.output, rows * size * bytes)?;
            }
            tables.iter().try_for_each(|&Lines { places, starts, entries, lines, length, .. }| {
                let own = Lines { places, starts, entries, lines, length, strides, ..like };
                self.launcher.run_threads(GatesKernel::Gather, rows * lines * length, &own, &())
            })
        }
    }

    fn to(&self, output: usize) -> Lines {
        Lines { output, ..self.sources }
    }

    /// # Safety
    /// The steps before it must have run or, if it `is_backward`, those after it.
    unsafe fn run(&self, number: usize, is_backward: bool) -> Result<()> {
        let (step, [inputs, gradients]) = (&self.parts.steps[number], &self.tables.steps[number]);
        let (rows, plan, task) =
            (self.launcher.batch.rows, &self.plans[step.program], self.launcher.task.without_weights());
        let Family::Gates(gates) = &plan.family else { unreachable!("a part has gates") };
        let output = self.sources.tape
            + rows * step.offsets[usize::from(!is_backward)] * self.launcher.amplitude_bytes() / 2;
        let batch = inner_batch(plan, self.inputs, Dtype::F64, rows * step.instances, output);
        self.launcher.pace(self.queued, batch.rows << plan.qubits, gates.fused.operations.len())?;
        // SAFETY: the chunk's buffers have room for any step's.
        unsafe {
            self.gather(inputs, step.sizes[0], Lines { writes_doubles: 1, ..self.to(self.inputs) })?;
            let launcher = self.launcher.of_part(&task, plan, &batch);
            if !is_backward {
                return launcher.gates(gates, Dtype::F64);
            }
            self.gather(gradients, step.sizes[1], self.to(self.gradients))?;
            launcher.undo_gates(gates, Dtype::F64, Gradients { result: self.gradients, weights: 0 })
        }
    }
}

impl Launcher<'_> {
    fn tables_of(&self, parts: &Parts) -> Result<Arc<Uploaded<Tables>>> {
        let describe = |add: &mut dyn FnMut(&[u8]) -> usize| {
            let mut of = |all: &Vec<Gather>| {
                let own = |Gather { length, places, starts, entries }: &Gather| {
                    let lines = places.len();
                    let [places, starts, entries] =
                        [cast_slice(places), cast_slice(starts), cast_slice(entries)].map(&mut *add);
                    Lines { places, starts, entries, lines, length: *length, ..Lines::default() }
                };
                all.iter().map(own).collect()
            };
            let steps = parts.steps.iter().map(|step| [&step.inputs, &step.gradients].map(&mut of)).collect();
            let [result, by_rows, by_weights] = [&parts.result, &parts.by_rows, &parts.by_weights].map(of);
            Tables { steps, result, by_rows, by_weights }
        };
        let tables =
            parts.cache.get([self.cuda.context.ordinal; 4], || upload(self.cuda.context, describe))?;
        if self.is_captured()? {
            tables.keep_for_graph();
        }
        Ok(tables)
    }

    /// `work` is also given the number of the chunk's first row in the batch. `gradient` is that of the result, or null.
    fn each_part(
        &self,
        parts: &Parts,
        gradient: usize,
        work: impl Fn(&Chunk, usize) -> Result<()>,
    ) -> Result<()> {
        let run = || {
            let (tables, weights) = (self.tables_of(parts)?, self.weights(parts.signature.weights)?);
            let plans = parts
                .programs
                .iter()
                .map(|own| self.plan.of_part(own, Dtype::F64))
                .collect::<Result<Vec<_>>>()?;
            let ((step, sizes), queued) =
                (space(self.plan, parts, self.batch.rows, gradient != 0), &Cell::new(0));
            let (_scratch, [tape, inputs, gradients]) = self.scratches(sizes)?;
            pieces(0..self.batch.rows, step).try_for_each(|rows| {
                let sources = Lines {
                    tape,
                    weights: weights.of_row(rows.start),
                    weight_stride: weights.stride,
                    weights_are_double: weights.is_double.into(),
                    gradient: gradient + rows.start * self.plan.result_bytes(),
                    gradient_stride: parts.reals,
                    ..Lines::default()
                };
                let batch = self.batch.of_rows(rows.clone());
                // SAFETY: these are some of the batch's rows.
                let launcher = unsafe { self.of_part(self.task, self.plan, &batch) };
                work(
                    &Chunk {
                        launcher,
                        parts,
                        tables: &tables.tables,
                        plans: &plans,
                        sources,
                        inputs,
                        gradients,
                        queued,
                    },
                    rows.start,
                )
            })
        };
        run().map_err(|error| parts.explained(error))
    }

    pub(super) fn parts(&self, parts: &Parts) -> Result<()> {
        if self.batch.report != 0 && self.batch.width > 0 {
            // SAFETY: the batch is valid.
            unsafe { check(self.cuda.context, self.stream, self.plan, self.batch)? };
        }
        self.each_part(parts, 0, |chunk, first| {
            let like = chunk.to(self.batch.output + first * self.plan.result_bytes());
            // SAFETY: the steps run in order, and the batch's output has room for each row's result.
            unsafe {
                (0..parts.steps.len()).try_for_each(|number| chunk.run(number, false))?;
                chunk.gather(
                    &chunk.tables.result,
                    parts.reals,
                    Lines { is_result: 1, is_clamped: parts.is_clamped.into(), ..like },
                )
            }
        })
    }

    /// # Safety
    /// As for [`Self::undo_gates`].
    pub(super) unsafe fn undo_parts(&self, parts: &Parts, gradients: Gradients) -> Result<()> {
        let (real, width, weights) =
            (self.amplitude_bytes() / 2, parts.signature.width, parts.signature.weights);
        let is_each_own = self.task.weights.is_some_and(|own| own.axes().len() == 2);
        self.each_part(parts, gradients.result, |chunk, first| {
            let (steps, Batch { rows, .. }) = (|| parts.steps.iter().enumerate(), *chunk.launcher.batch);
            // SAFETY: the caller vouches for the arrays, and the steps are undone from the last.
            unsafe {
                steps().filter(|own| own.1.is_followed).try_for_each(|own| chunk.run(own.0, false))?;
                steps()
                    .rev()
                    .filter(|own| !own.1.gradients.is_empty())
                    .try_for_each(|own| chunk.run(own.0, true))?;
                if self.batch.output != 0 {
                    chunk.gather(
                        &chunk.tables.by_rows,
                        width,
                        chunk.to(self.batch.output + first * width * real),
                    )?;
                }
                if gradients.weights == 0 || weights == 0 {
                    return Ok(());
                } else if is_each_own {
                    return chunk.gather(
                        &chunk.tables.by_weights,
                        weights,
                        chunk.to(gradients.weights + first * weights * real),
                    );
                }
                chunk.gather(
                    &chunk.tables.by_weights,
                    weights,
                    Lines { strides: [1, rows], ..chunk.to(chunk.gradients) },
                )?;
                chunk.launcher.add_up(Totals {
                    input: chunk.gradients,
                    output: gradients.weights,
                    runs: weights,
                    count: rows,
                    runs_per_row: weights,
                    accumulate: (first > 0).into(),
                    ..Totals::default()
                })
            }
        })
    }
}
