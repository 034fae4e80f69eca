//! The memory that a call will take, worked out from its plan without a device.

use super::request::BackendKind;
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::memory::pool::block_bytes;
use crate::memory::staging::chunk_rows;
use crate::program::Program;
use crate::program::plan::Plan;
use crate::program::width::MAX_QUBITS;

/// The peak of [`MemoryStats`](crate::MemoryStats) for `rows` dense float64 rows of the greatest width, on the host.
pub fn estimate_memory(
    backend: BackendKind,
    program: &Program,
    qubits: u32,
    rows: usize,
    precision: Precision,
) -> Result<u128> {
    let width = *program.width.range(qubits.min(MAX_QUBITS)).end();
    let plan = Plan::new(program, Some(qubits), width, Dtype::F64, precision)?;
    // A CPU reads such rows in place unless they are mapped. A GPU fills one chunk while it reads another.
    let (chunks, dtype) = match backend {
        BackendKind::Cpu => (usize::from(program.map.is_some()), Dtype::F64),
        BackendKind::Cuda => (2, plan.narrowed(Dtype::F64).unwrap_or(Dtype::F64)),
    };
    let step = chunk_rows(plan.width * Dtype::F64.size());
    let staged = pieces(0..rows, step).take(chunks).map(|rows| rows.len() * plan.width * dtype.size());
    Ok(block_bytes(rows as u128 * plan.state_bytes() as u128)
        + staged.map(|bytes| block_bytes(bytes as u128)).sum::<u128>())
}
