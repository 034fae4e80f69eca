//! The backward pass of a circuit on a GPU: it makes the states again unless they were kept, and undoes the gates
//! on them and on their gradient together.

use qdp_kernels::GatesKernel;
use qdp_kernels::gates::{Blocks, Picks, Product, Slopes, Totals, Words};

use super::{Call, Chunk};
use crate::backend::cuda::launch::Launcher;
use crate::backend::stages::Purpose;
use crate::backend::stages::segments::Step;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::program::gates::Gates;
use crate::program::gates::readout::Readout;

/// With no more entries, a warp works out all slopes of a row in one launch.
const FEW_ENTRIES: u32 = 128;

/// The addresses of dense arrays on the device.
#[derive(Clone, Copy)]
pub(in crate::backend::cuda::launch) struct Gradients {
    pub result: usize,
    /// It takes theirs, unless it is null.
    pub weights: usize,
}

impl Launcher<'_> {
    /// The batch's output takes the gradient of its rows, unless it is null. That is complex if their `dtype` is.
    ///
    /// # Safety
    /// The arrays must fit the plan and be valid until the kernels have run.
    pub(in crate::backend::cuda::launch) unsafe fn undo_gates(
        &self,
        gates: &Gates,
        dtype: Dtype,
        gradients: Gradients,
    ) -> Result<()> {
        let (call, real) =
            (self.call(gates, Purpose::backward(self.batch.output != 0))?, self.amplitude_bytes() / 2);
        let row_bytes = if self.batch.output != 0 {
            (self.plan.width * real) << u32::from(dtype.is_complex())
        } else {
            0
        };
        let (weights, is_each_own) = (call.angles.weight_count as usize, call.angles.weight_stride > 0);
        let all = gates.fused.expressions.weights as usize;
        if gradients.weights != 0 && weights < all {
            // SAFETY: the caller vouches for the array.
            unsafe {
                self.zero(gradients.weights, all * real * if is_each_own { self.batch.rows } else { 1 })?
            };
        }
        self.each_chunk(&call, row_bytes, |chunk, rows| {
            let (by_weights, output) = (
                chunk.at(call.space.by_weights),
                Some(gradients.weights).filter(|&own| own != 0 && weights > 0),
            );
            // SAFETY: the caller vouches for the arrays, and the space has room for the rest.
            unsafe {
                let (sum_of_entry, sum_count) =
                    chunk.sum_overlaps(gradients.result + rows.start * self.plan.result_bytes(), dtype)?;
                let slopes = Slopes {
                    sums: chunk.at(call.space.sums),
                    sum_of_entry,
                    features: chunk.launcher.batch.output,
                    weights: output.map_or(0, |out| {
                        if is_each_own { out + rows.start * all * real } else { by_weights }
                    }),
                    weight_places: if is_each_own { call.angles.read_weights } else { 0 },
                    weight_strides: if is_each_own {
                        [call.angles.weight_stride, 1]
                    } else {
                        [1, rows.len()]
                    },
                    sum_count,
                    adds_to_features: gates.fused.given.is_some().into(),
                    takes_factors: (gates.fused.entry_count() <= FEW_ENTRIES).into(),
                    unused: 0,
                };
                let (blocks, constant) = (
                    Blocks { sums: slopes.sums, sum_of_entry, sum_count, ..Blocks::default() },
                    gates.fused.gate_ends[0],
                );
                chunk.run_on_blocks(GatesKernel::BlockSlopes, blocks, constant, constant)?;
                let mut lanes = 32;
                if slopes.takes_factors == 0 {
                    let entries = rows.len() * gates.fused.entry_count() as usize;
                    chunk.run(GatesKernel::FactorSlopes, entries, &chunk.angles, &slopes)?;
                    lanes = 1 << chunk.angles.lane_bits;
                }
                chunk.run(GatesKernel::OperandSlopes, rows.len() * lanes, &chunk.angles, &slopes)?;
                let Some(output) = output.filter(|_| !is_each_own) else { return Ok(()) };
                let (count, accumulate) = (rows.len(), (rows.start > 0).into());
                chunk.launcher.add_up(Totals {
                    input: by_weights,
                    output,
                    places: call.angles.read_weights,
                    runs: weights,
                    count,
                    runs_per_row: weights,
                    accumulate,
                    ..Totals::default()
                })
            }
        })
    }
}

