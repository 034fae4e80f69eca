//! Matrices of fidelities, a part at a time.

use super::Engine;
use crate::backend::{Features, Gram, cpu};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::trace;
use crate::base::workers::{Interrupt, Workers};
use crate::memory::array::{Array, Device};

fn is_matrix(array: &Array, device: Device) -> bool {
    array.place().device == device
        && array.has_plain_rows()
        && (1..1 << 31).contains(&array.rows())
        && array.width() > 0
}

fn takes(
    out: &Array,
    mirror: Option<&Array>,
    device: Device,
    dtype: Dtype,
    [rows, columns]: [usize; 2],
) -> bool {
    let fits = |own: &Array, shape: [usize; 2]| {
        is_matrix(own, device) && own.writable() && own.dtype() == dtype && own.shape() == shape
    };
    matches!(dtype, Dtype::F32 | Dtype::F64)
        && fits(out, [rows, columns])
        && mirror.is_none_or(|mirror| fits(mirror, [columns, rows]))
}

fn misfit() -> Error {
    Error::invalid("the arrays of a matrix of fidelities must agree in shape, dtype and device")
}

impl Engine {
    /// On a GPU, the work is queued on the stream of `out`. Where the device has no kernel for these features,
    /// nothing is written, and this returns false.
    pub fn fidelities(&self, gram: &Gram, interrupt: Interrupt) -> Result<bool> {
        let _stage = trace::stage("fidelities");
        let (device, left, right) =
            (self.backend.device(), &gram.left, gram.right.as_ref().unwrap_or(&gram.left));
        let fit = is_matrix(left, device)
            && is_matrix(right, device)
            && (left.dtype(), left.width()) == (right.dtype(), right.width())
            && match gram.features {
                Features::Amplitudes => true,
                Features::Points => !left.dtype().is_complex() && left.width().is_multiple_of(3),
                Features::Sites { bond } => {
                    bond.is_power_of_two()
                        && (2..1 << 16).contains(&bond)
                        && left.dtype().is_complex()
                        && left.width().is_multiple_of(2 * bond * bond)
                }
            }
            && (gram.right.is_some() || gram.mirror.is_none())
            && takes(
                &gram.out,
                gram.mirror.as_ref(),
                device,
                left.dtype().real(),
                [left.rows(), right.rows()],
            );
        if fit { self.backend.fidelities(gram, &self.workers, interrupt) } else { Err(misfit()) }
    }
}

/// Copies a part of a matrix on the host to `out`, and its transpose to `mirror`.
pub fn place_tile(
    values: &Array,
    out: &Array,
    mirror: Option<&Array>,
    workers: &Workers,
    interrupt: Interrupt,
) -> Result<()> {
    if !(is_matrix(values, Device::Cpu)
        && takes(out, mirror, Device::Cpu, values.dtype(), [values.rows(), values.width()]))
    {
        return Err(misfit());
    }
    let bytes = out.rows() * out.width() * out.dtype().size();
    workers.run(bytes / 4, interrupt, |cancel| cpu::gram::place(values, out, mirror, cancel))
}
