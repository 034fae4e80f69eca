//! The phase-layers family on the CPU. Each phase is applied to a block as the next transform first meets it.

use num_complex::{Complex, Complex64};

use super::hadamard::transform;
use super::phase::{Phase, RUN};
use super::real::Real;
use super::rows::{Rows, TASK};
use crate::base::error::Result;
use crate::base::workers::each_item;
use crate::program::family::Layers;

/// Transforms a phase layer over the bits above a page, for the block at `first` in the page. It leaves off if
/// the work is cancelled.
fn sum_over_pages<T: Real>(
    rows: &Rows,
    phase: &Phase<T>,
    first: usize,
    scale: f64,
    block: &mut [Complex<T>],
) {
    let (plan, amplitudes) = (rows.plan, 1 << rows.plan.qubits);
    // Small pages are made several at a time.
    let mut terms = vec![Complex::<T>::default(); block.len().max(RUN).min(amplitudes)];
    let mut sums = vec![Complex64::ZERO; block.len()];
    let starts = (first..amplitudes).step_by(plan.amplitudes().max(terms.len()));
    for start in starts.take_while(|_| rows.cancel.check().is_ok()) {
        phase.apply(start, T::one(), true, &mut terms);
        for (index, page) in (start..).step_by(block.len()).zip(terms.chunks(block.len())) {
            let factor = if (index & plan.page_start).count_ones() % 2 == 0 { scale } else { -scale };
            sums.iter_mut()
                .zip(page)
                .for_each(|(sum, z)| *sum += Complex64::new(z.re.wide(), z.im.wide()) * factor);
        }
    }
    block.iter_mut().zip(sums).for_each(|(z, sum)| *z = Complex::new(T::of(sum.re), T::of(sum.im)));
}

pub(super) fn encode<T: Real>(rows: &Rows, family: &Layers, out: &mut [Complex<T>]) -> Result<()> {
    let (first_scale, later_scale) = family.scales(rows.plan.qubits);
    let encode_row = |phase: &mut Phase<T>, row: usize, start: usize, state: &mut [Complex<T>]| {
        phase.load(rows, family, row, 0)?;
        if family.closing_transform && rows.plan.is_paged() {
            return transform(state, 0, rows.cancel, &|first, block| {
                sum_over_pages(rows, phase, first, first_scale, block)
            });
        }
        for repeat in 0..family.repeats {
            if repeat > 0 && family.sets > 1 {
                phase.load(rows, family, row, repeat % family.sets)?;
            }
            let scale = T::of(if repeat == 0 { first_scale } else { later_scale });
            let apply = |first: usize, block: &mut [Complex<T>]| {
                phase.apply(start + first, scale, repeat == 0, block)
            };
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
    };
    rows.each_task(out, usize::MAX, |row, start, out| {
        let mut phase = Phase::zero(rows.plan.qubits);
        rows.states(row, out).try_for_each(|(row, state)| encode_row(&mut phase, row, start, state))
    })
}