impl Chunk<'_> {
    /// Makes the sums of every gate and term, and the gradient of the rows by way of a given start. Returns the
    /// table of each entry's first sum, and the sums in a row.
    ///
    /// # Safety
    /// `given` must hold the gradient of the chunk's result.
    unsafe fn sum_overlaps(&self, given: usize, dtype: Dtype) -> Result<(usize, u32)> {
        let (Call { gates, space, shared, .. }, batch) = (self.call, self.launcher.batch);
        let (fused, gradients) = (&gates.fused, self.at(space.gradients));
        let is_combined = matches!(&*gates.readout, Readout::Expectations(own) if !own.are_values);
        let output = if is_combined { self.at(space.word_gradients) } else { given };
        let words = Words { input: given, output, ..shared.tables.words[1] };
        // SAFETY: the space has a buffer for the states, one for their gradient, and one for a given start.
        unsafe {
            if is_combined {
                self.run(GatesKernel::Combine, self.rows() * words.output_width as usize, &words, &())?;
            }
            if gates.has_closed_form() {
                let (input, input_width, output_width) = (words.output, words.output_width, 4 * fused.qubits);
                let overlaps =
                    Words { input, input_width, output: self.at(space.sums), output_width, ..words };
                self.run(
                    GatesKernel::ProductOverlaps,
                    self.rows() * fused.qubits as usize,
                    &self.angles,
                    &overlaps,
                )?;
                return Ok((shared.tables.sum_of_entry, output_width));
            }
            let (schedule, tiled) = self.schedule(self.call.purpose)?;
            let start = space.given.filter(|_| batch.output != 0).map_or(0, |offset| self.at(offset));
            let (kept, mut loaded) = (self.kept_states().filter(|_| schedule.segments.len() == 1), 0);
            let address =
                |slot: Option<usize>| slot.map_or(0, |own| self.at(space.states + own * space.slot_bytes));
            for step in &schedule.steps {
                let (segment, states) = match *step {
                    Step::Undo { segment, slot } => (segment, address(slot)),
                    Step::Make { .. } if kept.is_some() => continue,
                    Step::Make { ref segments, from, to } => {
                        self.run_forward(
                            Purpose::States,
                            segments.clone(),
                            [from, Some(to)].map(address),
                            dtype,
                        )?;
                        continue;
                    }
                };
                if segment + 1 == schedule.segments.len() {
                    loaded = self.seed(given, &words)?;
                }
                let (passes, mut newest) = (schedule.passes_of(segment..segment + 1), kept.unwrap_or(states));
                for number in passes.clone().rev() {
                    let is_read = number > passes.start && schedule.passes[number].changes_states;
                    let stored =
                        [if is_read { states } else { 0 }, if number > 0 { gradients } else { start }];
                    self.pass(
                        self.call.purpose,
                        number,
                        [newest, stored[0]],
                        [loaded, stored[1]],
                        words.output,
                    )?;
                    (newest, loaded) = (if stored[0] == 0 { newest } else { states }, gradients);
                }
            }
            if let Some(family) = fused.given.filter(|_| start != 0) {
                self.undo_start(family, start, dtype)?;
            }
            Ok((tiled.tables.sum_of_entry, schedule.sum_count))
        }
    }

    /// Makes the gradient of the last states, and returns where it is. That is null if the words of a stage give all of it.
    ///
    /// # Safety
    /// `given` must hold the gradient of the chunk's result, and `words` that of its values. Pure states must have been made.
    unsafe fn seed(&self, given: usize, words: &Words) -> Result<usize> {
        let (Call { gates, space, shared, .. }, gradients) = (self.call, self.at(self.call.space.gradients));
        // SAFETY: the space has a buffer for the gradient of the states.
        unsafe {
            match &*gates.readout {
                Readout::States => return Ok(given),
                Readout::Expectations(own) if own.operators.is_empty() => return Ok(0),
                Readout::Expectations(own) => {
                    for operator in 0..own.operators.len() {
                        let like = Product {
                            output: gradients,
                            factors: words.output + (own.words.len() + operator) * self.real_bytes(),
                            factor_stride: words.output_width,
                            accumulate: (operator > 0).into(),
                            ..Product::default()
                        };
                        self.multiply(operator, like)?;
                    }
                }
                Readout::Reduced { bits, is_matrix } => {
                    let reduced = self.reduced(bits, *is_matrix, given);
                    self.run(GatesKernel::Expand, self.rows() << gates.fused.qubits, &reduced, &())?;
                }
                Readout::Linear(own) => {
                    self.launcher.zero(gradients, space.slot_bytes)?;
                    let picks = Picks {
                        input: given,
                        output: gradients + own.first * self.real_bytes(),
                        ..shared.tables.picks[1]
                    };
                    if picks.count > 0 {
                        self.run(GatesKernel::Pick, self.rows() * picks.count as usize, &picks, &())?;
                    }
                }
            }
        }
        Ok(gradients)
    }
}
