//! Launches of a circuit of gates, a chunk of rows at a time: its angles, its passes, and its read-out.

mod backward;
pub(crate) mod space;
mod tables;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice;
use qdp_kernels::gates::{self as params, Angles, MAX_BITS, SLOTS, Stage, Totals, Words};
use qdp_kernels::params::Batch;
use qdp_kernels::{GatesKernel, Kernel, THREADS};

use self::space::{Space, forward_purpose, part_bits, reduced_part_bits};
use self::tables::{Shared, Tiled, Uploaded};
use super::Launcher;
use super::scratch::Scratch;
use crate::backend::stages::{Purpose, Schedule};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::driver::context::Launch;
use crate::memory::array::Array;
use crate::program::gates::Gates;
use crate::program::gates::readout::Readout;

/// After so many gates on an amplitude, which take a fraction of a second, a call may be interrupted.
const BURST_WORK: usize = 1 << 38;

/// What the chunks of a call share.
struct Call<'a> {
    gates: &'a Gates,
    shared: Arc<Uploaded<Shared>>,
    /// Its weights are those of the batch's first row.
    angles: Angles,
    space: Space,
    scratch: Scratch,
    _weights: Option<Scratch>,
    is_captured: bool,
    /// Gates on an amplitude since the last wait.
    queued: Cell<usize>,
}

/// Some rows of a call, for which its working space has room.
struct Chunk<'a> {
    call: &'a Call<'a>,
    launcher: Launcher<'a>,
    angles: Angles,
}

impl<'a> Launcher<'a> {
    /// The weights of the batch's rows on the device, and what keeps them there.
    fn weights(&self, gates: &Gates, angles: &mut Angles) -> Result<Option<Scratch>> {
        let (count, first) = (gates.fused.expressions.weights as usize, self.batch.first_row);
        let own = self.task.weights.map(|all| {
            if all.axes().len() == 2 { all.slice(first..first + self.batch.rows) } else { all.clone() }
        });
        angles.weight_stride = if own.as_ref().is_some_and(|own| own.axes().len() == 2) { count } else { 0 };
        angles.weights_are_double = own.as_ref().is_none_or(|own| own.dtype() == Dtype::F64).into();
        angles.shared_gates = gates.fused.gate_ends[usize::from(angles.weight_stride == 0)];
        angles.weights = own.as_ref().map_or(0, Array::address);
        let on_host = own.as_ref().map_or(gates.weights.as_deref().map(cast_slice), Array::bytes);
        let uploaded =
            on_host.filter(|bytes| !bytes.is_empty()).map(|bytes| self.upload(bytes)).transpose()?;
        angles.weights = uploaded.as_ref().map_or(angles.weights, Scratch::address);
        Ok(uploaded)
    }

    fn call<'g>(&self, gates: &'g Gates, is_backward: bool) -> Result<Call<'g>> {
        let (shared, is_captured) = (
            tables::shared(self.cuda.context, gates)?,
            self.task.allocator.is_some() && self.stream.is_capturing()?,
        );
        if is_captured {
            shared.keep_for_graph();
        }
        let mut angles = shared.tables.angles;
        let _weights = self.weights(gates, &mut angles)?;
        let space = Space::new(self.plan, gates, self.batch.rows, angles.shared_gates, is_backward)?;
        let scratch = self.scratch(space.bytes)?;
        let [values, scales, matrices, turns, adjoints] =
            [space.values, space.scales, space.matrices, space.turns, space.adjoints]
                .map(|offset| scratch.address() + offset);
        let angles = Angles { values, scales, matrices, turns, adjoints, ..angles };
        Ok(Call { gates, shared, angles, space, scratch, _weights, is_captured, queued: Cell::new(0) })
    }

    /// Calls `work` for each chunk once its angles are queued. The chunk's batch has `row_bytes` of output a row.
    fn each_chunk(
        &self,
        call: &Call,
        row_bytes: usize,
        work: impl Fn(&Chunk, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        pieces(0..self.batch.rows, call.space.rows).try_for_each(|rows| {
            let batch = Batch {
                output: self.batch.output + rows.start * row_bytes,
                ..self.batch.of_rows(rows.clone())
            };
            let weight_bytes =
                call.angles.weight_stride * if call.angles.weights_are_double == 1 { 8 } else { 4 };
            let angles = Angles { weights: call.angles.weights + rows.start * weight_bytes, ..call.angles };
            // SAFETY: these are some of the batch's rows. No kernel may count as the last to report a bad one.
            let launcher = unsafe { self.with_batch(self.plan, &batch) }.with_on_checked(&|| Ok(()));
            let chunk = Chunk { call, launcher, angles };
            let own = (angles.gate_count - angles.shared_gates + angles.term_count) as usize;
            // SAFETY: both take the angles, whose buffers have room for these rows.
            unsafe {
                chunk.run(GatesKernel::Expressions, rows.len() << angles.lane_bits, &angles, &())?;
                chunk.run(
                    GatesKernel::Matrices,
                    rows.len() * own + angles.shared_gates as usize,
                    &angles,
                    &(),
                )?;
            }
            work(&chunk, rows)
        })
    }

    pub(super) fn gates(&self, gates: &Gates, dtype: Dtype) -> Result<()> {
        self.each_chunk(&self.call(gates, false)?, self.plan.result_bytes(), |chunk, _| chunk.forward(dtype))
    }
}

