//! Launches of a circuit of gates, a chunk of rows at a time: its angles, its passes, and its read-out.

mod backward;
mod readouts;
pub(crate) mod space;
mod start;
mod tables;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::gates::{self as params, Angles, Block, Blocks, MAX_BITS, SLOTS, Stage, Totals};
use qdp_kernels::params::Batch;
use qdp_kernels::{GatesKernel, Kernel, THREADS};

pub(super) use self::backward::Gradients;
use self::space::{Space, part_bits};
use self::tables::{Shared, Tiled};
use super::Launcher;
use super::scratch::Scratch;
use super::uploaded::Uploaded;
use super::weights::Weights;
use crate::backend::stages::{Purpose, Schedule};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::driver::context::Launch;
use crate::program::gates::Gates;
use crate::program::gates::readout::Readout;

/// What the chunks of a call share.
struct Call<'a> {
    gates: &'a Gates,
    shared: Arc<Uploaded<Shared>>,
    /// It has no weights yet.
    angles: Angles,
    space: Space,
    scratch: Scratch,
    weights: Weights,
    is_captured: bool,
    is_backward: bool,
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
    fn call<'g>(&self, gates: &'g Gates, is_backward: bool) -> Result<Call<'g>> {
        let (shared, is_captured) = (tables::shared(self.cuda.context, gates)?, self.is_captured()?);
        if is_captured {
            shared.keep_for_graph();
        }
        let weights = self.weights(gates.fused.expressions.weights as usize)?;
        let angles = Angles {
            weight_stride: weights.stride,
            weights_are_double: weights.is_double.into(),
            shared_gates: gates.fused.gate_ends[usize::from(weights.stride == 0)],
            ..shared.tables.angles
        };
        let space = Space::new(self.plan, gates, self.batch.rows, angles.shared_gates, is_backward)?;
        let scratch = self.scratch(space.bytes).map_err(|error| gates.explained(error))?;
        let [values, scales, matrices, turns, adjoints] =
            [space.values, space.scales, space.matrices, space.turns, space.adjoints]
                .map(|offset| scratch.address() + offset);
        let angles = Angles { values, scales, matrices, turns, adjoints, ..angles };
        Ok(Call {
            gates,
            shared,
            angles,
            space,
            scratch,
            weights,
            is_captured,
            is_backward,
            queued: Cell::new(0),
        })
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
            let angles = Angles { weights: call.weights.of_row(rows.start), ..call.angles };
            // SAFETY: these are some of the batch's rows. No kernel may count as the last to report a bad one.
            let launcher = unsafe { self.with_batch(self.plan, &batch) }.with_on_checked(&|| Ok(()));
            let chunk = Chunk { call, launcher, angles };
            chunk.make_matrices()?;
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
        // SAFETY: the caller vouches for the parameters.
        unsafe { self.launcher.run_threads(kernel, threads, first, second) }
    }

    /// Checks the rows, and makes their matrices and phase terms.
    fn make_matrices(&self) -> Result<()> {
        let (angles, threads) = (&self.angles, THREADS as usize);
        let own = (angles.gate_count - angles.shared_gates + angles.term_count) as usize;
        let (blocks, for_rows) = (
            (self.rows() * own + angles.shared_gates as usize).div_ceil(threads),
            self.rows() << angles.lane_bits,
        );
        // SAFETY: all take the angles, whose buffers have room for these rows.
        unsafe {
            if angles.node_count > 0 {
                self.run(GatesKernel::Expressions, for_rows, angles, &())?;
            }
            let checking = if angles.node_count > 0 { 0 } else { for_rows };
            self.run(GatesKernel::Matrices, blocks * threads + checking, angles, &(blocks as u32))?;
            let blocks = Blocks { inverts: self.call.is_backward.into(), ..Blocks::default() };
            self.run_on_blocks(GatesKernel::Blocks, blocks, 0, angles.shared_gates)
        }
    }

    /// Launches a kernel for the blocks of each size, from the entry `first` on. Up to `shared`, it runs for one row.
    ///
    /// # Safety
    /// As for [`Launcher::run`].
    unsafe fn run_on_blocks(&self, kernel: GatesKernel, like: Blocks, first: u32, shared: u32) -> Result<()> {
        for (bits, (all, table)) in
            (1..).zip(self.call.gates.fused.blocks.iter().zip(self.call.shared.tables.blocks))
        {
            let [first, shared] = [first, shared].map(|end| all.partition_point(|block| block.entry < end));
            let for_rows = (self.rows() << (2 * bits)).next_multiple_of(THREADS as usize);
            let blocks = Blocks {
                blocks: table + first * size_of::<Block>(),
                bits,
                shared: (shared - first) as u32,
                ..like
            };
            let threads = (shared - first) * THREADS as usize + (all.len() - shared) * for_rows;
            if threads > 0 {
                // SAFETY: the caller vouches for the parameters.
                unsafe { self.run(kernel, threads, &self.angles, &blocks) }?;
            }
        }
        Ok(())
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
        let stride = self.launcher.plan.state_bytes() >> u32::from(self.call.gates.is_packed());
        self.launcher.task.states.map(|all| all.address() + first * stride)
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

    /// Where the values of the read-out's words and operators go.
    fn values(&self) -> usize {
        match &*self.call.gates.readout {
            Readout::Expectations(own) if own.are_values => self.launcher.batch.output,
            _ => self.at(self.call.space.sums),
        }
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
        word_gradients: usize,
    ) -> Result<()> {
        let ((schedule, tiled), Call { gates, space, queued, .. }) = (self.schedule(purpose)?, self.call);
        let (pass, is_backward, part_bits) =
            (&schedule.passes[number], purpose == Purpose::Gradient, part_bits(&gates.fused));
        let mut columns = [self.in_memory(&pass.columns); 2];
        if number == 0 {
            columns[usize::from(is_backward)] = self.in_memory(&schedule.given_columns);
        }
        let sums = if is_backward { self.at(space.sums) } else { self.values() }
            + pass.sums.start as usize * self.real_bytes();
        let (tile_bits, amplitudes) = (
            tables::geometry(gates, self.launcher.plan.precision).tile_bits,
            self.rows() << gates.fused.held_qubits(),
        );
        // A state of up to nine qubits has no more than a warp, and a multiprocessor runs four warps at full speed.
        let is_small = tile_bits == 12 && gates.fused.qubits <= 9;
        let idle_bits =
            u32::from(is_small && amplitudes >> (tile_bits - 1) < self.launcher.cuda.limits.multiprocessors);
        let params = params::Pass {
            stages: tiled.tables.stages + pass.stages.start * size_of::<Stage>(),
            parities: tiled.tables.parities,
            sign_tables: tiled.tables.sign_tables,
            states,
            gradients,
            sums: if part_bits == 0 { sums } else { self.at(space.parts) },
            word_gradients,
            stage_count: pass.stages.len() as u32,
            first_sum: pass.sums.start,
            sum_stride: if part_bits == 0 { schedule.sum_count } else { pass.sums.len() as u32 },
            word_count: gates.readout.value_count() as u32,
            is_first: (number == 0).into(),
            zero: 0,
            spread: (gates.is_real && !gates.is_packed()).into(),
            idle_bits,
            columns,
        };
        self.launcher.pace(queued, amplitudes, SLOTS * pass.stages.len())?;
        let kernel = match (gates.is_real, is_backward) {
            (false, false) => GatesKernel::Forward,
            (false, true) => GatesKernel::Backward,
            (true, false) => GatesKernel::RealForward,
            (true, true) => GatesKernel::RealBackward,
        };
        let launch = Launch {
            threads: 1 << (tile_bits - SLOTS as u32),
            shared_bytes: tables::amplitude_bytes(gates, self.launcher.plan.precision)
                << tile_bits
                << u32::from(is_backward),
            ..Launch::new(
                Kernel::Gates { kernel, real: self.launcher.real },
                amplitudes.div_ceil(1 << tile_bits >> idle_bits),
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
            self.launcher.add_up(Totals {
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

    /// Runs segments of a forward schedule, from the states at `from` unless they are the first.
    ///
    /// # Safety
    /// `states` must have room for the chunk's, unless the schedule is one pass from zero that only sums words.
    unsafe fn run_forward(
        &self,
        purpose: Purpose,
        segments: Range<usize>,
        [mut from, states]: [usize; 2],
        dtype: Dtype,
    ) -> Result<()> {
        if let Some(family) = self.call.gates.fused.given.filter(|_| segments.start == 0) {
            from = self.call.space.given.map_or(states, |offset| self.at(offset));
            // SAFETY: either has room for the states.
            unsafe { self.make_start(family, from, dtype) }?;
        }
        let ((schedule, _), is_wanted) = (
            self.schedule(purpose)?,
            purpose == Purpose::States
                || self.kept_states().is_some()
                || !self.call.gates.readout.has_only_words(),
        );
        schedule.passes_of(segments).try_for_each(|number| {
            let is_read =
                schedule.passes[number].changes_states && (is_wanted || number + 1 < schedule.passes.len());
            let both = [std::mem::replace(&mut from, states), if is_read { states } else { 0 }];
            // SAFETY: the space gives the start a buffer of its own wherever it must have one.
            unsafe { self.pass(purpose, number, both, [0; 2], 0) }
        })
    }
}
