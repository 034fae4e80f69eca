//! The memory that a call will take, worked out from its plan without a device.

use crate::memory::block_bytes;
use crate::pipeline::chunk_rows;
use crate::plan::Plan;
use crate::{BackendKind, Dtype, Encoding, Precision, Result};

/// The peak of [`MemoryStats`](crate::MemoryStats) for `rows` dense float64 rows of the greatest width, on the host.
pub fn estimate_memory(
    backend: BackendKind,
    encoding: &Encoding,
    qubits: u32,
    rows: usize,
    precision: Precision,
) -> Result<u128> {
    let width = *encoding.width.range(qubits.min(crate::encoding::MAX_QUBITS)).end();
    let plan = Plan::new(encoding, Some(qubits), width, Dtype::F64, precision)?;
    // A CPU reads such rows in place unless they are mapped. A GPU fills one chunk while it reads another.
    let (chunks, dtype) = match backend {
        BackendKind::Cpu => (usize::from(encoding.map.is_some()), Dtype::F64),
        BackendKind::Cuda => (2, plan.narrowed(Dtype::F64).unwrap_or(Dtype::F64)),
    };
    let step = chunk_rows(plan.width * Dtype::F64.size());
    let staged =
        crate::workers::pieces(0..rows, step).take(chunks).map(|rows| rows.len() * plan.width * dtype.size());
    Ok(block_bytes(rows as u128 * plan.state_bytes() as u128)
        + staged.map(|bytes| block_bytes(bytes as u128)).sum::<u128>())
}