impl Chunk<'_> {
    /// # Safety
    /// As for [`Launcher::run`].
    unsafe fn run<A, B>(&self, kernel: GatesKernel, threads: usize, first: &A, second: &B) -> Result<()> {
        let launch = Launch::new(
            Kernel::Gates { kernel, real: self.launcher.real },
            threads.div_ceil(THREADS as usize),
        );
        // SAFETY: the caller vouches for the parameters.
        unsafe { self.launcher.run(&launch, first, second) }
    }

    fn rows(&self) -> usize {
        self.launcher.batch.rows
    }

    fn real_bytes(&self) -> usize {
        self.launcher.amplitude_bytes() / 2
    }

    fn at(&self, offset: usize) -> usize {
        self.call.scratch.address() + offset
    }

    /// Where the caller keeps the chunk's states for a backward pass, if it does.
    fn kept_states(&self) -> Option<usize> {
        let first = self.launcher.batch.first_row;
        self.launcher.task.states.map(|all| all.slice(first..first + self.rows()).address())
    }

    /// Where the chunk's states are after its last gate, unless they are the result.
    fn states(&self) -> usize {
        self.kept_states().unwrap_or(self.at(self.call.space.states))
    }

    fn schedule(&self, purpose: Purpose) -> Result<(Arc<Schedule>, Arc<Uploaded<Tiled>>)> {
        let (gates, precision) = (self.call.gates, self.launcher.plan.precision);
        let tiled = tables::tiled(self.launcher.cuda.context, gates, precision, purpose)?;
        if self.call.is_captured {
            tiled.keep_for_graph();
        }
        Ok((tables::schedule(gates, precision, purpose)?, tiled))
    }

    /// Adds up `runs` runs of `count` values into rows of `row_stride` values.
    ///
    /// # Safety
    /// Both must have room for that.
    unsafe fn add_up(&self, totals: Totals) -> Result<()> {
        let lane_bits = totals.count.div_ceil(8).next_power_of_two().min(THREADS as usize).ilog2();
        // SAFETY: the caller vouches for the memory.
        unsafe {
            self.run(GatesKernel::Totals, totals.runs << lane_bits, &Totals { lane_bits, ..totals }, &())
        }
    }

    /// Columns as they are in memory, where a state has no idle qubits. Those lead beyond any batch.
    fn in_memory(&self, columns: &[u64]) -> [u64; MAX_BITS] {
        let (qubits, held) = (self.call.gates.fused.qubits, self.call.gates.fused.held_qubits());
        let stored = |&index: &u64| {
            index & ((1 << qubits) - 1)
                | index >> held << qubits
                | (index & ((1 << held) - 1)) >> qubits << 56
        };
        std::array::from_fn(|bit| columns.get(bit).map_or(0, stored))
    }

    /// Runs a pass, and leaves its sums among the chunk's.
    ///
    /// # Safety
    /// Each of `states` and `gradients`, to load and to store, must be null or have room for the chunk's states.
    /// A pass that loads or stores a given start must do so in a buffer of its own, unless it keeps the frame.
    unsafe fn pass(
        &self,
        purpose: Purpose,
        number: usize,
        states: [usize; 2],
        gradients: [usize; 2],
    ) -> Result<()> {
        let ((schedule, tiled), Call { gates, space, queued, .. }) = (self.schedule(purpose)?, self.call);
        let (pass, is_backward, part_bits) =
            (&schedule.passes[number], purpose == Purpose::Gradient, part_bits(&gates.fused));
        let mut columns = [self.in_memory(&pass.columns); 2];
        if number == 0 {
            columns[usize::from(is_backward)] = self.in_memory(&schedule.given_columns);
        }
        let sums = self.at(space.sums) + pass.sums.start as usize * self.real_bytes();
        let params = params::Pass {
            stages: tiled.tables.stages + pass.stages.start * size_of::<Stage>(),
            parities: tiled.tables.parities,
            states,
            gradients,
            sums: if part_bits == 0 { sums } else { self.at(space.parts) },
            word_gradients: self.at(space.word_gradients),
            stage_count: pass.stages.len() as u32,
            first_sum: pass.sums.start,
            sum_stride: if part_bits == 0 { schedule.sum_count } else { pass.sums.len() as u32 },
            word_count: gates.readout.words().len() as u32,
            is_first: (number == 0).into(),
            zero: 0,
            columns,
        };
        let (tile_bits, amplitudes) = (
            tables::geometry(self.launcher.plan.precision).tile_bits,
            self.rows() << gates.fused.held_qubits(),
        );
        if queued.get() > BURST_WORK {
            queued.set(0);
            self.launcher.catch_up()?;
        }
        queued.set(
            queued.get().saturating_add(amplitudes.max(1 << 20).saturating_mul(SLOTS * pass.stages.len())),
        );
        let kernel = if is_backward { GatesKernel::Backward } else { GatesKernel::Forward };
        let launch = Launch {
            threads: 1 << (tile_bits - SLOTS as u32),
            shared_bytes: self.launcher.amplitude_bytes() << tile_bits << u32::from(is_backward),
            ..Launch::new(
                Kernel::Gates { kernel, real: self.launcher.real },
                amplitudes.div_ceil(1 << tile_bits),
            )
        };
        // SAFETY: the schedule is for this launch's tiles, the space was sized from it, and the caller vouches for the rest.
        unsafe {
            self.launcher.run(&launch, &self.angles, &params)?;
            if part_bits == 0 || pass.sums.is_empty() {
                return Ok(());
            }
            let (runs_per_row, row_stride) = (pass.sums.len(), schedule.sum_count as usize);
            let (input, runs) = (params.sums, self.rows() * runs_per_row);
            self.add_up(Totals {
                input,
                output: sums,
                runs,
                count: 1 << part_bits,
                runs_per_row,
                row_stride,
                ..Totals::default()
            })
        }
    }

    /// Runs a forward schedule.
    ///
    /// # Safety
    /// `states` must have room for the chunk's, unless the schedule is one pass from zero that only sums words.
    unsafe fn run_forward(&self, purpose: Purpose, states: usize, dtype: Dtype) -> Result<()> {
        let (Launcher { plan, batch, .. }, fused) = (self.launcher, &self.call.gates.fused);
        let given = fused.given.map_or(0, |_| self.call.space.given.map_or(states, |offset| self.at(offset)));
        if let Some(family) = fused.given {
            let (plan, batch) = (plan.of_start(family), Batch { output: given, ..*batch });
            // SAFETY: the same rows, and room for their states.
            unsafe { self.launcher.with_batch(&plan, &batch) }.normalise(&family, dtype)?;
        }
        let ((schedule, _), is_wanted) =
            (self.schedule(purpose)?, purpose == Purpose::States || self.kept_states().is_some());
        schedule.passes.iter().enumerate().try_for_each(|(number, pass)| {
            let is_read = pass.changes_states && (is_wanted || number + 1 < schedule.passes.len());
            let both = [if number == 0 { given } else { states }, if is_read { states } else { 0 }];
            // SAFETY: the space gives the start a buffer of its own wherever it must have one.
            unsafe { self.pass(purpose, number, both, [0; 2]) }
        })
    }

    /// `values` are those of the read-out, or their gradient.
    fn reduced(&self, bits: &[u32], is_matrix: bool, values: usize) -> params::Reduced {
        let (fused, space) = (&self.call.gates.fused, &self.call.space);
        params::Reduced {
            states: self.states(),
            values,
            gradients: self.at(space.gradients),
            kept_mask: bits.iter().map(|bit| 1 << bit).sum(),
            kept_count: bits.len() as u32,
            is_matrix: is_matrix.into(),
            lane_bits: (fused.qubits - bits.len() as u32).min(5),
            part_bits: reduced_part_bits(fused, bits.len()),
            kept: std::array::from_fn(|at| bits.get(at).map_or(0, |&bit| bit as u8)),
        }
    }

    fn forward(&self, dtype: Dtype) -> Result<()> {
        let (Call { gates, space, shared, .. }, output) = (self.call, self.launcher.batch.output);
        let (states, sums, plan) = (self.states(), self.at(space.sums), self.launcher.plan);
        // SAFETY: the output has room for the read-out, and the space for what leads to it.
        unsafe {
            match &*gates.readout {
                Readout::States => self.run_forward(Purpose::States, output, dtype),
                Readout::Expectations(_) => {
                    let combine = Words { input: sums, output, ..shared.tables.words[0] };
                    if gates.has_closed_form() {
                        let words = Words { output: sums, output_width: combine.input_width, ..combine };
                        self.run(
                            GatesKernel::ProductWords,
                            self.rows() * words.output_width as usize,
                            &self.angles,
                            &words,
                        )?;
                    } else {
                        self.run_forward(forward_purpose(gates), states, dtype)?;
                    }
                    self.run(GatesKernel::Combine, self.rows() * plan.result_width(), &combine, &())
                }
                Readout::Reduced { bits, is_matrix } => {
                    self.run_forward(Purpose::States, states, dtype)?;
                    let (direct, input) = (self.reduced(bits, *is_matrix, output), self.at(space.parts));
                    let threads =
                        (self.rows() * plan.result_width()) << (direct.lane_bits + direct.part_bits);
                    if direct.part_bits == 0 {
                        return self.run(GatesKernel::Reduce, threads, &direct, &());
                    }
                    self.run(
                        GatesKernel::Reduce,
                        threads,
                        &params::Reduced { values: input, ..direct },
                        &(),
                    )?;
                    let (runs, count) =
                        (self.rows() * plan.result_bytes() / self.real_bytes(), 1 << direct.part_bits);
                    self.add_up(Totals {
                        input,
                        output,
                        runs,
                        count,
                        runs_per_row: runs,
                        ..Totals::default()
                    })
                }
            }
        }
    }
}
