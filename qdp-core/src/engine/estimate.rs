//! The memory that a call will take, worked out from its plan without a device.

use super::request::BackendKind;
use crate::backend::cuda::launch::gates::space::working_bytes;
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::memory::pool::block_bytes;
use crate::memory::staging::chunk_rows;
use crate::program::Program;
use crate::program::family::Family;
use crate::program::plan::Plan;

/// The peak of [`MemoryStats`](crate::MemoryStats) for `rows` dense float64 rows of `width` values, on the host.
pub fn estimate_memory(
    backend: BackendKind,
    program: &Program,
    qubits: Option<u32>,
    width: usize,
    rows: usize,
    precision: Precision,
) -> Result<u128> {
    let plan = Plan::new(program, qubits, width, Dtype::F64, precision)?;
    // A CPU reads such rows in place unless they are mapped. A GPU fills one chunk while it reads another.
    let (chunks, dtype) = match backend {
        BackendKind::Cpu => (usize::from(program.map.is_some()), Dtype::F64),
        BackendKind::Cuda => (2, plan.narrowed(Dtype::F64).unwrap_or(Dtype::F64)),
    };
    let step = chunk_rows(plan.width * Dtype::F64.size());
    let staged = pieces(0..rows, step).take(chunks).map(|rows| rows.len() * plan.width * dtype.size());
    let working = match (&plan.family, backend) {
        (Family::Gates(gates), BackendKind::Cuda) => {
            let weights = gates.fused.expressions.weights as u128 * 8;
            block_bytes(working_bytes(&plan, gates, rows.min(step), true, false)? as u128)
                + if weights > 0 { block_bytes(weights) } else { 0 }
        }
        (Family::Gates(gates), BackendKind::Cpu) => {
            let states = u128::from(gates.fused.given.is_some()) + u128::from(gates.is_mixed());
            (states * plan.state_bytes() as u128) >> u32::from(gates.is_mixed())
        }
        _ => 0,
    };
    Ok(block_bytes(rows as u128 * plan.result_bytes() as u128)
        + staged.map(|bytes| block_bytes(bytes as u128)).sum::<u128>()
        + working)
}

/// The working space of a call on a GPU's own rows, if one buffer is all that it asks its allocator for.
pub fn gpu_space(
    program: &Program,
    [rows, width]: [usize; 2],
    precision: Precision,
    shares_weights: bool,
    is_backward: bool,
) -> Result<Option<usize>> {
    match &program.family {
        Family::Gates(gates) if gates.fused.given.is_none() => {
            let plan = Plan::new(program, None, width, Dtype::F64, precision)?;
            working_bytes(&plan, gates, rows.max(1), shares_weights, is_backward).map(Some)
        }
        _ => Ok(None),
    }
}
