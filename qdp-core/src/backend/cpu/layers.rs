//! The phase-layers family on the CPU. Each phase is applied to a block as the next transform first meets it.

use num_complex::Complex;

use super::hadamard::transform;
use super::phase::Phase;
use super::real::Real;
use super::rows::{Rows, TASK};
use crate::Result;
use crate::encoding::Layers;
use crate::workers::each_item;

pub(super) fn encode<T: Real>(rows: &Rows, family: &Layers, out: &mut [Complex<T>]) -> Result<()> {
    let (first_scale, later_scale) = family.scales(rows.plan.qubits);
    rows.each_piece(out, usize::MAX, |row, _, state| {
        let mut phase = Phase::<T>::new(rows, family, row, 0)?;
        for repeat in 0..family.repeats {
            if repeat > 0 && family.sets() > 1 {
                phase = Phase::new(rows, family, row, repeat % family.sets())?;
            }
            let scale = T::of(if repeat == 0 { first_scale } else { later_scale });
            let apply =
                |first: usize, block: &mut [Complex<T>]| phase.apply(first, scale, repeat == 0, block);
            if repeat + 1 < family.repeats || family.closing_transform {
                transform(state, 0, rows.cancel, &apply)?;
            } else if state.len() <= TASK {
                apply(0, state);
            } else {
                each_item(state.chunks_mut(TASK), |index, block| {
                    rows.cancel.check().map(|()| apply(index * TASK, block))
                })?;
            }
        }
        Ok(())
    })
}
