//! Launches that draw shots, a chunk of rows at a time.

use bytemuck::cast_slice;
use qdp_kernels::draws::{self as params, LEVELS};
use qdp_kernels::params::Batch;
use qdp_kernels::{GatesKernel, THREADS};

use super::Launcher;
use super::uploaded::upload;
use crate::backend::cuda::parameters::inner_batch;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::memory::array::Array;
use crate::program::draws::{Draws, Group, Output};
use crate::program::plan::Plan;

/// What the distributions of a chunk of rows, their trees and their counts may take.
const BYTES: usize = 128 << 20;

/// The rows of a chunk, and the bytes of its states, distributions, trees and counts.
pub(crate) fn space(plan: &Plan, draws: &Draws, rows: usize) -> Result<(usize, [usize; 4])> {
    let (source, outcomes) =
        (draws.source.as_ref().map(|own| plan.of_part(own, Dtype::F64)).transpose()?, draws.outcomes());
    let row_bytes = [
        source.as_ref().map_or(0, Plan::result_bytes),
        outcomes * plan.precision.dtype().real().size(),
        8 * outcomes,
        8 * outcomes,
    ];
    let step = (BYTES / row_bytes.iter().sum::<usize>()).clamp(1, rows.max(1));
    Ok((step, row_bytes.map(|bytes| step * bytes)))
}

impl Launcher<'_> {
    /// Adds a group's part to the batch's output.
    ///
    /// # Safety
    /// The input of `own` must hold the group's distributions, and its tree and items have room for as many values.
    unsafe fn draw(&self, draws: &Draws, group: &Group, own: params::Draws) -> Result<()> {
        let (count, bits, shots) = (self.batch.rows * group.distributions, group.bits, draws.shots as usize);
        // SAFETY: the caller vouches for the memory. The items hold the tree's sums until that is made.
        unsafe {
            let (mut input, mut sums) = (own.input, own.items);
            for level in (1..=bits).rev().step_by(LEVELS as usize) {
                let threads = count << level.saturating_sub(LEVELS);
                self.run_threads(
                    GatesKernel::Tree,
                    threads,
                    &params::Draws { input, sums, level, ..own },
                    &(),
                )?;
                (input, sums) = (sums, sums + 8 * threads);
            }
            if draws.splits(group) {
                (0..bits).try_for_each(|level| {
                    self.run_threads(GatesKernel::Split, count << level, &params::Draws { level, ..own }, &())
                })?;
            } else {
                if matches!(draws.output, Output::Frequencies | Output::Counts) {
                    self.zero(own.items, (8 * count) << bits)?;
                }
                self.run_threads(GatesKernel::Shots, count * shots, &own, &())?;
            }
            match draws.output {
                Output::Samples => Ok(()),
                Output::Frequencies | Output::Counts => {
                    self.run_threads(GatesKernel::Outcomes, count << bits, &own, &())
                }
                Output::Means => {
                    let lane_bits = (shots.min(1 << bits) / 16).clamp(1, THREADS as usize).ilog2();
                    let threads = (self.batch.rows * group.columns.len()) << lane_bits;
                    self.run_threads(GatesKernel::Means, threads, &params::Draws { lane_bits, ..own }, &())
                }
            }
        }
    }

    pub(super) fn draws(&self, draws: &Draws, dtype: Dtype) -> Result<()> {
        let (plan, context, inner) = (self.plan, self.cuda.context, self.task.without_weights());
        let tables = draws.cache.get([context.ordinal; 4], || {
            upload(context, |add| {
                let of = |own: &Group| {
                    [cast_slice(&own.columns), cast_slice(&own.starts), cast_slice(&own.terms)].map(&mut *add)
                };
                draws.groups.iter().map(of).collect::<Vec<_>>()
            })
        })?;
        if self.is_captured()? {
            tables.keep_for_graph();
        }
        let (source, complex) =
            (draws.source.as_ref().map(|own| plan.of_part(own, dtype)).transpose()?, plan.precision.dtype());
        let (step, sizes) = space(plan, draws, self.batch.rows)?;
        let (_scratch, [states, input, tree, items]) = self.scratches(sizes)?;
        let shared = params::Draws {
            input,
            tree,
            items,
            seeds: self.task.seeds.map_or(0, Array::address),
            seed: plan.bound.seed,
            first_row: plan.bound.first_row,
            shots: draws.shots,
            width: draws.width,
            output: draws.output as u32,
            ..params::Draws::default()
        };
        pieces(0..self.batch.rows, step).try_for_each(|rows| {
            let chunk = Batch {
                output: self.batch.output + rows.start * plan.result_bytes(),
                ..self.batch.of_rows(rows)
            };
            let into = |part: &Plan, output| Batch {
                output,
                qubits: part.qubits,
                page_qubits: part.qubits,
                ..chunk
            };
            // SAFETY: these are some of the batch's rows, and the scratch has room for their states and distributions.
            unsafe {
                if let Some(source) = &source {
                    self.of_part(self.task, source, &into(source, states)).encode_family(dtype)?;
                }
                if draws.output == Output::Means {
                    self.zero(chunk.output, chunk.rows * plan.result_bytes())?;
                }
                for (number, (group, &[columns, starts, terms])) in
                    (0..).zip(draws.groups.iter().zip(&tables.tables))
                {
                    let (task, dtype) = if source.is_some() { (&inner, complex) } else { (self.task, dtype) };
                    let part = plan.of_part(&group.program, dtype)?;
                    let batch = if source.is_some() {
                        inner_batch(&part, states, dtype, chunk.rows, input)
                    } else {
                        into(&part, input)
                    };
                    self.of_part(task, &part, &batch).encode_family(dtype)?;
                    let own = params::Draws {
                        columns,
                        starts,
                        terms,
                        negligible: group.negligible(plan.precision),
                        group: number,
                        distributions: group.distributions as u32,
                        bits: group.bits,
                        splits: draws.splits(group).into(),
                        column_count: group.columns.len() as u32,
                        ..shared
                    };
                    self.of_part(self.task, plan, &chunk).draw(draws, group, own)?;
                }
                Ok(())
            }
        })
    }
}
