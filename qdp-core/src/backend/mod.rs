//! What the pipeline asks of a device.

pub(crate) mod cpu;
pub(crate) mod cuda;
mod stages;

use std::ops::Range;
use std::sync::Arc;

use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::{Interrupt, Workers};
use crate::memory::array::{Array, Device, Place, element_count};
use crate::memory::pool::{Memory, MemoryStats, Pool};
use crate::memory::staging::{Staging, chunk_rows};
use crate::memory::state::{State, array_in};
use crate::program::plan::Plan;

/// One batch to make.
pub(crate) struct Task<'a> {
    pub plan: &'a Plan,
    /// The rows of the source. Jobs and their errors count rows as the source does.
    pub rows: Range<usize>,
    pub validate: bool,
    /// Even long work is only queued, and a bad row gives NaN.
    pub never_waits: bool,
    pub workers: &'a Workers,
    pub interrupt: Interrupt<'a>,
    /// Dense weights that have been checked against the plan, in place of any that are bound.
    pub weights: Option<&'a Array>,
    pub allocator: Option<Allocator<'a>>,
    /// Where a read-out's states are kept between the forward and the backward pass.
    pub states: Option<&'a Array>,
    /// One for each row of the source.
    pub seeds: Option<&'a Array>,
}

/// Gives a writable array of at least so many bytes on the GPU, which its owner frees in the order of the input's
/// stream. With one, a call that never waits can be captured in a CUDA graph.
pub type Allocator<'a> = &'a (dyn Fn(usize) -> Result<Array> + Sync);

/// The most that a back end keeps for [`Backend::room_for_copy`].
const COPIES_BYTES: usize = 128 << 20;

fn host_array<M: Memory>(pool: &Arc<Pool<M>>, shape: [usize; 2], dtype: Dtype) -> Result<Array> {
    Ok(array_in(pool.take(element_count(shape)? * dtype.size())?.0, Device::Cpu, &shape, dtype))
}

/// To spare less memory than this is not worth another chunk.
const LEAST_CHUNK_BYTES: usize = 64 << 10;

impl Task<'_> {
    /// For a part of its plan that takes no weights.
    fn without_weights(&self) -> Self {
        Self { rows: self.rows.clone(), weights: None, states: None, ..*self }
    }

    /// The most rows of `dtype` in a chunk, on a device that stages so many `chunks` at once.
    pub fn chunk_rows(&self, dtype: Dtype, chunks: usize) -> usize {
        let (row_bytes, rows) = ((self.plan.width * dtype.size()).max(1), self.rows.len());
        let allowed = (self.plan.staged_share * rows as f64 * self.plan.state_bytes() as f64) as usize;
        if rows.saturating_mul(row_bytes) <= allowed {
            return chunk_rows(row_bytes);
        }
        ((allowed / chunks).max(LEAST_CHUNK_BYTES) / row_bytes).clamp(1, chunk_rows(row_bytes))
    }

    /// Memory for the result, and the fence that writing it must wait for.
    fn allocate<M: Memory>(&self, pool: &Arc<Pool<M>>, device: Device) -> Result<(Array, Option<M::Fence>)> {
        let bytes = self.rows.len() as u128 * self.plan.result_bytes() as u128;
        let (block, fence) = pool.take(usize::try_from(bytes).map_err(|_| pool.refuse(bytes))?)?;
        Ok((
            array_in(block, device, &[self.rows.len(), self.plan.result_width()], self.plan.result_dtype()),
            fence,
        ))
    }
}

/// The dense arrays of a backward pass, all on the engine's device and of its precision.
pub struct Backward {
    /// The rows that were encoded.
    pub input: Array,
    /// Their states, where [`Program::backward_needs_states`](crate::Program::backward_needs_states).
    pub states: Option<Array>,
    /// The gradient of the result, as PyTorch defines it: ∂/∂Re + i ∂/∂Im.
    pub result_gradient: Array,
    /// Takes the gradient of the input. Only a circuit can do without.
    pub out: Option<Array>,
    /// Takes the gradient of the weights.
    pub weights_out: Option<Array>,
}

/// What stands for a state in a matrix of fidelities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Features {
    /// Its amplitudes, real or complex. The fidelity is the squared magnitude of an inner product.
    Amplitudes,
    /// Three coordinates for each qubit. The fidelity is the product of max(0, 1 − |r − s|² / 4).
    Points,
    /// The complex tensors of a matrix product state, each by its left bond, its qubit and its right bond.
    Sites { bond: usize },
}

/// A part of a matrix of fidelities. Each array is two-dimensional, with the values of a row side by side.
pub struct Gram {
    pub features: Features,
    pub left: Array,
    /// Without it, `left` is compared with itself: `out` is then exactly symmetric, with a unit diagonal.
    pub right: Option<Array>,
    pub out: Array,
    /// Takes the transpose of `out`.
    pub mirror: Option<Array>,
}

pub(crate) trait Backend: Send + Sync {
    fn device(&self) -> Device;
    fn stats(&self) -> MemoryStats;
    fn empty_cache(&self);
    /// Fails if a result of this size could not be made.
    fn check_room(&self, bytes: u128) -> Result<()>;
    /// Fails unless a plan may ask for tensor cores.
    fn check_tensor_cores(&self) -> Result<()>;
    /// Memory on the host that this device reads quickly, for rows that are soon dropped and followed by as many.
    /// It is used again, since zeroing new memory takes one thread longer than filling it takes them all.
    fn room_for_copy(&self, shape: [usize; 2], dtype: Dtype) -> Result<Array>;
    /// Begins a task whose input is at `input`, and allocates its result unless `out` is given.
    fn start<'a>(&'a self, task: &'a Task, input: Place, out: Option<Array>) -> Result<Box<dyn Job + 'a>>;
    /// The arrays have been checked against the plan.
    fn backward(&self, task: &Task, arrays: Backward) -> Result<()>;
    /// The arrays have been checked against each other. Returns false where the device has no kernel for them.
    fn fidelities(&self, gram: &Gram, workers: &Workers, interrupt: Interrupt) -> Result<bool>;
}

/// A task under way. A bad row may come out of any later call, and out of `finish` at the latest.
pub(crate) trait Job {
    /// Encodes the task's rows straight from `input`, or returns false if they must be staged.
    fn encode_in_place(&mut self, input: &Array) -> Result<bool>;
    /// The dtype in which this back end wants values of `dtype` staged, and the one for values beyond its range.
    fn staged_dtypes(&self, dtype: Dtype) -> [Dtype; 2];
    /// Room for the next chunk of rows.
    fn stage(&mut self, bytes: usize) -> Result<Box<dyn Staging + '_>>;
    /// Encodes rows from the start of the chunk that was staged last.
    fn encode_staged(&mut self, rows: Range<usize>, dtype: Dtype) -> Result<()>;
    /// Fails if a bad row is already known.
    fn poll(&mut self) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<State>;
}
