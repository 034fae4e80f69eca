//! Launches of a circuit of gates, a chunk of rows at a time: its angles, its passes, and its read-out.

mod backward;
mod passes;
mod readouts;
mod shortcuts;
pub(crate) mod space;
mod start;
mod tables;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::gates::{Angles, Block, Blocks};
use qdp_kernels::params::Batch;
use qdp_kernels::{GatesKernel, THREADS};

pub(super) use self::backward::Gradients;
use self::space::{Space, forward_purpose};
use self::tables::Shared;
use super::Launcher;
use super::scratch::Scratch;
use super::uploaded::Uploaded;
use super::weights::Weights;
use crate::backend::stages::Purpose;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::pieces;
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
    purpose: Purpose,
    /// Gates on an amplitude since the last wait.
    queued: Cell<usize>,
    /// Which of the space's tables of factors have been made.
    has_factors: [Cell<bool>; 2],
}

/// Some rows of a call, for which its working space has room.
struct Chunk<'a> {
    call: &'a Call<'a>,
    launcher: Launcher<'a>,
    angles: Angles,
}

impl<'a> Launcher<'a> {
    fn call<'g>(&self, gates: &'g Gates, purpose: Purpose) -> Result<Call<'g>> {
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
        let space = Space::new(self.plan, gates, self.batch.rows, weights.stride == 0, purpose)?;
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
            purpose,
            queued: Cell::new(0),
            has_factors: Default::default(),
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
        self.each_chunk(&self.call(gates, forward_purpose(gates))?, self.plan.result_bytes(), |chunk, _| {
            chunk.forward(dtype)
        })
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
            let blocks = Blocks { inverts: self.call.purpose.is_backward().into(), ..Blocks::default() };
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
            let for_rows = (self.rows() << (2 * bits - 2)).next_multiple_of(THREADS as usize);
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

    /// Where the values of the read-out's words and operators go.
    fn values(&self) -> usize {
        match &*self.call.gates.readout {
            Readout::Expectations(own) if own.are_values => self.launcher.batch.output,
            _ => self.at(self.call.space.sums),
        }
    }
}
