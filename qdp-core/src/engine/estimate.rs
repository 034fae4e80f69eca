//! The memory that a call will take, worked out from its plan without a device.

use super::request::BackendKind;
use crate::backend::cuda::launch::gates::space::working_bytes;
use crate::backend::cuda::launch::{draws, parts};
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::memory::pool::block_bytes;
use crate::memory::staging::chunk_rows;
use crate::program::Program;
use crate::program::family::Family;
use crate::program::gates::readout::Readout;
use crate::program::plan::Plan;

/// The working space for so many rows at a time.
fn working(backend: BackendKind, plan: &Plan, rows: usize) -> Result<u128> {
    let of_part = |program, dtype, rows| working(backend, &plan.of_part(program, dtype)?, rows);
    let (is_gpu, real) = (backend == BackendKind::Cuda, plan.precision.dtype().real().size());
    let padded =
        |sizes: &[usize]| block_bytes(sizes.iter().map(|bytes| bytes.next_multiple_of(256) as u128).sum());
    Ok(match &plan.family {
        Family::Gates(gates) if is_gpu => block_bytes(working_bytes(plan, gates, rows, true, None)? as u128),
        Family::Gates(gates) => {
            let is_read = !(matches!(*gates.readout, Readout::States) || gates.has_closed_form());
            let states = u128::from(gates.fused.given.is_some()) + u128::from(is_read);
            (states * plan.state_bytes() as u128) >> u32::from(gates.is_packed())
        }
        Family::Parts(own) => {
            let (rows, sizes) =
                if is_gpu { parts::space(plan, own, rows, false) } else { (1, own.row_bytes(real, false)) };
            let mut each = own
                .steps
                .iter()
                .map(|step| of_part(&own.programs[step.program], Dtype::F64, rows * step.instances));
            padded(&sizes) + each.try_fold(0, |most, own| own.map(|own| own.max(most)))?
        }
        Family::Draws(own) => {
            let (rows, sizes) = draws::space(plan, own, if is_gpu { rows } else { 1 })?;
            let programs = own.source.iter().chain(own.groups.iter().map(|group| &group.program));
            let mut each = programs.map(|program| of_part(program, Dtype::F64, rows));
            padded(&sizes) + each.try_fold(0, |most, own| own.map(|own| own.max(most)))?
        }
        _ => 0,
    })
}

/// The peak of [`MemoryStats`](crate::MemoryStats) for `rows` dense float64 rows of `width` values, on the host. On a
/// CPU it has a circuit's working states too, which are not from the pool.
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
    let weights = plan.family.signature().filter(|own| backend == BackendKind::Cuda && own.weights > 0);
    let working = working(backend, &plan, rows.min(step))?
        + weights.map_or(0, |own| block_bytes(8 * own.weights as u128));
    Ok(block_bytes(rows as u128 * plan.result_bytes() as u128)
        + staged.map(|bytes| block_bytes(bytes as u128)).sum::<u128>()
        + working)
}

/// The working space of a call on a GPU's own rows, if one buffer is all that it asks its allocator for. For a
/// backward pass, `by_rows` tells whether the rows get a gradient.
pub fn gpu_space(
    program: &Program,
    [rows, width]: [usize; 2],
    precision: Precision,
    shares_weights: bool,
    by_rows: Option<bool>,
) -> Result<Option<usize>> {
    match &program.family {
        Family::Gates(gates) if gates.fused.given.is_none() => {
            let plan = Plan::new(program, None, width, Dtype::F64, precision)?;
            working_bytes(&plan, gates, rows.max(1), shares_weights, by_rows).map(Some)
        }
        _ => Ok(None),
    }
}
